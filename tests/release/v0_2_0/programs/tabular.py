# tabular.py
from collections import defaultdict

import memefield


class Tabular(memefield.Agent):
    def __init__(self):
        self.q = defaultdict(float)

    def key(self, view, action):
        return action, view.bearing, view.mines[action] == 1, view.predators[action] >= 0.5

    def best(self, view):
        return max(view.legal, key=lambda action: self.q[self.key(view, action)])

    def act(self, view):
        explore = not view.evaluating and self.rng.random() < 10 / (20 + view.episode)
        return self.rng.choice(view.legal) if explore else self.best(view)

    def learn(self, view, action, reward, after):
        future = 0 if after.done else self.q[self.key(after, self.best(after))]
        key = self.key(view, action)
        self.q[key] += 0.05 * (reward + 0.9 * future - self.q[key])
