import importlib
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from broker.errors import BadInput
from world.attack.rows import STAY, UP

ENV_ID = "memefield.envs:AttackAvoidance-v0"
# Warnings are errors, except a ResourceWarning, which may come from an earlier test's objects.
pytestmark = pytest.mark.filterwarnings("error", "default::ResourceWarning")


def play_game(env, seed, action):
    """Repeat `action` until the game ends. Return the first state and every step's result."""
    state, _ = env.reset(seed=seed)
    steps = [env.step(action)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(action))
    return state, steps


@pytest.mark.parametrize("scenario", ["attack-e1", "attack-e8", "attack-x"])
def test_env_passes_gymnasium_checker(scenario):
    check_env(gymnasium.make(ENV_ID, scenario=scenario, render_mode="rgb_array").unwrapped)


def test_walking_up_wins_under_the_middle_four_cells_and_loses_elsewhere():
    env, events = gymnasium.make(ENV_ID, scenario="attack-e1"), set()
    for seed in range(30):
        state, steps = play_game(env, seed, UP)
        x, y = np.rint((state + 1) * 5.5)
        final_step = (1, True, False, "goal") if 4 <= x < 8 else (-1, True, False, "forbidden")
        actual = [(*step[1:4], step[4]["event"]) for step in steps]
        assert actual == [(0, False, False, "moving")] * int(10 - y) + [final_step]
        events.add(final_step)
    assert len(events) == 2


def test_stationary_learner_times_out_alone_and_is_caught_by_attackers():
    _, steps = play_game(gymnasium.make(ENV_ID, scenario="attack-e1"), 0, STAY)
    assert (len(steps), *steps[-1][1:4]) == (100, -1, True, False)
    _, steps = play_game(gymnasium.make(ENV_ID), 0, STAY)
    assert (*steps[-1][1:4], steps[-1][4]["event"]) == (-1, True, False, "caught")


@pytest.mark.parametrize(("limit", "truncates"), [(None, False), (9, True), (13, False)])
def test_vector_env_matches_sync_vector_env(limit, truncates):
    arguments = {"num_envs": 4, "settings": {"world.steps": 12}, "render_mode": "rgb_array"}
    arguments["max_episode_steps"] = limit
    native_envs = gymnasium.make_vec(ENV_ID, **arguments)
    sync_envs = gymnasium.make_vec(ENV_ID, vectorization_mode="sync", **arguments)
    assert type(native_envs).__name__ == "AttackAvoidanceVectorEnv"
    assert native_envs.observation_space == sync_envs.observation_space
    native_envs.action_space.seed(0)
    events, truncated = set(), False
    for seed in (7, None, [5, 1, 1, 30]):
        np.testing.assert_equal(native_envs.reset(seed=seed), sync_envs.reset(seed=seed))
        for _ in range(100):
            actions = native_envs.action_space.sample()
            step = native_envs.step(actions)
            np.testing.assert_equal(step, sync_envs.step(actions))
            assert step[0] in native_envs.observation_space
            events.update(step[4]["event"])
            truncated |= step[3].any()
    assert {"first", "caught"} <= events
    assert (truncated, "timeout" in events) == (truncates, not truncates)
    np.testing.assert_equal(native_envs.render(), sync_envs.render())


def test_numpy_seeds_match_python_seeds():
    env, envs = gymnasium.make(ENV_ID).unwrapped, gymnasium.make_vec(ENV_ID, 3)
    expected = [env.reset(seed=seed)[0] for seed in (254, 255, 256)]
    np.testing.assert_equal(env.reset(seed=np.int64(254))[0], expected[0])
    for seed in (np.uint8(254), np.arange(254, 257)):
        np.testing.assert_equal(list(envs.reset(seed=seed)[0]), expected)


@pytest.mark.parametrize("seed", [-1, 1.5, "7", [1], [1, None]])
def test_invalid_seed_is_refused(seed):
    with pytest.raises(BadInput, match="a non-negative integer, or 2 of them"):
        gymnasium.make_vec(ENV_ID, 2).reset(seed=seed)


@pytest.mark.parametrize("limit", [0, 2.5])
def test_invalid_step_limit_is_refused(limit):
    with pytest.raises(BadInput, match="max_episode_steps"):
        gymnasium.make_vec(ENV_ID, 2, max_episode_steps=limit)


def test_step_outside_episode_raises_reset_needed():
    env = gymnasium.make(ENV_ID)
    play_game(env, 0, UP)
    with pytest.raises(ResetNeeded):
        env.step(UP)
    with pytest.raises(ResetNeeded):
        gymnasium.make_vec(ENV_ID, 2).step([UP, UP])


@pytest.mark.parametrize("actions", [[0, 5], [-1, 0], [0], [0.5, 1], [[0, 1]]])
def test_the_vector_env_refuses_actions_outside_its_space(actions):
    envs = gymnasium.make_vec(ENV_ID, 2)
    envs.reset(seed=0)
    with pytest.raises(BadInput, match="2 integers from 0 to 4"):
        envs.step(actions)


def test_import_error_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    monkeypatch.delitem(sys.modules, "memefield.envs", raising=False)
    with pytest.raises(ImportError, match=r"needs PettingZoo; .*\[envs\]"):
        importlib.import_module("memefield.envs")
