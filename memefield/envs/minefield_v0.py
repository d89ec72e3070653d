"""The minefield for PettingZoo: the caller plays the navigators, against pretrained predators."""

import secrets
from collections.abc import Mapping
from operator import index as as_integer
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

from agents.actor import ActorConfig
from agents.learners.falcon.pool import Falcon, import_falcon
from agents.minefield.predator import Predator, create_predator_networks
from agents.minefield.pretraining import select_predator_action
from broker.errors import BadInput
from broker.jit.counter_rng import derive_stream_key
from broker.jit.decorators import allocate_on_stack, kernel
from broker.message import SETUP_TICK
from memefield.envs.arguments import (
    METADATA,
    load_single_lane_plan,
    validate_action,
    validate_render_mode,
)
from memefield.envs.minefield_state import build_global_state
from memefield.replays.games.renderers import minefield as renderer
from memefield.replays.rendering.raster import draw_board
from world.config.plan import Plan
from world.games import EVADERS, PURSUERS
from world.minefield import board, rules, step_kernels
from world.minefield.board import Boards
from world.minefield.game import Minefield
from world.minefield.rows import (
    ACTIONS,
    EVENTS,
    MOVING,
    NAVIGATOR_STATE,
    PREDATOR_STATE,
    TIMEOUT,
)

ByAgent = dict[str, Any]


class _MinefieldArrays(NamedTuple):
    """The arrays that the step kernel reads and writes."""

    boards: Boards
    views: step_kernels.OutputBuffers
    predator_networks: Falcon  # the mind that all predators share
    predator_rows: np.ndarray  # PREDATOR_OBSERVE [index, 1]
    actions: np.ndarray  # [navigator]


class MinefieldEnv(ParallelEnv):
    """An episode is one mission. `reset(seed=n)` starts the missions of a run with seed n."""

    metadata = METADATA | {"name": "minefield_v0"}

    def __init__(
        self,
        scenario: str | Path = "conv",
        settings: Mapping[str, Any] | None = None,
        render_mode: str | None = None,
    ) -> None:
        plan = load_single_lane_plan("minefield", scenario, settings)
        self.render_mode = validate_render_mode(render_mode)
        self.possible_agents = plan.sides[EVADERS]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: Box(0, 1, (NAVIGATOR_STATE,), np.float32) for agent in self.possible_agents
        }
        self.action_spaces = {agent: Discrete(ACTIONS) for agent in self.possible_agents}
        self._agent_indices = {agent: index for index, agent in enumerate(self.possible_agents)}
        self._game = Minefield(plan)
        boards = Boards._make(self._game.arrays()[name] for name in Boards._fields)
        self._arrays = _MinefieldArrays(
            boards,
            step_kernels.allocate_buffers(boards),
            _pretrain_predator(plan),
            step_kernels.allocate_predator_rows(boards),
            np.zeros(len(self.possible_agents), np.int64),
        )
        self._key, self._mission = derive_stream_key(secrets.randbits(64), "minefield"), -1
        self.state_space = Box(0, 1, build_global_state(boards).shape, np.float32)

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Discrete:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._key, self._mission = derive_stream_key(as_integer(seed), "minefield"), -1
        self._mission += 1
        self.agents = list(self.possible_agents)
        states, masks = self._allocate_outputs()
        _begin_mission(self._arrays, self._key, self._mission, states, masks)
        observations, *_, infos = self._collect_step_results(states, masks)
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise ResetNeeded("no navigator is on the field: call reset before step")
        for agent in self.agents:
            action = validate_action(actions.get(agent), ACTIONS, agent)
            self._arrays.actions[self._agent_indices[agent]] = action
        states, masks = self._allocate_outputs()
        _step_mission(self._arrays, states, masks)
        return self._collect_step_results(states, masks)

    def state(self) -> np.ndarray:
        if self._mission < 0:
            raise ResetNeeded("no mission has begun: call reset before state")
        return build_global_state(self._arrays.boards)

    def render(self) -> np.ndarray | None:
        return (
            np.array(draw_board(renderer, self._game.describe_board(0)))
            if self.render_mode
            else None
        )

    def _allocate_outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return new state and mask arrays, as callers may keep those of earlier steps."""
        agent_count = len(self.possible_agents)
        return np.empty((agent_count, NAVIGATOR_STATE), np.float32), np.empty(
            (agent_count, ACTIONS), np.int8
        )

    def _collect_step_results(
        self, states: np.ndarray, masks: np.ndarray
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Return the step's five dicts, and remove finished navigators from `agents`."""
        observations, rewards, terminations, truncations, infos = {}, {}, {}, {}, {}
        latest_rows = self._arrays.views.rows[:, 0][["event", "action", "reward"]].tolist()
        active_agents = []
        for agent in self.agents:
            index = self._agent_indices[agent]
            event, action, rewards[agent] = latest_rows[index]
            observations[agent] = states[index]
            terminations[agent], truncations[agent] = MOVING < event < TIMEOUT, event == TIMEOUT
            infos[agent] = {"action_mask": masks[index], "event": EVENTS[event], "action": action}
            if event <= MOVING:
                active_agents.append(agent)
        self.agents = active_agents
        return observations, rewards, terminations, truncations, infos


parallel_env = MinefieldEnv


def env(*arguments: Any, **keywords: Any) -> AECEnv:
    """Return `parallel_env` as an AECEnv: navigators choose in turn, then move simultaneously."""
    return parallel_to_aec(parallel_env(*arguments, **keywords))


def _pretrain_predator(plan: Plan) -> Falcon:
    if not plan.sides[PURSUERS]:
        return create_predator_networks([])
    settings = plan.scenarios[0].predator  # type: ignore[attr-defined]
    if len(set(settings.policies)) > 1 or settings.later_policies:
        raise BadInput(
            "the environment's predators all play one policy; expected one predator.policies and "
            f"no predator.later_policies, got {settings.policies} and {settings.later_policies}"
        )
    predator = Predator(ActorConfig.from_welcome(plan.build_welcome(plan.sides[PURSUERS][0])))
    predator.handle("start", SETUP_TICK, [])
    return import_falcon(predator.arrays())


@kernel
def _begin_mission(
    arrays: _MinefieldArrays, key: int, mission: int, states: np.ndarray, masks: np.ndarray
) -> None:
    """Generate `mission` of the last stage as the lane's final one, so that it never autoresets."""
    boards, lane = arrays.boards, arrays.boards.lanes[0]
    lane.key, lane.stage, lane.episode, lane.playing = key, lane.stages - 1, mission - 1, 0
    board.get_current_task(boards, 0).episodes = mission + 1
    _write_observations(arrays, states, masks)


@kernel
def _step_mission(arrays: _MinefieldArrays, states: np.ndarray, masks: np.ndarray) -> None:
    """Play one tick, from the navigators' actions to their next observations."""
    boards, state = arrays.boards, allocate_on_stack(PREDATOR_STATE, np.uint8)
    for index, tank in enumerate(boards.navigators[0]):
        requested_action = arrays.actions[index]
        tank.action = (
            requested_action
            if board.is_legal(tank, requested_action)
            else rules.select_straightest_move(tank.legal)
        )
    step_kernels.move_side(boards, EVADERS)
    for index in range(board.get_current_task(boards, 0).predators):
        predator_row = arrays.predator_rows[index, 0]
        board.observe_predator(boards, 0, index, predator_row)
        rules.encode_state(predator_row.senses, state)
        boards.predators[0, index].action = select_predator_action(
            arrays.predator_networks, 0, state, predator_row.legal
        )
    step_kernels.move_side(boards, PURSUERS)
    _write_observations(arrays, states, masks)


@kernel
def _write_observations(arrays: _MinefieldArrays, states: np.ndarray, masks: np.ndarray) -> None:
    """Fill states [navigator, feature] and masks [navigator, action] from their latest rows."""
    state = allocate_on_stack(NAVIGATOR_STATE, np.uint8)
    step_kernels.observe_navigators(arrays.boards, arrays.views, 0)
    for index in range(len(states)):
        row = arrays.views.rows[index, 0]
        rules.encode_state(row.senses, state)
        for feature in range(NAVIGATOR_STATE):
            states[index, feature] = state[feature] / rules.SONAR_MAX
        for action in range(ACTIONS):
            masks[index, action] = row.legal >> action & 1
