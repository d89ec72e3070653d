"""Converting a saved mind to another outside world, where that preserves every action value.

A mind description is `ExternalScenario.describe_mind`. The byte layouts here are those of stored
minds, so they change only with the file format.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from broker.errors import BadInput
from broker.jit.counter_rng import mix_hash
from broker.jit.decorators import kernel, to_int64
from world.protocol.observation_codec import SpaceDescription, count_features, iterate_leaves
from world.protocol.observation_ranges import attach_scaling, detach_scaling

type MindDescription = Mapping[str, Any]

# A table stores hashes of observations. They are inverted by hashing every possible observation.
MAX_ENUMERATED_OBSERVATIONS = 2**22
_CHUNK_SIZE = 2**16


def build_converter(
    kind: str, saved: MindDescription, target: MindDescription
) -> Callable[[bytes], bytes]:
    """Return a function from a `saved` mind of the learner `kind` to a `target` one.

    Raises BadInput if there is no exact conversion. The function may raise it too.
    """
    if saved["actions"] != target["actions"]:
        raise BadInput(f"it has {saved['actions']} actions; expected {target['actions']}")
    if (saved_array := saved.get("action_array")) != (target_array := target.get("action_array")):
        raise BadInput(
            f"its actions are {saved_array or 'Discrete'}; expected {target_array or 'Discrete'}"
        )
    if not _have_same_meaning(saved["observation"], target["observation"], kind):
        raise _build_space_error(saved, target, "Use the same space, or train it again")
    if kind == "table":
        return partial(_convert_table, saved, target)
    if kind == "falcon":
        if list(saved["returns"]) != list(target["returns"]):
            raise BadInput(
                f"its values span {list(saved['returns'])}; expected {list(target['returns'])}. "
                f"Set world.returns = {list(saved['returns'])}"
            )
        return bytes
    if saved["widths"][0] != target["widths"][0]:
        raise BadInput(
            f"it has values for {saved['widths'][0]} actions, the maximum over its world's seats; "
            f"expected {target['widths'][0]}"
        )
    if kind == "mlp":
        return partial(_rescale_network, saved, target)
    if kind != "dqn" and _get_dtypes(saved) != _get_dtypes(target):
        raise _build_space_error(saved, target, f"The learner {kind} may depend on the dtype")
    return bytes


def _have_same_meaning(saved: SpaceDescription, target: SpaceDescription, kind: str) -> bool:
    """Return whether each element of an observation means the same in both spaces.

    Features are scaled by the bounds, so only a table and dqn, which read the observation's own
    numbers, can load where a Box has different bounds.
    """
    saved_structure, target_structure = list(_get_structure(saved)), list(_get_structure(target))
    if saved_structure and target_structure and saved_structure != target_structure:
        return False
    saved_bounds, target_bounds = _get_bounds(saved), _get_bounds(target)
    if kind not in ("table", "dqn") or saved_bounds.shape != target_bounds.shape:
        return np.array_equal(saved_bounds, target_bounds)
    low, high, is_categorical = np.stack([saved_bounds, target_bounds], axis=1)
    if kind == "dqn" and (is_categorical[0] != is_categorical[1]).any():  # a category is one-hot
        return False
    is_equal = (low[0] == low[1]) & (high[0] == high[1])
    is_unbounded = ((low == 0) & (high == 0)).any(axis=0)
    overlaps = is_unbounded | (low.max(axis=0) <= high.min(axis=0))
    return bool(np.where(is_categorical.any(axis=0), is_equal, overlaps).all())


def _get_structure(space: SpaceDescription) -> Iterator[Any]:
    """Yield what flattening loses: a Dict's keys, a multidimensional shape, Text and OneOf."""
    if space["space"] in ("Text", "OneOf"):
        yield space["space"]
    yield from space.get("keys", ())
    if len(space.get("shape", ())) > 1:
        yield tuple(space["shape"])
    for part in space.get("parts", ()):
        yield from _get_structure(part)


def _get_bounds(space: SpaceDescription) -> np.ndarray:
    """Return [low | high | is_categorical, element]."""
    return np.hstack(
        [
            [leaf.low, leaf.high, np.full(len(leaf.low), leaf.is_categorical)]
            for leaf in iterate_leaves(space)
        ]
    )


def _get_dtypes(description: MindDescription) -> list[np.dtype]:
    return [leaf.dtype for leaf in iterate_leaves(description["observation"]) for _ in leaf.low]


def _build_space_error(saved: MindDescription, target: MindDescription, remedy: str) -> BadInput:
    saved_space, target_space = (_format_space(mind["observation"]) for mind in (saved, target))
    return BadInput(f"it observes {saved_space:.200}; expected {target_space:.200}. {remedy}")


def _format_space(space: SpaceDescription) -> str:
    if "parts" not in space:
        arguments = [f"{key}={json.dumps(space[key])}" for key in space if key != "space"]
    elif "keys" in space:
        parts = zip(space["keys"], space["parts"], strict=True)
        arguments = [f"{key}={_format_space(part)}" for key, part in parts]
    else:
        arguments = [_format_space(part) for part in space["parts"]]
    return f"{space['space']}({', '.join(arguments)})"


def _rescale_network(saved: MindDescription, target: MindDescription, mind: bytes) -> bytes:
    """Rescale the linear output layer, whose unit is max |returns|, to the target's unit."""
    saved_unit, target_unit = (max(map(abs, mind["returns"])) for mind in (saved, target))
    unbounded_range, weights = detach_scaling(mind)
    parameters = np.frombuffer(weights, "<f4").copy()
    # Each hidden unit has its input weights, bias and output weight. The output's bias is last.
    stride = count_features(saved["observation"]) + saved["widths"][0] + 2
    parameters[stride - 1 :: stride] *= saved_unit / target_unit
    parameters[-1] *= saved_unit / target_unit
    return attach_scaling(unbounded_range, parameters.tobytes())


def _convert_table(saved: MindDescription, target: MindDescription, mind: bytes) -> bytes:
    saved_rows = np.frombuffer(mind, _get_row_type(saved))
    rows = np.zeros(len(saved_rows), _get_row_type(target))
    action_count = saved["actions"]
    rows["values"][:, :action_count] = saved_rows["values"][:, :action_count]
    if (_get_dtypes(saved), saved["widths"][1]) == (_get_dtypes(target), target["widths"][1]):
        rows["state"] = saved_rows["state"]
        return rows.tobytes()
    observations = _find_observations(saved, saved_rows["state"])
    if observations is None or not _is_representable(observations, target):
        remedy = (
            "A table converts only if all of its states are integers that both dtypes hold, "
            f"from a bounded space of at most {MAX_ENUMERATED_OBSERVATIONS:,} such states"
        )
        raise _build_space_error(saved, target, remedy)
    rows["state"] = _hash_observations(observations, target)
    return rows.tobytes()


def _get_row_type(description: MindDescription) -> np.dtype:
    return np.dtype([("state", "<i8"), ("values", "<f8", (description["widths"][0],))])


def _is_representable(observations: np.ndarray, description: MindDescription) -> bool:
    columns = zip(observations.T, _get_dtypes(description), strict=True)
    return all(np.array_equal(column.astype(dtype), column) for column, dtype in columns)


def _find_observations(description: MindDescription, hashes: np.ndarray) -> np.ndarray | None:
    """Return int64 [hash, element], or None unless all are integers within the bounds."""
    if prod(_get_grid(description)[1]) not in range(1, MAX_ENUMERATED_OBSERVATIONS + 1):
        return None
    all_hashes, order = _hash_grid(json.dumps(description))
    indices = order.take(all_hashes.searchsorted(hashes, sorter=order), mode="clip")
    return _get_grid_points(description, indices) if (all_hashes[indices] == hashes).all() else None


def _get_grid(description: MindDescription) -> tuple[np.ndarray, list[int]]:
    """Return each element's minimum integer value, and its count of integer values."""
    low, high, _ = _get_bounds(description["observation"])
    origin = np.ceil(low).astype(np.int64)
    return origin, (np.floor(high).astype(np.int64) - origin + 1).tolist()


def _get_grid_points(description: MindDescription, indices: np.ndarray) -> np.ndarray:
    origin, sizes = _get_grid(description)
    strides = np.cumprod([1, *sizes[:-1]])
    return origin + indices[:, None] // strides % sizes


@lru_cache(maxsize=1)
def _hash_grid(description_json: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of each grid point, and the order that sorts them. Lanes share the result."""
    description = json.loads(description_json)
    indices = np.arange(prod(_get_grid(description)[1]))
    chunks = np.split(indices, range(_CHUNK_SIZE, len(indices), _CHUNK_SIZE))
    hashes = np.concatenate(
        [_hash_observations(_get_grid_points(description, chunk), description) for chunk in chunks]
    )
    return hashes, hashes.argsort()


def _hash_observations(observations: np.ndarray, description: MindDescription) -> np.ndarray:
    senses, offset = np.zeros((len(observations), description["widths"][1]), np.uint8), 0
    for column, dtype in zip(observations.T, _get_dtypes(description), strict=True):
        senses[:, offset : offset + dtype.itemsize] = column.astype(dtype)[:, None].view(np.uint8)
        offset += dtype.itemsize
    hashes = np.zeros(len(senses), np.int64)
    _hash_rows(senses, hashes)
    return hashes


@kernel
def _hash_rows(senses: np.ndarray, hashes: np.ndarray) -> None:
    """Fold each byte of senses[row, byte], as a float64, into hashes[row], as a table does."""
    for index, row in enumerate(senses):
        for byte in row:
            hashes[index] = mix_hash(hashes[index], to_int64(np.float64(byte).view(np.int64)))
