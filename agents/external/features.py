"""Observations as features, for a learner that is not tabular.

A categorical number is one-hot. With h(x) = sign(x) ln(1 + |x|), any other is:

    h(x - x0) / h(w)    if it is bounded: x0 is its value nearest 0, and w its largest |x - x0|
    squash(z)           if it is not, where z is -1 to 1 over the range that was observed

So a count of 1 differs clearly from 0 even where the bound is far above both. A lane with no
observed range, as one that continues from release 0.2.0, has h(x) in place of squash(z).
"""

import math

import numpy as np

from broker.jit.decorators import inline_kernel, kernel
from world.protocol.observation_codec import Leaf, SpaceDescription, iterate_leaves
from world.protocol.observation_ranges import SCALED_LIMIT, ObservationReader, squash, standardize

# The index of a feature's `number`, and the feature's bounds. With a `gain` of 0 it is one-hot.
_FEATURE = np.dtype(
    [("number", "i8"), *((name, "f8") for name in ("origin", "gain", "low", "high"))]
)
_MAX_ABS = 1e30


class FeatureEncoder:
    def __init__(self, space: SpaceDescription, lane_count: int) -> None:
        self._reader = reader = ObservationReader(space)
        numbers = [
            (leaf, low, high)
            for leaf in iterate_leaves(space)
            for low, high in zip(leaf.low, leaf.high, strict=True)
        ]
        rules = [(i, *rule) for i, number in enumerate(numbers) for rule in _list_rules(*number)]
        self.rules = np.array(rules, _FEATURE)
        self._scaled_features = np.flatnonzero(reader.is_unbounded[self.rules["number"]])
        self._ranges = np.zeros((lane_count, 2, len(self._scaled_features)))
        self._has_range = np.zeros(lane_count, bool)

    def set_range(self, lane: int, unbounded_range: list[list[float]]) -> None:
        """Set the observed range of the unbounded numbers in `lane`, or unset it if it is empty."""
        self._has_range[lane], self._ranges[lane] = bool(unbounded_range), unbounded_range or 0

    def get_range(self, lane: int) -> list[list[float]]:
        return self._ranges[lane].tolist() if self._has_range[lane] else []

    def write_states(self, states: np.ndarray) -> None:
        """Set each row's `state` from its `senses`."""
        numbers = self._reader.read_values(states["senses"])
        _write_states(self.rules, numbers, states)
        if len(self._scaled_features):
            lanes, features = states["lane"], self._scaled_features
            z = standardize(numbers[:, self._reader.is_unbounded], self._ranges[lanes])
            states["state"][:, features] = np.where(
                self._has_range[lanes, None], squash(z), states["state"][:, features]
            )


def _list_rules(leaf: Leaf, low: float, high: float) -> list[tuple[float, float, float, float]]:
    """Return the origin, the gain and the two bounds of each feature of one number."""
    if leaf.is_categorical:
        return [(category, 0.0, 0.0, 1.0) for category in range(int(low), int(high) + 1)]
    if low == high:
        return [(low, 1.0, -SCALED_LIMIT, SCALED_LIMIT)]
    origin = min(max(0.0, low), high)
    gain = 1 / math.log1p(max(high - origin, origin - low))
    return [(origin, gain, -gain * math.log1p(origin - low), gain * math.log1p(high - origin))]


@inline_kernel
def _symlog(x: float) -> float:
    return math.copysign(math.log1p(min(abs(x), _MAX_ABS)), x) if x and not math.isnan(x) else 0.0


@kernel
def _write_states(rules: np.ndarray, numbers: np.ndarray, states: np.ndarray) -> None:
    for index, row in enumerate(states):
        for feature, rule in enumerate(rules):
            x = numbers[index, rule.number] - rule.origin
            row.state[feature] = rule.gain * _symlog(x) if rule.gain else x == 0
