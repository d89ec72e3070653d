"""The query interface over the results of one or more runs or studies.

A label without results yields no seeds, so an unfinished study can be reported too.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any, Concatenate

import numpy as np
import polars as pl

from broker.errors import BadInput
from broker.protocol.kinds import DECLARE
from memefield.analysis.aggregation import COST_SCHEMA, RunTables, concatenate_tables, read_tables
from memefield.analysis.condition_measures import ConditionMeasures, LaneScores
from memefield.analysis.conditions import describe_unread_params, find_varied_settings
from memefield.analysis.message_kinds import QUESTION_KINDS
from memefield.analysis.metrics import LAST_TENTH, RETURN, SUCCESS, Metric, Span
from memefield.analysis.missed_moves import MissedMoves
from memefield.analysis.pooling import pool_results
from memefield.analysis.statistics import (
    NON_NEGATIVE,
    BySeed,
    Curve,
    average_by_seed,
    compute_interval,
)
from world.games import get_game_spec

# Per point of one seed's curve. With fewer games, up to ten 1% bins are merged into one point.
_MIN_GAMES_PER_POINT = 100
_EMPTY_COSTS = pl.DataFrame(schema=COST_SCHEMA)


def _cache_by_label[**Args, Value](
    method: Callable[Concatenate[ResultSet, str, Args], Value],
) -> Callable[Concatenate[ResultSet, str, Args], Value]:
    """Cache `method` by the label that holds the data, so `substitute_labels` copies share it."""

    def get_cached(
        self: ResultSet, label: str, /, *args: Args.args, **kwargs: Args.kwargs
    ) -> Value:
        key = method, self._substitutes.get(label, label), args, *kwargs.items()
        if key not in self._cache:
            self._cache[key] = method(self, label, *args, **kwargs)
        return self._cache[key]

    return get_cached


class ResultSet:
    """The results in `paths`, pooled and indexed by condition label."""

    def __init__(self, *paths: Path) -> None:
        self.metric = SUCCESS  # of the built-in games; `get_metric` returns any label's
        self.record, runs, conditions, self.is_complete = pool_results(paths)
        self.summaries = [summary for _, summary in runs]
        self.unread_params_warning = describe_unread_params(runs)
        self._lanes: dict[str, list[dict[str, Any]]] = {}
        self._measures: dict[str, ConditionMeasures] = {}
        self._substitutes: Mapping[str, str] = {}
        self._cache: dict[tuple[Any, ...], Any] = {}
        evaluation_intervals = {
            label: condition.settings.get("evaluation.every_steps")
            or condition.settings.get("evaluation.every", 0)
            for label, condition in conditions.items()
        }
        tables = [RunTables({}, {}, {}, {})]
        for run, summary in runs:
            for lane in summary["lanes"]:
                self._lanes.setdefault(lane["label"], []).append(lane)
            try:
                tables.append(read_tables(run, summary, evaluation_intervals))
            except (OSError, pl.exceptions.PolarsError) as error:
                raise BadInput(f"cannot read the tables in {run.path}: {error}") from None
        self._tables = concatenate_tables(tables)
        self._episode_bins, self._costs = self._tables.episode_bins, self._tables.costs
        if not self._episode_bins:
            raise BadInput(f"{' and '.join(map(str, paths))} has no results yet")
        self.conditions = {
            label: condition._replace(
                custom_seats=self._select_active_seats(label, condition.custom_seats)
            )
            for label, condition in conditions.items()
            if label in self._episode_bins
        }
        self.varied_settings = find_varied_settings(self.conditions)

    def _select_active_seats(self, label: str, seats: list[str]) -> list[str]:
        """Return those of a run's `seats` that exchanged a message in the lanes of `label`."""
        if not seats:
            return seats
        routes = self.get_costs(label).filter(pl.col("kind") != DECLARE)
        active_seats = {*routes["sender"], *routes["receiver"]}
        return [seat for seat in seats if seat in active_seats]

    def substitute_labels(self, substitutes: Mapping[str, str]) -> ResultSet:
        """Return a copy in which each key of `substitutes` has the results of its value, if any."""

        def substitute(by_label: dict[str, Any]) -> dict[str, Any]:
            unchanged = {
                label: value for label, value in by_label.items() if label not in substitutes
            }
            return unchanged | {
                label: by_label[source]
                for label, source in substitutes.items()
                if source in by_label
            }

        result_set = copy(self)
        result_set._lanes = substitute(self._lanes)
        result_set.conditions = substitute(self.conditions)
        result_set._tables = RunTables(*map(substitute, self._tables))
        result_set._episode_bins = result_set._tables.episode_bins
        result_set._costs = result_set._tables.costs
        result_set._measures, result_set._substitutes = {}, substitutes
        return result_set

    @_cache_by_label
    def get_metric(self, label: str) -> Metric:
        """Return `SUCCESS`, or `RETURN` if the world of `label` does not define success."""
        rows = self._episode_bins.get(label)
        lacks_success = rows is not None and rows["games"].sum() and not rows["judged"].sum()
        return RETURN if lacks_success else SUCCESS

    def get_measures(self, label: str) -> ConditionMeasures:
        if label not in self._measures:
            tables = self._tables.measures.get(label), self._tables.evaluations.get(label)
            lanes = LaneScores(self._lanes.get(label, []))
            self._measures[label] = ConditionMeasures(label, self.get_metric(label), lanes, *tables)
        return self._measures[label]

    @_cache_by_label
    def get_seats(self, label: str) -> list[str]:
        """Return the seats of `label` that have scores, in numeric order."""
        return sorted(
            self._episode_bins[label]["seat"].unique(), key=lambda seat: (len(seat), seat)
        )

    def get_seeds(self, label: str) -> list[int]:
        return sorted(lane["seed"] for lane in self._lanes.get(label, ()))

    def count_missed_moves(self, label: str) -> MissedMoves:
        return MissedMoves.from_lanes(self._lanes.get(label, ()))

    def has_missed_move_counts(self, label: str) -> bool:
        return any("missed_moves" in lane for lane in self._lanes[label])

    def has_uncounted_missed_moves(self, label: str) -> bool:
        """Return whether `label` had a deadline in a release that did not count missed moves."""
        has_deadline = self.conditions[label].settings.get("clock.deadline_ms", 0) > 0
        return has_deadline and any("missed_moves" not in lane for lane in self._lanes[label])

    def get_fingerprints(self, label: str) -> dict[int, str]:
        return {lane["seed"]: lane["fingerprint"] for lane in self._lanes.get(label, ())}

    def compute_scores(
        self, label: str, span: Span = LAST_TENTH, seat: str | None = None
    ) -> BySeed:
        """Return the training score over `span` of the last stage, for `seat` or the team."""
        return BySeed(
            self._compute_score_pairs(label, span, seat), [label], self.get_metric(label).bounds
        )

    def compute_evaluation_scores(self, label: str, span: Span, seat: str | None = None) -> BySeed:
        """Return the mean score of the evaluations within `span` of the last stage."""
        length = int(max(self.compute_last_stage_length(label).values.values(), default=0))
        return self.get_measures(label).compute_evaluation_mean(
            span.get_episode_range(length), seat
        )

    def compute_ratio(self, label: str, numerator: str, denominator: str) -> BySeed:
        """Return the ratio of two episode counts, such as a failure cause, in the last tenth."""
        return BySeed(
            self._aggregate_by_seed(
                label, pl.sum(numerator) / pl.sum(denominator), LAST_TENTH, None
            ),
            [label],
        )

    def get_reported_values(self, label: str, name: str, seat: str | None = None) -> BySeed:
        """Return the value `name` that `seat` reported; by default, the mean over evaders."""
        if label not in self.conditions:
            return BySeed(labels=[label])
        seats = [seat] if seat else self.get_seats(label)
        counts = average_by_seed(
            [LaneScores(self._lanes[label]).get_field_values(name, seat) for seat in seats]
        )
        return BySeed(counts.values.items(), [label], NON_NEGATIVE)

    def get_episode_noun(self, labels: Iterable[str]) -> str:
        """Return the plural noun for an episode that `labels` share, or else "episodes"."""
        games = (self.conditions[label].game for label in labels if label in self.conditions)
        nouns = {get_game_spec(game).episode_unit for game in games}
        return nouns.pop() if len(nouns) == 1 else "episodes"

    def get_length_unit(self, labels: Iterable[str]) -> str:
        """Return the plural noun for what the lengths and curves of `labels` count."""
        labels = [label for label in labels if label in self.conditions]
        counts_steps = {bool(self.conditions[label].settings.get("steps")) for label in labels}
        if True not in counts_steps:
            return self.get_episode_noun(labels)
        return "steps" if len(counts_steps) == 1 else "steps or episodes"

    def describe_span(self, labels: Iterable[str], span: Span = LAST_TENTH) -> str:
        """Return `span` as text: "missions 361-400" if all lanes agree, else its name."""
        labels = list(labels)
        lengths = {
            length
            for label in labels
            for length in self.compute_last_stage_length(label).values.values()
        }
        if len(lengths) != 1 or not (episodes := span.get_episode_range(int(lengths.pop()))):
            return str(span)
        return f"{self.get_length_unit(labels)} {episodes.start + 1:,}-{episodes.stop:,}"

    def compute_stage_lengths(self, label: str) -> dict[int, BySeed]:
        """Return {stage: length in `get_length_unit`} for the stages that `label` played."""
        return self._compute_stage_maxima(label, "end")

    def count_stage_episodes(self, label: str) -> dict[int, BySeed]:
        """Return {stage: episode count} for the stages that `label` played."""
        return self._compute_stage_maxima(label, "episode_count")

    def _compute_stage_maxima(self, label: str, column: str) -> dict[int, BySeed]:
        if label not in self._episode_bins:
            return {}
        lengths = (
            self._episode_bins[label].group_by("stage", "seed").agg(pl.max(column)).sort("stage")
        )
        stages = lengths.partition_by("stage", as_dict=True, include_key=False)
        return {stage: BySeed(rows.iter_rows(), [label]) for (stage,), rows in stages.items()}

    def compute_last_stage_length(self, label: str) -> BySeed:
        """Return the length of the last stage."""
        return BySeed(self._compute_last_stage_pairs(label), [label])

    def compute_total_length(self, label: str) -> BySeed:
        """Return the length of all stages, including those of a `previous_stage`."""
        seed_curves = self._compute_seed_curves(label, None, all_stages=True)
        return BySeed(((seed, x[-1]) for seed, (x, _) in seed_curves.items()), [label])

    def has_stages(self, label: str) -> bool:
        """Return whether a stage precedes the last, in `label` or in its `previous_stage`."""
        is_later_stage = (
            label in self._episode_bins and (self._episode_bins[label]["stage"] > 0).any()
        )
        return is_later_stage or len(self._compute_mean_stage_lengths(label)) > 1

    def compute_curve(self, label: str, seat: str | None = None, all_stages: bool = False) -> Curve:
        """Return the mean score against episodes, truncated to the shortest seed."""
        seed_curves = self._compute_seed_curves(label, seat, all_stages).values()
        if not seed_curves:
            return Curve(*np.zeros((4, 0)))
        grid = min((x for x, _ in seed_curves), key=lambda x: x[-1])
        values = np.array([np.interp(grid, x, y) for x, y in seed_curves])
        mean, low, high = compute_interval(values, self.get_metric(label).bounds)
        stage_ends = (
            np.cumsum(self._compute_mean_stage_lengths(label))[:-1].tolist() if all_stages else []
        )
        has_score = ~np.isnan(mean)  # elsewhere no game ended
        return Curve(
            grid[has_score], mean[has_score], low[has_score], high[has_score], tuple(stage_ends)
        )

    def compute_time_to_threshold(self, label: str, threshold: float) -> tuple[BySeed, int]:
        """Return the last stage's episodes until `threshold`, and how many seeds reached it.

        A seed that never reaches `threshold` gets the length of the whole stage.
        """
        seed_curves = self._compute_seed_curves(label, None, all_stages=False)
        times = [
            (seed, x[y >= threshold].min(initial=x[-1])) for seed, (x, y) in seed_curves.items()
        ]
        reached_count = sum(bool((y >= threshold).any()) for _, y in seed_curves.values())
        return BySeed(times, [label], NON_NEGATIVE), reached_count

    def get_costs(self, label: str) -> pl.DataFrame:
        """Return one row of `COST_SCHEMA` for each seed, message kind and route."""
        return self._costs.get(label, _EMPTY_COSTS)

    def sum_costs(self, label: str, amount: pl.Expr) -> BySeed:
        """Return the sum of `amount` by seed; empty if any seed's sum is unknown (NaN)."""
        sums = dict(self.get_costs(label).group_by("seed").agg(amount.sum()).rows())
        if np.isnan([*sums.values()]).any():
            return BySeed(labels=[label])
        pairs = ((seed, sums.get(seed, 0)) for seed in self.get_seeds(label))
        return BySeed(pairs, [label], NON_NEGATIVE)

    def sum_talk_bytes(self, label: str, unit_bytes: float = 1) -> BySeed:
        """Return the payload of all talk that no budget held back, in units of `unit_bytes`."""
        return self.sum_costs(label, pl.col("training_bytes").filter("talk") / unit_bytes)

    def sum_advice_bytes(self, label: str, unit_bytes: float = 1) -> BySeed:
        """As `sum_talk_bytes`, for questions and answers only: no minds sent to a mentor."""
        is_advice = pl.col("kind").is_in([*QUESTION_KINDS, "advice"])
        return self.sum_costs(label, pl.col("training_bytes").filter(is_advice) / unit_bytes)

    @_cache_by_label
    def _compute_score_pairs(
        self, label: str, span: Span, seat: str | None
    ) -> list[tuple[Any, ...]]:
        return self._aggregate_by_seed(label, self.get_metric(label).build_expression(), span, seat)

    @_cache_by_label
    def _compute_last_stage_pairs(self, label: str) -> list[tuple[Any, ...]]:
        return self._aggregate_by_seed(label, pl.max("end"), LAST_TENTH, None)

    def _aggregate_by_seed(
        self, label: str, aggregate: pl.Expr, span: Span, seat: str | None
    ) -> list[tuple[Any, ...]]:
        """Return (seed, `aggregate`) pairs over the bins in `span` of the last stage."""
        if label not in self._episode_bins:
            return []
        is_in_span = pl.col("point").is_between(span.start, span.stop, closed="left")
        rows = self._select_bins(label, seat).filter(
            "last_stage", pl.col("late") if span == LAST_TENTH else is_in_span
        )
        return rows.group_by("seed").agg(aggregate).rows()

    def _select_bins(self, label: str, seat: str | None) -> pl.DataFrame:
        return self._episode_bins[label].filter(seat=seat) if seat else self._episode_bins[label]

    @_cache_by_label
    def _compute_mean_stage_lengths(self, label: str) -> list[float]:
        """Return each stage's mean length over seeds, starting with any `previous_stage`."""
        if label not in self.conditions:
            return []
        mean_lengths = [
            lengths.estimate().mean for lengths in self.compute_stage_lengths(label).values()
        ]
        return self._compute_mean_stage_lengths(self._get_previous_stage(label)) + mean_lengths

    def _get_previous_stage(self, label: str) -> str:
        """Return the `previous_stage` of `label`, or "" if its length has another unit."""
        source = self.conditions[label].previous_stage
        units = self.get_length_unit([source]), self.get_length_unit([label])
        return source if units[0] == units[1] else ""

    @_cache_by_label
    def _compute_seed_curves(
        self, label: str, seat: str | None, all_stages: bool
    ) -> dict[int, np.ndarray]:
        """Return {seed: array [2, point]} of cumulative episode counts and scores."""
        if label not in self._episode_bins:
            return {}
        rows = self._select_bins(label, seat).filter(pl.col("last_stage") | all_stages)
        games_per_bin = rows["games"].sum() / (100 * rows.n_unique(["seed", "stage"]) or 1)
        bins_per_point = next(
            (count for count in (1, 2, 5) if count * games_per_bin >= _MIN_GAMES_PER_POINT), 10
        )
        points = (
            rows.group_by("seed", "stage", pl.col("point") // bins_per_point)
            .agg(pl.max("end"), y=self.get_metric(label).build_expression())
            .sort("seed", "stage", "point")
            .with_columns(span=pl.col("end").diff().fill_null(pl.col("end")).over("seed", "stage"))
            .select("seed", pl.col("span").cum_sum().over("seed"), "y")
        )
        by_seed = points.partition_by("seed", as_dict=True, include_key=False)
        seed_curves = {seed: seed_points.to_numpy().T for (seed,), seed_points in by_seed.items()}
        source = self._get_previous_stage(label)
        if all_stages and (earlier_curves := self._compute_seed_curves(source, seat, all_stages)):
            for seed, seed_curve in seed_curves.items():
                # All seeds may have loaded the mind of one seed.
                prefix = earlier_curves.get(seed, next(iter(earlier_curves.values())))
                seed_curves[seed] = np.hstack(
                    [prefix, seed_curve + np.array([[prefix[0, -1]], [0]])]
                )
        return seed_curves
