"""A state's bytes as float64 features: a measurement is one feature, and a category is one-hot.

Replay stores only the bytes, so a pixel takes one byte, and a category does not take its one-hot.
"""

import math
from collections.abc import Iterable

import numpy as np

from agents.steps import make_record_dtype
from broker.errors import BadInput
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from world.protocol.observation_codec import Leaf

_UNSIGNED, _SIGNED, _FLOAT = range(3)
_KINDS = {"b": _UNSIGNED, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}
# One number of a state. `offset` and `size` are in bytes, `feature` is the index of its first
# feature, and `category_count` is 0 for a measurement.
FIELD = make_record_dtype(
    dict.fromkeys(("offset", "size", "kind", "feature", "category_count"), "i4")
    | {"first_category": "f8"}
)


def list_fields(leaves: Iterable[Leaf]) -> np.ndarray:
    """Return a FIELD for each number in `leaves`."""
    fields, feature = [], 0
    for leaf in leaves:
        size, kind = leaf.dtype.itemsize, _KINDS[leaf.dtype.kind]
        if size > 8 or leaf.dtype.byteorder == ">":
            raise BadInput(
                f"an observation has the dtype {leaf.dtype}; dqn expects little-endian numbers of "
                "at most 64 bits. Convert it in a wrapper"
            )
        for index, (low, high) in enumerate(zip(leaf.low, leaf.high, strict=True)):
            category_count = int(high - low) + 1 if leaf.is_categorical else 0
            fields.append((leaf.offset + index * size, size, kind, feature, category_count, low))
            feature += max(category_count, 1)
    return np.array(fields, FIELD)


def count_features(fields: np.ndarray) -> int:
    return int(np.maximum(fields["category_count"], 1).sum())


@inline_kernel
def read_number(field: Record, state: np.ndarray) -> float:
    """Return the value of `field` in the bytes `state`."""
    if field.size == 1 and field.kind == _UNSIGNED:
        return float(state[field.offset])
    bits = 0
    for index in range(field.size):
        bits |= to_int64(state[field.offset + index]) << 8 * index
    if field.kind == _UNSIGNED:
        return float(np.uint64(bits))
    if field.kind == _SIGNED:
        unused_bit_count = 64 - 8 * field.size
        return float(bits << unused_bit_count >> unused_bit_count)
    if field.size == 4:
        return np.float64(np.uint32(bits).view(np.float32))
    return np.int64(bits).view(np.float64) if field.size == 8 else _decode_float16(bits)


@kernel
def _decode_float16(bits: int) -> float:
    """numba has no float16 on the CPU."""
    sign, exponent, fraction = 1 - 2 * (bits >> 15), bits >> 10 & 31, bits & 1023
    if exponent == 31:
        return math.nan if fraction else sign * math.inf
    significand = (fraction + 1024) << exponent - 1 if exponent else fraction
    return sign * significand / 2**24


@kernel
def encode_state(
    fields: np.ndarray, statistics: np.ndarray, state: np.ndarray, limit: float, inputs: np.ndarray
) -> None:
    """Set inputs[feature] from the bytes `state`. A NaN gives 0.

    A measurement x becomes (x - shift) * gain, by its field's `statistics`, clipped to +-`limit`.
    That is computed in float64, and only then rounded to float32.
    """
    for index in range(len(fields)):
        field = fields[index]
        number = read_number(field, state)
        if field.category_count:
            for category in range(field.category_count):
                inputs[field.feature + category] = number == field.first_category + category
        else:
            number = (number - statistics[index].shift) * statistics[index].gain
            inputs[field.feature] = 0.0 if math.isnan(number) else min(max(number, -limit), limit)
