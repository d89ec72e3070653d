"""The sections on evaluations, advice usage and user-logged measures."""

from collections.abc import Sequence

from agents.core.measure_buffer import ADVICE_COUNTS, PREDICTION_ACCURACY
from memefield.analysis.metrics import EVALUATION_SCORES, LAST_TENTH
from memefield.analysis.result_set import ResultSet
from memefield.reports.charts.chart import Chart
from memefield.reports.charts.lines import Panel, build_line_charts
from memefield.reports.groups import (
    add_settings_columns,
    find_baselines,
    group_by_metric,
    iter_panel_groups,
)
from memefield.reports.model import Row, Section, Table

_MAX_PANELS = 12  # drawn per section, for advice and for logged measures


def build_evaluation_section(results: ResultSet, labels: Sequence[str]) -> Section:
    labels = [label for label in labels if results.get_measures(label).has_evaluations]
    panels = [
        group.build_panel(
            {
                label: results.get_measures(label).compute_evaluation_curve()
                for label in group.labels
            },
            f"{results.get_length_unit(group.labels)} trained",
            "evaluation",
        )
        for group in iter_panel_groups(results, labels)
    ]
    items: list[Chart | Table] = [*build_line_charts("evaluations", "Each evaluation.", panels)]
    baselines = find_baselines(results, labels)
    for metric, metric_labels in group_by_metric(results, labels).items():
        rows = [
            _build_evaluation_row(results, label, baselines.get(label, ""))
            for label in metric_labels
        ]
        if not baselines.keys() & metric_labels:
            rows = [dict(list(row.items())[: 1 + len(EVALUATION_SCORES)]) for row in rows]
        table = Table(
            f"evaluation-{metric.name}", f"{metric.name.capitalize()} in evaluations.", rows
        )
        items.append(add_settings_columns(results, table))
    return Section("Evaluation", "", items)


def build_advice_section(results: ResultSet, labels: Sequence[str]) -> Section:
    labels = [label for label in labels if results.get_measures(label).has_advice]
    panels = []
    for group in iter_panel_groups(results, labels):
        measures_by_label = {label: results.get_measures(label) for label in group.labels}
        all_evaluated = all(measures.has_evaluations for measures in measures_by_label.values())
        curves = {
            label: measures.reindex_by_advice(
                measures.compute_evaluation_curve()
                if all_evaluated
                else results.compute_curve(label)
            )
            for label, measures in measures_by_label.items()
        }
        phase = "evaluation" if all_evaluated else "training"
        panels.append(group.build_panel(curves, "advice used so far", phase))
    if not panels:
        return Section("", "", [])
    caption = "The score against the advice used. Where no more is used, a curve is vertical."
    headings = ("steps asked about", "advice used", "steps on advice", "advice reused")
    has_reuse = any(
        results.get_measures(label).sum_advice_counts(ADVICE_COUNTS[-1]).estimate().mean > 0
        for label in labels
    )
    rows: list[Row] = [
        {"condition": label}
        | {
            heading: results.get_measures(label).sum_advice_counts(name).estimate()
            for heading, name in zip(headings[: 3 + has_reuse], ADVICE_COUNTS, strict=False)
        }
        for label in labels
    ]
    table = add_settings_columns(
        results, Table("advice-counts", "Per student, over all episodes played.", rows)
    )
    charts = build_line_charts("advice-used", caption, panels, _MAX_PANELS)
    return Section("Advice used", "", [*charts, table])


def build_logged_measures_section(results: ResultSet, labels: Sequence[str]) -> Section:
    panels, rows = [], list[Row]()
    for name in sorted(
        {name for label in labels for name in results.get_measures(label).logged_names}
        - {PREDICTION_ACCURACY}
    ):
        logging_labels = [
            label for label in labels if name in results.get_measures(label).logged_names
        ]
        for group in iter_panel_groups(results, logging_labels):
            curves = {
                label: results.get_measures(label).compute_logged_curve(name)
                for label in group.labels
            }
            title = f"{name}: {group.title}" if group.title else name
            length_unit = results.get_length_unit(group.labels)
            panels.append(
                Panel(title, curves, length_unit, "mean value", world=f"{group.world} {name}")
            )
        for label in logging_labels:
            last_tenth, overall = (
                results.get_measures(label).compute_logged_mean(
                    name, last_tenth_only=last_tenth_only
                )
                for last_tenth_only in (True, False)
            )
            means = {str(LAST_TENTH): last_tenth.estimate(), "whole run": overall.estimate()}
            rows.append({"measure": name, "condition": label, **means})
    if not rows:
        return Section("", "", [])
    charts = build_line_charts("logged", "What your code logged.", panels, _MAX_PANELS)
    table = Table("logged-means", "The mean of the logged values, over all seats.", rows)
    return Section("Your measures", "", [*charts, add_settings_columns(results, table)])


def _build_evaluation_row(results: ResultSet, label: str, baseline: str) -> Row:
    metric = results.get_metric(label)
    measures = results.get_measures(label)
    baseline_measures = results.get_measures(baseline)
    row: Row = {"condition": label}
    for name, heading in EVALUATION_SCORES.items():
        row[metric.format_heading(heading)] = measures.get_evaluation_score(name).estimate()
    row["against"] = baseline or None
    for name, heading in zip(EVALUATION_SCORES, ("gain in area", "gain in the last"), strict=True):
        row[metric.format_gain_heading(heading)] = (
            measures.get_evaluation_score(name) - baseline_measures.get_evaluation_score(name)
        ).estimate()
    return row
