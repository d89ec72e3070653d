"""The conventions for actions, masks, rewards, roles and tables that environments follow."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

from broker.errors import BadInput
from tests.world.external import tutorial_worlds as worlds
from world.external.env_backend import RecordedEnv
from world.external.probe import complete_scenario
from world.external.rows import build_outcome_dtype
from world.scenarios.loading import make_scenario


def probe_world(world, settings=None):
    scenario = make_scenario({"base": "external"}, {"world.env": "mine"} | (settings or {}), "test")
    return complete_scenario(scenario, {"mine": world})


def play_first_step(world, actions, settings=None):
    """Return the outcomes of a reset and of one step."""
    scenario = probe_world(world, settings)
    env = RecordedEnv(scenario, 0, {"mine": world})
    dtype = build_outcome_dtype(*scenario.found.get_row_widths())
    return np.frombuffer(env.reset(0), dtype), np.frombuffer(env.step(actions), dtype)


def define_variant(**attributes):
    return type("Variant", (worlds.Bandit,), attributes)


@pytest.mark.parametrize(("uses_masks", "returns"), [(True, {1}), (False, {0, 1})])
def test_action_masks_method_is_found_under_wrappers(run_external, uses_masks, returns):
    def create_wrapped():
        return gymnasium.wrappers.TimeLimit(worlds.MaskedBandit(), 5)

    results = run_external(create_wrapped, {"world.masks": uses_masks, "world.copies": 2})
    assert set(results.episodes["return"]) == returns


def test_action_masks_method_is_called_for_each_agent():
    first, _ = play_first_step(worlds.Prison, [1, 0])
    assert first["legal"].tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(
    ("is_binary", "rewards", "legal"),
    [(False, [14, 15, 16, 24, 25, 26], [0, 1, 1, 0, 1, 1]), (True, [0, 1, 10, 11], [0, 1, 0, 1])],
)
def test_action_combinations_are_numbered_in_row_major_order(is_binary, rewards, legal):
    for action, expected in enumerate(rewards):
        first, last = play_first_step(
            worlds.Inventory, [action], {"world.args.is_binary": is_binary}
        )
        assert (first["legal"][0].tolist(), last["reward"][0]) == (legal, expected)


@pytest.mark.parametrize(
    ("names", "partners", "teams"),
    [
        (["prisoner", "guard"], None, [[0], [1]]),
        (["Red 1", "Blue 1", "Red 2", "blue2"], None, [[0, 2], [1], [3]]),
        (["player_1", "player_2"], None, [[0, 1]]),
        (["ann", "bob", "eve", "joe"], [["eve", "ann"]], [[0, 2], [1], [3]]),
    ],
)
def test_partners_follow_roles_or_the_setting(names, partners, teams):
    scenario = probe_world(worlds.Prison, {"world.args.names": names, "world.partners": partners})
    assert [team.seats for team in scenario.found.teams] == [
        [f"agent-{index}" for index in team] for team in teams
    ]


def test_only_listed_partners_exchange_messages(run_external):
    settings = {"world.args.names": ["ann", "bob", "eve"], "world.partners": [["ann", "eve"]]}
    costs = run_external(worlds.Prison, settings | {"transfer.method": "etl"}).costs
    assert {*costs.filter(kind="fitness")["sender"]} == {"agent-0", "agent-2"}


@pytest.mark.parametrize(
    ("world", "settings", "reason"),
    [
        (worlds.Prison, {"transfer.method": "etl"}, "need partners.*world.partners"),
        (worlds.Prison, {"world.partners": [["guard", "gard"]]}, "names 'gard';"),
        (worlds.Prison, {"world.partners": [["guard"], ["guard"]]}, "names 'guard' twice"),
        (define_variant(step=lambda *_: ([0], 0, True, {})), {}, "4 values.*old Gym interface"),
        (define_variant(reset=lambda *_, seed: [0]), {}, "with no info.*old Gym interface"),
        (define_variant(reset=lambda _: [0]), {}, "takes no seed.*old Gym interface"),
        (define_variant(get_reward=lambda _: np.ones(2)), {}, "expected one finite number"),
        (define_variant(get_reward=lambda _: None), {}, "reward None; expected one finite"),
        (define_variant(action_space=spaces.MultiBinary(8)), {}, "256 actions.*at most 255"),
        (worlds.Signal, {"world.args.nan_episode": 2}, "nan at index 1 .* at step 3"),
    ],
)
def test_invalid_environment_is_refused_with_the_cause(world, settings, reason):
    with pytest.raises(BadInput, match=reason):
        probe_world(world, settings)


@pytest.mark.parametrize(
    ("world", "reason"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.wrappers.StickyAction(FrozenLakeEnv(), 0.1), "wrapper StickyAction"),
        (worlds.SlidingLake, r"calls of step\(\d\) in state \d+; expected"),
        (lambda: worlds.PenalizingLake(map_name="8x8"), r"\(-1.0, 62, False\)"),
    ],
)
def test_compiled_world_that_differs_from_its_table_is_refused(world, reason):
    with pytest.raises(BadInput, match=f"{reason}.*world.compiled = false"):
        probe_world(world, {"world.compiled": True})


def test_compiled_world_has_the_innermost_and_shortest_time_limit(run_external):
    def create_limited():
        env = gymnasium.wrappers.TimeLimit(worlds.PlainLake(), 3)
        return gymnasium.wrappers.TimeLimit(env, 9)

    assert run_external(create_limited, {"world.compiled": True}).episodes["steps"].max() == 3


@pytest.mark.parametrize(
    ("space", "is_tabular"),
    [
        (spaces.Box(0, 255, (4, 4), np.uint8), False),
        (spaces.Box(0, 1, (10, 10), bool), False),
        (spaces.Box(0, 2, (3, 3), np.uint8), True),
    ],
)
def test_image_does_not_get_the_table_by_default(space, is_tabular):
    world = define_variant(
        observation_space=space,
        reset=lambda *_, seed: (space.low, {}),
        step=lambda *_: (space.low, 0, True, False, {}),
    )
    assert probe_world(world).learner_spec.is_tabular == is_tabular
