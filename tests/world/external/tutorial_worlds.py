"""Environments in the styles that tutorials use. Most have the spaces of `worlds.Line`."""

import random
import threading
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map
from gymnasium.utils import EzPickle


class Bandit(gymnasium.Env):
    """An episode has one step, which pays `get_reward()`."""

    action_space = spaces.Discrete(2, start=1)
    observation_space = spaces.Box(0, 9, (1,), np.int64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return [0], {}

    def step(self, action):
        return [0], self.get_reward(), True, False, {}

    def get_reward(self):
        return 0.0


class DrawnBandit(Bandit):
    """The constructor draws the reward from `source`."""

    def __init__(self, source):
        self.rewards = [
            {
                "numpy": np.random.random,
                "python": random.random,
                "unseeded": np.random.default_rng().random,
                "system": random.SystemRandom().random,
            }[source]()
        ]

    def get_reward(self):
        return self.rewards[0]


class NoisyBandit(Bandit):
    """Draws each reward from a generator that the constructor created without a seed."""

    def __init__(self):
        self.rng = np.random.default_rng()

    def get_reward(self):
        return self.rng.random()


class LevelBandit(Bandit, EzPickle):
    """Pays its level, which rises every `interval` episodes. `deepcopy` would lose that."""

    def __init__(self, interval=300, has_lock=False):
        EzPickle.__init__(self, interval, has_lock)
        self.episode_count, self.lock = 0, threading.Lock() if has_lock else None
        self.get_reward = lambda: float(self.episode_count // interval)

    def step(self, action):
        result = super().step(action)
        self.episode_count += 1
        return result


class HiddenLevelBandit(Bandit):
    """Its level is in an iterator, which cannot be saved."""

    def __init__(self):
        self.levels = (level for level in range(10**9))

    def get_reward(self):
        return next(self.levels)


class MaskedBandit(Bandit):
    def __init__(self):
        self.legal_action = 1

    def reset(self, seed=None, options=None):
        self.legal_action = 1 + seed % 2
        return super().reset(seed=seed)

    def action_masks(self):
        return [action == self.legal_action for action in (1, 2)]

    def step(self, action):
        return [0], np.array([float(action == self.legal_action)]), True, False, {}


class Inventory(Bandit):
    """The reward has the action's elements as its digits."""

    def __init__(self, is_binary=False):
        self.action_space = (
            spaces.MultiBinary(2) if is_binary else spaces.MultiDiscrete([2, 3], start=[1, 4])
        )

    def action_masks(self):
        return [True, True, False, True, True][: 4 if self.action_space.dtype == np.int8 else 5]

    def step(self, action):
        assert action in self.action_space
        return [0], 10 * action[0] + action[1], True, False, {}


class Prison:
    observation_space = staticmethod(lambda agent: Bandit.observation_space)
    action_space = staticmethod(lambda agent: Bandit.action_space)

    def __init__(self, names=("prisoner", "guard")):
        self.possible_agents = names

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: [0] for agent in self.agents}, {}

    def action_masks(self, agent):
        return [agent == "guard", True]

    def step(self, actions):
        self.agents = []
        return {}, actions, dict.fromkeys(actions, True), {}, {}


class Signal(gymnasium.Env):
    """Observes `level` plus a bit and some noise, and pays for naming the bit."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, level=1e9, nan_episode=0):
        self.level, self.nan_episode, self.episode_count = level, nan_episode, 0

    def observe(self):
        self.bit = self.np_random.integers(2)
        is_nan = self.episode_count == self.nan_episode and self.step_count == 3
        return [self.level + self.bit, np.nan if is_nan else self.np_random.random()]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.episode_count = 0, self.episode_count + 1
        return self.observe(), {}

    def step(self, action):
        reward, self.step_count = float(action == self.bit), self.step_count + 1
        return self.observe(), reward, self.step_count == 10, False, {}


class HangingBandit(Bandit):
    """Hangs in the 300th step, after calling `on_hang`."""

    step_count, on_hang = 0, staticmethod(lambda: None)

    def step(self, action):
        self.step_count += 1
        if self.step_count == 300:
            self.on_hang()
            time.sleep(60)
        return super().step(action)


class SlidingLake(FrozenLakeEnv):
    """Ignores a fifth of the actions. Its table has every such step, with other probabilities."""

    def step(self, action):
        return super().step(0 if self.np_random.random() < 0.2 else action)


class PenalizingLake(FrozenLakeEnv):
    """Has a rule for one state that random play seldom reaches."""

    def step(self, action):
        state, reward, *other_results = super().step(action)
        return state, reward - (state == 62), *other_results


class PlainLake(FrozenLakeEnv):
    pass


def create_random_lake():
    return gymnasium.make("FrozenLake-v1", desc=generate_random_map(4), is_slippery=False)
