"""The backend that steps lanes in a kernel, by sampling the environment's transition table.

`P[state][action]` lists (probability, next state, reward, terminated), as in Gymnasium's toy-text
environments. The RNG is Memefield's, so episodes match the environment's only in distribution.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from broker.errors import BadInput
from broker.jit.counter_rng import draw_unit_float
from broker.jit.decorators import Record, inline_kernel, kernel
from world.config.plan import Plan
from world.external.board import Board
from world.external.environments import create_env_factory, list_layers, open_env, wrap_env_errors
from world.external.rows import FIRST, INACTIVE, MOVING, NO_ACTION, TERMINATED
from world.external.settings import ExternalSettings, WorldSettings

# One possible result of a reset or an action.
_BRANCH = np.dtype(
    [("cumulative_probability", "f8"), ("reward", "f8"), ("state", "i4"), ("terminated", "?")],
    align=True,
)
_TABLE_OFFSET = np.dtype([("distribution", "i8"), ("state", "i8")])


class TransitionTable(NamedTuple):
    """Distributions over branches: the initial state's, then one for each state and action."""

    starts: np.ndarray  # [distribution + 1]: the index of its first branch
    branches: np.ndarray
    legal: np.ndarray  # [state, action]
    step_limit: int  # the environment's max_episode_steps, or 0

    def get_branches(self, state: int, action: int) -> np.ndarray:
        """Return the branches of `action` in `state`. State -1 with the last action is a reset."""
        distribution = 1 + state * self.legal.shape[1] + action
        return self.branches[self.starts[distribution] : self.starts[distribution + 1]]


def read_transition_table(
    scenario: ExternalSettings, world: WorldSettings, code: Mapping[str, Any]
) -> TransitionTable:
    """Create the environment of `world`, one stage's settings, and return its transition table."""
    make_env, team = (
        create_env_factory(world, world.args, code),
        scenario.environment_info.teams[0],
    )
    with wrap_env_errors(world.env, BadInput), open_env(make_env) as env:
        space = team.observation
        unwrapped: Any = getattr(env, "unwrapped", env)
        is_zero_based = space["space"] == "Discrete" and not (
            space["low"] or team.first_action or team.action_array
        )
        has_table = hasattr(unwrapped, "P") and hasattr(unwrapped, "initial_state_distrib")
        if not (scenario.environment_info.style == "copies" and is_zero_based and has_table):
            raise BadInput(
                "cannot be compiled, which needs one agent, Discrete spaces from 0, and the "
                "attributes P and initial_state_distrib; set world.compiled = false"
            )
        states, actions = range(space["high"] + 1), range(team.actions)
        distributions = [
            [
                (probability, state, 0, False)
                for state, probability in enumerate(unwrapped.initial_state_distrib)
            ]
        ]
        distributions += [unwrapped.P[state][action] for state in states for action in actions]
        legal = np.ones((len(states), len(actions)), bool)
        if world.masks and hasattr(unwrapped, "action_mask"):
            legal[:] = [unwrapped.action_mask(state) for state in states]
            legal[~legal.any(axis=1)] = True
        # `spec` is None without `gymnasium.make`, and has only the outermost of several limits.
        time_limits = (layer for layer in list_layers(env) if isinstance(layer, TimeLimit))
        step_limit = min((layer._max_episode_steps for layer in time_limits), default=0)
        return TransitionTable(*_pack_distributions(distributions, len(states)), legal, step_limit)


def _pack_distributions(
    distributions: list[Any], state_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `distributions`, and return a TransitionTable's `starts` and `branches`."""
    starts, branches = [0], []
    for distribution in distributions:
        cumulative_probability = 0.0
        for probability, state, reward, terminated in distribution:
            if not (probability >= 0 and 0 <= state < state_count):
                raise BadInput(
                    f"has a transition to state {state} with probability {probability}; "
                    f"expected a state from 0 to {state_count - 1} and a probability of at least 0"
                )
            if probability:
                cumulative_probability += probability
                branches.append((cumulative_probability, reward, state, terminated))
        if abs(cumulative_probability - 1) > 1e-6:
            raise BadInput(
                f"has transition probabilities that sum to {cumulative_probability:g}; expected 1"
            )
        starts.append(len(branches))
    return np.array(starts), np.array(branches, _BRANCH)


class ConcatenatedTables(NamedTuple):
    """All transition tables of a run, concatenated so that one kernel call steps all lanes."""

    starts: np.ndarray
    branches: np.ndarray
    legal: np.ndarray
    offsets: np.ndarray  # _TABLE_OFFSET [lane, stage]: its table's start in `starts` and `legal`


class TransitionTableBackend:
    def __init__(self, plan: Plan, board: Board) -> None:
        self._board = board
        offsets = np.zeros(board.stages.shape, _TABLE_OFFSET)
        table_cache: dict[str, tuple[TransitionTable, tuple[int, int]]] = {}
        starts: list[np.ndarray] = []
        branches: list[np.ndarray] = []
        legal: list[np.ndarray] = []
        for lane, (scenario, _) in enumerate(plan.lanes):
            for stage, world in enumerate(scenario.list_stage_worlds()):
                key = repr((world.env, world.masks, world.args))
                if key not in table_cache:
                    table = read_transition_table(scenario, world, plan.code)
                    table_cache[key] = table, (sum(map(len, starts)), sum(map(len, legal)))
                    starts.append(table.starts + sum(map(len, branches)))
                    branches.append(table.branches)
                    legal.append(table.legal)
                table, offsets[lane, stage] = table_cache[key]
                if table.step_limit:
                    board.stages["steps"][lane, stage] = min(table.step_limit, world.steps)
        all_branches = np.concatenate(branches, dtype=_BRANCH)
        self._tables = ConcatenatedTables(
            np.concatenate(starts), all_branches, np.concatenate(legal), offsets
        )
        self.reset(np.zeros(0, np.int64))  # load the kernel before the clock runs
        self.step(np.zeros(0, np.int64))

    def reset(self, lanes: np.ndarray) -> None:
        _sample_transitions(self._tables, self._board, lanes, True)

    def step(self, lanes: np.ndarray) -> None:
        _sample_transitions(self._tables, self._board, lanes, False)

    def snapshot(self) -> None:
        """Return nothing: a seat's state is its last observation, which the board stores."""

    def restore(self, state: None) -> None:
        pass


@kernel
def _sample_transitions(
    tables: ConcatenatedTables, board: Board, lanes: np.ndarray, is_reset: bool
) -> None:
    """Sample each seat's initial state (if `is_reset`) or next state into `board.outcomes`."""
    for lane in lanes:
        lane_state = board.lanes[lane]
        offset = tables.offsets[lane, lane_state.stage]
        for seat, outcome in enumerate(board.outcomes[lane]):
            action, distribution = board.actions[lane, seat], offset.distribution
            if not is_reset:
                if action == NO_ACTION:
                    outcome.event = INACTIVE
                    continue
                distribution += 1 + _decode_state(outcome) * len(outcome.legal) + action
            branch_index = tables.starts[distribution]
            last_index = tables.starts[distribution + 1] - 1
            if branch_index < last_index:
                sample = draw_unit_float(lane_state.seed + seat, is_reset, lane_state.steps)
                while (
                    branch_index < last_index
                    and sample >= tables.branches[branch_index].cumulative_probability
                ):
                    branch_index += 1
            branch = tables.branches[branch_index]
            outcome.event = FIRST if is_reset else TERMINATED if branch.terminated else MOVING
            outcome.reward = branch.reward
            for index in range(len(outcome.senses)):
                outcome.senses[index] = branch.state >> 8 * index
            for index in range(len(outcome.legal)):
                outcome.legal[index] = tables.legal[offset.state + branch.state, index]


@inline_kernel
def _decode_state(outcome: Record) -> int:
    """Return the state index that `outcome.senses` holds as a little-endian integer."""
    state = 0
    for index in range(len(outcome.senses)):
        state += np.int64(outcome.senses[index]) << 8 * index  # type: ignore[assignment]
    return state
