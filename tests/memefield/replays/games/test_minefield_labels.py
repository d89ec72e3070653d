"""Worked examples on a field of 12 x 12. Heading 0 is north, and y grows to the south."""

import pytest

from memefield.replays.games.minefield.labels import describe_row
from memefield.replays.games.minefield.move_geometry import Terrain
from memefield.replays.games.minefield.prediction_text import describe_prediction

TERRAIN = Terrain(12, target=(11, 11), mines=[(4, 5)])
NO_RESPONSE = 255


@pytest.mark.parametrize(
    ("pose", "predators", "occupied", "expected"),
    [
        ((5, 5, 0), [], [], [1, 2, 3, 4]),  # the mine is hard left
        ((5, 5, 0), [], [(5, 4)], [1, 3, 4]),
        ((5, 5, 0), [(5, 3, 4)], [], [4]),  # facing south, it reaches all three cells ahead
        ((5, 5, 0), [(5, 3, 0)], [], [1, 2, 3, 4]),  # facing away, it reaches none
        ((5, 5, 0), [(5, 4, 4)], [], []),
        ((10, 10, 3), [(11, 10, 4)], [], [0, 2, 4]),  # the target is safe even within its reach
    ],
)
def test_a_move_is_safe_if_nothing_can_end_the_mission_there(pose, predators, occupied, expected):
    assert TERRAIN.find_safe_actions(pose, predators, occupied) == expected


@pytest.mark.parametrize(
    ("answers", "expected_text", "expected_cells"),
    [
        (
            [2, 4, NO_RESPONSE, 2, 2],
            "predator-1 goes straight if you go right; predator-1 captures if you go left; "
            "you drive into predator-1 if you go straight",
            [(4, 4), (5, 4)],
        ),
        (
            [5, 5, NO_RESPONSE, 5, 5],
            "predator-1 can capture if you go hard left, left, right or hard right; "
            "you drive into predator-1 if you go straight; every move ends in capture",
            [(4, 5), (4, 4), (5, 4), (6, 4), (6, 5)],
        ),
    ],
)
def test_a_prediction_names_every_fatal_move(answers, expected_text, expected_cells):
    rows = [{"predator": 1, "answers": answers}]
    summary = describe_prediction(TERRAIN, rows, (5, 5, 0), 3, {"predator-1": (5, 4, 4)})
    assert (summary.text, summary.fatal_cells) == (expected_text, expected_cells)


def test_describe_row_replaces_codes_with_labels():
    senses = [240, 0, 60, 0, 10] + [0] * 5 + [0, 0, 0, 120, 0] + [7]
    assert describe_row(None, {"legal": 0b01110, "senses": senses}, {}) == {
        "legal moves": "left, straight and right",
        "sonar for mines or walls": "hard left at 1, straight at 4, hard right at 22 to 24",
        "sonar for navigators": "nothing",
        "sonar for predators": "right at 2",
        "target": "ahead left",
    }
