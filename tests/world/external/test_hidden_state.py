"""Environments whose state is not in copyable attributes, and that random play never advances."""

import os
import signal
from itertools import count

import numpy as np
import pytest

import memefield
from broker.errors import BadInput, Interrupted, RunFailed
from tests.world.external.tutorial_worlds import Bandit
from world.external import env_backend

EPISODE_STEPS = 16
shared_levels = [0]
step_log = []
shared_rng = np.random.default_rng(0)


class Expert(memefield.Agent):
    def act(self, view):
        if view.episode == 6 and os.environ.pop("SEND_INTERRUPT", ""):
            signal.raise_signal(signal.SIGINT)
        return 1


class Ladder(Bandit):
    """Pays its level. An episode in which every action is 2 raises that by 1."""

    def reset(self, seed=None, options=None):
        self.actions = []
        return super().reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        is_last = len(self.actions) == EPISODE_STEPS
        reward = float(self.get_level() * is_last)
        if self.actions == [2] * EPISODE_STEPS:
            self.raise_level()
        return [0], reward, is_last, False, {}


class ViewLadder(Ladder):
    def __init__(self):
        self.state = np.zeros(2)
        self.level_view = self.state[:1]

    def get_level(self):
        return self.state[0]

    def raise_level(self):
        self.level_view += 1


class IteratorLadder(Ladder):
    def __init__(self):
        self.level, self.levels = 0, count(1)

    def get_level(self):
        return self.level

    def raise_level(self):
        self.level = next(self.levels)


def create_closure_ladder():
    level = 0

    class ClosureLadder(Ladder):
        def get_level(self):
            return level

        def raise_level(self):
            nonlocal level
            level += 1

    return ClosureLadder()


class GlobalLadder(Ladder):
    def get_level(self):
        return shared_levels[0]

    def raise_level(self):
        shared_levels[0] += 1


class LoggingLadder(ViewLadder):
    def step(self, action):
        step_log.append(action)
        return super().step(action)


class ClassCounterBandit(Bandit):
    step_count = 0

    def get_reward(self):
        ClassCounterBandit.step_count += 1
        return self.step_count


@pytest.mark.parametrize(
    "world", [ViewLadder, IteratorLadder, create_closure_ladder, LoggingLadder]
)
def test_evaluation_plays_at_the_level_that_training_reached(run_external, monkeypatch, world):
    monkeypatch.setattr(env_backend, "SAVE_INTERVAL_STEPS", 3 * EPISODE_STEPS)
    settings = {"episodes": 8, "evaluation": {"every": 4, "episodes": 2}}
    results = run_external(world, settings, agents={"agent": Expert})
    assert results.episodes["return"].to_list() == [*range(8)]
    assert results.evaluations["return"].to_list() == [4.5, 8.5]


def test_resume_keeps_a_level_in_a_closure(run_external, monkeypatch, tmp_path):
    monkeypatch.setattr(env_backend, "SAVE_INTERVAL_STEPS", 3 * EPISODE_STEPS)
    monkeypatch.setenv("SEND_INTERRUPT", "once")
    settings = {"episodes": 8, "evaluation": {"every": 4, "episodes": 2}}
    world, agents, path = create_closure_ladder, {"agent": Expert}, tmp_path / "run"
    with pytest.raises(Interrupted):
        run_external(world, settings, agents=agents, out=path)
    results = memefield.resume(path, world=world, agents=agents, in_process=True)
    assert results.episodes["return"].to_list() == [*range(8)]
    assert results.evaluations["return"].to_list() == [4.5, 8.5]


def test_level_in_a_global_ends_the_run(run_external):
    with pytest.raises(RunFailed, match="changes shared_levels, which all its instances share"):
        run_external(GlobalLadder, agents={"agent": Expert}, seeds="0-1")


def test_global_draw_that_only_skilled_play_reaches_ends_the_run(run_external):
    class JackpotLadder(ViewLadder):
        def raise_level(self):
            self.level_view += np.random.rand()

    with pytest.raises(RunFailed, match=r"expected draws from self\.np_random"):
        run_external(JackpotLadder, agents={"agent": Expert}, seeds="0-1")


def test_counter_in_a_class_attribute_is_refused(run_external):
    with pytest.raises(BadInput, match=r"changes ClassCounterBandit\.step_count, which all"):
        run_external(ClassCounterBandit)


def test_global_generator_is_accepted(run_external):
    class GlobalNoiseBandit(Bandit):
        def get_reward(self):
            step_log.append(0)
            return shared_rng.random()

    assert run_external(GlobalNoiseBandit).episodes["return"].n_unique() == 12


def test_copies_of_a_layout_from_the_first_reset_are_refused(run_external):
    class LazyBandit(Bandit):
        prize = None

        def reset(self, seed=None, options=None):
            result = super().reset(seed=seed)
            self.prize = self.prize or self.np_random.random()
            return result

        def get_reward(self):
            return self.prize

    with pytest.raises(BadInput, match="draws prize in its first reset"):
        run_external(LazyBandit, {"world.copies": 2})


def test_copies_that_seed_a_generator_once_are_accepted(run_external):
    class SeededOnceBandit(Bandit):
        def reset(self, seed=None, options=None):
            if not hasattr(self, "rng"):
                self.rng, self.first_seed = np.random.default_rng(seed), seed
            return [0], {}

        def get_reward(self):
            return self.rng.random()

    assert run_external(SeededOnceBandit, {"world.copies": 2}).episodes["return"].n_unique() == 24
