"""Classes that follow the docs of 0.2.0 and hold state, which its examples seldom do."""

from collections import Counter, defaultdict

import numpy as np
from linear import Linear

import memefield
from agents.actor import Actor


class Confident(memefield.Transfer):
    """Ask twice in each state. Answer with a larger action gap than the student's."""

    kinds = (memefield.Kind("gap", memefield.row_type(gap="<f4"), urgent=True),)

    def __init__(self):
        self.asked = memefield.StateTable(len(self.settings), count="i4")
        self.stale_counts = np.zeros(len(self.settings))

    def ask(self, steps):
        entries = self.asked.enter(steps)
        self.asked.records["count"][entries] += 1
        return self.asked.records["count"][entries] <= self.params.questions

    def accompany(self, steps, asked):
        self.send("gap", self.rows("gap", steps, gap=self.importance(steps)), asked)

    def answer(self, student, questions):
        gaps = self.beside(student, "gap", questions)["gap"]
        return np.where(self.importance(questions) > gaps, self.best(questions), -1)

    def take_stale(self, states, ages):
        np.add.at(self.stale_counts, states["lane"], 1)

    def report(self):
        return {"stale_count": self.stale_counts}


class SavedLinear(Linear):
    def mind(self, lane):
        return self.weights[lane].tobytes()

    def begin(self, lane, stage, mind):
        self.weights[lane].flat = np.frombuffer(mind) if mind else 0


class BearingTable(memefield.BatchAgent):
    """Learn an action value for each bearing of the target, and teach from it."""

    def __init__(self):
        self.values = np.zeros((len(self.seeds), 8, 5))

    def advise(self, views):
        return np.where(views.legal, self.values[views.lane, views.bearing], -9).argmax(axis=1)

    def act(self, views):
        noise = np.array([self.rngs[lane].random(5) for lane in views.lane])
        values = self.values[views.lane, views.bearing] + 0.1 * noise
        return np.where(views.legal, values, -9).argmax(axis=1)

    def learn(self, views, actions, rewards, after):
        self.values[views.lane, views.bearing, actions] += rewards + 0.05 * (after.bearing == 0)
        self.log(views.lane, "reward", rewards)


class MostFrequent(memefield.OpponentModel):
    """Predict the action that the demonstrations show most often for a bearing."""

    def __init__(self):
        self.counts = defaultdict(Counter)

    def train(self, views, actions):
        for view, action in zip(views, actions, strict=True):
            self.counts[view.bearing][action] += 1

    def predict(self, view):
        return max(view.legal, key=self.counts[view.bearing].__getitem__)


class Cycling(Actor):
    """A predator that handles the protocol's rows, and cycles through its legal actions."""

    def __init__(self, briefing):
        self.move_counts = np.zeros(len(briefing.seeds), np.int64)

    def arrays(self):
        return {"move_counts": self.move_counts}

    def handle(self, cue, tick, messages):
        if not messages or messages[-1].kind != "observe":
            return []
        observe = messages[-1]
        rows = observe.rows(
            memefield.row_type(event="u1", captures="u1", legal="u1", senses="(6,)u1")
        )
        acts = np.zeros(len(rows), memefield.row_type(action="u1"))
        for act, row in zip(acts, rows, strict=True):
            legal = [action for action in range(5) if row["legal"] >> action & 1]
            self.move_counts[row["lane"]] += 1
            act["lane"] = row["lane"]
            act["action"] = legal[self.move_counts[row["lane"]] % len(legal)]
        return [observe.of("act", observe.receiver, "world", acts)]
