"""The BoardRenderer of attack avoidance."""

from collections.abc import Iterator, Sequence
from itertools import product

from memefield.replays import shapes
from memefield.replays.shapes import Glyphs, LegendItem, Picture, Point, Shape
from world.attack import rows as codes
from world.attack.rows import CELLS, POINTS_PER_CELL, TOP_ROW

GLYPH_LEGEND = "L learner, A attacker (in the cell that holds its point), () goal, xx forbidden"
_ACTION_OFFSETS = ((0, 0), (0, 1), (0, -1), (-1, 0), (1, 0))
_GOAL_CELLS = range(codes.GOAL_START, codes.GOAL_STOP)


def get_axis_labels(picture: Picture) -> tuple[Sequence[int], Sequence[int]]:
    return range(CELLS), range(TOP_ROW, -1, -1)


def build_shapes(picture: Picture) -> Iterator[Shape]:
    yield from shapes.make_grid(CELLS)
    yield from (_make_top_cell(x, is_goal=x in _GOAL_CELLS) for x in range(CELLS))
    if "trajectory" in picture:  # only in a trace, whose annotations refer to attackers' points
        for x, y in picture["attackers"]:
            yield from _make_attacker_points(x // POINTS_PER_CELL, TOP_ROW - y // POINTS_PER_CELL)
        yield from shapes.make_trajectory(
            [_get_cell_centre(*position) for position in picture["trajectory"]]
        )
    x, y = picture["learner"]
    for dx, dy in (_ACTION_OFFSETS[action] for action in picture.get("advice", ())):
        yield from shapes.make_advice_arrow(
            _get_cell_centre(x, y), _get_cell_centre(x + dx, y + dy)
        )
    if picture.get("move", (x, y)) != (x, y):
        yield from shapes.make_move_arrow(
            shapes.EVADER, _get_cell_centre(x, y), _get_cell_centre(*picture["move"])
        )
    yield from (
        shapes.make_failure_cross(_get_cell_centre(x, y))
        if picture.get("failed")
        else [_make_learner(_get_cell_centre(x, y))]
    )
    if picture.get("lost"):
        yield from shapes.make_lost_advice_badge(_get_cell_centre(x, y))
    for index, (x, y) in enumerate(picture["attackers"]):
        position = ((x + 0.5) / POINTS_PER_CELL, CELLS - (y + 0.5) / POINTS_PER_CELL)
        yield from shapes.make_badge("attackers", shapes.PURSUER, position, str(index), 0.22)


def _get_cell_centre(x: int, y: int) -> Point:
    return shapes.get_centre(x, TOP_ROW - y)


def _make_top_cell(x: int, is_goal: bool) -> Shape:
    colour = shapes.GOAL + "b0" if is_goal else shapes.PURSUER + "30"
    return shapes.make_rectangle(colour, x + 0.03, 0.03, x + 0.97, 0.97)


def _make_learner(centre: Point) -> Shape:
    return Shape("learner", "disc", shapes.EVADER, [centre], 0.36)


def _make_attacker_points(left: int, top: int) -> Iterator[Shape]:
    offsets = [(index + 0.5) / POINTS_PER_CELL for index in range(POINTS_PER_CELL)]
    for dx, dy in product(offsets, offsets):
        yield Shape("attackers", "disc", shapes.DIM, [(left + dx, top + dy)], 0.04)


def build_glyphs(picture: Picture) -> Glyphs:
    cells = {
        (x, 0): ("()", shapes.GOAL) if x in _GOAL_CELLS else ("xx", shapes.HAZARD)
        for x in range(CELLS)
    }
    x, y = picture["learner"]
    cells[x, TOP_ROW - y] = ("L ", shapes.EVADER)
    for index, (x, y) in enumerate(picture["attackers"]):
        cells[x // POINTS_PER_CELL, TOP_ROW - y // POINTS_PER_CELL] = (f"A{index}", shapes.PURSUER)
    return cells


_LEGEND_CENTRE = shapes.get_centre(0, 0)
SHAPE_LEGEND: Sequence[LegendItem] = [
    LegendItem("learner, on a cell", [_make_learner(_LEGEND_CENTRE)]),
    LegendItem(
        "attacker, on a point",
        [*shapes.make_badge("attackers", shapes.PURSUER, _LEGEND_CENTRE, "1")],
    ),
    LegendItem("a cell's nine points", [*_make_attacker_points(0, 0)]),
    LegendItem("goal", [_make_top_cell(0, is_goal=True)]),
    LegendItem("forbidden", [_make_top_cell(0, is_goal=False)]),
    LegendItem(
        "move in this tick", [*shapes.make_move_arrow(shapes.EVADER, *shapes.LEGEND_SEGMENT)]
    ),
    LegendItem("advised move (a ring: stay)", [*shapes.make_advice_arrow(*shapes.LEGEND_SEGMENT)]),
    LegendItem("advice that did not arrive", [*shapes.make_lost_advice_badge((0.12, 0.88))]),
    LegendItem("failed here", [*shapes.make_failure_cross(_LEGEND_CENTRE)]),
    LegendItem("trail", [*shapes.make_trajectory(shapes.LEGEND_SEGMENT)]),
]
