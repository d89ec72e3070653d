# linear.py
import numpy as np

import memefield


class Linear(memefield.Learner):
    def __init__(self):
        self.weights = np.zeros((len(self.seeds), self.space.actions, self.space.features))

    def q(self, lanes, states):
        return (self.weights[lanes] * states[:, None] / self.space.high).sum(axis=2)

    def values(self, states):
        return self.q(states["lane"], states["state"])

    def learn(self, steps):
        ahead = np.where(steps["next_legal"], self.q(steps["lane"], steps["next_state"]), -np.inf)
        target = steps["reward"] + 0.9 * np.where(steps["terminated"], 0, ahead.max(axis=1))
        error = target - self.values(steps)[np.arange(len(steps)), steps["action"]]
        change = 0.01 * error[:, None] * steps["state"] / self.space.high
        np.add.at(self.weights, (steps["lane"], steps["action"]), change)
