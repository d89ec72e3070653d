"""The search, against plain minimax with no pruning."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.minefield.lookahead import CAPTURE_DISCOUNT
from broker.errors import BadInput
from broker.message import Message
from tests.agents.minefield.test_navigator import create_navigator, make_nearby, make_observation
from world.minefield import rows, rules
from world.scenarios.loading import load_plan

SIZE, DOUBT = 12, 0.3
POSES = st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 7))


def list_moves(pose):
    heading, legal = rules.reverse_if_blocked(*pose, SIZE)
    return {
        action: rules.move_tank(*pose[:2], heading, action)
        for action in range(5)
        if legal >> action & 1
    }


def compute_minimax_value(me, predators, remaining_moves, answers):
    """Return the value of the position after the navigator has moved to `me`."""
    path_values = []
    for after in product(*map(answers, predators)):
        discount = 1.0
        for before, next_pose in zip(predators, after, strict=True):
            if me[:2] in (before[:2], next_pose[:2]):
                path_values.append(discount * CAPTURE_DISCOUNT**remaining_moves)
                break
            discount *= 1 - DOUBT * any(pose[:2] == me[:2] for pose in list_moves(before).values())
        else:
            next_values = (
                compute_minimax_value(pose, after, remaining_moves - 1, answers)
                for pose in list_moves(me).values()
            )
            path_values.append(discount * (max(next_values) if remaining_moves > 1 else 1))
    return min(path_values)


def make_leftmost_model():
    model = np.zeros(5, rows.MODEL)
    model["action"], model["reward"][:, 0] = range(5), (0.9, 0.8, 0.7, 0.6, 0.5)
    return Message.of("model", "predator-0", "navigator-1", model)


@pytest.mark.parametrize(
    ("candidate", "depth", "answers"),
    [
        ("cautious", 2, lambda pose: list_moves(pose).values()),
        ("true", 4, lambda pose: [*list_moves(pose).values()][:1]),
    ],
)
def test_trust_of_a_move_is_its_minimax_value(candidate, depth, answers):
    settings = {"candidates": [candidate], "lookahead": depth, "doubt": DOUBT}
    actor = create_navigator("mod-p", {"prediction": settings, "clock.talk_rounds": 1})
    actor.handle("setup", -1, [make_leftmost_model()])
    distinct_values = set()

    @given(st.lists(POSES, min_size=2, max_size=3, unique_by=lambda pose: pose[:2]))
    def check_trust(poses):
        (x, y, heading), *predators = poses
        heading, legal = rules.reverse_if_blocked(x, y, heading, SIZE)
        predators.sort(key=lambda pose: rules.compute_distance(pose[0] - x, pose[1] - y))
        messages = [
            make_observation({"x": x, "y": y, "heading": heading, "legal": legal}),
            make_nearby(*((rows.PREDATOR, index, *pose) for index, pose in enumerate(predators))),
        ]
        steps = actor.components.perception.read(messages)
        steps["allowed"] = steps["legal"]
        actor.components.forecaster.predict_opponents(steps, 0, is_training=False)
        for move, destination in list_moves((x, y, heading)).items():
            if steps["allowed"][0, move]:
                expected = compute_minimax_value(destination, predators, depth, answers)
                assert steps["trust"][0, move] == pytest.approx(expected)
                distinct_values.add(round(expected, 6))

    check_trust()
    assert len(distinct_values) >= 3


def test_cautious_lookahead_above_two_is_refused():
    with pytest.raises(BadInput, match="lookahead is at most 2"):
        load_plan("etl-x-ahead", {"prediction.candidates": ["cautious"]})
