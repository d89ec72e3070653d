"""The section on what the log shows: each mechanism's costs, each teacher, and each model."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from memefield.analysis.latency import read_latency, summarize_latency
from memefield.analysis.message_kinds import QUESTION_KINDS
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import NON_NEGATIVE, Bounds, BySeed, Curve, Estimate
from memefield.replays.export.mechanisms import BUILT_IN_MECHANISMS
from memefield.reports.charts.chart import Chart, split_into_chunks
from memefield.reports.charts.lines import Panel, build_curve, build_line_charts
from memefield.reports.charts.rows import MAX_ROWS, BarChart
from memefield.reports.charts.styles import MAX_SERIES
from memefield.reports.log_totals import LogTotals
from memefield.reports.model import Row, Section, Table
from world.protocol.round_trips import ASK_ADVICE

_MAX_PANELS = 6
_PERCENT_BOUNDS = (0, 100)
_MODEL_NAME = (
    pl.when("is_own")
    .then(pl.col("model").fill_null("unknown"))
    .otherwise(pl.lit("sent by a teacher"))
)

type _Items = Iterator[Table | Chart]


def build_log_section(results: ResultSet, totals: LogTotals) -> Section:
    items = [
        *_build_cost_items(results, totals),
        *_build_latency_items(totals),
        *_build_teacher_items(results, totals),
        *_build_prediction_items(results, totals),
    ]
    text = "Figures are means over seeds. Episodes are counted over all stages."
    if any(results.get_length_unit([label]) == "steps" for label in results.conditions):
        text += " So are steps, and a curve has each episode at the step that ended it."
    if any(read_latency(*run).is_empty() for run in totals.runs):
        text += " A run in one process has no round trips, so it has no latency."
    if totals.bins.n_unique(["label", "seed"]) < sum(
        len(results.get_seeds(label)) for label in results.conditions
    ):
        text += " Seeds that have no log are left out."
    return Section("Mechanisms, teachers and predictions", text if items else "", items)


def _build_cost_items(results: ResultSet, totals: LogTotals) -> _Items:
    panels, total_rows, agent_rows = [], list[Row](), list[Row]()
    for label, costs in _partition_by_label(results, totals.mechanisms):
        bins, curves = totals.bins.filter(label=label), {}
        for mechanism in dict.fromkeys([*BUILT_IN_MECHANISMS, *sorted(set(costs["mechanism"]))]):
            if (rows := costs.filter(mechanism=mechanism)).is_empty():
                continue
            key: Row = {"condition": label, "mechanism": mechanism}
            total_rows.append(key | _build_cost_cells(rows, bins))
            for sender in _sort_seats(rows["sender"]):
                cells = _build_cost_cells(rows.filter(sender=sender), bins)
                agent_rows.append(key | {"sender": sender} | cells)
            if rows["bin"].count():
                sums = rows.group_by("seed", "bin").agg(pl.sum("bytes"))
                points = bins.join(sums, ["seed", "bin"], "left").fill_null(0)
                byte_rate = pl.sum("bytes") / pl.sum("length")
                curves[mechanism] = _build_bin_curve(points, byte_rate, NON_NEGATIVE)
        x_label = results.get_length_unit([label])
        y_label = "bytes per step" if x_label == "steps" else "bytes per episode"
        world = results.conditions[label].world
        panels += [
            Panel(label, dict(chunk), x_label, y_label, world=world, bounds=NON_NEGATIVE)
            for _, chunk in split_into_chunks("", [*curves.items()], MAX_SERIES)
        ]
    caption = "What did each mechanism cost? Payload between agents, without what was held back."
    yield from build_line_charts("mechanism-curves", caption, panels, _MAX_PANELS)
    if total_rows:
        caption = "Costs by mechanism. A message counts for each seed that has a row in it."
        yield Table("mechanism-costs", caption, total_rows)
        yield Table("mechanism-agents", "The same costs, by sender.", agent_rows, is_collapsed=True)


def _build_cost_cells(rows: pl.DataFrame, bins: pl.DataFrame) -> Row:
    return {
        "messages": _estimate_sum(rows, pl.col("messages"), bins),
        "payload, kB": _estimate_sum(rows, pl.col("bytes") / 1e3, bins),
    }


def _build_latency_items(totals: LogTotals) -> _Items:
    panels, rows = [], list[Row]()
    for run, summary in totals.runs:
        latency = read_latency(run, summary)
        for name in sorted(set(latency["round_trip"])) if latency["first_tick"].max() else ():
            intervals = latency.filter(round_trip=name)
            curves = {
                seat: _build_latency_curve(intervals.filter(seat=seat))
                for seat in _sort_seats(intervals["seat"])
            }
            title = name.replace("_", " to ") + (f" ({run.name})" if len(totals.runs) > 1 else "")
            panels += [
                Panel(title, dict(chunk), "ticks", "median, ms", world=name, bounds=NON_NEGATIVE)
                for _, chunk in split_into_chunks("", [*curves.items()], MAX_SERIES)
            ]
        rows += [
            {"run": run.name, "seat": seat, "round trip": name.replace("_", " to ")}
            | dict(zip(("count", "median, ms", "90%, ms", "99%, ms"), values, strict=True))
            for seat, name, _, _, *values in summarize_latency(summary).rows()
        ]
    caption = "How long did the round trips take?"
    if any(panel.world == ASK_ADVICE for panel in panels):
        caption += (
            " Ask to advice carries meme-transmission, opponent-state and predicted-action "
            "together. Teacher-selection adds no round."
        )
    yield from build_line_charts("latency-curves", caption, panels, _MAX_PANELS)
    if rows:
        yield Table("latency", "Round trips over the whole run.", rows, is_collapsed=bool(panels))


def _build_latency_curve(intervals: pl.DataFrame) -> Curve:
    medians = intervals["p50_ms"].to_numpy()
    no_interval = np.full(len(medians), np.nan)
    return Curve(intervals["last_tick"].to_numpy() + 1, medians, no_interval, no_interval)


def _build_teacher_items(results: ResultSet, totals: LogTotals) -> _Items:
    rows, bars = list[Row](), dict[str, dict[str, float]]()
    is_success = pl.col("outcome").is_in(totals.success_outcomes)
    success = 100 * pl.col("episodes").filter(is_success).sum() / pl.sum("episodes")
    for label, teachers in _partition_by_label(results, totals.teachers):
        bins, outcomes = totals.bins.filter(label=label), totals.outcomes.filter(label=label)
        questions = results.get_costs(label).filter(pl.col("kind").is_in(QUESTION_KINDS))
        prefix = f"{label}: " if len(results.conditions) > 1 else ""
        for teacher in _sort_seats([*teachers["teacher"], *questions["receiver"]]):
            counts, episodes = teachers.filter(teacher=teacher), outcomes.filter(teacher=teacher)
            row: Row = {"condition": label, "teacher": teacher}
            row["asked"] = _estimate_sum(questions.filter(receiver=teacher), pl.col("rows"), bins)
            for name in ("answers", "delivered", "followed"):
                row[name] = _estimate_sum(counts, pl.col(name), bins)
            row["episodes followed in"] = _estimate_sum(episodes, pl.col("episodes"), bins)
            row["their success, %"] = (
                _estimate_by_seed(episodes, success, _PERCENT_BOUNDS)
                if results.get_metric(label) == results.metric
                else None
            )
            rows.append(row)
            bars[prefix + teacher] = _compute_outcome_shares(episodes, totals)
        all_episodes = outcomes.filter(pl.col("teacher").is_null())
        bars[f"{prefix}all episodes"] = _compute_outcome_shares(all_episodes, totals)
    caption = (
        "Which teachers paid off? How a student's episodes ended if it followed that teacher at "
        "least once. This is a correlation, not the teacher's effect: who is asked "
        "depends on how well each is doing, and longer episodes have more chances of advice."
    )
    drawn_bars = [(name, shares) for name, shares in bars.items() if shares]
    success_segment = _get_success_name(totals)
    for name, chunk in split_into_chunks("teacher-outcomes", drawn_bars, MAX_ROWS):
        yield BarChart(name, caption, dict(chunk), "outcome", "%", 100, success_segment, "teacher")
    if rows:
        caption = "Each teacher's questions and answers. The success is a correlation."
        yield Table("teachers", caption, rows)


def _compute_outcome_shares(outcomes: pl.DataFrame, totals: LogTotals) -> dict[str, float]:
    """Return each outcome's percentage of `episodes`, in the mean over seeds. Success is first."""
    outcomes = outcomes.filter(pl.col("episodes") > 0)
    share = 100 * pl.col("episodes") / pl.sum("episodes").over("seed") / pl.n_unique("seed")
    shares = outcomes.with_columns(share=share).group_by("outcome").agg(pl.sum("share"))
    is_success = pl.col("outcome").is_in(totals.success_outcomes)
    name = pl.when(is_success).then(pl.lit(_get_success_name(totals))).otherwise("outcome")
    return dict(shares.sort(~is_success, "outcome").select(name, "share").rows())


def _get_success_name(totals: LogTotals) -> str:
    """Return one name for the successful outcome of every game, so that all are drawn green."""
    return " or ".join(sorted(totals.success_outcomes))


def _build_prediction_items(results: ResultSet, totals: LogTotals) -> _Items:
    panels, rows = [], list[Row]()
    accuracy = 100 * pl.sum("correct") / pl.sum("predictions")
    named_predictions = totals.predictions.with_columns(model=_MODEL_NAME)
    for label, predictions in _partition_by_label(results, named_predictions):
        bins = totals.bins.filter(label=label)
        x_label = results.get_length_unit([label])
        counts = predictions.group_by("model").agg(pl.sum("predictions"))
        models = counts.sort("predictions", "model", descending=[True, False])["model"].to_list()
        for opponent in _sort_seats(predictions["opponent"]):
            curves = {}
            for model in models:
                if (sums := predictions.filter(opponent=opponent, model=model)).is_empty():
                    continue
                row: Row = {"condition": label, "opponent": opponent, "model": model}
                row["predictions"] = _estimate_sum(sums, pl.col("predictions"), bins)
                rows.append(row | {"right, %": _estimate_by_seed(sums, accuracy, _PERCENT_BOUNDS)})
                if model in models[:MAX_SERIES]:
                    curves[model] = _build_bin_curve(sums, accuracy, _PERCENT_BOUNDS)
            title = f"{label}: {opponent}"
            panels.append(Panel(title, curves, x_label, "right, %", bounds=_PERCENT_BOUNDS))
    caption = (
        "How good were the predictions? The share that named the opponent's answer to the move "
        "that was played. Even a perfect model errs, as it assumes that the other navigators stand "
        "still."
    )
    if len({row["model"] for row in rows}) > MAX_SERIES:
        caption += f" The {MAX_SERIES} most used models are drawn."
    yield from build_line_charts("prediction-curves", caption, panels, _MAX_PANELS)
    if rows:
        yield Table("prediction-accuracy", "Predictions by opponent and model.", rows)


def _partition_by_label(
    results: ResultSet, table: pl.DataFrame
) -> Iterator[tuple[str, pl.DataFrame]]:
    for label in results.conditions:
        if len(rows := table.filter(label=label)):
            yield label, rows


def _sort_seats(seats: Iterable[str]) -> Sequence[str]:
    return sorted(set(seats), key=lambda seat: (seat.rpartition("-")[0], len(seat), seat))


def _estimate_sum(rows: pl.DataFrame, amount: pl.Expr, bins: pl.DataFrame) -> Estimate:
    """Estimate the sum of `amount` per seed. A seed that is only in `bins` has the sum 0."""
    sums = dict(rows.group_by("seed").agg(amount.sum()).rows())
    pairs = ((seed, sums.get(seed, 0)) for seed in set(bins["seed"]))
    return BySeed(pairs, bounds=NON_NEGATIVE).estimate()


def _estimate_by_seed(rows: pl.DataFrame, aggregate: pl.Expr, bounds: Bounds) -> Estimate:
    return BySeed(rows.group_by("seed").agg(value=aggregate).rows(), bounds=bounds).estimate()


def _build_bin_curve(rows: pl.DataFrame, aggregate: pl.Expr, bounds: Bounds) -> Curve:
    bins = rows.drop_nulls("bin").partition_by("bin", as_dict=True)
    return build_curve(
        {x: _estimate_by_seed(part, aggregate, bounds) for (x,), part in bins.items()}
    )
