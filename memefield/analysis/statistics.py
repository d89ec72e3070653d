"""Arithmetic on values paired by seed, and confidence intervals over seeds."""

import operator
from collections.abc import Callable, Iterable, Sequence
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

type Bounds = tuple[float, float]
UNBOUNDED, NON_NEGATIVE = (-inf, inf), (0, inf)


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. A field is NaN if there are too few seeds for it."""

    mean: float
    low: float
    high: float


class Curve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    stage_ends: tuple[float, ...] = ()  # x at the end of each stage but the last; mean over seeds


class BySeed:
    """One value per seed. Arithmetic pairs values by seed, and keeps the seeds that both have.

    `labels` are the conditions that the values come from, and `bounds` is their possible range, to
    which an interval is clipped. None and non-finite values are dropped.
    """

    def __init__(
        self,
        pairs: Iterable[tuple[int, float | None]] = (),
        labels: Iterable[str] = (),
        bounds: Bounds = UNBOUNDED,
    ) -> None:
        self.values = {
            seed: float(value)
            for seed, value in sorted(pairs)
            if value is not None and isfinite(value)
        }
        self.labels = frozenset(labels)
        self._bounds = bounds

    def __len__(self) -> int:
        return len(self.values)

    def __add__(self, other: BySeed | float) -> BySeed:
        return self._combine_by_seed(other, operator.add)

    def __sub__(self, other: BySeed | float) -> BySeed:
        return self._combine_by_seed(other, operator.sub)

    def __mul__(self, other: BySeed | float) -> BySeed:
        return self._combine_by_seed(other, operator.mul)

    def __truediv__(self, other: BySeed | float) -> BySeed:
        return self._combine_by_seed(
            other, lambda dividend, divisor: dividend / divisor if divisor else None
        )

    def _combine_by_seed(
        self, other: BySeed | float, operation: Callable[[float, float], float | None]
    ) -> BySeed:
        if not isinstance(other, BySeed):
            other = BySeed((seed, other) for seed in self.values)
        shared_seeds = self.values.keys() & other.values.keys()
        pairs = ((seed, operation(self.values[seed], other.values[seed])) for seed in shared_seeds)
        return BySeed(pairs, self.labels | other.labels)

    def with_bounds(self, low: float, high: float = inf) -> BySeed:
        """Return a copy with the bounds (`low`, `high`). Arithmetic resets the bounds."""
        return BySeed(self.values.items(), self.labels, (low, high))

    def estimate(self) -> Estimate:
        values = np.array(list(self.values.values()))
        return Estimate(*map(float, compute_interval(values, self._bounds)))


def average_by_seed(operands: Sequence[BySeed]) -> BySeed:
    """Return the mean of `operands`, seed by seed."""
    return sum(operands[1:], operands[0]) / len(operands)


def compute_interval(values: np.ndarray, bounds: Bounds = UNBOUNDED) -> np.ndarray:
    """Return the mean and Student's 95% interval of `values[seed, ...]`, as an array [3, ...].

    The rows are mean, low and high. A NaN in `values` is a missing seed. A bootstrap interval would
    stay within the range of the sample, which with two seeds covers the true mean only half the
    time.
    """
    from scipy.special import stdtrit  # slow to import, and a run's summary needs no interval

    seed_counts = (~np.isnan(values)).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / seed_counts
        variance = np.nansum((values - mean) ** 2, axis=0) / (seed_counts - 1)
        half_width = stdtrit(seed_counts - 1, 0.975) * np.sqrt(variance / seed_counts)
    return np.array([mean, *np.clip([mean - half_width, mean + half_width], *bounds)])
