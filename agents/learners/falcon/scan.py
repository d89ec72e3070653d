"""Speeding up the search for a winner. Nothing here changes which category wins.

Hundreds of networks outgrow the CPU caches, and a scan is then memory-bound. So it reads only the
features in which the state differs from `Falcon.usual`, and a caller can prefetch those.
"""

import numpy as np

from agents.learners.falcon.pool import BLOCK_SIZE, NORM, USUAL_OVERLAP, WORD_BITS, Falcon
from broker.jit.decorators import allocate_on_stack, count_trailing_zeros, inline_kernel, to_int64
from broker.jit.prefetch import CACHE_LINE_BYTES, prefetch

_SLOT_MASK = BLOCK_SIZE - 1
_REWARDS_PER_CACHE_LINE = CACHE_LINE_BYTES // 16


@inline_kernel
def mark_differences(falcon: Falcon, state: np.ndarray) -> None:
    """Set the bits of `falcon.difference_mask` where `state` differs from `falcon.usual`."""
    for start in range(0, len(state), WORD_BITS):
        bits, features, usual = 0, state[start : start + WORD_BITS], falcon.usual[start:]
        for bit in range(len(features)):
            bits |= (features[bit] != usual[bit]) << bit
        falcon.difference_mask[start // WORD_BITS] = bits


@inline_kernel
def compute_overlaps(falcon: Falcon, block: int, state: np.ndarray, overlaps: np.ndarray) -> None:
    """Set `overlaps[slot]` to |x ^ w|: |usual ^ w|, corrected in the features where x differs."""
    # `overlaps` might alias the weights, which would keep LLVM from vectorising a sum into it.
    sums = allocate_on_stack(BLOCK_SIZE, overlaps.dtype)
    for slot in range(BLOCK_SIZE):
        sums[slot] = falcon.sums[block, USUAL_OVERLAP, slot]
    for start in range(0, len(state), WORD_BITS):
        bits = falcon.difference_mask[start // WORD_BITS]
        while bits:
            feature, bits = (
                start + to_int64(count_trailing_zeros(bits)),
                bits & (bits - np.uint64(1)),
            )
            value, usual = state[feature], falcon.usual[feature]
            for slot in range(BLOCK_SIZE):
                weight = falcon.weights[block, feature, slot]
                sums[slot] += min(weight, value) - min(weight, usual)
    for slot in range(BLOCK_SIZE):
        overlaps[slot] = sums[slot]


@inline_kernel
def encode_rank(choice: float, slot: int, is_eligible: bool) -> int:
    """Return an integer that orders a block's slots by `choice` and then by age, or else -1.

    Positive floats order as their bits do, so `slot` replaces the lowest bits.
    """
    return (to_int64(np.float64(choice).view(np.int64)) | _SLOT_MASK) - slot if is_eligible else -1


@inline_kernel
def decode_rank(rank: int) -> tuple[int, int]:
    """Return the slot in `rank`, and `rank` without it."""
    return ~rank & _SLOT_MASK, rank | _SLOT_MASK


@inline_kernel
def prefetch_scans(falcon: Falcon, network: int, state: np.ndarray, start: int, stop: int) -> None:
    """Prefetch all that the scans of the actions from `start` to `stop` will read."""
    record = falcon.networks[network]
    mark_differences(falcon, state)
    for action in range(start, stop):
        block = record.first[action]
        for _ in range(0, record.count[action], BLOCK_SIZE):
            for offset in (0, BLOCK_SIZE // 2):
                prefetch(falcon.sums[block, NORM, offset:])
                prefetch(falcon.sums[block, USUAL_OVERLAP, offset:])
            for word in range(-(-len(state) // WORD_BITS)):
                bits = falcon.difference_mask[word]
                while bits:
                    prefetch(
                        falcon.weights[
                            block, word * WORD_BITS + to_int64(count_trailing_zeros(bits))
                        ]
                    )
                    bits &= bits - np.uint64(1)
            block = falcon.next_blocks[block]


@inline_kernel
def prefetch_rewards(falcon: Falcon, network: int, action: int) -> None:
    """Prefetch the reward weights of `action`, any of which `learn_example` may read."""
    record = falcon.networks[network]
    block = record.first[action]
    for remaining_count in range(record.count[action], 0, -BLOCK_SIZE):
        for slot in range(0, min(remaining_count, BLOCK_SIZE), _REWARDS_PER_CACHE_LINE):
            prefetch(falcon.rewards[block, slot])
        block = falcon.next_blocks[block]
