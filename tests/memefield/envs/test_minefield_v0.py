import pickle

import numpy as np
import polars as pl
import pytest
from gymnasium.error import ResetNeeded
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, state_test

from agents.actor import Actor
from broker.errors import BadInput
from broker.message import ACT, WORLD, Message
from memefield.envs import minefield_v0
from memefield.replays.log.messages import read_messages
from world.minefield.rows import MINE_CELL, MOVING, NAVIGATOR, OBSERVE, PREDATOR, TARGET_CELL

# Warnings are errors, except a ResourceWarning, which may come from an earlier test's objects.
pytestmark = pytest.mark.filterwarnings("error", "default::ResourceWarning")


@pytest.fixture(scope="module")
def env():
    return minefield_v0.parallel_env(render_mode="rgb_array")


def select_seeking_action(bearing, mask):
    """Return the legal action whose heading is closest to the target's `bearing`."""
    return min(
        np.flatnonzero(mask),
        key=lambda action: min((action - 2 - bearing) % 8, (bearing - action + 2) % 8),
    )


def play_mission(env, seed=None):
    """Play one mission with `select_seeking_action`, and yield each step's result."""
    states, infos = env.reset(seed=seed)
    while env.agents:
        actions = {
            agent: select_seeking_action(states[agent][-8:].argmax(), infos[agent]["action_mask"])
            for agent in env.agents
        }
        states, *_, infos = step = env.step(actions)
        yield step


class SeekingActor(Actor):
    def __init__(self, config):
        self.seat = config.seat

    def handle(self, cue, tick, messages):
        rows = [
            row
            for message in messages
            if message.kind == "observe"
            for row in message.rows(OBSERVE)
        ]
        act_rows = [
            (
                0,
                0,
                select_seeking_action(
                    int(row["senses"][-1]), [row["legal"] >> action & 1 for action in range(5)]
                ),
            )
            for row in rows
            if row["event"] <= MOVING
        ]
        return [Message.of("act", self.seat, WORLD, np.array(act_rows, ACT))] if act_rows else []


def test_parallel_env_passes_pettingzoo_api_and_seed_tests(env):
    parallel_api_test(env)
    parallel_seed_test(minefield_v0.parallel_env)


def test_aec_env_passes_pettingzoo_api_and_state_tests(env):
    aec_env = minefield_v0.env(render_mode="rgb_array")
    with pytest.warns(UserWarning, match="We recommend agents to be named"):  # we use seat names
        api_test(aec_env)
    state_test(aec_env, env)


def test_aec_env_outcomes_match_parallel_env(env):
    aec_env = minefield_v0.env()
    for seed in range(10):
        expected = {
            agent: (step[1][agent], step[4][agent]["event"])
            for step in play_mission(env, seed)
            for agent in step[4]
        }
        aec_env.reset(seed=seed)
        endings = {}
        for agent in aec_env.agent_iter():
            state, reward, terminated, truncated, info = aec_env.last()
            endings[agent], is_done = (reward, info["event"]), terminated or truncated
            aec_env.step(
                None if is_done else select_seeking_action(state[-8:].argmax(), info["action_mask"])
            )
        assert endings == expected


def test_state_matches_logged_placement_with_same_seed(play):
    settings = {"episodes": 1, "seeds": "5", "world.size": 11, "predator.drill_episodes": 50}
    (placement_message,) = read_messages(play("conv", settings).path, kinds=["placement"])
    placements = {
        role: placement_message.rows[placement_message.rows["role"] == role]
        for role in set(placement_message.rows["role"])
    }
    env = minefield_v0.parallel_env(settings=settings)
    with pytest.raises(ResetNeeded):
        env.state()
    env.reset(seed=5)
    time, target, tanks, mines = np.split(env.state(), [1, 3, -121])
    assert (time, *np.rint(target * 10)) == (0, *placements[TARGET_CELL][["x", "y"]].item())
    assert [
        (tank[0], *np.rint(tank[1:3] * 10), tank[3:].argmax()) for tank in tanks.reshape(-1, 11)
    ] == [
        (1, x, y, heading)
        for role in (NAVIGATOR, PREDATOR)
        for x, y, heading in placements[role][["x", "y", "heading"]].tolist()
    ]
    cells = {tuple(cell) for cell in np.argwhere(mines.reshape(11, 11)).tolist()}
    assert cells == set(placements[MINE_CELL][["x", "y"]].tolist())
    for step_count, _ in enumerate(play_mission(env, 5), 1):
        state = env.state()
        assert state in env.state_space
        assert state[0] == pytest.approx(step_count / 30)
        assert state[3:36:11].tolist() == [agent in env.agents for agent in env.possible_agents]


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [("conv", {"world.steps": 7}), ("classic-conv", {"world.size": 9})],
)
def test_mission_outcomes_match_run_with_same_seed(play, scenario, settings):
    settings = settings | {"seeds": "5", "episodes": 60}
    env = minefield_v0.parallel_env(scenario, settings)
    seekers = dict.fromkeys(env.possible_agents, SeekingActor)
    episode_table = pl.read_parquet(play(scenario, settings, log="none", agents=seekers).episodes)
    endings = [
        (episode, agent, step_count, infos[agent]["event"])
        for episode in range(60)
        for step_count, (*_, infos) in enumerate(play_mission(env, None if episode else 5), 1)
        for agent in infos
        if agent not in env.agents
    ]
    assert sorted(endings) == sorted(
        episode_table.select("episode", "seat", "steps", "outcome").rows()
    )
    assert len({ending[-1] for ending in endings}) >= 3


def test_each_navigator_finishes_once_and_only_timeouts_truncate():
    env, observed_results = minefield_v0.parallel_env(settings={"world.steps": 6}), set()
    for seed in range(80):
        finished_agents = []
        for states, rewards, terminations, truncations, infos in play_mission(env, seed):
            assert not set(finished_agents) & set(rewards)
            for agent, reward in rewards.items():
                assert states[agent] in env.observation_space(agent)
                observed_results.add(
                    (infos[agent]["event"], reward, terminations[agent], truncations[agent])
                )
                if terminations[agent] or truncations[agent]:
                    finished_agents.append(agent)
        assert sorted(finished_agents) == env.possible_agents
    assert observed_results == {
        ("moving", 0, False, False),
        ("target", 1, True, False),
        ("mine", 0, True, False),
        ("capture", 0, True, False),
        ("collision", 0, True, False),
        ("timeout", 0, False, True),
    }


def test_masked_action_is_replaced_by_legal_action(env):
    replacement_count = 0
    for seed in range(30):
        _, reset_infos = env.reset(seed=seed)
        *_, step_infos = env.step(dict.fromkeys(env.agents, 0))
        for agent, info in reset_infos.items():
            assert info["action_mask"][step_infos[agent]["action"]]
            assert (step_infos[agent]["action"] == 0) == info["action_mask"][0]
            replacement_count += not info["action_mask"][0]
    assert replacement_count


def test_later_steps_do_not_overwrite_observation(env):
    states, _ = env.reset(seed=1)
    original = states["navigator-0"].copy()
    list(play_mission(env, 2))
    assert (states["navigator-0"] == original).all()


def test_pickled_copy_continues_like_original(env):
    env.reset(seed=4)
    copy = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(list(play_mission(copy)), list(play_mission(env)))


def test_a_curriculum_scenario_plays_its_target_task():
    env = minefield_v0.parallel_env("minefield-curriculum")
    events = {
        info["event"]
        for seed in range(20)
        for step in play_mission(env, seed)
        for info in step[-1].values()
    }
    assert "capture" in events


def test_rendered_frames_change_with_steps(env):
    frames = [env.render() for _ in play_mission(env, 3)]
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((384, 384, 3), "uint8")}
    assert (frames[0] != frames[1]).any()


@pytest.mark.parametrize("action", [5, -1, 1.5, None, "2"])
def test_an_action_outside_the_space_is_refused_and_changes_nothing(env, action):
    expected = next(play_mission(env, 0))[0]
    states, infos = env.reset(seed=0)
    actions = {
        agent: select_seeking_action(states[agent][-8:].argmax(), infos[agent]["action_mask"])
        for agent in env.agents
    }
    with pytest.raises(BadInput, match=r"navigator-1 has the action .*; expected 0 to 4"):
        env.step(actions | {"navigator-1": action})
    np.testing.assert_equal(env.step(actions)[0], expected)


def test_step_after_episode_raises_reset_needed(env):
    list(play_mission(env, 0))
    with pytest.raises(ResetNeeded):
        env.step({})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"world.mine": 3}}, "did you mean world.mines"),
        ({"scenario": "attack-e8"}, "expected the minefield game"),
        ({"render_mode": "human"}, "rgb_array"),
    ],
)
def test_invalid_argument_is_named_in_error(arguments, message):
    with pytest.raises(BadInput, match=message):
        minefield_v0.parallel_env(**arguments)
