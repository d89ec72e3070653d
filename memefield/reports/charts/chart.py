"""The base class of charts: the matplotlib style, and rendering to PNG and SVG at two widths."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple
from xml.etree.ElementTree import fromstring

import matplotlib as mpl
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from memefield.reports.charts.styles import Style

_WIDE_INCHES, _NARROW_INCHES = 10.0, 3.8  # at 96 dpi: a desktop page and a phone
_RC_PARAMS: Any = {
    "text.parse_math": False,  # labels are user input
    "svg.fonttype": "none",
    "svg.hashsalt": "memefield",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.2,
}


class Canvas(NamedTuple):
    figure: Figure
    styles: Mapping[str, Style]
    is_narrow: bool

    @property
    def width(self) -> float:
        return _NARROW_INCHES if self.is_narrow else _WIDE_INCHES

    def add_axes_grid(self, count: int, column_count: int, row_height: float) -> list[Axes]:
        """Add `count` axes, each `row_height` inches high. A narrow canvas has half the columns."""
        column_count = min(max(column_count // 2, 1) if self.is_narrow else column_count, count)
        row_count = -(-count // column_count)
        self.figure.set_size_inches(self.width, row_count * row_height)
        return [
            self.figure.add_subplot(row_count, column_count, index + 1) for index in range(count)
        ]


class ChartImages(NamedTuple):
    png: bytes
    svg: bytes
    narrow_svg: bytes

    @property
    def text(self) -> str:
        """The content of all text elements in `svg`."""
        return " ".join(
            element.text or "" for element in fromstring(self.svg).iterfind(".//{*}text")
        )


@dataclass
class Chart(ABC):
    name: str  # the file stem, so it must not contain user input
    caption: str

    @abstractmethod
    def draw(self, canvas: Canvas) -> None: ...

    @abstractmethod
    def to_dataframe(self) -> pl.DataFrame: ...

    def get_series_names(self) -> list[Sequence[str]]:
        """Return, for each panel, the series names that need a style."""
        return []

    def render_images(self, styles: Mapping[str, Style]) -> ChartImages:
        png, svg, narrow_svg = buffers = BytesIO(), BytesIO(), BytesIO()
        with mpl.rc_context(mpl.rcParamsDefault | _RC_PARAMS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser renders SVG text
            wide_figure = self._build_figure(styles, is_narrow=False)
            wide_figure.savefig(png, format="png", dpi=130)
            wide_figure.savefig(svg, format="svg", metadata={"Date": None})
            narrow_figure = self._build_figure(styles, is_narrow=True)
            narrow_figure.savefig(narrow_svg, format="svg", metadata={"Date": None})
        return ChartImages(*(buffer.getvalue() for buffer in buffers))

    def _build_figure(self, styles: Mapping[str, Style], is_narrow: bool) -> Figure:
        figure = Figure()
        self.draw(Canvas(figure, styles, is_narrow))
        # Run the layout once here; savefig would draw the figure an extra time per file for it.
        ConstrainedLayoutEngine(hspace=0.04, wspace=0.04).execute(figure)
        return figure


def split_into_chunks[Item](
    name: str, items: Sequence[Item], max_count: int
) -> Iterator[tuple[str, Sequence[Item]]]:
    """Yield (file stem, chunk) for chunks of at most `max_count` items: "name", "name-2"..."""
    for start in range(0, len(items), max_count):
        yield (
            f"{name}-{start // max_count + 1}" if start else name,
            items[start : start + max_count],
        )


def get_estimate_columns(heading: str) -> tuple[str, str, str]:
    """Return the CSV column names of an estimate's mean, low and high."""
    return heading, f"{heading} low", f"{heading} high"


def shorten_text(text: str, max_length: int) -> str:
    """Return `text` on one line, elided to `max_length`, without control characters (for SVG)."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return (
        line
        if len(line) <= max_length
        else f"{line[: max_length // 2]}…{line[1 - max_length // 2 :]}"
    )
