"""Horizontal charts with one row per condition: interval plots and stacked bars."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from memefield.analysis.statistics import Estimate
from memefield.reports.charts.chart import Canvas, Chart, get_estimate_columns, shorten_text
from memefield.reports.charts.styles import DARK_GREY, GREEN

MAX_ROWS = 48  # in one chart


@dataclass
class IntervalChart(Chart):
    rows: Mapping[str, Mapping[str, Estimate]]  # by row, then by one or two spans
    unit: str
    x_extent: Sequence[float] = ()  # values that the axis must include, to match other charts

    def draw(self, canvas: Canvas) -> None:
        axes, handles = _create_row_axes(canvas, list(self.rows), self.unit), {}
        spans = list(next(iter(self.rows.values())))
        for index, (name, colour) in enumerate(zip(spans, ("k", "#8a8f99"), strict=False)):
            mean, low, high = np.array([row[name] for row in self.rows.values()]).T
            y = np.arange(len(mean)) + 0.3 * (index - (len(spans) - 1) / 2)
            axes.hlines(y, low, high, color=colour)
            (handles[name],) = axes.plot(mean, y, "os"[index], color=colour, ms=4)
        axes.update_datalim([(x, 0) for x in self.x_extent], updatey=False)
        axes.axvline(0, color=DARK_GREY, lw=0.8)
        axes.autoscale(axis="x")
        _draw_legend(canvas, handles)

    def to_dataframe(self) -> pl.DataFrame:
        rows = [
            (comparison, span, *estimate)
            for comparison, row in self.rows.items()
            for span, estimate in row.items()
        ]
        return pl.DataFrame(
            rows, ["comparison", "over", *get_estimate_columns(self.unit)], orient="row"
        )


@dataclass
class BarChart(Chart):
    rows: Mapping[str, Mapping[str, float]]  # by bar, then by segment
    segment_heading: str  # the CSV column that names the segments
    unit: str
    x_limit: float  # several charts may share it
    success_segment: str = ""  # drawn in green
    row_heading: str = "condition"  # the CSV column that names the bars

    def get_series_names(self) -> list[Sequence[str]]:
        return [list(dict.fromkeys(segment for row in self.rows.values() for segment in row))]

    def draw(self, canvas: Canvas) -> None:
        axes, handles = _create_row_axes(canvas, list(self.rows), self.unit), {}
        left = np.zeros(len(self.rows))
        for segment in self.get_series_names()[0]:
            widths = np.array([row.get(segment, 0.0) for row in self.rows.values()])
            colour = GREEN if segment == self.success_segment else canvas.styles[segment].colour
            handles[segment] = axes.barh(range(len(left)), widths, 0.7, left, color=colour)[0]
            left = left + widths
        axes.set_xlim(0, self.x_limit or 1)
        _draw_legend(canvas, handles)

    def to_dataframe(self) -> pl.DataFrame:
        rows = [
            (label, segment, float(value))
            for label, row in self.rows.items()
            for segment, value in row.items()
        ]
        return pl.DataFrame(rows, [self.row_heading, self.segment_heading, self.unit], orient="row")


def _create_row_axes(canvas: Canvas, labels: list[str], unit: str) -> Axes:
    """Return new axes with one y tick for each of `labels`."""
    names = [shorten_text(label, 56) for label in labels]
    if canvas.is_narrow:
        names = [textwrap.fill(name, 22, break_on_hyphens=False) for name in names]
    line_count = max(name.count("\n") for name in names) + 1
    (axes,) = canvas.add_axes_grid(
        1, 1, (1.4 if canvas.is_narrow else 1) + (0.11 + 0.15 * line_count) * len(names)
    )
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=unit)
    axes.tick_params(axis="x", labeltop=len(names) > 12)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.grid(axis="x")
    return axes


def _draw_legend(canvas: Canvas, handles: Mapping[str, Any]) -> None:
    names = [shorten_text(name, 24) for name in handles]
    column_width = 0.5 + 0.068 * max(map(len, names))  # inches
    column_count = int(canvas.figure.get_figwidth() / column_width)
    canvas.figure.legend(handles.values(), names, loc="outside upper right", ncols=column_count)
