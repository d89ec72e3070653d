"""Choosing an action: the advice if there is any, and otherwise epsilon-greedy."""

import numpy as np

from agents.steps import NONE
from broker.jit.counter_rng import draw_unit_float
from broker.jit.decorators import Record, inline_kernel, kernel

# A purpose is the id of an independent random stream. Transfer methods' start at METHOD_PURPOSES.
EXPLORE, RANDOM_ACTION, TIE, VARY, ADVISE, CONSULT, YIELD, METHOD_PURPOSES = range(8)


@kernel
def choose_actions(steps: np.ndarray) -> None:
    """Set each step's `action` to an allowed one. Ties break at random."""
    for step in steps:
        if _is_allowed(step, step.advice):
            is_random, step.action = draw_uniform(step, VARY) < step.variation, step.advice
        elif _is_allowed(step, step.proposal):
            is_random, step.action = False, step.proposal
        else:
            is_random, tie = draw_uniform(step, EXPLORE) < step.epsilon, draw_uniform(step, TIE)
            step.action = select_best_action(step.values, step.trust, step.allowed, tie)
        if is_random:
            step.action = select_random_action(step.allowed, draw_uniform(step, RANDOM_ACTION))


@kernel
def choose_actions_with_one_draw(steps: np.ndarray) -> None:
    """As `choose_actions`, for a game whose draws dominate the cost. Ties go to the first."""
    for step in steps:
        draw = draw_uniform(step, RANDOM_ACTION)
        if _is_allowed(step, step.advice):
            step.action = step.advice
        elif _is_allowed(step, step.proposal):
            step.action = step.proposal
        elif draw < step.epsilon:
            step.action = select_random_action(step.allowed, draw / step.epsilon)
        else:
            step.action = select_best_action(step.values, step.trust, step.allowed, 0.0)


@inline_kernel
def _is_allowed(step: Record, action: int) -> bool:
    return action != NONE and step.allowed[action]


@kernel
def find_best_actions(
    steps: np.ndarray, purpose: int, breaks_ties_at_random: bool, actions: np.ndarray
) -> None:
    for index, step in enumerate(steps):
        tie = draw_uniform(step, purpose) if breaks_ties_at_random else 0.0
        actions[index] = select_best_action(step.values, step.trust, step.allowed, tie)


@inline_kernel
def draw_uniform(step: Record, purpose: int) -> float:
    return draw_unit_float(step.key, purpose, step.draw)


@inline_kernel
def select_random_action(mask: np.ndarray, draw: float) -> int:
    """Return the action in `mask` that `draw`, from [0, 1), selects."""
    count = 0
    for is_allowed in mask:
        count += is_allowed
    skip_count = min(int(draw * count), count - 1)
    for action in range(len(mask)):
        skip_count -= mask[action]
        if skip_count < 0:
            return action
    return 0


@inline_kernel
def select_best_action(values: np.ndarray, trust: np.ndarray, mask: np.ndarray, draw: float) -> int:
    """Return the action in `mask` with the highest `values * trust`. `draw` breaks ties."""
    best_action, max_value, tie_count = NONE, 0.0, 0
    for action in range(len(mask)):
        value = values[action] * trust[action]
        if mask[action] and (best_action == NONE or value > max_value):
            best_action, max_value, tie_count = action, value, 0
        tie_count += mask[action] and value == max_value
    skip_count = int(draw * tie_count)
    for action in range(best_action + 1, len(mask) if skip_count else 0):
        skip_count -= mask[action] and values[action] * trust[action] == max_value
        if not skip_count:
            return action
    return max(best_action, 0)


@inline_kernel
def find_best_value(values: np.ndarray, mask: np.ndarray) -> float:
    """Return max Q over the actions in `mask`, or 0 if it is empty."""
    max_value = -np.inf
    for action in range(len(mask)):
        if mask[action]:
            max_value = max(max_value, values[action])
    return 0.0 if max_value == -np.inf else max_value
