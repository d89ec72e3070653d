"""Attack avoidance as a Gymnasium Env, and as a VectorEnv that steps all its games in one call.

Under the game's rules a timeout is a loss, so it is a termination and not a truncation.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from broker.errors import BadInput
from memefield.envs.arguments import METADATA, validate_action, validate_render_mode
from memefield.envs.attack_games import AttackGames
from world.attack.rows import ACTIONS, EVENTS, GOAL

MAX_ENVS = 100_000
_EVENT_NAMES = np.array(EVENTS, object)

Info = dict[str, Any]


class AttackAvoidanceEnv(Env):
    metadata = METADATA.copy()  # Gymnasium's SyncVectorEnv writes to it

    def __init__(
        self,
        scenario: str | Path = "attack-e8",
        settings: Mapping[str, Any] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = validate_render_mode(render_mode)
        self._games = AttackGames(1, scenario, settings)
        self._is_playing = False
        self.observation_space = self._games.state_space
        self.action_space = Discrete(ACTIONS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Info]:
        states, _, events = self._games.reset(seed)
        super().reset(seed=_get_first_seed(seed))
        self._is_playing = True
        return states[0], _build_info(events.item())

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        if not self._is_playing:
            raise ResetNeeded("no game is being played: call reset before step")
        actions = np.array([validate_action(action, ACTIONS, "the learner")])
        states, rewards, events = self._games.step(actions)
        event = events.item()
        self._is_playing = event < GOAL
        return states[0], rewards.item(), not self._is_playing, False, _build_info(event)

    def render(self) -> Any:
        return self._games.render_frame(0) if self.render_mode else None


class AttackAvoidanceVectorEnv(VectorEnv):
    """A compiled equivalent of a SyncVectorEnv of AttackAvoidanceEnv."""

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        scenario: str | Path = "attack-e8",
        settings: Mapping[str, Any] | None = None,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        if not 1 <= num_envs <= MAX_ENVS:
            raise BadInput(f"num_envs = {num_envs} should be from 1 to {MAX_ENVS:,}")
        self.num_envs = num_envs
        self._step_limit = _validate_step_limit(max_episode_steps)
        self.render_mode = validate_render_mode(render_mode)
        self._games = AttackGames(num_envs, scenario, settings)
        self.single_observation_space = self._games.state_space
        self.single_action_space = Discrete(ACTIONS)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, Info]:
        if "reset_mask" in (options or {}):
            raise BadInput("reset does not support options['reset_mask']: it resets every game")
        states, _, events = self._games.reset(seed)
        super().reset(seed=_get_first_seed(seed))
        return states, _build_vector_info(events)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        actions = np.asarray(actions)
        is_integer_vector = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not is_integer_vector or actions.min() < 0 or actions.max() >= ACTIONS:
            raise BadInput(
                f"actions should be {self.num_envs} integers from 0 to {ACTIONS - 1}, "
                f"not {actions!r:.200}"
            )
        states, rewards, events = self._games.step(actions.astype(np.int64))
        limit = self._step_limit
        truncations = self._games.truncate_games(limit) if limit else np.zeros(self.num_envs, bool)
        return states, rewards, events >= GOAL, truncations, _build_vector_info(events)

    def render(self) -> Any:
        return (
            tuple(map(self._games.render_frame, range(self.num_envs))) if self.render_mode else None
        )


def _get_first_seed(seed: Any) -> int | None:
    """Return the first seed as a Python int, the only type that Gymnasium's `reset` accepts."""
    return None if seed is None else int(np.ravel(seed)[0])


def _validate_step_limit(step_limit: Any) -> int | None:
    if step_limit is None or step_limit == -1:  # `gymnasium.make` also takes -1 for no limit
        return None
    if not isinstance(step_limit, int | np.integer) or step_limit < 1:
        raise BadInput(f"max_episode_steps = {step_limit!r} should be a positive integer")
    return int(step_limit)


def _build_info(event: int) -> Info:
    # Every move is legal: a wall merely stops the learner.
    return {"action_mask": np.ones(ACTIONS, np.int8), "event": EVENTS[event]}


def _build_vector_info(events: np.ndarray) -> Info:
    infos = {"action_mask": np.ones((len(events), ACTIONS), np.int8), "event": _EVENT_NAMES[events]}
    return infos | {f"_{name}": np.ones(len(events), bool) for name in infos}
