"""The BoardRenderer of the minefield."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from memefield.replays import shapes
from memefield.replays.shapes import Glyphs, LegendItem, Picture, Shape, get_centre
from world.minefield import rules
from world.minefield.rows import RAYS

GLYPH_LEGEND = "N navigator, P predator (with headings), () target, * mine"
_TANK_OUTLINE = [(0.52, 0), (0.1, 0.31), (-0.36, 0.31), (-0.36, -0.31), (0.1, -0.31)]


def get_axis_labels(picture: Picture) -> tuple[Sequence[int], Sequence[int]]:
    return range(picture["size"]), range(picture["size"])


def build_shapes(picture: Picture) -> Iterator[Shape]:
    yield from shapes.make_grid(picture["size"])
    yield from (_make_mine(cell) for cell in picture["mines"])
    yield from _make_target(picture["target"])
    for trajectory in picture.get("trajectories", ()):
        yield from shapes.make_trajectory([get_centre(*cell) for cell in trajectory])
    for pose, senses in zip(picture["navigators"], picture.get("senses", ()), strict=False):
        yield from _make_sonar_rays(pose, senses)
    yield from (_make_fatal_cell(cell) for cell in picture.get("fatal", ()))
    yield from _make_message_shapes(picture)
    for start, end, is_navigator in picture.get("moves", ()):
        yield from shapes.make_move_arrow(
            shapes.EVADER if is_navigator else shapes.PURSUER, get_centre(*start), get_centre(*end)
        )
    numbers = iter(picture.get("numbers", ()))
    for side, colour in (("navigators", shapes.EVADER), ("predators", shapes.PURSUER)):
        # Predators may share a cell, and the last one drawn is labelled with all their numbers.
        numbers_by_cell: dict[Any, list[str]] = defaultdict(list)
        for pose in picture[side]:
            cell_numbers = numbers_by_cell[tuple(pose[:2])]
            cell_numbers += islice(numbers, 1)
            yield from _make_tank(side, colour, pose, ",".join(cell_numbers))
    yield from _make_outcome_markers(picture.get("ended", ()))
    for cell, captor in picture.get("departed_captors", ()):
        endpoints = (get_centre(*cell), get_centre(*captor))
        yield from shapes.make_arrow("predators", shapes.PURSUER, *endpoints, 0.07, gap=0.3)
    for _, student in picture.get("lost", ()):
        yield from shapes.make_lost_advice_badge(get_centre(*student))


def _make_message_shapes(picture: Picture) -> Iterator[Shape]:
    """Yield the shapes of predictions, undelivered advice and delivered advice."""
    for start, end in picture.get("predictions", ()):
        yield from shapes.make_arrow(
            "predictions", shapes.PREDICTION, get_centre(*start), get_centre(*end), 0.13
        )
    for teacher, student in picture.get("lost", ()):
        if teacher:
            yield from shapes.make_dashed_line(
                "lost", shapes.LOST, get_centre(*teacher), get_centre(*student)
            )
    for teacher, student, cell in picture.get("advice", ()):
        if teacher:
            endpoints = (get_centre(*teacher), get_centre(*student))
            yield from shapes.make_arrow("advice", shapes.ADVICE + "90", *endpoints, 0.035, gap=0.5)
        yield from shapes.make_advice_arrow(get_centre(*student), get_centre(*cell))


def _make_mine(cell: Any) -> Shape:
    spikes = [(0.33 if index % 2 else 0.19, index * math.pi / 8) for index in range(16)]
    outline = [
        shapes.transform_points(get_centre(*cell), angle, [(radius, 0)])[0]
        for radius, angle in spikes
    ]
    return Shape("mines", "polygon", shapes.HAZARD, outline)


def _make_target(cell: Any) -> Iterator[Shape]:
    for primitive, radius in (("ring", 0.38), ("disc", 0.2)):
        yield Shape("board", primitive, shapes.GOAL, [get_centre(*cell)], radius)


def _make_tank(layer: str, colour: str, pose: Any, number: str) -> Iterator[Shape]:
    x, y, heading = pose
    yield Shape(
        layer,
        "polygon",
        colour,
        shapes.transform_points(get_centre(x, y), (heading - 2) * math.pi / 4, _TANK_OUTLINE),
    )
    if number:
        yield Shape(
            layer,
            "text",
            shapes.BACKGROUND,
            [get_centre(x, y)],
            min(0.5, 1.1 / len(number)),
            number,
        )


def _make_fatal_cell(cell: Any) -> Shape:
    x, y = cell
    return shapes.make_rectangle(shapes.PREDICTION + "48", x, y, x + 1, y + 1)._replace(
        layer="predictions"
    )


def _make_outcome_markers(ended: Any) -> Iterator[Shape]:
    """Yield a marker on every cell where missions ended, with navigator and captor numbers."""
    by_cell = defaultdict(list)
    for cell, *ending in ended:
        by_cell[cell].append(ending)
    for (x, y), endings in by_cell.items():
        numbers, arrivals, captors = zip(*endings, strict=True)
        captor_label = ",".join(
            sorted({number for captor_group in captors for number in captor_group})
        )
        if not any(arrivals):
            yield from shapes.make_failure_cross(get_centre(x, y))
        yield from shapes.make_badge(
            "endings", shapes.EVADER, (x + 0.12, y + 0.12), ",".join(numbers)
        )
        if captor_label:
            yield from shapes.make_badge(
                "captures", shapes.PURSUER, (x + 0.88, y + 0.88), captor_label
            )


def _make_sonar_rays(pose: Any, senses: list[int]) -> Iterator[Shape]:
    """Yield every sonar ray, up to the nearest echo of the three sonars."""
    x, y, heading = pose
    for ray in range(RAYS):
        echoes = senses[ray : 3 * RAYS : RAYS]
        dx, dy, _ = rules.move_tank(0, 0, heading, ray)
        # Distant echoes are coarsely quantised, so this is a lower bound.
        distance = rules.SONAR_MAX // (max(echoes) + 1) + 0.5
        colour = (shapes.HAZARD, shapes.EVADER, shapes.PURSUER)[echoes.index(max(echoes))]
        yield from _make_ray(
            colour, get_centre(x, y), get_centre(x + dx * distance, y + dy * distance)
        )


def _make_ray(colour: str, start: shapes.Point, end: shapes.Point) -> Iterator[Shape]:
    yield Shape("sonar", "line", colour + "48", [start, end], 0.03)
    yield Shape("sonar", "disc", colour + "b0", [end], 0.06)


def build_glyphs(picture: Picture) -> Glyphs:
    cells: Glyphs = dict.fromkeys(map(tuple, picture["mines"]), ("* ", shapes.HAZARD))
    cells[tuple(picture["target"])] = ("()", shapes.GOAL)
    for side, colour in (("navigators", shapes.EVADER), ("predators", shapes.PURSUER)):
        for x, y, heading in picture[side]:
            cells[x, y] = (side[0].upper() + "↑↗→↘↓↙←↖"[heading], colour)
    return cells


_LEGEND_CENTRE, _SEGMENT = get_centre(0, 0), shapes.LEGEND_SEGMENT
SHAPE_LEGEND: Sequence[LegendItem] = [
    LegendItem("navigator", [*_make_tank("navigators", shapes.EVADER, (0, 0, 2), "1")]),
    LegendItem("predator", [*_make_tank("predators", shapes.PURSUER, (0, 0, 2), "2")]),
    LegendItem("target", [*_make_target((0, 0))]),
    LegendItem("mine", [_make_mine((0, 0))]),
    LegendItem("move in this tick", [*shapes.make_move_arrow(shapes.EVADER, *_SEGMENT)]),
    LegendItem("advised move", [*shapes.make_advice_arrow(*_SEGMENT)]),
    LegendItem(
        "teacher to student", [*shapes.make_arrow("advice", shapes.ADVICE + "90", *_SEGMENT, 0.035)]
    ),
    LegendItem("advice that did not arrive", [*shapes.make_lost_advice_badge((0.12, 0.88))]),
    LegendItem(
        "predicted move", [*shapes.make_arrow("predictions", shapes.PREDICTION, *_SEGMENT, 0.13)]
    ),
    LegendItem("predicted capture", [_make_fatal_cell((0, 0))]),
    LegendItem("failed here", [*shapes.make_failure_cross(_LEGEND_CENTRE)]),
    LegendItem(
        "who ended here", [*shapes.make_badge("endings", shapes.EVADER, _LEGEND_CENTRE, "1")]
    ),
    LegendItem("its captor", [*shapes.make_badge("captures", shapes.PURSUER, _LEGEND_CENTRE, "2")]),
    LegendItem("sonar, to its echo", [*_make_ray(shapes.FOREGROUND, (0, 0.5), (0.9, 0.5))]),
    LegendItem("trail", [*shapes.make_trajectory(_SEGMENT)]),
]
