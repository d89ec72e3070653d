"""Queries on one condition's lane scores, evaluations, advice counts and logged measures."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from memefield.analysis.aggregation import is_user_measure
from memefield.analysis.metrics import Metric, Span
from memefield.analysis.statistics import (
    NON_NEGATIVE,
    UNBOUNDED,
    Bounds,
    BySeed,
    Curve,
    compute_interval,
)
from world.protocol.measures import EVALUATION_MEASURES

_EMPTY_MEASURES = pl.DataFrame(
    schema=dict.fromkeys(("seed", "stage", "episode", "point", "before", "end", "count"), pl.Int64)
    | {"seat": pl.String, "name": pl.String, "value": pl.Float64}
    | {"last_stage": pl.Boolean, "late": pl.Boolean}
)


class LaneScores(NamedTuple):
    """The entries of one label in the "lanes" list of summary.json."""

    lanes: list[dict[str, Any]]

    def get_field_values(self, name: str, seat: str | None = None) -> BySeed:
        """Return the field `name` of each lane, or of `seat` in each lane."""
        return BySeed(
            (lane["seed"], (lane["seats"].get(seat, {}) if seat else lane).get(name))
            for lane in self.lanes
        )

    def get_seat_fields(self) -> dict[str, list[str]]:
        """Return {seat: the names of its fields}."""
        fields_by_seat: dict[str, dict[str, Any]] = {}
        for lane in self.lanes:
            for seat, values in lane["seats"].items():
                fields_by_seat.setdefault(seat, {}).update(values)
        return {seat: [*values] for seat, values in fields_by_seat.items()}

    def get_student_seats(self) -> list[str]:
        """Return the seats that have scores."""
        return [seat for seat, names in self.get_seat_fields().items() if "success_rate" in names]

    def get_primary_field(self) -> str:
        """Return "success_rate", or "mean_return" if the lanes have only returns."""
        lacks_success = self.get_field_values("mean_return") and not self.get_field_values(
            "success_rate"
        )
        return "mean_return" if lacks_success else "success_rate"


class ConditionMeasures:
    """One label's measures. With `seat=None`, a value is the mean over the seats that have it."""

    def __init__(
        self,
        label: str,
        metric: Metric,
        lanes: LaneScores,
        sums: pl.DataFrame | None,
        evaluations: pl.DataFrame | None,
    ) -> None:
        self._label, self._metric, self._lanes = label, metric, lanes
        self._sums = _EMPTY_MEASURES if sums is None else sums
        self._evaluations = (_EMPTY_MEASURES if evaluations is None else evaluations).filter(
            name=EVALUATION_MEASURES[metric.name]
        )
        self.has_evaluations = len(self._evaluations) > 0
        self.has_advice = bool((self._sums["name"] == "advice_received").any())
        self.logged_names: list[str] = (
            self._sums.filter(is_user_measure())["name"].unique().sort().to_list()
        )

    def get_evaluation_score(self, name: str, seat: str | None = None) -> BySeed:
        """Return `name`, "evaluation_area" or "evaluation_final", in the metric's unit."""
        values = (
            self._lanes.get_field_values(name, seat) * self._metric.scale
            if self.has_evaluations
            else BySeed()
        )
        return BySeed(values.values.items(), [self._label], self._metric.bounds)

    def compute_evaluation_mean(self, episodes: range, seat: str | None = None) -> BySeed:
        """Return the mean of the evaluations that followed any of `episodes`."""
        rows = self._evaluations.filter(seat=seat) if seat else self._evaluations
        rows = rows.filter(pl.col("episode").is_between(episodes.start + 1, episodes.stop))
        means = rows.group_by("seed").agg(self._metric.scale * pl.mean("value"))
        return BySeed(means.iter_rows(), [self._label], self._metric.bounds)

    def compute_evaluation_curve(self) -> Curve:
        if not self.has_evaluations:
            return Curve(*np.zeros((4, 0)))
        points = self._evaluations.group_by("seed", "episode").agg(
            x=pl.first("episode"), y=self._metric.scale * pl.mean("value")
        )
        return _build_mean_curve(points, ["episode"], self._metric.bounds)

    def sum_advice_counts(self, name: str, seat: str | None = None) -> BySeed:
        """Return the total of `name`, one of `ADVICE_COUNTS`, per student over the whole run."""
        rows = self._select_rows(name, seat).group_by("seed").agg(pl.sum("value"))
        totals, student_count = dict(rows.iter_rows()), 1 if seat else self._count_students()
        counted_seeds = self._lanes.get_field_values("advice_used", seat).values
        pairs = ((seed, totals.get(seed, 0) / student_count) for seed in counted_seeds)
        return BySeed(pairs, [self._label], NON_NEGATIVE)

    def reindex_by_advice(self, curve: Curve) -> Curve:
        """Return `curve`, of the last stage, with cumulative advice per student as its x."""
        rows = self._select_rows("advice_received", None)
        ends = rows.select(end=pl.col("end") * pl.col("last_stage"), value="value").sort("end")
        cumulative_advice = np.append(0, ends["value"].cum_sum())
        advice_counts = cumulative_advice[
            np.searchsorted(ends["end"].to_numpy(), curve.x, side="right")
        ]
        return curve._replace(x=advice_counts / (len(self._lanes.lanes) * self._count_students()))

    def compute_logged_mean(
        self, name: str, seat: str | None = None, last_tenth_only: bool = True
    ) -> BySeed:
        """Return the mean of `name` in the last tenth of the last stage, or in the whole run."""
        rows = self._select_rows(name, seat)
        rows = rows.filter("late", "last_stage") if last_tenth_only else rows
        means = rows.group_by("seed").agg(pl.sum("value") / pl.sum("count"))
        return BySeed(means.iter_rows(), [self._label])

    def compute_span_mean(self, name: str, span: Span) -> BySeed:
        """Return the mean of the logged measure `name` over `span` of the last stage."""
        is_in_span = pl.col("point").is_between(span.start, span.stop, "left")
        rows = self._select_rows(name, None).filter("last_stage", is_in_span)
        means = rows.group_by("seed").agg(pl.sum("value") / pl.sum("count"))
        return BySeed(means.iter_rows(), [self._label])

    def compute_logged_curve(self, name: str, bounds: Bounds = UNBOUNDED) -> Curve:
        """Return the mean of the logged measure `name` against the episodes of all stages."""
        points = (
            self._select_rows(name, None)
            .group_by("seed", "stage", pl.col("point") // 2)
            .agg(x=(pl.col("before") + pl.col("end")).max(), y=pl.sum("value") / pl.sum("count"))
        )
        return _build_mean_curve(points, ["stage", "point"], bounds)

    def _select_rows(self, name: str, seat: str | None) -> pl.DataFrame:
        return self._sums.filter(name=name, seat=seat) if seat else self._sums.filter(name=name)

    def _count_students(self) -> int:
        """Return the number of students that report "advice_used", or 1 if none does."""
        return (
            sum(
                bool(self._lanes.get_field_values("advice_used", seat))
                for seat in self._lanes.get_student_seats()
            )
            or 1
        )


def _build_mean_curve(points: pl.DataFrame, key_columns: list[str], bounds: Bounds) -> Curve:
    """Average the seeds' `x` and `y` by `key_columns`, over the seeds that have each key."""
    points = points.with_columns(pl.mean("x").over(key_columns))
    x, columns = np.unique(points["x"].to_numpy(), return_inverse=True)
    seeds, rows = np.unique(points["seed"].to_numpy(), return_inverse=True)
    values = np.full((len(seeds), len(x)), np.nan)
    values[rows, columns] = points["y"].to_numpy()
    return Curve(x, *compute_interval(values, bounds))
