from collections import Counter

import numpy as np
import pytest

from world.attack import rules
from world.attack.rows import (
    CAUGHT,
    DOWN,
    FORBIDDEN,
    GOAL,
    LEFT,
    MOVING,
    OBSERVE,
    RIGHT,
    STAY,
    TIMEOUT,
    UP,
)
from world.attack.settings import StateSettings


def make_board(x, y, *attackers):
    rows = np.zeros(1, OBSERVE)
    rows["x"], rows["y"] = x, y
    rows["attackers"][0, : len(attackers)] = np.reshape(attackers, (-1, 2))
    return rows


@pytest.mark.parametrize(
    ("start", "action", "end", "event"),
    [
        ((0, 0), LEFT, (0, 0), MOVING),
        ((0, 0), DOWN, (0, 0), MOVING),
        ((11, 3), RIGHT, (11, 3), MOVING),
        ((5, 10), STAY, (5, 10), MOVING),
        ((3, 10), UP, (3, 11), FORBIDDEN),
        ((4, 10), UP, (4, 11), GOAL),
        ((7, 10), UP, (7, 11), GOAL),
        ((8, 10), UP, (8, 11), FORBIDDEN),
        ((5, 5), RIGHT, (6, 5), CAUGHT),  # cell (6, 5) holds the points 18-20 by 15-17
        ((7, 4), UP, (7, 5), MOVING),
    ],
)
def test_learner_move_sets_position_and_event(start, action, end, event):
    (row,) = make_board(*start, (20, 17))
    rules.move_learner(row, action, 1)
    assert (row["x"], row["y"], row["event"]) == (*end, event)


def test_capture_takes_precedence_over_timeout():
    touched, untouched = make_board(6, 5, (18, 15))[0], make_board(6, 5, (17, 15))[0]
    rules.resolve_step(touched, 1, True)
    rules.resolve_step(untouched, 1, True)
    assert (touched["event"], untouched["event"]) == (CAUGHT, TIMEOUT)


def test_reward_is_1_for_the_goal_and_minus_1_for_other_endings():
    assert [rules.compute_reward(event) for event in range(6)] == [0, 0, 1, -1, -1, -1]


def test_attacker_approaches_with_probability_0_9_and_otherwise_moves_randomly():
    draws = (np.arange(900) + 0.5) / 900
    actions = Counter(rules.select_attacker_action(30, 16, 6, 5, 0.1, draw) for draw in draws)
    assert actions == dict.fromkeys(range(9), 10) | {3: 820}  # 3 is straight to the left


@pytest.mark.parametrize(("start", "action"), [((35, 32), 8), ((0, 0), 0)])
def test_attackers_stay_on_the_field_and_out_of_the_top_row(start, action):
    (row,) = make_board(5, 5, start)
    rules.move_attacker(row, 0, action)
    assert tuple(row["attackers"][0]) == start


def test_start_positions_cover_the_field_below_the_top_row_without_contact():
    rows = np.zeros(6000, OBSERVE)
    for game, row in enumerate(rows):
        rules.draw_start_positions(row, 3, 7, game)
    assert set(rows[["x", "y"]].tolist()) == set(np.ndindex(12, 11))
    assert set(map(tuple, rows["attackers"].reshape(-1, 2).tolist())) == set(np.ndindex(36, 33))
    cells = np.stack([rows["x"], rows["y"]], axis=1)[:, None]
    assert not (rows["attackers"] // 3 == cells).all(axis=2).any()


def compute_state(rows, attacker_count, **settings):
    states = np.zeros((2 + 2 * attacker_count, 1), np.float32)
    (encoding,) = rules.build_encodings([StateSettings(**settings).model_dump()])
    rules.encode_state_columns(rows, attacker_count, encoding, states)
    return states[:, 0]


def test_the_state_lists_attackers_nearest_first():
    # From the learner's centre (1, 31), in cells: (9, -0) is 9 away, (3, -4) is 5, (0, -2) is 2.
    rows = make_board(0, 10, (28, 31), (10, 19), (1, 25))
    goal = [3 / np.hypot(x - 17.5, y - 34) for x, y in [(1, 25), (10, 19), (28, 31)]]
    paper = [-1, 9 / 11, 1 / 2, goal[0], 1 / 5, goal[1], 1 / 9, goal[2]]
    offsets = [-1, 9 / 11, 0, -1, 6 / 25, -8 / 25, 2 / 9, 0]
    assert compute_state(rows, 3, goal_gain=1.0) == pytest.approx(paper, abs=1e-6)
    assert compute_state(rows, 3, kind="offsets", near_gain=2.0) == pytest.approx(offsets, abs=1e-6)
    assert compute_state(rows, 2, near_gain=4.0, near_centre=0.1)[2] == pytest.approx(
        4 * (1 / 5 - 0.1)
    )
