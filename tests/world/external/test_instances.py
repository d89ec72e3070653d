"""Constructing, copying, saving, interrupting and closing the instances of an environment."""

import os
import re
import signal
from contextlib import nullcontext

import gymnasium
import msgpack
import pytest

import memefield
from broker.errors import BadInput, Interrupted, RunFailed
from broker.filesystem.storage import load_document
from tests.world.external import tutorial_worlds as worlds
from world.external import env_backend, stall_monitor
from world.external.environments import create_env_factory
from world.external.settings import WorldSettings

EVALUATED = {"evaluation": {"every": 6, "episodes": 2}}


def get_evaluation_returns(results):
    return results.measures.filter(name="evaluation_return")["value"].to_list()


@pytest.mark.parametrize("source", ["numpy", "python", "unseeded"])
def test_copies_lanes_and_evaluations_share_the_constructed_world(run_external, source):
    settings = {"world.args.source": source, "world.copies": 2} | EVALUATED
    results = run_external(worlds.DrawnBandit, settings, seeds="0-1")
    (reward,) = results.episodes["return"].unique()
    assert get_evaluation_returns(results) == [reward] * 8


def test_generate_random_map_gives_one_map_only_within_a_constructor():
    make_env = create_env_factory(
        WorldSettings(env="lake"), {}, {"lake": worlds.create_random_lake}
    )
    for factory, is_constant in ((make_env, True), (worlds.create_random_lake, False)):
        assert (len({factory().unwrapped.desc.tobytes() for _ in range(9)}) == 1) == is_constant


def test_unseeded_generator_differs_between_lanes_copies_and_episodes(run_external):
    results = run_external(worlds.NoisyBandit, {"world.copies": 2}, seeds="0-1")
    assert results.episodes["return"].n_unique() == 2 * 2 * 12


@pytest.mark.parametrize(
    ("world", "settings", "reason"),
    [
        (worlds.DrawnBandit, {"world.args.source": "system"} | EVALUATED, "rewards, so evaluation"),
        (worlds.DrawnBandit, {"world.args.source": "system", "world.copies": 2}, "so each copy"),
        (worlds.HiddenLevelBandit, EVALUATED, "levels cannot be copied"),
    ],
)
def test_world_that_cannot_be_duplicated_is_refused(run_external, world, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run_external(world, settings)


def test_shared_instance_is_refused_even_in_new_wrappers(run_external):
    def create_shared(env=worlds.Bandit()):  # noqa: B008
        return gymnasium.wrappers.TimeLimit(env, 5)

    with pytest.raises(BadInput, match="same environment from two calls"):
        run_external(create_shared)


@pytest.mark.parametrize("has_lock", [False, True])
def test_evaluation_plays_at_the_level_of_training(run_external, has_lock):
    settings = {"episodes": 700, "evaluation": {"every": 350, "episodes": 2}}
    results = run_external(worlds.LevelBandit, settings | {"world.args.has_lock": has_lock})
    assert get_evaluation_returns(results) == [1, 2]
    assert results.episodes["return"].to_list() == [episode // 300 for episode in range(700)]


class InterruptingAgent(memefield.Agent):
    def act(self, view):
        if view.episode == 450 and os.environ.pop("SEND_INTERRUPT", ""):
            signal.raise_signal(signal.SIGINT)
        return 0


@pytest.mark.parametrize(("has_lock", "stored_count"), [(False, 51), (True, 451)])
def test_resume_keeps_the_level_and_replays_only_since_the_saved_state(
    run_external, tmp_path, monkeypatch, has_lock, stored_count
):
    monkeypatch.setattr(env_backend, "SAVE_INTERVAL_STEPS", 400)
    monkeypatch.setenv("SEND_INTERRUPT", "once")
    settings, agents = (
        {"episodes": 700, "world.args.has_lock": has_lock},
        {"agent": InterruptingAgent},
    )
    with pytest.raises(Interrupted):
        run_external(worlds.LevelBandit, settings, agents=agents, out=tmp_path / "run")
    checkpoint = load_document(tmp_path / "run" / "checkpoint.msgpack", "checkpoint")
    ((_, episodes, *_),) = msgpack.unpackb(checkpoint["clock"]["game"])[1]
    assert len(episodes) == stored_count
    results = memefield.resume(
        tmp_path / "run", world=worlds.LevelBandit, agents=agents, in_process=True
    )
    assert results.episodes["return"].to_list() == [episode // 300 for episode in range(700)]


@pytest.mark.parametrize("fails", [False, True])
def test_every_instance_is_closed_once(run_external, fails):
    instances = []

    class ClosedBandit(worlds.LevelBandit):
        def __init__(self):
            super().__init__()
            instances.append(self)

        def step(self, action):
            assert not (fails and self.episode_count == 150)
            return super().step(action)

        def close(self):
            self.close_count = getattr(self, "close_count", 0) + 1

    settings = {"episodes": 151, "evaluation": {"every": 60, "episodes": 1}}
    with pytest.raises(RunFailed) if fails else nullcontext():
        run_external(ClosedBandit, settings, log="none")
    assert {instance.close_count for instance in instances} == {1}


def test_hanging_step_is_reported_and_aborted_by_ctrl_c(run_external, monkeypatch, capsys):
    monkeypatch.setattr(stall_monitor, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(stall_monitor, "_WARNING_POLLS", 3)
    interrupt = staticmethod(lambda: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(worlds.HangingBandit, "on_hang", interrupt)
    location = r"has not returned from step\(\), and is in step \(tutorial_worlds\.py, line \d+\)"
    with pytest.raises(RunFailed, match=f"{location}.*memefield resume"):
        run_external(worlds.HangingBandit, {"episodes": 400})
    assert re.search(f"warning: .*{location}", capsys.readouterr().err)
