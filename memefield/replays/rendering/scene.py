"""Adds axis labels to a board's shapes and selects its legend, for the viewer and GIFs."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from memefield.replays.games.interface import get_renderer
from memefield.replays.shapes import DIM, LegendItem, Picture, Shape, get_centre
from memefield.replays.traces.episode_trace import EpisodeTrace

_MAX_AXIS_LABELS = 16  # per axis


class Scene(NamedTuple):
    origin: float  # both x and y of the top left corner, in cells
    size: float  # both width and height, in cells
    shapes: list[Shape]  # empty if the game has no renderer


def build_scene(picture: Picture) -> Scene:
    if not (renderer := get_renderer(picture)):
        return Scene(0, 1, [])
    size = picture["size"]
    label_interval, font_size = math.ceil(size / _MAX_AXIS_LABELS), size / 30
    columns, rows = renderer.get_axis_labels(picture)
    labels = [((get_centre(x, 0)[0], -0.8 * font_size), number) for x, number in enumerate(columns)]
    labels += [((-0.9 * font_size, get_centre(0, y)[1]), number) for y, number in enumerate(rows)]
    axes = [
        Shape("axes", "text", DIM, [position], font_size, str(number))
        for position, number in labels
        if number % label_interval == 0
    ]
    margin = 1.8 * font_size if axes else 0.0
    # The right and bottom get a smaller margin, for markers that extend beyond their cells.
    return Scene(-margin, size + 1.4 * margin, [*renderer.build_shapes(picture), *axes])


def build_legend(trace: EpisodeTrace, scenes: Iterable[Scene]) -> list[LegendItem]:
    """Return the legend items whose layers occur in any of `scenes`."""
    renderer = get_renderer(trace.steps[0].picture)
    layers = {shape.layer for scene in scenes for shape in scene.shapes}
    return [
        item
        for item in (renderer.SHAPE_LEGEND if renderer else ())
        if item.shapes[0].layer in layers
    ]
