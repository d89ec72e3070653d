"""Packs observations into bytes, by a description of their space that needs no Gymnasium.

A description is plain data, with a `space` that is one of:

    Discrete, MultiDiscrete   categorical integers: `dtype`, `shape`, `low`, `high`
    Box                       quantities, with the same keys
    Text                      `length`
    Tuple, OneOf, Dict        `parts`, which are descriptions; a Dict has `keys` too

A bound is a scalar or a flat list. Both bounds of an unbounded element are 0.
"""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

type SpaceDescription = Mapping[str, Any]
_ONE_OF_INDEX = "(which)"  # the dtype field with the index of a OneOf's active part


class Leaf(NamedTuple):
    """An array of numbers within a packed observation, at a byte `offset`."""

    offset: int
    dtype: np.dtype
    low: np.ndarray  # by element
    high: np.ndarray
    is_categorical: bool

    def read_values(self, senses: np.ndarray) -> np.ndarray:
        """Return its values as [row, element], given `senses` as uint8 [row, byte]."""
        return unpack_senses(senses, np.dtype((self.dtype, self.low.shape)), self.offset)


def get_observation_dtype(space: SpaceDescription, wide: bool = False) -> np.dtype:
    """Return the packed dtype of an observation. If `wide`, a Discrete is an int64."""
    match space["space"]:
        case "Text":
            return np.dtype(f"<U{space['length']:d}")
        case "Dict" | "Tuple" | "OneOf":
            names = space.get("keys") or [f"[{n}]" for n in range(len(space["parts"]))]
            parts = [get_observation_dtype(part, wide) for part in space["parts"]]
            index_field = [(_ONE_OF_INDEX, "u1")] * (space["space"] == "OneOf")
            return np.dtype([*index_field, *zip(names, parts, strict=True)])
    dtype = np.dtype("<i8" if wide and space["space"] == "Discrete" else space["dtype"])
    if dtype.kind not in "biuf":
        raise ValueError(f"{dtype} is no type of number; expected bool, int, uint or float")
    return np.dtype((dtype, tuple(space["shape"])))


def iterate_leaves(space: SpaceDescription, offset: int = 0) -> Iterator[Leaf]:
    """Yield the leaves of `space` in packed order, with offsets that begin at `offset`."""
    if space["space"] == "Text":
        bounds = np.zeros(space["length"]), np.full(space["length"], 127.0)
        yield Leaf(offset, np.dtype("<u4"), *bounds, False)
    elif "parts" in space:
        if space["space"] == "OneOf":
            max_index = np.full(1, len(space["parts"]) - 1.0)
            yield Leaf(offset, np.dtype("u1"), np.zeros(1), max_index, True)
            offset += 1
        for part in space["parts"]:
            yield from iterate_leaves(part, offset)
            offset += get_observation_dtype(part).itemsize
    else:
        low, high = (np.zeros(prod(space["shape"])) + space[key] for key in ("low", "high"))
        yield Leaf(offset, np.dtype(space["dtype"]), low, high, space["space"] != "Box")


def count_features(space: SpaceDescription) -> int:
    """Return the input size of a non-tabular learner, for which categorical values are one-hot."""
    spans = ((leaf.high - leaf.low) * leaf.is_categorical + 1 for leaf in iterate_leaves(space))
    return int(sum(span.sum() for span in spans))


class ObservationError(ValueError):
    """An observation is not in its space."""


def make_encoder(space: SpaceDescription) -> Callable[[Any], bytes]:
    """Return a function that packs an observation, or raises ObservationError."""
    dtype = get_observation_dtype(space)
    part_encoders = [make_encoder(part) for part in space.get("parts", ())]
    keys = space.get("keys", range(len(part_encoders)))
    low, high, size = space.get("low", 0), space.get("high", 0), dtype.itemsize
    base_dtype, is_signed = dtype.base, dtype.kind == "i"

    def encode_discrete(value: Any) -> bytes:
        if not low <= value <= high or value % 1:
            raise ObservationError(f"the observation {value} is outside its space, {low} to {high}")
        return int(value).to_bytes(size, "little", signed=is_signed)

    def encode_array(value: Any) -> bytes:
        array = np.asarray(value)
        data = array.astype(base_dtype, copy=False)
        if data.nbytes != size:
            raise ObservationError(
                f"an observation has shape {array.shape}, and its space {dtype.shape}"
            )
        if data is not array and base_dtype.kind != "f" and (data != array).any():
            raise ObservationError(
                f"the observation {value!r:.60} does not fit its space's {base_dtype}"
            )
        return data.tobytes()

    def encode_text(value: str) -> bytes:
        if len(value) > space["length"]:
            raise ObservationError(f"the observation {value!r:.60} is longer than its space allows")
        return value.encode("utf-32-le").ljust(size, b"\0")

    def encode_parts(value: Any) -> bytes:
        return b"".join(
            [encode(value[key]) for key, encode in zip(keys, part_encoders, strict=True)]
        )

    def encode_one_of(value: Any) -> bytes:
        index = int(value[0])
        prefix = bytes([index]).ljust(dtype.fields[f"[{index}]"][1], b"\0")  # type: ignore[index]
        return (prefix + part_encoders[index](value[1])).ljust(size, b"\0")

    encoders = {
        "Discrete": encode_discrete,
        "Text": encode_text,
        "Tuple": encode_parts,
        "Dict": encode_parts,
        "OneOf": encode_one_of,
    }
    return encoders.get(space["space"], encode_array)


def unpack_senses(senses: np.ndarray, dtype: np.dtype, offset: int = 0) -> np.ndarray:
    """Return the value of `dtype` at byte `offset` in each row of `senses`, uint8 [row, byte]."""
    field_bytes = np.ascontiguousarray(senses[:, offset : offset + dtype.itemsize])
    return np.frombuffer(field_bytes, dtype)


def decode_observation(value: Any) -> Any:
    """Convert one packed observation to the Python structure that the environment returned."""
    names = value.dtype.names
    if names is None:
        return value.copy() if value.ndim else value.item()
    if names[0] == _ONE_OF_INDEX:
        return int(value[_ONE_OF_INDEX]), decode_observation(value[f"[{value[_ONE_OF_INDEX]}]"])
    parts = {name: decode_observation(value[name]) for name in names}
    return tuple(parts.values()) if names[0] == "[0]" else parts


def format_observation(space: SpaceDescription, senses: bytes, max_length: int) -> str:
    """Return the observation in `senses` as text of at most `max_length` characters."""
    text = _format_value(
        decode_observation(np.frombuffer(senses, get_observation_dtype(space), 1)[0]), max_length
    )
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def _format_value(value: Any, max_items: int) -> str:
    match value:
        case dict():
            entries = (f"{key}: {_format_value(item, max_items)}" for key, item in value.items())
            return "{" + ", ".join(entries) + "}"
        case tuple():
            return f"({', '.join(_format_value(item, max_items) for item in value)})"
        case np.ndarray():
            items = value.ravel()[:max_items].tolist()
            return f"[{' '.join(_format_value(item, max_items) for item in items)}]"
    return f"{value:.3g}" if isinstance(value, float) else repr(value)
