"""The metrics that results are scored by, and the spans of episodes that they cover."""

from collections.abc import Mapping
from math import isnan
from typing import NamedTuple

import polars as pl

from memefield.analysis.statistics import UNBOUNDED, Bounds


class Metric(NamedTuple):
    """`scale` * sum(`numerator`) / sum(`denominator`), over two columns of the episode bins."""

    name: str
    unit: str
    gain_unit: str  # of a difference between two scores
    numerator: str
    denominator: str
    scale: float
    bounds: Bounds

    @property
    def heading(self) -> str:
        return self.format_heading(self.name)

    @property
    def gain_heading(self) -> str:
        return self.format_gain_heading(f"gain in {self.name}")

    def format_heading(self, text: object) -> str:
        """Return `text` as a heading, followed by `unit` if there is one."""
        return f"{text}, {self.unit}" if self.unit else str(text)

    def format_gain_heading(self, text: object) -> str:
        return f"{text}, {self.gain_unit}" if self.gain_unit else str(text)

    def find_divergent_seats(self, scores_by_seat: Mapping[str, float]) -> list[str]:
        """Return [best seat, worst seat] if they differ by a tenth of the scale or more, else [].

        The scale of an unbounded metric is the larger magnitude of the two scores.
        """
        ranked = sorted((value, seat) for seat, value in scores_by_seat.items() if not isnan(value))
        if not ranked:
            return []
        (min_score, worst_seat), (max_score, best_seat) = ranked[0], ranked[-1]
        scale = max(abs(min_score), abs(max_score)) if self.bounds == UNBOUNDED else self.bounds[1]
        return [best_seat, worst_seat] if max_score - min_score >= scale / 10 > 0 else []

    def build_expression(self) -> pl.Expr:
        """Return the expression that computes the metric over a group of bins."""
        return self.scale * pl.sum(self.numerator) / pl.sum(self.denominator)


SUCCESS = Metric("success", "%", "points", "success", "judged", 100, (0, 100))
RETURN = Metric("return", "", "", "return", "scored", 1, UNBOUNDED)
EVALUATION_SCORES = {"evaluation_area": "evaluation area", "evaluation_final": "last evaluation"}


class Span(NamedTuple):
    """The episodes from `start` to `stop` per cent of the last stage's length."""

    start: int
    stop: int
    name: str = ""

    def get_episode_range(self, length: int) -> range:
        """Return the span's zero-based episode indices in a stage of `length` episodes.

        The last tenth is rounded up, as in a run's summary, so it is never empty.
        """
        if self == LAST_TENTH:
            return range(length * 9 // 10, length)
        return range(-(-length * self.start // 100), -(-length * self.stop // 100))

    def __str__(self) -> str:
        return self.name or f"{self.start}% to {self.stop}% of the way"


LAST_TENTH = Span(90, 100, "last tenth")
FIRST_FIFTH = Span(0, 20, "first fifth")
WHOLE_STAGE = Span(0, 100, "from start to end")
