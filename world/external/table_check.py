"""Checks that an environment's transition table describes what the environment really does."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from math import log
from typing import Any

import numpy as np

from broker.errors import BadInput
from world.external.action_spaces import find_mask_owner
from world.external.adapters import read_reward
from world.external.environments import is_stock_layer, list_layers
from world.external.settings import WorldSettings
from world.external.transition_table_backend import TransitionTable

_PLAYED_STEPS, _PLAYED_RESETS = 5000, 500
_SWEEP_STEPS, _MAX_SWEEP_REPEATS = 5000, 200
# By Chernoff's bound, a correct table fails one comparison with probability below exp(-this).
_MAX_LOG_ODDS = 25.0
_RESET = -1

# The state, the action, and the result. A reset has the state _RESET and the last action.
type _Sample = tuple[int, int, tuple[float, int, bool], Any]


def check_transition_table(env: Any, table: TransitionTable, world: WorldSettings) -> None:
    """Raise BadInput unless `table` has the steps of `env`, with their probabilities."""
    *wrappers, unwrapped = list_layers(env)
    for wrapper in wrappers:
        if not is_stock_layer(wrapper):
            raise _build_error(f"has the wrapper {type(wrapper).__name__}, with effects")
    if getattr(unwrapped, "fickle_passenger", False):
        raise _build_error("has fickle_passenger, with changes of destination")
    if world.masks and find_mask_owner([*wrappers, unwrapped]):
        raise _build_error("has action_masks(), with masks")
    # Gymnasium's own classes sample from their tables, so a short check suffices.
    is_stock = is_stock_layer(unwrapped)
    samples = _play_episodes(env, table, world, 200 if is_stock else _PLAYED_STEPS)
    _compare_samples(samples, table, world)
    if not is_stock:
        _compare_samples(_sweep_states(env, table), table, world)


def _build_error(cause: str) -> BadInput:
    return BadInput(
        f"{cause} that its transition table does not contain; set world.compiled = false"
    )


def _reset_env(env: Any, table: TransitionTable, seed: int) -> _Sample:
    state, info = env.reset(seed=seed)
    return _RESET, table.legal.shape[1] - 1, (0.0, int(state), False), info


def _play_episodes(
    env: Any, table: TransitionTable, world: WorldSettings, step_count: int
) -> Iterator[_Sample]:
    rng = np.random.default_rng(0)
    for seed in count():
        yield (sample := _reset_env(env, table, seed))
        for step in range(1, min(world.steps, step_count) + 1):
            state = sample[2][1]
            action = int((rng.random(table.legal.shape[1]) + table.legal[state]).argmax())
            next_state, reward, terminated, truncated, info = env.step(action)
            result = read_reward(reward), int(next_state), bool(terminated)
            yield (sample := (state, action, result, info))
            step_count -= 1
            if not terminated and bool(truncated) != (step == table.step_limit):
                raise _build_error(f"has truncated = {truncated} at step {step}, a time limit")
            if terminated or truncated:
                break
        if step_count <= 0:
            return


def _sweep_states(env: Any, table: TransitionTable) -> Iterator[_Sample]:
    """Sample resets, and every reachable state and action if the state is the attribute `s`."""
    for seed in range(_PLAYED_RESETS):
        yield (sample := _reset_env(env, table, seed))
    if getattr(unwrapped := list_layers(env)[-1], "s", None) != sample[2][1]:
        return
    pairs, states = [], table.get_branches(*sample[:2])["state"].tolist()
    seen_states = set(states)
    for state in states:
        for action in np.flatnonzero(table.legal[state]).tolist():
            pairs.append((state, action))
            branches = table.get_branches(state, action)
            states += (new := {*branches["state"][~branches["terminated"]].tolist()} - seen_states)
            seen_states |= new
    repeat_count = min(_SWEEP_STEPS // len(pairs) + 1, _MAX_SWEEP_REPEATS)
    for seed, (state, action) in enumerate(pairs * repeat_count):
        env.reset(seed=seed)
        unwrapped.s = state
        next_state, reward, terminated, _, info = env.step(action)
        yield state, action, (read_reward(reward), int(next_state), bool(terminated)), info


def _compare_samples(
    samples: Iterator[_Sample], table: TransitionTable, world: WorldSettings
) -> None:
    counts: dict[tuple[int, int], Counter[Any]] = defaultdict(Counter)
    for state, action, result, info in samples:
        counts[state, action][result] += 1
        if "is_success" in info and world.success_reward is None:
            raise _build_error('returns info["is_success"], a score')
        mask = np.asarray(info.get("action_mask", True) if world.masks else True, bool)
        if not result[2] and (table.legal[result[1]] != mask | ~mask.any()).any():
            raise _build_error(f"returns an action mask for state {result[1]}")
    for (state, action), result_counts in counts.items():
        branches, probabilities = table.get_branches(state, action), defaultdict[Any, float](float)
        for result, probability in zip(
            branches[["reward", "state", "terminated"]].tolist(),
            np.diff(branches["cumulative_probability"], prepend=0),
            strict=True,
        ):
            probabilities[result] += probability
        total = result_counts.total()
        for result in {*result_counts, *probabilities}:
            share, expected = result_counts[result] / total, probabilities[result]
            if not expected or total * _compute_divergence(share, expected) > _MAX_LOG_ODDS:
                call = "reset()" if state == _RESET else f"step({action}) in state {state}"
                raise _build_error(
                    f"returns (reward, state, terminated) = {result} from {share:.0%} of {total} "
                    f"calls of {call}; expected {expected:.0%}. So it has a rule"
                )


def _compute_divergence(share: float, probability: float) -> float:
    """Return the Kullback-Leibler divergence between two Bernoulli distributions."""
    pairs = (share, probability), (1 - share, 1 - probability)
    return sum(p * log(p / max(q, 1e-12)) for p, q in pairs if p)
