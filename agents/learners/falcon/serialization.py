"""A network as rows, one for each category, for a message or a saved mind."""

import numpy as np

from agents.learners.falcon.pool import (
    BLOCK_SIZE,
    FEATURE_MAX,
    Falcon,
    commit_category,
    overwrite_category,
    reserve_capacity,
)
from broker.jit.decorators import allocating_kernel
from broker.message import row_type


def make_category_dtype(feature_count: int) -> np.dtype:
    return row_type(action="u1", weights=("<f4", (feature_count,)), reward=("<f8", 2))


def export_categories(falcon: Falcon, network: int, dtype: np.dtype) -> np.ndarray:
    """Return a row for each category, oldest first by action. `dtype` may have extra weights."""
    rows, start = np.zeros(falcon.networks["count"][network].sum(), dtype), 0
    for action, count in enumerate(falcon.networks["count"][network]):
        block = falcon.networks["first"][network, action]
        for size in np.diff([*range(0, count, BLOCK_SIZE), count]):
            block_rows = rows[start : start + size]
            block_rows["action"], block_rows["reward"] = action, falcon.rewards[block, :size]
            block_rows["weights"][:, : falcon.weights.shape[1]] = falcon.weights[block, :, :size].T
            start, block = start + size, falcon.next_blocks[block]
    return rows


def import_categories(falcon: Falcon, network: int, rows: np.ndarray) -> Falcon:
    """Return `falcon`, with the categories of `network` replaced by `rows`."""
    falcon = reserve_capacity(falcon, len(rows), 1)
    falcon.networks["count"][network] = 0
    falcon.networks["changes"][network] += 1
    _commit_rows(falcon, network, rows.copy())
    return falcon


@allocating_kernel
def _commit_rows(falcon: Falcon, network: int, rows: np.ndarray) -> None:
    state = np.zeros(falcon.weights.shape[1], np.float32)
    for row in rows:
        if row.action < len(falcon.networks[network].count):
            for feature in range(len(state)):
                state[feature] = (
                    row.weights[feature] if 0 <= row.weights[feature] <= FEATURE_MAX else 0
                )
            category = commit_category(falcon, network, row.action)
            overwrite_category(falcon, category, state, row.reward[0], row.reward[1])
