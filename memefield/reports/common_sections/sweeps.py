"""Plots the score against a numeric setting, for conditions that differ only in that setting."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from memefield.analysis.conditions import MIND_SOURCE_KEYS, find_varied_settings
from memefield.analysis.metrics import LAST_TENTH
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.reports.charts.chart import split_into_chunks
from memefield.reports.charts.lines import Panel, build_curve, build_line_charts
from memefield.reports.charts.styles import MAX_SERIES
from memefield.reports.groups import Group, group_conditions
from memefield.reports.model import Section

_MAX_PANELS = 12
_UNLIMITED_VALUES = (("transfer.budget", -1), ("link.budget", -1))  # not plotted on the x axis


def build_sweeps_section(results: ResultSet, labels: Sequence[str]) -> Section:
    panels = [
        panel
        for group in group_conditions(results, labels)
        for panel in _build_panels(results, group)
    ]
    caption = "The score against a setting."
    if any(panel.baselines for panel in panels):
        caption += " A level line is a condition outside the sweep."
    return Section(
        "Sweeps",
        "",
        build_line_charts("sweeps", caption, panels, _MAX_PANELS, mark_all_points=True),
    )


def _build_panels(results: ResultSet, group: Group) -> Iterator[Panel]:
    settings = find_varied_settings({label: results.conditions[label] for label in group.labels})
    score_functions: dict[str, Callable[[str], BySeed]] = {str(LAST_TENTH): results.compute_scores}
    if any(results.get_measures(label).has_evaluations for label in group.labels):
        score_functions["evaluation area"] = lambda label: results.get_measures(
            label
        ).get_evaluation_score("evaluation_area")
    for key, values in settings.items():
        series = _find_series(results, settings, key)
        swept_labels = {label for series_labels in series.values() for label in series_labels}
        other_labels = [label for label in group.labels if label not in swept_labels]
        for _, names in split_into_chunks("", list(series), MAX_SERIES):
            baseline_labels = other_labels if len(names) + len(other_labels) <= MAX_SERIES else []
            for y_prefix, compute_score in score_functions.items():
                curves = {
                    name: build_curve(
                        {values[label]: compute_score(label).estimate() for label in series[name]}
                    )
                    for name in names
                }
                baselines = {
                    label: compute_score(label).estimate()
                    for label in baseline_labels
                    if compute_score(label)
                }
                yield group.build_panel(curves, key, y_prefix)._replace(
                    baselines=baselines, is_sweep=True
                )


def _find_series(
    results: ResultSet, settings: Mapping[str, Mapping[str, Any]], key: str
) -> dict[str, list[str]]:
    """Return {series name: labels} for the sets of labels that differ only in setting `key`."""
    labels_by_signature: dict[str, dict[float, str]] = {}
    for label, value in settings[key].items():
        if type(value) in (int, float) and (key, value) not in _UNLIMITED_VALUES:
            other_values = [values[label] for other, values in settings.items() if other != key]
            condition = results.conditions[label]
            mind_source = [condition.settings.get(name) for name in MIND_SOURCE_KEYS]
            labels_by_signature.setdefault(
                repr([other_values, condition.custom_seats, mind_source]), {}
            ).setdefault(value, label)
    series: dict[str, list[str]] = {}
    for first, *others in (
        list(labels_by_value.values())
        for labels_by_value in labels_by_signature.values()
        if len(labels_by_value) > 1
    ):
        name = " ".join(
            word
            for word in first.split()
            if all(word in other_label.split() for other_label in others)
        )
        is_name_unusable = (
            not name or name in series or (name in settings[key] and name not in (first, *others))
        )
        series[f"{first} and on" if is_name_unusable else name] = [first, *others]
    return series
