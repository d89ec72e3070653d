"""The minefield's rules, by worked examples. Heading 0 is north, 2 east; y grows southward."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.errors import SeatFault
from broker.message import ACT, WORLD, Message
from world.games import EVADERS, PURSUERS
from world.minefield import rows, rules
from world.minefield.game import Minefield
from world.scenarios.loading import load_plan

LEFT, HALF_LEFT, AHEAD, HALF_RIGHT, RIGHT = range(5)
NORTH, NORTH_EAST, EAST, SOUTH_EAST, SOUTH, SOUTH_WEST, WEST, NORTH_WEST = range(8)


class Mission:
    """A game of one lane whose first mission has the specified positions."""

    def __init__(self, navigators, predators=(), mines=(), target=(11, 11), **world):
        world |= {"navigators": len(navigators), "predators": len(predators)}
        self.game = Minefield(load_plan("conv", {"world": world}))
        self.game.observe(EVADERS, 0)
        boards = self.game.arrays()
        boards["mines"][:] = 0
        for x, y in mines:
            boards["mines"][0, x, y] = 1
        boards["lanes"][["target_x", "target_y"]][0] = target
        for side, poses in (("navigators", navigators), ("predators", predators)):
            boards[side][["x", "y", "heading"]][0] = list(poses)
        self.navigator_messages, _ = self.game.observe(EVADERS, 0)

    def step(self, navigators, predators=()):
        self._play_actions(EVADERS, "navigator", navigators)
        self.predator_messages, pending_seats = self.game.observe(PURSUERS, 0)
        self._play_actions(PURSUERS, "predator", predators if pending_seats else ())
        self.navigator_messages, _ = self.game.observe(EVADERS, 1)
        return [
            rows.EVENTS[messages[0].rows(rows.OBSERVE)[0]["event"]]
            for messages in self.navigator_messages.values()
        ]

    def _play_actions(self, side, role, actions):
        for index, action in enumerate(actions):
            seat = f"{role}-{index}"
            self.game.take(seat, Message.of("act", seat, WORLD, np.array([(0, 0, action)], ACT)))
        self.game.move(side)

    def get_observation(self):
        return self.navigator_messages["navigator-0"][0].rows(rows.OBSERVE)[0]


@pytest.mark.parametrize(
    ("action", "pose"),
    [
        (0, (5, 4, NORTH)),
        (1, (6, 4, NORTH_EAST)),
        (2, (6, 5, EAST)),
        (3, (6, 6, SOUTH_EAST)),
        (4, (5, 6, SOUTH)),
    ],
)
def test_an_action_turns_and_moves(action, pose):
    assert rules.move_tank(5, 5, EAST, action) == pose


def test_moves_off_the_field_are_masked_and_refused():
    mission = Mission([(5, 0, NORTH)])
    assert mission.get_observation()["legal"] == 0b10001
    with pytest.raises(SeatFault, match="navigator-0 sent an illegal"):
        mission.step([AHEAD])


def test_tank_facing_a_corner_reverses_before_it_senses():
    observation = Mission([(0, 0, NORTH_WEST)]).get_observation()
    assert (observation["heading"], observation["legal"]) == (SOUTH_EAST, 0b01110)


def test_sonars_read_one_over_distance_and_only_the_mine_sonar_sees_walls():
    mission = Mission(
        navigators=[(3, 6, NORTH), (1, 4, NORTH), (3, 8, NORTH)],
        predators=[(9, 6, NORTH), (4, 4, NORTH)],
        mines=[(3, 4), (3, 2), (4, 5)],
        target=(10, 7),
    )
    senses = mission.get_observation()["senses"].tolist()
    assert senses[:5] == [240 // 4, 240 // 4, 240 // 2, 240 // 1, 240 // 9]
    assert senses[5:10] == [0, 240 // 2, 0, 0, 0]  # the one behind is on no ray
    assert senses[10:15] == [0, 0, 0, 0, 240 // 6]  # nor is a knight's move
    assert senses[15] == 3  # south-east by the signs, though nearly east


def test_the_bearing_is_relative_to_the_heading():
    assert Mission([(5, 5, WEST)], target=(5, 1)).get_observation()["senses"][15] == 2


def test_a_state_is_sonars_then_complements_then_bearing():
    state = np.zeros(18, np.uint8)
    rules.encode_state(np.array([240, 0, 80, 0, 0, 6], np.uint8), state)
    assert state.tolist() == [240, 0, 80, 0, 0, 0, 240, 160, 240, 240, 0, 0, 0, 0, 0, 0, 240, 0]


def test_navigator_receives_the_poses_of_tanks_within_five_cells():
    mission = Mission([(0, 0, EAST), (5, 5, WEST), (6, 0, WEST)], [(0, 6, EAST), (2, 1, SOUTH)])
    poses = mission.navigator_messages["navigator-0"][1].rows(rows.POSE)[
        ["role", "index", "x", "y", "heading"]
    ]
    assert poses.tolist() == [(rows.NAVIGATOR, 1, 5, 5, WEST), (rows.PREDATOR, 1, 2, 1, SOUTH)]


def test_a_predator_senses_three_cells_far_after_the_navigators_have_moved():
    mission = Mission([(5, 1, SOUTH)], [(5, 5, NORTH), (9, 2, WEST)])
    mission.step([AHEAD], [AHEAD, AHEAD])
    near, far = (
        messages[0].rows(rows.PREDATOR_OBSERVE)[0]["senses"]
        for messages in mission.predator_messages.values()
    )
    assert near.tolist() == [0, 0, 80, 0, 0, 0]
    assert far.tolist() == [0, 0, 0, 0, 0, rules.NO_BEARING]


HEAD_ON_POSES = [(4, 5, EAST), (6, 5, WEST)]


@pytest.mark.parametrize(
    ("layout", "events"),
    [
        ({"target": (5, 5), "predators": [(5, 5, NORTH)]}, ["target", "target"]),
        ({"mines": [(5, 5)], "predators": [(5, 5, NORTH)]}, ["mine", "mine"]),
        ({"predators": [(5, 5, NORTH)]}, ["capture", "capture"]),
        ({}, ["collision", "collision"]),
    ],
)
def test_target_comes_before_mine_before_capture_before_collision(layout, events):
    assert Mission(HEAD_ON_POSES, **layout).step([AHEAD, AHEAD]) == events


def test_navigators_that_swap_cells_pass():
    assert Mission([(4, 5, EAST), (5, 5, WEST)]).step([AHEAD, AHEAD]) == ["moving", "moving"]


def test_predator_survives_a_mine_and_continues_after_a_capture():
    mission = Mission([(4, 3, EAST), (0, 11, EAST)], [(5, 6, NORTH)], mines=[(5, 5)])
    assert mission.step([HALF_RIGHT, AHEAD], [AHEAD]) == ["moving", "moving"]
    assert mission.step([AHEAD, AHEAD], [RIGHT]) == ["capture", "moving"]
    assert mission.game.describe_board(0)["predators"] == [(6, 5, EAST)]


def test_sonar_does_not_detect_a_finished_tank():
    mission = Mission([(2, 5, EAST), (6, 5, WEST)], mines=[(5, 5)])
    assert mission.step([AHEAD, AHEAD]) == ["moving", "mine"]
    assert not mission.get_observation()["senses"][5:10].any()


def test_arriving_on_the_last_step_is_success_and_the_others_time_out():
    mission = Mission([(4, 5, EAST), (0, 0, EAST)], target=(5, 5), steps=1)
    assert mission.step([AHEAD, AHEAD]) == ["target", "timeout"]
    assert mission.game.drain_results()["success"].tolist() == [1, 0]


def test_the_last_observation_comes_with_the_next_missions_first():
    mission = Mission([(4, 5, EAST)], target=(5, 5))
    mission.step([AHEAD])
    observations = mission.navigator_messages["navigator-0"][0].rows(rows.OBSERVE)[
        ["episode", "event", "reward"]
    ]
    assert observations.tolist() == [(0, rows.TARGET, 1), (1, rows.FIRST, 0)]


@pytest.mark.parametrize(("reward", "expected"), [("target", 0), ("distance", 0.25)])
def test_reward_before_the_target_follows_the_reward_setting(reward, expected):
    mission = Mission([(4, 5, EAST)], target=(8, 7), reward=reward)
    mission.step([AHEAD])
    assert mission.get_observation()["reward"] == expected


@given(st.integers(0, 2**32 - 1), st.integers(0, 9))
def test_initial_placements_are_on_distinct_cells(seed, mines):
    game = Minefield(load_plan("conv", {"seeds": seed, "world": {"size": 4, "mines": mines}}))
    game.observe(EVADERS, 0)
    cells = game.build_notes()[0].rows(rows.PLACEMENT)[["x", "y"]].tolist()
    assert len(set(cells)) == len(cells) == mines + 7
    assert max(map(max, cells)) < 4
    assert len(game.describe_board(0)["mines"]) == mines
