"""The sections on scores, learning curves, paired differences, outcomes and settings."""

from collections.abc import Sequence

from memefield.analysis.conditions import format_seeds
from memefield.analysis.metrics import (
    EVALUATION_SCORES,
    FIRST_FIFTH,
    LAST_TENTH,
    SUCCESS,
    Metric,
    Span,
)
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import Estimate
from memefield.reports.charts.chart import Chart, split_into_chunks
from memefield.reports.charts.lines import Panel, build_line_charts
from memefield.reports.charts.rows import MAX_ROWS, BarChart, IntervalChart
from memefield.reports.common_sections.seats import describe_divergent_seats
from memefield.reports.groups import (
    add_settings_columns,
    find_baselines,
    group_by_metric,
    iter_panel_groups,
)
from memefield.reports.model import Row, Section, Table
from memefield.reports.settings_diff import describe_condition, format_setting
from world.games import get_game_spec

_SPANS = (LAST_TENTH, FIRST_FIFTH)


def build_headline_table(results: ResultSet) -> Table:
    """Return the score table, or a wider one for mixed metrics, evaluations or divergent seats."""
    labels = list(results.conditions)
    first_metric, *other_metrics = group_by_metric(results, labels)
    divergent_seats = {label: describe_divergent_seats(results, label) for label in labels}
    has_evaluations = any(results.get_measures(label).has_evaluations for label in labels)
    if not (other_metrics or has_evaluations or any(divergent_seats.values())):
        return _build_score_table(results, first_metric, labels)
    format_heading = str if other_metrics else first_metric.format_heading
    rows = []
    for label in labels:
        row: Row = {"condition": label}
        if other_metrics:
            row["score"] = results.get_metric(label).heading
        row[format_heading(LAST_TENTH)] = results.compute_scores(label).estimate()
        for name, heading in EVALUATION_SCORES.items() if has_evaluations else ():
            row[format_heading(heading)] = (
                results.get_measures(label).get_evaluation_score(name).estimate()
            )
        row |= _build_missed_moves_cell(results, label, labels)
        if any(divergent_seats.values()):
            row["best and worst seat"] = divergent_seats[label] or None
        rows.append(row)
    subject = (
        "Success, or return in a world that has none"
        if other_metrics
        else first_metric.name.capitalize()
    )
    caption = (
        f"{subject}. The last tenth leaves out evaluations." if has_evaluations else f"{subject}."
    )
    if any(map(results.has_stages, labels)):
        caption += " Scores are those of the last stage."
    if any(divergent_seats.values()):
        caption += " Seats are named where they end far apart."
    return add_settings_columns(results, Table("scores", caption, rows))._replace(
        csv_only_columns=results.varied_settings
    )


def _build_score_table(results: ResultSet, metric: Metric, labels: Sequence[str]) -> Table:
    rows: list[Row] = [
        {
            "condition": label,
            "seeds": len(results.get_seeds(label)),
            **{
                metric.format_heading(span): results.compute_scores(label, span).estimate()
                for span in _SPANS
            },
            **_build_missed_moves_cell(results, label, labels),
        }
        for label in labels
    ]
    caption = f"{metric.name.capitalize()}. {_describe_spans(results, labels)}"
    return add_settings_columns(results, Table(metric.name, caption, rows))


def _build_missed_moves_cell(results: ResultSet, label: str, labels: Sequence[str]) -> Row:
    """Return the cell of `label`, in a column that exists if any of `labels` counted them."""
    if not any(map(results.has_missed_move_counts, labels)):
        return {}
    return {"missed moves, %": results.count_missed_moves(label).compute_percent()}


def build_learning_section(results: ResultSet, labels: Sequence[str]) -> Section:
    items: list[Chart | Table] = []
    panels: dict[Metric, list[Panel]] = {}
    for title, world, metric, group_labels in iter_panel_groups(results, labels):
        metric_panels = panels.setdefault(metric, [])
        length_unit = results.get_length_unit(group_labels)
        x_label = (
            f"{length_unit} in the last stage"
            if any(map(results.has_stages, group_labels))
            else length_unit
        )
        curves = {label: results.compute_curve(label) for label in group_labels}
        metric_panels.append(Panel(title, curves, x_label, metric.heading, world=world))
        if any(len(results.compute_stage_lengths(label)) > 1 for label in group_labels):
            curves = {
                label: results.compute_curve(label, all_stages=True) for label in group_labels
            }
            metric_panels.append(
                Panel(title, curves, f"{length_unit} in all stages", metric.heading, world=world)
            )
    for metric, metric_labels in group_by_metric(results, labels).items():
        caption = f"{metric.name.capitalize()} through the run."
        for chart in build_line_charts(_get_file_stem("curves", metric), caption, panels[metric]):
            if any(curve.stage_ends for panel in chart.panels for curve in panel.curves.values()):
                chart.caption += " A bar on a curve ends a stage."
            chart.y_limits = metric.bounds
            items.append(chart)
        items.append(_build_score_table(results, metric, metric_labels))
    return Section("Learning", "", items)


def build_differences_section(results: ResultSet, labels: Sequence[str]) -> Section:
    baselines, items = find_baselines(results, labels), list[Chart | Table]()
    for metric, metric_labels in group_by_metric(results, list(baselines)).items():
        gains = {
            label: _estimate_gains(results, label, baselines[label]) for label in metric_labels
        }
        caption = "To the right of the line, the first of the two does better."
        # Returns of different worlds have no common scale, so each world gets a chart.
        labels_by_world: dict[str, list[str]] = {}
        for label in metric_labels:
            world = "" if metric == SUCCESS else results.conditions[label].world
            labels_by_world.setdefault(world, []).append(label)
        for number, world_labels in enumerate(labels_by_world.values(), 1):
            estimates = [
                (
                    f"{label} vs {baselines[label]}",
                    {str(span): gains[label][span] for span in _SPANS},
                )
                for label in world_labels
            ]
            limits = [
                limit for label in world_labels for gain in gains[label].values() for limit in gain
            ]
            stem = _get_file_stem("paired", metric) + (f"-world{number}" if number > 1 else "")
            items += [
                IntervalChart(name, caption, dict(chunk), metric.gain_heading, limits)
                for name, chunk in split_into_chunks(stem, estimates, MAX_ROWS)
            ]
        rows: list[Row] = [
            {"condition": label, "against": baselines[label]}
            | {metric.format_gain_heading(span): gain for span, gain in gains[label].items()}
            for label in metric_labels
        ]
        caption = f"Differences in {metric.name}, paired by seed."
        items.append(
            add_settings_columns(
                results, Table(_get_file_stem("differences", metric), caption, rows)
            )
        )
    text = "Conditions are compared seed by seed, over the seeds that both have."
    return Section("Paired differences", text if items else "", items)


def build_outcomes_section(results: ResultSet, labels: Sequence[str]) -> Section:
    charts: list[Chart] = []
    success_column = SUCCESS.numerator
    for game in dict.fromkeys(results.conditions[label].game for label in labels):
        game_labels = [label for label in labels if results.conditions[label].game == game]
        for name, chunk in split_into_chunks(f"outcomes-{game}", game_labels, MAX_ROWS):
            shares = {
                label: {
                    cause: 100 * results.compute_ratio(label, cause, "games").estimate().mean
                    for cause in (success_column, *get_game_spec(game).failures)
                    if cause != success_column or results.get_metric(label) == SUCCESS
                }
                for label in chunk
            }
            stage_suffix = " of the last stage" if any(map(results.has_stages, chunk)) else ""
            caption = f"How games ended: {results.describe_span(chunk)}{stage_suffix}."
            charts.append(
                BarChart(name, caption, shares, "outcome", "share of games, %", 100, success_column)
            )
    return Section("Outcomes", "", charts)


def build_settings_section(results: ResultSet) -> Section:
    rows: list[Row] = []
    for label, condition in results.conditions.items():
        origin, changes = describe_condition(condition)
        seeds = format_seeds(results.get_seeds(label))
        rows.append({"condition": label, "seeds": seeds, "starts from": origin, "changes": changes})
    items = [Table("conditions", "Each condition, and what it changes in its scenario.", rows)]
    if len(rows) == 1:
        (condition,) = results.conditions.values()
        setting_rows: list[Row] = [
            {"setting": key, "value": format_setting(value)}
            for key, value in condition.settings.items()
        ]
        items.append(Table("settings", "Every setting.", setting_rows, is_collapsed=True))
    return Section("Settings", "", items)


def _describe_spans(results: ResultSet, labels: Sequence[str]) -> str:
    last, first = (results.describe_span(labels, span) for span in _SPANS)
    stage_suffix = " of the last stage" if any(map(results.has_stages, labels)) else ""
    if last == str(LAST_TENTH):
        scope = stage_suffix or " of its own run"
        return f"Each condition's last tenth and first fifth are parts{scope}."
    return f"The last tenth is {last}{stage_suffix}, and the first fifth {first}."


def _get_file_stem(name: str, metric: Metric) -> str:
    return name if metric == SUCCESS else f"{name}-{metric.name}"


def _estimate_gains(results: ResultSet, label: str, baseline: str) -> dict[Span, Estimate]:
    return {
        span: (
            results.compute_scores(label, span) - results.compute_scores(baseline, span)
        ).estimate()
        for span in _SPANS
    }
