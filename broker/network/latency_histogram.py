"""A histogram of latencies, whose memory use does not grow with the length of a run."""

from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from math import log2

_BINS_PER_DOUBLING = 16


class LatencyHistogram:
    def __init__(self) -> None:
        self.bins = Counter[int]()  # by the logarithm of the nanoseconds

    def add(self, seconds: float) -> None:
        self.bins[int(log2(seconds * 1e9 + 1) * _BINS_PER_DOUBLING)] += 1

    def compute_quantiles(self) -> dict[str, float]:
        """Return the count and, to within about 2%, three quantiles in milliseconds."""
        indices = sorted(self.bins)
        totals = list(accumulate(self.bins[index] for index in indices))
        quantiles: dict[str, float] = {"count": totals[-1]}
        for percent in (50, 90, 99):
            index = indices[bisect_left(totals, totals[-1] * percent / 100)]
            quantiles[f"p{percent}_ms"] = round(2 ** ((index + 0.5) / _BINS_PER_DOUBLING) / 1e6, 4)
        return quantiles
