"""Aggregates the CPU times of a condition over repeated runs.

A seat has one timer for all its lanes, and lanes with the same seed share a trained model and its
training time. So a time is attributable to a condition only if no other condition was in its run,
and that run is one sample. An interval needs repeats: runs with the same settings and other seeds.
"""

from collections.abc import Callable, Sequence

from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed


def average_repeats(
    results: ResultSet, repeats: Sequence[str], get_values: Callable[[str], BySeed]
) -> BySeed:
    """Return the mean of `get_values(label)` for each of `repeats`, keyed by its lowest seed.

    A repeat that shares a run with another condition, or a seed with an earlier repeat, is omitted.
    """
    means, used_seeds = [], set[int]()
    for label in repeats:
        seeds = results.get_seeds(label)
        if label in results.conditions and results.conditions[label].ran_alone:
            if used_seeds.isdisjoint(seeds):
                means.append((min(seeds), get_values(label).estimate().mean))
            used_seeds.update(seeds)
    return BySeed(means, repeats)


def compute_milliseconds(
    results: ResultSet, repeats: Sequence[str], name: str, seat: str | None = None
) -> BySeed:
    """Return, by repeat, a seat's milliseconds per lane. `name` is a reported time in seconds."""
    seconds = average_repeats(
        results, repeats, lambda label: results.get_reported_values(label, name, seat)
    )
    return (seconds * 1000).with_bounds(0)
