"""Assigns each series a colour, a dash pattern and a marker, consistently across a report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

GREEN = "#228833"  # means success, so no series has it
DARK_GREY = "#444444"
_COLOURS = "#0072B2 #E69F00 #AA3377 #56B4E9 #D55E00 #332288 #8C510A #EE88BB #777777 #000000".split()  # noqa: SIM905
_DASHES = (
    (5, 2),
    (2.5, 1.5),
    (7, 1.5, 1.5, 1.5),
    (1, 1.2),
    (10, 2),
    (4, 1.2, 1, 1.2, 1, 1.2),
    (3.5, 3),
    (6, 1.5, 3, 1.5),
    (),
    (1, 2.5),
)
_MARKERS = "s^DvPX<>op"


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...]
    marker: str

    def get_line_options(self) -> dict[str, Any]:
        """Return keywords for `Axes.plot`. Markers are hollow, so overlapping ones stay visible."""
        return {"color": self.colour, "dashes": self.dashes, "marker": self.marker, "mfc": "none"}


class _Neighbours(NamedTuple):
    """The names of the series that share a panel, or a chart, with one series."""

    panel: set[str]
    chart: set[str]


_STYLES = [
    Style(
        colour, _DASHES[(index + shift) % len(_DASHES)], _MARKERS[(index + shift) % len(_MARKERS)]
    )
    for shift in range(len(_DASHES))
    for index, colour in enumerate(_COLOURS)
]
MAX_SERIES = len(_COLOURS)  # in one panel
# The built-in methods look the same in every report.
_METHODS = ("etl", "mod-p", "etl-p", "mod-all", "ae", "etl-x", "ptl", "cautious", "conv")
_BUILT_IN_STYLES = dict(zip(_METHODS, _STYLES, strict=False))


def assign_styles(charts: Sequence[Sequence[Sequence[str]]]) -> dict[str, Style]:
    """Return a style for each name in `charts[chart][panel]`; colours differ within a panel.

    A name's first word is its method. It takes that method's style, unless another series in one of
    its panels already has that colour.
    """
    methods = _find_neighbours(
        [[list(map(_get_method, names)) for names in chart] for chart in charts]
    )
    method_styles = {
        method: style for method, style in _BUILT_IN_STYLES.items() if method in methods
    }
    for method, neighbours in methods.items():
        if method not in method_styles:
            method_styles[method] = _choose_style(neighbours, method_styles, method_styles)
    styles: dict[str, Style] = {}
    series = _find_neighbours(charts)
    for name in sorted(series, key=lambda name: name.count(" ")):
        method_style = method_styles[_get_method(name)]
        if all(
            styles[neighbour].colour != method_style.colour
            for neighbour in series[name].panel & styles.keys()
        ):
            styles[name] = method_style
    for name, neighbours in series.items():
        if name not in styles:
            styles[name] = _choose_style(neighbours, styles, method_styles)
    return styles


def _get_method(name: str) -> str:
    return name.partition(" ")[0].removeprefix("classic-")


def _find_neighbours(charts: Sequence[Sequence[Sequence[str]]]) -> dict[str, _Neighbours]:
    neighbours_by_name: dict[str, _Neighbours] = {}
    for chart in charts:
        for names in chart:
            for name in names:
                neighbours = neighbours_by_name.setdefault(name, _Neighbours(set(), set()))
                neighbours.panel.update(names)
                neighbours.chart.update(*chart)
    return neighbours_by_name


def _choose_style(
    neighbours: _Neighbours, assigned: Mapping[str, Style], method_styles: Mapping[str, Style]
) -> Style:
    """Return the first style that conflicts least with the `assigned` styles of `neighbours`."""
    panel_styles, chart_styles = (
        [assigned[name] for name in names & assigned.keys()] for names in neighbours
    )
    reserved_styles = set(method_styles.values())

    def find_conflicts(style: Style) -> tuple[bool, ...]:
        return (
            any(style.colour == other.colour for other in panel_styles),
            any(style.dashes == other.dashes for other in panel_styles),
            any(style.marker == other.marker for other in panel_styles),
            style in reserved_styles,
            any(style.colour == other.colour for other in chart_styles),
        )

    return min(_STYLES, key=find_conflicts)
