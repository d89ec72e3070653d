"""A Learner and an Agent for a small lake, as a user would write them, and a way to run them."""

from collections import defaultdict

import numpy as np

import memefield

STATE_COUNT, ACTION_COUNT = 16, 4
LAKE = {
    "world.env": "FrozenLake-v1",
    "world.steps": 20,
    "episodes": 30,
    "evaluation.every": 0,
}


class QLearner(memefield.Learner):
    uses_raw_observations = True

    def __init__(self):
        self.q = np.zeros((len(self.seeds), STATE_COUNT, ACTION_COUNT))

    def values(self, states):
        return self.q[states["lane"], states["state"][:, 0].astype(int)]

    def learn(self, transitions):
        future = self.q[transitions["lane"], transitions["next_state"][:, 0].astype(int)].max(1)
        targets = transitions["reward"] + 0.9 * future * ~transitions["terminated"] - 0.01
        self.approach(transitions, transitions["action"], targets)

    def adopt(self, states, actions, values):
        self.q[states["lane"], states["state"][:, 0].astype(int), actions] = values

    def mind(self, lane):
        return self.q[lane].tobytes()

    def begin(self, lane, stage, mind):
        self.q[lane].flat = np.frombuffer(mind) if mind else 0


class QAgent(memefield.Agent):
    """Asks the mentor if there is one, and otherwise its first partner, at every step."""

    def __init__(self):
        self.q = defaultdict(float)

    def advise(self, view):
        return max(view.legal, key=lambda action: self.q.get((view.observation, action), 0.0))

    def choose_teacher(self, view):
        return "mentor-0" if "mentor-0" in self.seats else self.partners[0]

    def act(self, view):
        if view.advice is not None:
            return view.advice
        explores = not view.evaluating and self.rng.random() < 0.3
        return int(self.rng.choice(view.legal)) if explores else self.advise(view)

    def learn(self, view, action, reward, after):
        future = 0 if after.done else self.q[after.observation, self.advise(after)]
        key = view.observation, action
        self.q[key] += 0.5 * (reward - 0.01 + 0.9 * future - self.q[key])


def run_lake(output_directory, settings, seeds="0-1", **arguments):
    arguments |= {"out": output_directory, "in_process": True}
    return memefield.run("lake", seeds=seeds, settings=LAKE | settings, **arguments)


def list_fingerprints(results):
    return results.lanes["fingerprint"].to_list()
