"""Temporally extended epsilon-greedy (Dabney et al. 2021, Algorithm 1).

An exploratory action is played n times in a row, with P(n) proportional to 1 / n^2.
"""

import numpy as np

from agents.core.action_selection import draw_uniform, select_random_action
from agents.steps import make_record_dtype
from broker.jit.decorators import kernel

REPEAT = make_record_dtype({"action": "i4", "remaining_count": "i4"})
_ACTION, _DURATION = -1, -2  # purposes of a step's draws; the loop's and the methods' are >= 0


@kernel
def propose_repeats(
    steps: np.ndarray, repeats: np.ndarray, max_repeats: np.ndarray, explore_purpose: int
) -> None:
    """Set the `proposal` of each step that explores. `repeats` is REPEAT [lane, board].

    `explore_purpose` names the draw that the loop compares with epsilon, so the loop plays
    greedily in the other steps. A repeat ends with its episode, or where its action is not allowed.
    """
    for step in steps:
        repeat, max_count = repeats[step.lane, step.board], max_repeats[step.lane]
        if step.first or not step.allowed[repeat.action]:
            repeat.remaining_count = 0
        is_free = max_count > 1 and not repeat.remaining_count
        if is_free and draw_uniform(step, explore_purpose) < step.epsilon:
            repeat.action = select_random_action(step.allowed, draw_uniform(step, _ACTION))
            repeat.remaining_count = sample_duration(max_count, draw_uniform(step, _DURATION))
        if repeat.remaining_count:
            step.proposal = repeat.action
            repeat.remaining_count -= 1


@kernel
def sample_duration(max_count: int, draw: float) -> int:
    """Return the quantile `draw` of the zeta distribution of exponent 2, cut at `max_count`."""
    total = 0.0
    for count in range(1, max_count + 1):
        total += 1 / (count * count)
    remainder = draw * total
    for count in range(1, max_count):
        remainder -= 1 / (count * count)
        if remainder < 0:
            return count
    return max_count
