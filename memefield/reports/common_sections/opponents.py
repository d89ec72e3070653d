"""The section on the accuracy of predictions and the predators' scores. It needs no log."""

from collections.abc import Sequence
from itertools import count

from agents.core.measure_buffer import PREDICTION_ACCURACY
from memefield.analysis.result_set import ResultSet
from memefield.reports.charts.chart import Chart
from memefield.reports.charts.lines import Panel, build_line_charts
from memefield.reports.groups import iter_panel_groups
from memefield.reports.model import Row, Section, Table

_MAX_PANELS = 12
_ACCURACY_CAPTION = (
    "The share of a navigator's checked predictions, its teachers' included, that named the "
    "predator's move: the mean over seats and missions."
)


def build_opponents_section(results: ResultSet, labels: Sequence[str]) -> Section:
    predicting_labels = [
        label for label in labels if PREDICTION_ACCURACY in results.get_measures(label).logged_names
    ]
    panels = [
        Panel(
            group.title,
            {
                label: results.get_measures(label).compute_logged_curve(PREDICTION_ACCURACY, (0, 1))
                for label in group.labels
            },
            results.get_episode_noun(group.labels),
            "prediction accuracy",
            world=group.world,
            bounds=(0, 1),
        )
        for group in iter_panel_groups(results, predicting_labels)
    ]
    items: list[Chart | Table] = [
        *build_line_charts("opponents-accuracy", _ACCURACY_CAPTION, panels, _MAX_PANELS)
    ]
    if rows := [row for label in labels for row in _list_score_rows(results, label)]:
        caption = "Each predator's score, over the whole run."
        items.append(Table("opponents-scores", caption, rows, is_collapsed=len(labels) > 1))
    return Section("Opponents", "", items)


def _list_score_rows(results: ResultSet, label: str) -> list[Row]:
    rows: list[Row] = []
    for index in count():
        seat = f"predator-{index}"
        if not (scores := results.get_reported_values(label, "captures_per_mission", seat)):
            break
        rows.append({"condition": label, "seat": seat, "captures per mission": scores.estimate()})
    return rows
