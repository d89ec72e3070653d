"""A batch of attack avoidance games with built-in attackers, for the Env and the VectorEnv."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box

from broker.jit.counter_rng import derive_stream_key, mix_hash
from broker.jit.decorators import kernel
from memefield.envs.arguments import load_single_lane_plan, validate_seeds
from memefield.replays.games.renderers import attack as renderer
from memefield.replays.rendering.raster import draw_board
from world.attack import rules
from world.attack.rows import CELLS, FIRST, GOAL, MOVING, OBSERVE, POINTS_HIGH, POINTS_WIDE

GAME_STATE = np.dtype([(name, "i8") for name in ("key", "episode", "step_count")])
_PLACEMENT_STREAM, _PURSUIT_STREAM = range(2)  # RNG streams under a game's key


class _AttackArrays(NamedTuple):
    """The arrays and settings that the step kernel reads and writes."""

    games: np.ndarray  # GAME_STATE [board]
    rows: np.ndarray  # OBSERVE [board]
    encodings: np.ndarray  # ENCODING [1]
    attacker_count: int
    wander: float
    step_limit: int


class StepResult(NamedTuple):
    states: np.ndarray  # float32 [board, feature]
    rewards: np.ndarray  # [board]
    events: np.ndarray  # [board]


class AttackGames:
    def __init__(
        self, game_count: int, scenario: str | Path, settings: Mapping[str, Any] | None
    ) -> None:
        lane_scenario: Any = load_single_lane_plan("attack", scenario, settings).scenarios[0]
        self._arrays = _AttackArrays(
            np.zeros(game_count, GAME_STATE),
            np.zeros(game_count, OBSERVE),
            rules.build_encodings([lane_scenario.state.model_dump()]),
            lane_scenario.world.attackers,
            lane_scenario.attacker.wander,
            lane_scenario.world.steps,
        )
        self._has_been_reset = False
        self.state_space = _compute_state_space(self._arrays)

    def reset(self, seed: Any) -> StepResult:
        """Begin a new game on every board. Board i takes the seed `seed + i`, or `seed[i]`."""
        games = self._arrays.games
        seeds = validate_seeds(seed, len(games))
        if seeds is None and not self._has_been_reset:
            seeds = [secrets.randbits(64) for _ in games]
        if seeds is not None:
            games["key"] = [derive_stream_key(game_seed, "attack") for game_seed in seeds]
            games["episode"], self._has_been_reset = -1, True
        self.truncate_games(0)
        return self.step(np.zeros(len(games), np.int64))

    def truncate_games(self, step_limit: int) -> np.ndarray:
        """End the games that have reached `step_limit` steps, and return a mask of them."""
        is_truncated = self._arrays.games["step_count"] >= step_limit
        self._arrays.rows["event"][is_truncated] = GOAL  # as if they had just ended
        return is_truncated

    def step(self, actions: np.ndarray) -> StepResult:
        """Apply validated int64 `actions`. A board whose game has ended resets instead."""
        if not self._has_been_reset:
            raise ResetNeeded("no game has begun: call reset before step")
        game_count = len(actions)
        states = np.empty((game_count, *self.state_space.shape), np.float32)
        rewards, events = np.empty(game_count), np.empty(game_count, np.int64)
        _step_games(self._arrays, actions, states.T, rewards, events)
        return StepResult(states, rewards, events)

    def render_frame(self, board: int) -> np.ndarray:
        row = self._arrays.rows[board]
        board_state = {
            "size": CELLS,
            "learner": row[["x", "y"]].tolist(),
            "attackers": row["attackers"][: self._arrays.attacker_count].tolist(),
        }
        return np.array(draw_board(renderer, board_state))


def _compute_state_space(arrays: _AttackArrays) -> Box:
    """Return a Box with exact bounds, from every placement of the learner and one attacker."""
    placements = np.indices((CELLS, CELLS, POINTS_WIDE, POINTS_HIGH), np.uint8).reshape(4, -1)
    rows, states = np.zeros(placements.shape[1], OBSERVE), np.empty(placements.shape, np.float32)
    rows["x"], rows["y"], rows["attackers"][:, 0] = *placements[:2], placements[2:].T
    rules.encode_state_columns(rows, 1, arrays.encodings[0], states)
    features = [0, 1] + [2, 3] * arrays.attacker_count
    return Box(states.min(axis=1)[features], states.max(axis=1)[features], dtype=np.float32)


@kernel
def _step_games(
    arrays: _AttackArrays,
    actions: np.ndarray,
    states: np.ndarray,
    rewards: np.ndarray,
    events: np.ndarray,
) -> None:
    """Step or reset each board. Fill states [feature, board], rewards and events [board]."""
    for board, row in enumerate(arrays.rows):
        game = arrays.games[board]
        if row.event >= GOAL:
            game.episode, game.step_count, row.event = game.episode + 1, 0, FIRST
            rules.draw_start_positions(
                row, arrays.attacker_count, mix_hash(game.key, _PLACEMENT_STREAM), game.episode
            )
        else:
            game.step_count += 1
            rules.move_learner(row, actions[board], arrays.attacker_count)
        if row.event == MOVING:
            key = mix_hash(mix_hash(game.key, _PURSUIT_STREAM), game.episode)
            rules.move_built_in_attackers(
                row, arrays.attacker_count, arrays.wander, key, game.step_count
            )
            rules.resolve_step(row, arrays.attacker_count, game.step_count >= arrays.step_limit)
        rewards[board], events[board] = rules.compute_reward(row.event), row.event
    rules.encode_state_columns(arrays.rows, arrays.attacker_count, arrays.encodings[0], states)
