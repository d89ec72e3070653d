"""The terminal summary of a finished run: scores, message costs and the output directory."""

import sys
from math import isnan, nan
from statistics import fmean

import polars as pl
from rich.table import Table

from memefield.analysis.condition_measures import LaneScores
from memefield.analysis.conditions import describe_unread_params
from memefield.analysis.cost_table import find_evaluated_lanes, scan_costs
from memefield.analysis.metrics import EVALUATION_SCORES, RETURN, SUCCESS, Metric
from memefield.console.formatting import (
    build_terminal_table,
    create_plain_console,
    escape_control_characters,
)
from memefield.console.traffic_tables import (
    build_traffic_table,
    describe_evaluation_traffic,
    describe_missed_moves,
    describe_uncounted_moves,
)
from world.results.episode_windows import (
    STAGE_LENGTH,
    compute_bin_index,
    count_games_with,
    select_last_stages,
)
from world.results.step_axis import has_step_column, index_by_length_unit
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table

_CURVE_POINT_COUNT = 10
_BAR_WIDTH = 40


def print_run_summary(run_directory: RunDirectory) -> None:
    summary, console = run_directory.read_summary(), create_plain_console()
    episodes = scan_table(run_directory.episodes)
    curves = _compute_curves(index_by_length_unit(episodes))
    length_unit = "steps" if has_step_column(episodes) else "episodes"
    for caveat in describe_uncounted_moves(run_directory):
        console.print(caveat)
    for label in dict.fromkeys(lane["label"] for lane in summary["lanes"]):
        lanes = LaneScores([lane for lane in summary["lanes"] if lane["label"] == label])
        score = RETURN if lanes.get_primary_field() == "mean_return" else SUCCESS
        curve = curves.filter(label=label)
        for line in _describe_scores(label, lanes, score, has_stages=any(curve["stage"])):
            console.print(line)
        if seat_table := _build_seat_table(lanes, score):
            console.print("", seat_table, "")
        console.print(_build_curve_table(curve, score, length_unit), "")
    costs = scan_costs(run_directory, summary).collect()
    traffic = build_traffic_table(summary, costs, ["kind"], with_total=False)
    console.print(traffic, *describe_evaluation_traffic(summary), "", sep="\n")
    seconds, step_count = summary["wall_seconds"], summary["agent_steps"]
    steps = f"{step_count:,} agent-steps{' of training' if find_evaluated_lanes(summary) else ''}"
    rate = f" ({step_count / seconds:,.0f} a second)" if seconds else ""
    console.print(f"{summary['ticks']:,} ticks and {steps} in {seconds:.1f} s{rate}")
    if "logged_ticks" in summary:
        console.print(f"The log reached its size limit, and has {summary['logged_ticks']:,} ticks.")
    print(f"Results are in {run_directory.path}")
    if warning := describe_unread_params([(run_directory, summary)]):
        print(f"warning: {escape_control_characters(warning)}", file=sys.stderr)


def _describe_scores(label: str, lanes: LaneScores, score: Metric, has_stages: bool) -> list[str]:
    last_score, evaluation_area, final_evaluation = (
        _compute_mean(lanes, name) for name in (lanes.get_primary_field(), *EVALUATION_SCORES)
    )
    seed_count, scored_count = (
        len(lanes.lanes),
        len(lanes.get_field_values(lanes.get_primary_field())),
    )
    seeds_text = f"{seed_count} seed{'s' * (seed_count > 1)}"
    if 0 < scored_count < seed_count:
        seeds_text = f"in the {scored_count} of {seeds_text} that ended a game there"
    score_text = (
        "no game ended in"
        if isnan(last_score)
        else f"{_format_score(last_score, score)} {score.name} over"
    )
    span = "the last tenth of the last stage" if has_stages else "the last tenth"
    lines = [f"{escape_control_characters(label)}: {score_text} {span}, {seeds_text}"]
    lines += describe_missed_moves(label, lanes.lanes)
    if not isnan(evaluation_area):
        lines.append(
            f"evaluation: area {_format_score(evaluation_area, score)}, "
            f"last {_format_score(final_evaluation, score)}"
        )
    if (advice := _compute_mean(lanes, "advice_used")) > 0:
        lines.append(f"advice used: {advice:{',.0f' if advice >= 10 else '.2g'}} per student")
    return lines


def _build_seat_table(lanes: LaneScores, score: Metric) -> Table | None:
    """Return the scores by seat, or None unless the team's mean would hide a gap between seats."""
    columns = {
        heading: {seat: _compute_mean(lanes, name, seat) for seat in lanes.get_student_seats()}
        for name, heading in ({lanes.get_primary_field(): score.name} | EVALUATION_SCORES).items()
        if lanes.get_field_values(name)
    }
    if not any(
        score.find_divergent_seats({seat: score.scale * value for seat, value in by_seat.items()})
        for by_seat in columns.values()
    ):
        return None
    rows = (
        [seat, *(_format_score(by_seat[seat], score) for by_seat in columns.values())]
        for seat in lanes.get_student_seats()
    )
    return build_terminal_table(["seat"], columns, rows)


def _compute_mean(lanes: LaneScores, name: str, seat: str | None = None) -> float:
    return fmean(lanes.get_field_values(name, seat).values.values() or [nan])


def _format_score(value: float, score: Metric) -> str:
    if isnan(value):
        return "-"
    if score == SUCCESS:
        return f"{value:.1%}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"


def _compute_curves(episodes: pl.LazyFrame) -> pl.DataFrame:
    """Return the success fraction and the return in each tenth of every label's last stage."""
    point = pl.col("point")
    names = [score.name for score in (SUCCESS, RETURN) if score.name in episodes.collect_schema()]
    return (
        select_last_stages(episodes, "label")
        .group_by("label", "stage", point=compute_bin_index(_CURVE_POINT_COUNT))
        .agg(
            STAGE_LENGTH.first(),
            **{
                name: pl.sum(name) / count_games_with(name).sum()
                for name in names  # release 0.1.0 stored no return
            },
        )
        .with_columns(first=_compute_bin_start(point) + 1, last=_compute_bin_start(point + 1))
        .collect(engine="streaming")
        .sort("point")
    )


def _compute_bin_start(point: pl.Expr) -> pl.Expr:
    return -(-point * STAGE_LENGTH // _CURVE_POINT_COUNT)


def _build_curve_table(curve: pl.DataFrame, score: Metric, length_unit: str) -> Table:
    """Return `curve` as a bar chart. Bars of return span its minimum to its maximum."""
    values = curve[score.name].fill_nan(None)
    fractions = values if score == SUCCESS else (offsets := values - values.min()) / offsets.max()
    bar_widths = (fractions.fill_nan(0).fill_null(0) * _BAR_WIDTH).round()
    rows = (
        (f"{first:,}-{last:,}", _format_score(value, score), "#" * int(width))
        for first, last, value, width in zip(
            *curve["first", "last", score.name], bar_widths, strict=True
        )
    )
    curve_table = build_terminal_table([], [length_unit, score.name, ""], rows)
    curve_table.columns[-1].justify = "left"
    return curve_table
