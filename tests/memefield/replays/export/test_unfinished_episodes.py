"""The `advice` table of an outside world whose last episode the setting `steps` truncates."""

from typing import ClassVar

from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

import memefield


class InterleavedRoles(ParallelEnv):
    """Its agents are not in seat order. `blue_0` ends after 2 steps, and the others after 9."""

    metadata: ClassVar = {"name": "interleaved"}
    possible_agents: ClassVar = ["red_0", "blue_0", "red_1", "blue_1"]

    def observation_space(self, agent):
        return Discrete(64)

    def action_space(self, agent):
        return Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, self.step_count = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.step_count += 1
        agents = self.agents
        has_ended = {agent: self.step_count >= (2 if agent == "blue_0" else 9) for agent in agents}
        self.agents = [agent for agent in agents if not has_ended[agent]]
        rewards = {agent: float(actions[agent] == 1) for agent in agents}
        observations, infos = dict.fromkeys(agents, self.step_count), {a: {} for a in agents}
        return observations, rewards, has_ended, dict.fromkeys(agents, False), infos


def test_only_truncated_seats_lack_an_outcome(tmp_path):
    settings = {"steps": 95, "transfer.method": "psaf"}
    results = memefield.run(
        "external", seeds=range(6), settings=settings, world=InterleavedRoles, out=tmp_path / "run"
    )
    # 95 steps are 10 episodes of 9, and 5 steps of episode 10.
    rows = memefield.read_table(results.path, "advice").filter(episode=10)
    actual = set(rows["student", "episode_outcome"].rows())
    assert {("blue-0", "terminated"), ("red-1", None)} <= actual
    assert {student for student, outcome in actual if outcome} == {"blue-0"}
