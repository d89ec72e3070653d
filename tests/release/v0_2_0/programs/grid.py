# grid.py
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class Grid:
    possible_agents = ("walker_0", "walker_1")

    def __init__(self, size=5):
        self.size = size
        self.observation_space = lambda agent: MultiDiscrete([size, size])
        self.action_space = lambda agent: Discrete(4)

    def reset(self, seed=None, options=None):
        rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.cells = {agent: rng.integers(self.size - 1, size=2) for agent in self.agents}
        return self.cells, {agent: {} for agent in self.agents}

    def step(self, actions):
        for agent, action in actions.items():
            self.cells[agent] = (self.cells[agent] + MOVES[action]).clip(0, self.size - 1)
        home = {agent: (self.cells[agent] == self.size - 1).all() for agent in actions}
        self.agents = [agent for agent in self.agents if not home[agent]]
        rewards = {agent: 1.0 if home[agent] else -0.01 for agent in actions}
        infos = {agent: {"is_success": home[agent]} for agent in actions}
        return self.cells, rewards, home, dict.fromkeys(actions, False), infos
