"""The moves that a paced clock replaced with the default move, because an actor was late."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class MissedMoves(NamedTuple):
    """Counts by seat, summed over lanes. Both are empty if no lane counted missed moves."""

    missed_counts: Counter[str]
    due_counts: Counter[str]

    @classmethod
    def from_lanes(cls, lanes: Iterable[Mapping[str, Any]]) -> MissedMoves:
        """Sum the counts in `lanes` of summary.json. Only a run with a deadline has them."""
        totals = cls(Counter(), Counter())
        for lane in lanes:
            for seat, counts in lane["seats"].items() if "missed_moves" in lane else ():
                if "missed_moves" in counts:
                    totals.missed_counts[seat] += counts["missed_moves"]
                    totals.due_counts[seat] += counts["moves"]
        return totals

    def compute_percent(self) -> float | None:
        """Return the missed share of all seats' moves, or None if they were not counted."""
        due_count = self.due_counts.total()
        return 100 * self.missed_counts.total() / due_count if due_count else None

    def describe(self) -> str:
        """Return the counts of each seat that missed a move, or "" if none did."""
        return ", ".join(
            f"{missed_count:,} of {self.due_counts[seat]:,} by {seat}"
            for seat, missed_count in self.missed_counts.most_common()
            if missed_count
        )
