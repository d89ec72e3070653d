"""Groups conditions into panels, finds their baselines, and adds settings columns to tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memefield.analysis.conditions import find_varied_settings
from memefield.analysis.metrics import SUCCESS, Metric
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import Curve
from memefield.reports.charts.chart import split_into_chunks
from memefield.reports.charts.lines import Panel
from memefield.reports.charts.styles import MAX_SERIES
from memefield.reports.model import Row, Table

_MAX_SETTING_COLUMNS = 3  # on the page; the CSV file has all of them


class Group(NamedTuple):
    title: str
    world: str  # panels of one world share their scales
    metric: Metric
    labels: Sequence[str]

    def build_panel(self, curves: dict[str, Curve], x_label: str, y_prefix: str) -> Panel:
        """Return a panel of the group's metric; `y_prefix` says when it was measured."""
        y_label = f"{y_prefix}: {self.metric.heading}"
        return Panel(
            self.title, curves, x_label, y_label, world=self.world, bounds=self.metric.bounds
        )


def group_conditions(results: ResultSet, labels: Sequence[str]) -> list[Group]:
    """Partition `labels` by game, unit of length, metric, and `group` setting or else world."""
    labels_by_key: dict[tuple[str, str, str, Metric], list[str]] = {}
    has_multiple_worlds = len({results.conditions[label].world for label in labels}) > 1
    for label in labels:
        condition = results.conditions[label]
        title = condition.group or (condition.world if has_multiple_worlds else "")
        key = condition.game, results.get_length_unit([label]), title, results.get_metric(label)
        labels_by_key.setdefault(key, []).append(label)
    return [
        Group(title, results.conditions[group_labels[0]].world, metric, group_labels)
        for (*_, title, metric), group_labels in labels_by_key.items()
    ]


def iter_panel_groups(results: ResultSet, labels: Sequence[str]) -> Iterator[Group]:
    """Yield the groups of `labels`, split so that none exceeds `MAX_SERIES` labels."""
    for group in group_conditions(results, labels):
        yield from (
            group._replace(labels=chunk)
            for _, chunk in split_into_chunks("", group.labels, MAX_SERIES)
        )


def group_by_metric(results: ResultSet, labels: Sequence[str]) -> dict[Metric, list[str]]:
    labels_by_metric: dict[Metric, list[str]] = {}
    for label in labels:
        labels_by_metric.setdefault(results.get_metric(label), []).append(label)
    return labels_by_metric


def find_baselines(results: ResultSet, labels: Sequence[str]) -> dict[str, str]:
    """Return {label: baseline label}, for the pairs that share a metric and at least one seed."""
    baselines = {}
    for group in group_conditions(results, labels):
        for label in group.labels:
            baseline = results.conditions[label].against or _find_baseline(results, group, label)
            shared_seeds = set(results.get_seeds(label)) & set(results.get_seeds(baseline))
            if baseline != label and shared_seeds and results.get_metric(baseline) == group.metric:
                baselines[label] = baseline
    return baselines


def _find_baseline(results: ResultSet, group: Group, label: str) -> str:
    """Return the group's first label; for returns, which have no common scale, in that world."""
    if group.metric == SUCCESS:
        return group.labels[0]
    world = results.conditions[label].world
    return next(other for other in group.labels if results.conditions[other].world == world)


def add_settings_columns(results: ResultSet, table: Table) -> Table:
    """Return `table`, whose rows are conditions, with a column for each varied setting.

    The page shows the settings that differ within one of the table's groups. If they exceed
    `_MAX_SETTING_COLUMNS`, it shows only those with more than two values, or else none.
    """
    labels = list(dict.fromkeys(str(row["condition"]) for row in table.rows))
    swept_keys, differing_keys = set(), set()
    for group in group_conditions(results, labels):
        for key, values in find_varied_settings(
            {label: results.conditions[label] for label in group.labels}
        ).items():
            differing_keys.add(key)
            if len({*values.values()}) > 2:
                swept_keys.add(key)
    rows: list[Row] = [{**row, **_get_setting_cells(results, row)} for row in table.rows]
    visible_keys = next(
        keys for keys in (differing_keys, swept_keys, set()) if len(keys) <= _MAX_SETTING_COLUMNS
    )
    return table._replace(rows=rows, csv_only_columns=results.varied_settings.keys() - visible_keys)


def _get_setting_cells(results: ResultSet, row: Mapping[str, object]) -> Row:
    return {key: values[str(row["condition"])] for key, values in results.varied_settings.items()}
