"""FALCON's equations. x is the input, w a category's weights, and ^ the fuzzy AND, a minimum.

    choice      T = |x ^ w| / (alpha + |w|)       the highest wins, and ties go to the oldest
    match       m = |x ^ w| / |x| >= vigilance    in every field, or there is no resonance
    learning    w = beta (x ^ w) + (1 - beta) w

Actions are one-hot, so a category belongs to one action, whose field always matches and adds the
same to every choice. The reward field is (Q, 1 - Q), and has no part in the choice.
"""

from typing import Any

import numpy as np

from agents.learners.falcon.pool import (
    BLOCK_SIZE,
    FEATURE_MAX,
    NONE,
    NORM,
    Falcon,
    commit_category,
    overwrite_category,
    update_sums,
)
from agents.learners.falcon.scan import compute_overlaps, decode_rank, encode_rank, mark_differences
from broker.jit.decorators import allocate_on_stack, inline_kernel, kernel
from broker.jit.prefetch import prefetch


@inline_kernel
def compute_choice(overlap: float, norm: float, alpha: float) -> float:
    return overlap / (alpha + norm)


@inline_kernel
def find_winner(
    falcon: Falcon, network: int, action: int, state: np.ndarray, min_overlap: float
) -> tuple[int, float, float]:
    """Return the category of highest choice with |x ^ w| > `min_overlap`, its |x ^ w| and choice.

    The category is NONE if there is none. Call `mark_differences` for `state` first.
    """
    record = falcon.networks[network]
    alpha, block = record.choice * FEATURE_MAX, record.first[action]
    winner, best_overlap, best_choice, best_rank = NONE, 0.0, -1.0, -1
    for remaining_count in range(record.count[action], 0, -BLOCK_SIZE):
        overlaps, norms = allocate_on_stack(BLOCK_SIZE, falcon.sums.dtype), falcon.sums[block, NORM]
        compute_overlaps(falcon, block, state, overlaps)
        max_rank = -1
        for slot in range(BLOCK_SIZE):
            is_eligible = (slot < remaining_count) & (overlaps[slot] > min_overlap)
            choice = compute_choice(overlaps[slot], norms[slot], alpha)
            max_rank = max(max_rank, encode_rank(choice, slot, is_eligible))
        slot, block_rank = decode_rank(max_rank)
        if block_rank > best_rank:
            winner, best_overlap = block * BLOCK_SIZE + slot, float(overlaps[slot])
            best_choice, best_rank = compute_choice(best_overlap, norms[slot], alpha), block_rank
        block = falcon.next_blocks[block]
    return winner, best_overlap, best_choice


@kernel
def learn_example(falcon: Falcon, network: int, state: np.ndarray, action: int, q: float) -> None:
    """Map `state` and `action` to the value `q`, by resonance with match tracking."""
    record, norm = falcon.networks[network], float(sum(state))
    mark_differences(falcon, state)
    record.changes[action] += 1
    min_overlap = record.vigilance[0] * norm - 1e-9  # a match equal to the vigilance passes
    while True:
        category, overlap, _ = find_winner(falcon, network, action, state, min_overlap)
        if category == NONE:
            return overwrite_category(
                falcon, commit_category(falcon, network, action), state, q, 1 - q
            )
        reward = falcon.rewards[category // BLOCK_SIZE, category % BLOCK_SIZE]
        if min(q, reward[0]) + min(1 - q, reward[1]) >= record.vigilance[2]:
            return _resonate(falcon, category, state, overlap, q, record.learning_rate)
        if overlap == norm:
            return overwrite_category(falcon, category, state, q, 1 - q)
        min_overlap = overlap  # match tracking: the state vigilance rises just above this match


@kernel
def _resonate(
    falcon: Falcon, category: int, state: np.ndarray, overlap: float, q: float, rate: float
) -> None:
    block, slot = divmod(category, BLOCK_SIZE)
    weights, reward = falcon.weights[block], falcon.rewards[block, slot]
    if rate < 1 or overlap < falcon.sums[block, NORM, slot]:  # otherwise x ^ w = w
        for feature in range(len(state)):
            old = weights[feature, slot]
            weights[feature, slot] = rate * min(state[feature], old) + (1 - rate) * old
        update_sums(falcon, block, slot)
    reward[0] = rate * min(q, reward[0]) + (1 - rate) * reward[0]
    reward[1] = rate * min(1 - q, reward[1]) + (1 - rate) * reward[1]


@kernel
def compute_values(
    falcon: Falcon, network: int, state: np.ndarray, action_mask: np.ndarray, values: np.ndarray
) -> None:
    """Set Q for each action in `action_mask`: its winner's first reward weight, at any match."""
    mark_differences(falcon, state)
    for action in range(len(action_mask)):
        if action_mask[action]:  # `values` holds the winners while their rewards are prefetched
            values[action] = category = find_winner(falcon, network, action, state, -1.0)[0]
            prefetch(falcon.rewards[max(category, 0) // BLOCK_SIZE, category % BLOCK_SIZE])
    for action in range(len(action_mask)):
        if action_mask[action]:
            values[action] = _get_category_value(falcon, network, int(values[action]))


@kernel
def select_greedy_action(
    falcon: Falcon, network: int, state: np.ndarray, legal: int, order: Any, by_value: bool
) -> int:
    """Return the action in the bit mask `legal` of highest Q if `by_value`, or else choice.

    Ties go to the first in `order`.
    """
    best_action, best_score = order[0], -np.inf
    mark_differences(falcon, state)
    for action in order:
        if legal >> action & 1:
            category, _, choice = find_winner(falcon, network, action, state, -1.0)
            score = _get_category_value(falcon, network, category) if by_value else choice
            if score > best_score:
                best_action, best_score = action, score
    return best_action


@inline_kernel
def _get_category_value(falcon: Falcon, network: int, category: int) -> float:
    if category == NONE:
        return falcon.networks[network].initial_q
    return falcon.rewards[category // BLOCK_SIZE, category % BLOCK_SIZE, 0]
