"""Line charts with confidence bands, in panels that share their axis scales."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from matplotlib.transforms import ScaledTranslation

from memefield.analysis.statistics import UNBOUNDED, Bounds, Curve, Estimate
from memefield.reports.charts.chart import (
    Canvas,
    Chart,
    get_estimate_columns,
    shorten_text,
    split_into_chunks,
)
from memefield.reports.charts.styles import DARK_GREY, Style

_MARKER_GAP = 0.2  # along a curve, as a share of the panel's diagonal
_LABEL_GAP = 0.062  # between the paper's values, as a share of the panel's height
_TICK_GAP = 0.13  # minimum between swept values used as ticks, as a share of the axis
_MAX_UNNAMED_PAPER_VALUES = 4  # with more paper values than this, each also gets its name
_MAX_LEGEND_LABEL_LENGTH = 34  # characters
_MAX_PANELS_PER_CHART = 6
_LOG_SCALE_RATIO = 30  # a swept setting with at least this max / min gets a log scale


class Panel(NamedTuple):
    title: str
    curves: dict[str, Curve]
    x_label: str
    y_label: str
    paper_scores: Mapping[str, float] = {}  # by curve: the paper's final value
    reference_lines: Mapping[str, float] = {}  # horizontal lines, by name
    world: str = ""  # only panels of the same world share scales
    bounds: Bounds = UNBOUNDED  # the possible range of y
    baselines: Mapping[str, Estimate] = {}  # series that do not depend on x
    is_sweep: bool = False  # x is a setting or a cost; its values are the ticks if they are round

    def get_paper_scores(self) -> list[tuple[float, str]]:
        """Return (value, name) for the `paper_scores` that have a curve, in ascending order."""
        return sorted(
            (value, name) for name, value in self.paper_scores.items() if name in self.curves
        )


@dataclass
class LineChart(Chart):
    """A grid of panels. Axes with the same label and world share their scale."""

    panels: Sequence[Panel]
    mark_all_points: bool = False  # for curves whose points are separate conditions
    y_limits: Bounds = UNBOUNDED  # fixed if several charts must have the same scale
    csv_only_panels: Sequence[Panel] = ()  # not drawn

    def get_series_names(self) -> list[Sequence[str]]:
        return [[*panel.curves, *panel.baselines] for panel in self.panels]

    def draw(self, canvas: Canvas) -> None:
        width_inches = canvas.width / (1 if canvas.is_narrow else min(len(self.panels), 2))
        legends = [
            [*panel.curves, *panel.baselines, *panel.reference_lines] for panel in self.panels
        ]
        legend_row_count = max(
            ceil(len(names) / _count_legend_columns(names, width_inches)) for names in legends
        )
        height = (2.9 if canvas.is_narrow else 3.3) + 0.18 * legend_row_count
        panel_axes = list(
            zip(self.panels, canvas.add_axes_grid(len(self.panels), 2, height), strict=True)
        )
        for panel, axes in panel_axes:
            same_world = [
                (other, other_axes)
                for other, other_axes in panel_axes
                if other.world == panel.world
            ]
            x_source = (
                axes
                if panel.is_sweep
                else next(
                    other_axes for other, other_axes in same_world if other.x_label == panel.x_label
                )
            )
            y_source = next(
                other_axes for other, other_axes in same_world if other.y_label == panel.y_label
            )
            if x_source is not axes:
                axes.sharex(x_source)
            if y_source is not axes:
                axes.sharey(y_source)
            _draw_legend(axes, self._plot_panel(axes, panel, canvas.styles), width_inches)
            _draw_stage_ends(axes, panel, canvas.styles)
            axes.set(title=shorten_text(panel.title, int(9.5 * width_inches)), xlabel=panel.x_label)
            axes.set_ylabel(panel.y_label)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.10g}"))
            axes.locator_params(nbins=6 if width_inches > 4 else 5, steps=[1, 2, 5, 10])
            if panel.is_sweep:
                _configure_sweep_axis(axes, panel)
            axes.grid(axis="y")
            if not any(len(curve.x) for curve in panel.curves.values()):
                axes.tick_params(labelleft=False, labelbottom=False)
                axes.text(0.5, 0.55, "no data", transform=axes.transAxes, ha="center")
            if self.y_limits != UNBOUNDED:
                margin = 0.02 * (self.y_limits[1] - self.y_limits[0])
                axes.set_ylim(self.y_limits[0] - margin, self.y_limits[1] + margin)
        for panel, axes in panel_axes:  # a second pass, as the shared limits are now final
            if panel.bounds != UNBOUNDED:
                bottom, top = axes.get_ylim()
                margin = 0.04 * (top - bottom)
                axes.set_ylim(
                    max(bottom, panel.bounds[0] - margin), min(top, panel.bounds[1] + margin)
                )
            _draw_paper_scores(axes, panel, canvas.styles)

    def _plot_panel(self, axes: Axes, panel: Panel, styles: Mapping[str, Style]) -> dict[str, Any]:
        """Plot `panel` and return its legend handles by name.

        Markers are staggered, so that coincident lines are both visible.
        """
        handles: dict[str, Any] = {}
        for index, (name, curve) in enumerate(panel.curves.items()):
            style, marker_offset = styles[name], _MARKER_GAP * (index + 0.5) / len(panel.curves)
            marker_spacing = (
                None if self.mark_all_points or len(curve.x) < 2 else (marker_offset, _MARKER_GAP)
            )
            (handles[name],) = axes.plot(
                curve.x, curve.mean, **style.get_line_options(), markevery=marker_spacing, ms=5.5
            )
            handles[name].set_zorder(2.1 if style.dashes else 2)
            axes.fill_between(curve.x, curve.low, curve.high, color=style.colour, alpha=0.13, lw=0)
            if len(curve.x) == 1:  # its band has no width
                axes.vlines(curve.x, curve.low, curve.high, style.colour, alpha=0.4, lw=2)
        for name, (mean, low, high) in panel.baselines.items():
            colour = styles[name].colour
            handles[name] = axes.axhline(mean, color=colour, dashes=styles[name].dashes, zorder=1.8)
            if low < high:
                axes.axhspan(low, high, color=colour, alpha=0.07, lw=0)
        for (name, level), dashes in zip(panel.reference_lines.items(), ("-", ":"), strict=False):
            handles[name] = axes.axhline(level, color=DARK_GREY, ls=dashes, lw=0.8, zorder=1.5)
        axes.update_datalim([(0, value) for value, _ in panel.get_paper_scores()], updatex=False)
        return handles

    def to_dataframe(self) -> pl.DataFrame:
        rows: list[dict[str, Any]] = []
        for panel in (*self.panels, *self.csv_only_panels):
            columns = (panel.x_label, *get_estimate_columns(panel.y_label))
            for name, curve in panel.curves.items():
                for point in zip(curve.x, curve.mean, curve.low, curve.high, strict=True):
                    numbers = dict(zip(columns, map(float, point), strict=True))
                    rows.append({"panel": panel.title, "series": name} | numbers)
                    if curve.stage_ends:
                        rows[-1]["stage"] = sum(point[0] > end for end in curve.stage_ends)
                if name in panel.paper_scores and len(curve.x):
                    rows[-1][f"the paper's final {panel.y_label}"] = float(panel.paper_scores[name])
            for name, estimate in panel.baselines.items():
                numbers = dict(zip(columns[1:], estimate, strict=True))
                rows.append({"panel": panel.title, "series": name} | numbers)
            for name, level in panel.reference_lines.items():
                rows.append({"panel": panel.title, "series": name, panel.y_label: float(level)})
        return pl.DataFrame(rows, infer_schema_length=None)


def build_line_charts(
    name: str,
    caption: str,
    panels: Sequence[Panel],
    max_panels: int | None = None,
    mark_all_points: bool = False,
) -> list[LineChart]:
    """Split `panels` into charts. Those beyond `max_panels` appear only in the CSV file."""
    drawn_panels = panels[:max_panels]
    charts = [
        LineChart(stem, caption, chunk, mark_all_points)
        for stem, chunk in split_into_chunks(name, drawn_panels, _MAX_PANELS_PER_CHART)
    ]
    if remaining_panels := panels[len(drawn_panels) :]:
        charts[-1].csv_only_panels = remaining_panels
        charts[-1].caption += f" The CSV file has {len(remaining_panels)} more panels."
    return charts


def build_curve(points: Mapping[float, Estimate]) -> Curve:
    """Return the curve through `points`, {x: estimate}, omitting non-finite ones."""
    rows = sorted(
        (x, *estimate) for x, estimate in points.items() if np.isfinite(x + estimate.mean)
    )
    return Curve(*np.reshape(rows, (-1, 4)).T)


def _configure_sweep_axis(axes: Axes, panel: Panel) -> None:
    """Choose a linear, log or symlog x scale, and use the swept values as ticks if they fit."""
    swept_values = sorted({float(x) for curve in panel.curves.values() for x in curve.x})
    positive = [x for x in swept_values if x > 0]
    if positive and swept_values[0] >= 0 and positive[-1] >= _LOG_SCALE_RATIO * positive[0]:
        if swept_values[0]:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=positive[0])
        axes.autoscale(axis="x")
        axes.minorticks_off()
    positions = axes.xaxis.get_transform().transform(np.array(swept_values))
    are_separated = all(
        right - left > _TICK_GAP * np.ptp(positions) for left, right in pairwise(positions)
    )
    if are_separated and all(x == float(f"{x:.3g}") for x in swept_values):
        axes.set_xticks(swept_values)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{float(f'{x:.4g}'):,.10g}"))


def _count_legend_columns(names: Iterable[str], width_inches: float) -> int:
    """Return the number of legend columns that fit in `width_inches`."""
    max_length = min(max(map(len, names), default=0), _MAX_LEGEND_LABEL_LENGTH)
    return max(int((width_inches - 0.9) / (0.55 + 0.068 * max_length)), 1)


def _draw_legend(axes: Axes, handles: Mapping[str, Any], width_inches: float) -> None:
    below_label = ScaledTranslation(0, -0.52, axes.figure.dpi_scale_trans)
    axes.legend(
        handles.values(),
        [shorten_text(name, _MAX_LEGEND_LABEL_LENGTH) for name in handles],
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=axes.transAxes + below_label,
        ncols=_count_legend_columns(handles, width_inches),
        handlelength=2.8,
        borderaxespad=0,
        borderpad=0,
    )


def _draw_stage_ends(axes: Axes, panel: Panel, styles: Mapping[str, Style]) -> None:
    """Mark each stage's end on its curve; if all curves agree, also shade and label the stages."""
    staged_curves = {name: curve for name, curve in panel.curves.items() if curve.stage_ends}
    for name, curve in staged_curves.items():
        heights = np.interp(curve.stage_ends, curve.x, curve.mean)
        axes.plot(curve.stage_ends, heights, "|", color=styles[name].colour, ms=16, mew=1.8)
    if len({curve.stage_ends for curve in staged_curves.values()}) == 1:
        curve = next(iter(staged_curves.values()))
        for stage, (start, stop) in enumerate(pairwise([0, *curve.stage_ends, curve.x[-1]])):
            if stage % 2:
                axes.axvspan(start, stop, color="#f1f2f5", lw=0, zorder=0)
            name = f"stage {stage}" if stop - start > 0.2 * curve.x[-1] else str(stage)
            transform = axes.get_xaxis_transform()
            axes.text(
                (start + stop) / 2, 0.02, name, transform=transform, ha="center", color=DARK_GREY
            )


def _draw_paper_scores(axes: Axes, panel: Panel, styles: Mapping[str, Style]) -> None:
    """Draw the paper's values in an inset right of `axes`, so they do not read as curve ends."""
    if not (values := panel.get_paper_scores()):
        return
    bottom, top = axes.get_ylim()
    inset = axes.inset_axes((1.03, 0, 0.09, 1), xlim=(-1, 1), ylim=(bottom, top))
    inset.set(xticks=[], yticks=[], facecolor="#f1f2f5")
    inset.spines[:].set_visible(False)
    inset.set_title("paper", loc="center", size=8.5, weight="normal")
    gap = _LABEL_GAP * (top - bottom)
    offsets = gap * np.arange(len(values))
    exact_heights = np.array([value for value, _ in values])
    heights = np.maximum.accumulate(exact_heights - offsets) + offsets
    heights -= max(np.mean(heights - exact_heights), heights[-1] - top)
    for index, ((value, name), height) in enumerate(zip(values, heights, strict=True)):
        style, x_offset = styles[name], 0.45 * ((index + 1) % 3 - 1)
        inset.plot(x_offset, value, style.marker, color=style.colour, ms=5)
        text = f"{value:.4g} {name}" if len(values) > _MAX_UNNAMED_PAPER_VALUES else f"{value:.4g}"
        inset.text(1.15, height, text, color=style.colour, va="center", size=8.5)
