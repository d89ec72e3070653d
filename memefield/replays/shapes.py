"""Vector shapes in cell coordinates. The viewer and the raster images draw the same shapes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

type Point = tuple[float, float]
# A board's state as the world reports it, with `game`, and `size` in cells. A trace adds more keys.
type Picture = dict[str, Any]
type Glyphs = dict[tuple[int, int], tuple[str, str]]  # cell -> (two characters, colour)

BACKGROUND, BOARD, GRID = "#0d141d", "#16212e", "#243345"
FOREGROUND, DIM = "#e6edf5", "#8b9cb0"
EVADER, PURSUER, GOAL, HAZARD = "#4cc3ff", "#ff6470", "#52e09b", "#7d8ea3"
ADVICE, PREDICTION, LOST = "#ffc94d", "#c79bff", "#e0975c"
# The colour of each category of annotation.
CATEGORY_COLOURS = {"advice": ADVICE, "prediction": PREDICTION, "good": GOAL, "bad": PURSUER}
CATEGORY_COLOURS |= {"move": FOREGROUND, "lost": LOST, "other": DIM}
# The layers that the viewer can hide. A layer's keyboard shortcut is its first letter.
OPTIONAL_LAYERS = ("sonar", "advice", "predictions", "moves", "trails")
RING_WIDTH = 0.06
LEGEND_SEGMENT = ((0.0, 0.5), (1.0, 0.5))  # spans one cell, for an arrow or a line in a legend


class Shape(NamedTuple):
    layer: str  # a legend lists only the layers that are drawn
    primitive: str  # polygon, line, disc, ring, text; or image, whose `text` is a data URL
    colour: str  # #rrggbb, or #rrggbbaa
    points: Sequence[Point]
    size: float = 0.0  # a line's width, a circle's radius or a text's height
    text: str = ""


class LegendItem(NamedTuple):
    label: str
    shapes: Sequence[Shape]  # within one cell. The first shape's layer is the item's layer


def get_centre(x: float, y: float) -> Point:
    """Return the centre of cell (x, y)."""
    return x + 0.5, y + 0.5


def make_rectangle(colour: str, left: float, top: float, right: float, bottom: float) -> Shape:
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return Shape("board", "polygon", colour, corners)


def make_grid(size: int) -> Iterator[Shape]:
    yield make_rectangle(BOARD, 0, 0, size, size)
    for offset in range(1, size):
        yield Shape("board", "line", GRID, [(offset, 0), (offset, size)], 0.025)
        yield Shape("board", "line", GRID, [(0, offset), (size, offset)], 0.025)


def transform_points(origin: Point, angle: float, points: Sequence[Point]) -> list[Point]:
    """Return `points` rotated by `angle` radians about (0, 0), then translated to `origin`."""
    cos, sin = math.cos(angle), math.sin(angle)
    return [(origin[0] + x * cos - y * sin, origin[1] + x * sin + y * cos) for x, y in points]


def make_arrow(
    layer: str, colour: str, start: Point, end: Point, width: float, gap: float = 0.0
) -> Iterator[Shape]:
    """Yield an arrow that stops `gap` before `end`, or a ring if that leaves no length."""
    length, head_length = math.dist(start, end) - gap, 2.6 * width + 0.08
    if length <= 0:
        yield Shape(layer, "ring", colour, [start], 0.47)
        return
    angle = math.atan2(end[1] - start[1], end[0] - start[0])
    shaft_length = length - head_length
    shaft = [(0, 0), (shaft_length, 0)]
    yield Shape(layer, "line", colour, transform_points(start, angle, shaft), width)
    head = [(length, 0), (shaft_length, 0.6 * head_length), (shaft_length, -0.6 * head_length)]
    yield Shape(layer, "polygon", colour, transform_points(start, angle, head))


def make_dashed_line(layer: str, colour: str, start: Point, end: Point) -> Iterator[Shape]:
    angle = math.atan2(end[1] - start[1], end[0] - start[0])
    for index in range(1, int(2 * math.dist(start, end))):
        endpoints = transform_points(start, angle, [(index / 2, 0), (index / 2 + 0.22, 0)])
        yield Shape(layer, "line", colour, endpoints, 0.04)


def make_badge(
    layer: str, colour: str, centre: Point, text: str, radius: float = 0.3
) -> Iterator[Shape]:
    """Yield `text` on a disc, which is stretched horizontally for more than one character."""
    (x, y), stretch = centre, 0.4 * radius * (len(text) - 1)
    if stretch:
        yield Shape(layer, "line", colour, [(x - stretch, y), (x + stretch, y)], 2 * radius)
    for dx in sorted({-stretch, stretch}):
        yield Shape(layer, "disc", colour, [(x + dx, y)], radius)
    yield Shape(layer, "text", BACKGROUND, [centre], 1.55 * radius, text)


# Markers that have the same meaning in every game.


def make_move_arrow(colour: str, start: Point, end: Point) -> Iterator[Shape]:
    return make_arrow("moves", colour, start, end, 0.045)


def make_advice_arrow(start: Point, end: Point) -> Iterator[Shape]:
    return make_arrow("advice", ADVICE, start, end, 0.13, gap=-0.12 if start != end else 0.0)


def make_lost_advice_badge(student: Point) -> Iterator[Shape]:
    return make_badge("lost", LOST, (student[0] + 0.38, student[1] - 0.38), "?")


def make_trajectory(points: Sequence[Point]) -> Iterator[Shape]:
    if len(points) > 1:
        yield Shape("trails", "line", EVADER + "60", points, 0.08)


def make_failure_cross(centre: Point) -> Iterator[Shape]:
    for angle in (math.pi / 4, -math.pi / 4):
        endpoints = transform_points(centre, angle, [(-0.5, 0), (0.5, 0)])
        yield Shape("failures", "line", EVADER, endpoints, 0.11)
