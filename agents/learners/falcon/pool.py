"""The storage of categories.

Many networks share one pool of blocks, and each action of a network owns a linked list of them, its
chain. A block holds 64 categories feature by feature, so a scan is a vectorised min-and-add.
Features range from 0 to FEATURE_MAX. At learning rate 1 weights remain integers and are uint8;
otherwise they are float32. A lane's results are the same in both, as float32 adds these exactly.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from broker.jit.decorators import allocate_on_stack, inline_kernel, kernel
from broker.jit.prefetch import allocate_aligned_zeros
from broker.message import intern_dtype

BLOCK_SIZE, FEATURE_MAX, WORD_BITS = 64, 240, 64
NONE = -1
NORM, USUAL_OVERLAP = range(2)


class Falcon(NamedTuple):
    networks: np.ndarray  # [network], from `create_networks`
    block_count: np.ndarray  # [1]: the allocated blocks. Index 0 ends a chain
    usual: np.ndarray  # [feature]: a state that most others are close to
    difference_mask: np.ndarray  # [word]: a scan's scratch space, with a bit for each feature
    weights: np.ndarray  # [block, feature, slot]
    sums: np.ndarray  # [block, NORM | USUAL_OVERLAP, slot]: a category's |w| and |usual ^ w|
    rewards: np.ndarray  # [block, slot, 2]: its weights for Q and 1 - Q
    next_blocks: np.ndarray  # [block]


_POOL_START = Falcon._fields.index("weights")  # it and later fields are indexed by block
# The key of each field in a checkpoint.
STORED_KEYS = ("networks", "used", "usual", "unusual", "weights", "sums", "rewards", "following")


def create_networks(vigilances: Sequence[Sequence[float]], action_count: int) -> np.ndarray:
    """Return an empty network for each of `vigilances`, with Table I's other parameters."""
    parameters = [(name, "f8") for name in ("choice", "learning_rate", "initial_q")]
    # By action: the category count, the chain's first block, and the number of updates. A
    # predator's checkpoint holds these field names.
    chains = [(name, "i8", (action_count,)) for name in ("count", "first", "changes")]
    networks = np.zeros(
        len(vigilances), intern_dtype(np.dtype([*parameters, ("vigilance", "f8", 3), *chains]))
    )
    networks["choice"], networks["learning_rate"], networks["initial_q"] = 0.1, 1.0, 0.5
    networks["vigilance"] = np.reshape(vigilances, (-1, 3))
    return networks


def create_falcon(networks: np.ndarray, usual: np.ndarray) -> Falcon:
    """Return an empty pool. `usual` is a uint8 state that most others are close to."""
    is_integer, feature_count = (networks["learning_rate"] == 1).all(), len(usual)
    integer_sum_dtype = np.uint16 if feature_count * FEATURE_MAX < 2**16 else np.uint32
    return Falcon(
        networks,
        np.ones(1, np.int64),
        usual * is_integer,  # float sums depend on their order, so they start from 0
        np.zeros(-(-feature_count // WORD_BITS), np.uint64),
        np.zeros((1, feature_count, BLOCK_SIZE), np.uint8 if is_integer else np.float32),
        np.zeros((1, 2, BLOCK_SIZE), integer_sum_dtype if is_integer else np.float32),
        np.zeros((1, BLOCK_SIZE, 2)),
        np.zeros(1, np.int64),
    )


def reserve_capacity(falcon: Falcon, example_count: int, network_count: int) -> Falcon:
    """Return `falcon`, able to add `example_count` categories to `network_count` networks."""
    if falcon.block_count[0] + example_count <= len(falcon.next_blocks):
        return falcon
    chain_count = falcon.networks["count"].shape[1] * network_count
    required = int(falcon.block_count[0]) + min(
        example_count, chain_count + example_count // BLOCK_SIZE
    )
    return falcon if required <= len(falcon.next_blocks) else _resize_pool(falcon, 2 * required)


def _resize_pool(falcon: Falcon, capacity: int) -> Falcon:
    count = falcon.block_count[0]
    pool = [
        allocate_aligned_zeros((capacity, *array.shape[1:]), array.dtype)
        for array in falcon[_POOL_START:]
    ]
    for resized, array in zip(pool, falcon[_POOL_START:], strict=True):
        resized[:count] = array[:count]
    return Falcon(*falcon[:_POOL_START], *pool)


def export_falcon(falcon: Falcon) -> dict[str, np.ndarray]:
    """Return its arrays by STORED_KEYS, without the free blocks."""
    blocks = (array[: falcon.block_count[0]] for array in falcon[_POOL_START:])
    return dict(zip(STORED_KEYS, (*falcon[:_POOL_START], *blocks), strict=True))


def import_falcon(arrays: Mapping[str, np.ndarray]) -> Falcon:
    falcon = Falcon._make(arrays[key] for key in STORED_KEYS)
    return _resize_pool(falcon, len(falcon.next_blocks))


@kernel
def commit_category(falcon: Falcon, network: int, action: int) -> int:
    """Append a category to the chain of `action`, and return its index."""
    record = falcon.networks[network]
    if not record.first[action]:
        record.first[action] = _allocate_block(falcon)
    block, slot = record.first[action], record.count[action]
    while slot >= BLOCK_SIZE:
        if not falcon.next_blocks[block]:
            falcon.next_blocks[block] = _allocate_block(falcon)
        block, slot = falcon.next_blocks[block], slot - BLOCK_SIZE
    record.count[action] += 1
    return block * BLOCK_SIZE + slot


@kernel
def _allocate_block(falcon: Falcon) -> int:
    if falcon.block_count[0] == len(falcon.next_blocks):
        raise IndexError("FALCON has no free block; call reserve_capacity before learning")
    falcon.block_count[0] += 1
    return falcon.block_count[0] - 1


@kernel
def overwrite_category(
    falcon: Falcon, category: int, state: np.ndarray, q: float, complement: float
) -> None:
    block, slot = divmod(category, BLOCK_SIZE)
    for feature in range(len(state)):
        falcon.weights[block, feature, slot] = state[feature]
    update_sums(falcon, block, slot)
    falcon.rewards[block, slot, 0], falcon.rewards[block, slot, 1] = q, complement


@inline_kernel
def update_sums(falcon: Falcon, block: int, slot: int) -> None:
    """Recompute a category's `sums` from its weights."""
    sums = allocate_on_stack(2, falcon.sums.dtype)
    for feature, usual in enumerate(falcon.usual):
        sums[NORM] += falcon.weights[block, feature, slot]
        sums[USUAL_OVERLAP] += min(falcon.weights[block, feature, slot], usual)
    falcon.sums[block, NORM, slot] = sums[NORM]
    falcon.sums[block, USUAL_OVERLAP, slot] = sums[USUAL_OVERLAP]
