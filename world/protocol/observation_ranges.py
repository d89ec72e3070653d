"""What is derived from a sample of observations: the scaling of inputs, and a coarse state code.

A quantity is an element that is not categorical. A range is an array [low | high, element].
"""

from typing import Any

import msgpack
import numpy as np

from world.protocol.observation_codec import SpaceDescription, iterate_leaves

SCALED_LIMIT = 3.0  # of `squash`
_MAX_COORDINATES, _MAX_CELLS, _MAX_BINS = 6, 4096, 16  # of a coarse code
_MIND_PREFIX = b"scaled mind\0"


class ObservationReader:
    def __init__(self, space: SpaceDescription) -> None:
        self._leaves = [*iterate_leaves(space)]
        self.bounds = np.concatenate([(leaf.low, leaf.high) for leaf in self._leaves], axis=1)
        self.is_quantity = np.concatenate(
            [np.full(len(leaf.low), not leaf.is_categorical) for leaf in self._leaves]
        )
        self.is_unbounded = self.is_quantity & (self.bounds[0] == self.bounds[1])

    def read_values(self, senses: np.ndarray) -> np.ndarray:
        """Return float64 [row, element], given `senses` as uint8 [row, byte]."""
        parts = [leaf.read_values(senses) for leaf in self._leaves]
        return np.concatenate(parts, axis=1, dtype=float)


def standardize(values: np.ndarray, value_range: np.ndarray) -> np.ndarray:
    """Map `value_range` linearly to -1 to 1. An empty range has a half-width of 1."""
    low, high = value_range[..., 0, :], value_range[..., 1, :]
    half_width = high / 2 - low / 2
    return (values - (low + half_width)) / np.where(half_width > 0, half_width, 1)


def squash(z: np.ndarray) -> np.ndarray:
    """Return 1.5 z for |z| <= 1, and sign(z) (3 - 1.5 / (1 + ln |z|)) beyond. It is monotonic."""
    tail = 1 - 1 / (1 + np.log(abs(z).clip(1)))
    return SCALED_LIMIT / 2 * (z.clip(-1, 1) + np.sign(z) * tail)


class CoarseCoder:
    """Maps observations to the cells of a grid over at most _MAX_COORDINATES coordinates.

    They are the quantities or, if there are more, fixed random projections of them (compare Tang et
    al. 2017, "#Exploration"). Categorical elements are kept exactly.
    """

    def __init__(self, reader: ObservationReader) -> None:
        self._reader, quantity_count = reader, int(reader.is_quantity.sum())
        self._directions = None
        if quantity_count > _MAX_COORDINATES:  # the stream of a RandomState never changes
            shape = _MAX_COORDINATES, quantity_count
            self._directions = np.random.RandomState(0).standard_normal(shape)
        cells_per_axis = _MAX_CELLS ** (1 / min(quantity_count, _MAX_COORDINATES))
        self._bin_count = min(int(cells_per_axis + 1e-9), _MAX_BINS)

    def compute_coordinates(self, values: np.ndarray, unbounded_range: np.ndarray) -> np.ndarray:
        """Return [row, coordinate]. `unbounded_range` is one for all rows, or one for each."""
        reader = self._reader
        if self._directions is None:
            return values[:, reader.is_quantity]
        z = standardize(values, reader.bounds)
        z[:, reader.is_unbounded] = standardize(values[:, reader.is_unbounded], unbounded_range)
        z = np.ascontiguousarray(z[:, reader.is_quantity])
        # The rounding of a matrix product would depend on the number of rows.
        return np.stack([(z * direction).sum(axis=1) for direction in self._directions], axis=1)

    def encode(
        self, senses: np.ndarray, unbounded_range: np.ndarray, coordinate_range: np.ndarray
    ) -> np.ndarray:
        """Return each row's code, as float64 [row, number]."""
        values = self._reader.read_values(senses)
        z = standardize(self.compute_coordinates(values, unbounded_range), coordinate_range)
        cells = np.floor((squash(z) / SCALED_LIMIT + 0.5) * self._bin_count)
        return np.hstack([cells, values[:, ~self._reader.is_quantity]])


def measure_ranges(space: SpaceDescription, senses: np.ndarray) -> dict[str, Any]:
    """Return the fields of an ObservedRanges for a sample, `senses` as uint8 [row, byte].

    There is a coarse code only if most observations in the sample are distinct.
    """
    reader = ObservationReader(space)
    values = reader.read_values(senses)
    unbounded_range = _get_range(values[:, reader.is_unbounded])
    ranges = {"unbounded": unbounded_range.tolist() if unbounded_range.size else []}
    if reader.is_quantity.any() and 2 * len({row.tobytes() for row in senses}) > len(senses):
        coordinates = CoarseCoder(reader).compute_coordinates(values, unbounded_range)
        ranges["coordinates"] = _get_range(coordinates).tolist()
    return ranges


def _get_range(values: np.ndarray) -> np.ndarray:
    return np.array([values.min(axis=0), values.max(axis=0)])


def attach_scaling(unbounded_range: list[list[float]], mind: bytes) -> bytes:
    """Return `mind` together with the range by which its unbounded inputs were scaled."""
    return _MIND_PREFIX + msgpack.packb([unbounded_range, mind]) if unbounded_range else mind


def extract_scaling(mind: bytes) -> bytes:
    """Return a mind that has the scaling of `mind`, and nothing for a learner."""
    return _MIND_PREFIX + msgpack.packb([detach_scaling(mind)[0], b""])


def detach_scaling(mind: bytes) -> tuple[list[list[float]], bytes]:
    """Invert `attach_scaling`. The range is empty for a mind of release 0.2.0."""
    if not mind.startswith(_MIND_PREFIX):
        return [], mind
    unbounded_range, learner_mind = msgpack.unpackb(mind.removeprefix(_MIND_PREFIX))
    return unbounded_range, learner_mind
