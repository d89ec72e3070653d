"""The sections on individual seats, whose differences the team's mean can hide."""

from collections.abc import Sequence

from memefield.analysis.metrics import EVALUATION_SCORES, LAST_TENTH
from memefield.analysis.result_set import ResultSet
from memefield.reports.charts.chart import Chart, split_into_chunks
from memefield.reports.charts.lines import Panel, build_line_charts
from memefield.reports.charts.styles import MAX_SERIES
from memefield.reports.groups import add_settings_columns, group_by_metric
from memefield.reports.model import Row, Section, Table, format_cell
from memefield.reports.settings_diff import join_labels

_MAX_PANELS = 6


def describe_divergent_seats(results: ResultSet, label: str) -> str:
    """Return the best and worst seats' last-tenth scores as text if they diverge, else ""."""
    scores = {
        seat: results.compute_scores(label, seat=seat).estimate()
        for seat in results.get_seats(label)
    }
    extreme_seats = results.get_metric(label).find_divergent_seats(
        {seat: estimate.mean for seat, estimate in scores.items()}
    )
    return ", ".join(f"{seat}: {format_cell(scores[seat])[0]}" for seat in extreme_seats)


def build_seats_section(results: ResultSet, labels: Sequence[str]) -> Section:
    labels = [label for label in labels if len(results.get_seats(label)) > 1]
    divergent_labels = [label for label in labels if describe_divergent_seats(results, label)]
    panels = [
        Panel(
            label,
            {seat: results.compute_curve(label, seat) for seat in chunk},
            results.get_length_unit([label]),
            results.get_metric(label).heading,
            world=results.conditions[label].world,
            bounds=results.get_metric(label).bounds,
        )
        for label in divergent_labels
        for _, chunk in split_into_chunks("", results.get_seats(label), MAX_SERIES)
    ]
    caption = "Each seat through the run."
    items: list[Chart | Table] = [*build_line_charts("seat-curves", caption, panels, _MAX_PANELS)]
    for metric, metric_labels in group_by_metric(results, labels).items():
        has_evaluations = any(
            results.get_measures(label).has_evaluations for label in metric_labels
        )
        evaluation_headings = EVALUATION_SCORES if has_evaluations else {}
        rows: list[Row] = []
        for label in metric_labels:
            for seat in results.get_seats(label):
                row: Row = {"condition": label, "seat": seat}
                row[metric.format_heading(LAST_TENTH)] = results.compute_scores(
                    label, seat=seat
                ).estimate()
                for name, heading in evaluation_headings.items():
                    row[metric.format_heading(heading)] = (
                        results.get_measures(label).get_evaluation_score(name, seat).estimate()
                    )
                rows.append(row)
        caption = f"{metric.name.capitalize()} by seat."
        is_collapsed = set(metric_labels).isdisjoint(divergent_labels)
        items.append(
            add_settings_columns(
                results, Table(f"seats-{metric.name}", caption, rows, is_collapsed)
            )
        )
    return Section(
        "Seats",
        f"Seats end far apart in {join_labels(divergent_labels)}." if divergent_labels else "",
        items,
    )


def build_missed_moves_section(results: ResultSet, labels: Sequence[str]) -> Section:
    rows: list[Row] = []
    for label in labels:
        missed_counts, due_counts = results.count_missed_moves(label)
        for seat, due_count in due_counts.items():
            row: Row = {"condition": label, "seat": seat, "moves due": due_count}
            missed_count = missed_counts[seat]
            rows.append(row | {"missed": missed_count, "missed, %": 100 * missed_count / due_count})
    caption = "Moves that came after the deadline, in training and evaluations, over all seeds."
    return Section("Missed moves", "", [Table("missed-moves", caption, rows)] if rows else [])
