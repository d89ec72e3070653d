"""Small test environments, each with an edge case that real environments have."""

import itertools
import random
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Line(gymnasium.Env):
    """A corridor. Actions start at 1, the observation buffer is reused, and the wall masks left."""

    action_space = spaces.Discrete(2, start=1)
    observation_space = spaces.Box(0, 9, (1,), np.int64)

    def __init__(self, goal=4, goal_reward=1.0, render_mode=None):
        self.cell, self.goal, self.goal_reward = np.zeros(1, np.int64), goal, goal_reward

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cell[:] = self.draw_start_cell()
        return self.cell, self.build_info()

    def draw_start_cell(self):
        return self.np_random.integers(2)

    def build_info(self):
        return {"action_mask": np.array([self.cell[0] > 0, 1], np.int8)}

    def step(self, action):
        self.cell += {1: -1, 2: 1}[action]
        is_goal = self.cell[0] == self.goal
        return self.cell, np.float32(self.goal_reward * is_goal), is_goal, False, self.build_info()

    def render(self):
        pixels = np.zeros((2, 5, 3), np.uint8)
        pixels[:, self.cell[0], 0] = 255
        return pixels


class StatefulLine(Line):
    """The start cell depends on the number of earlier episodes."""

    def draw_start_cell(self):
        self.episode_count = getattr(self, "episode_count", 0) + 1
        return self.episode_count % 3


class GlobalRngLine(Line):
    """Draws from the global RNGs of numpy and Python."""

    def step(self, action):
        cell, reward, *other_results = super().step(action)
        return cell, reward + np.random.random() + random.random(), *other_results


class UnseededLine(Line):
    """The reward is not a function of the seed and actions."""

    call_counter = itertools.count()

    def step(self, action):
        cell, _, *other_results = super().step(action)
        return cell, next(self.call_counter), *other_results


class FailingLine(Line):
    """Raises ZeroDivisionError in its 150th reset."""

    episode_count = 0

    def draw_start_cell(self):
        self.episode_count += 1
        return 1 // (self.episode_count < 150)


class LateRewardLine(Line):
    """Pays its reward only after episode 100, so the probe's random rollouts miss it."""

    episode_count = 0

    def draw_start_cell(self):
        self.episode_count += 1
        self.goal_reward = 20.0 * (self.episode_count > 100)
        return 0


class Market:
    """Mixed roles and spaces. One agent joins late; another leaves with no final observation."""

    possible_agents = ("buyer_0", "seller_0", "buyer_1", "The Bank")
    buyer_space = spaces.Dict(time=spaces.Discrete(9, start=-1), action_mask=spaces.MultiBinary(3))
    other_spaces: ClassVar = {
        "seller_0": spaces.Box(-np.inf, np.inf, (2, 2)),
        "The Bank": spaces.Text(5),
    }

    def observation_space(self, agent):
        return self.other_spaces.get(agent, self.buyer_space)

    def action_space(self, agent):
        return spaces.Discrete(10 if agent in self.other_spaces else 3)

    def observe(self):
        other_observations = {
            "seller_0": np.full((2, 2), self.time / 3),
            "The Bank": "é" * self.time,
        }
        buyer_observation = {"time": self.time - 1, "action_mask": np.array([self.time % 2, 1, 1])}
        return {agent: other_observations.get(agent, buyer_observation) for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["buyer_0", "seller_0", "The Bank"]
        return self.observe(), {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.time += 1
        self.agents += ["buyer_1"] * (self.time == 1)
        if self.time == 3:
            self.agents.remove("buyer_0")
        observations, truncations = self.observe(), dict.fromkeys(self.agents, self.time == 5)
        self.agents = [] if self.time == 5 else self.agents
        return (
            observations,
            {agent: float(action == 2) for agent, action in actions.items()},
            {},
            truncations,
            {},
        )


class Pair(gymnasium.Env):
    """An environment with Tuple spaces, in which one agent terminates before the other."""

    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)
    observation_space = spaces.Tuple([Line.observation_space] * 2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return ([0], [0]), {}

    def step(self, actions):
        self.time += 1
        return ([self.time],) * 2, [*actions], [self.time >= 2, self.time >= 4], False, {}
