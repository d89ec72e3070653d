"""A whole learner in one file: Q is linear in the state."""

import numpy as np

import memefield


class Linear(memefield.Learner):
    def __init__(self):
        self.weights = np.zeros((len(self.seeds), self.space.actions, self.space.features))

    def scale_states(self, states):
        return states / np.max(self.space.high)

    def values(self, states):
        return (self.weights[states["lane"]] * self.scale_states(states["state"])[:, None]).sum(
            axis=2
        )

    def learn(self, transitions):
        weights = self.weights[transitions["lane"]]
        inputs = self.scale_states(transitions["next_state"])
        next_values = np.where(
            transitions["next_legal"], (weights * inputs[:, None]).sum(axis=2), -1
        )
        targets = transitions["reward"] + 0.9 * next_values.max(axis=1) * ~transitions["terminated"]
        self.approach(transitions, transitions["action"], targets)

    def adopt(self, states, actions, values):
        inputs = self.scale_states(states["state"])
        errors = values - self.values(states)[np.arange(len(states)), actions]
        deltas = inputs * (errors / (1e-9 + (inputs**2).sum(axis=1)))[:, None]
        np.add.at(self.weights, (states["lane"], actions), self.params.get("rate", 1.0) * deltas)

    def mind(self, lane):
        return self.weights[lane].tobytes()

    def begin(self, lane, stage, mind):
        self.weights[lane] = np.frombuffer(mind).reshape(self.weights[0].shape) if mind else 0
