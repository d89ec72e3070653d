"""Lessons, our own method for peers: send partners each informative TD target once, unrequested.

A lesson is a (state, action, target) row. It is positive if its target, r + gamma max Q', exceeds
the value of an untried action, and exceeds every earlier lesson on that state by a margin. It is
negative if its transition is terminal, and its target is below Q(s, a) by that margin. The margin
is `transfer.lesson_margin` times the largest gain so far, where gain = target - untried value.

A lesson holds only a target that the learner has just computed. Nothing is replayed or planned, and
if every message is lost, the student learns exactly as it would alone. docs/advising.md calls
positive and negative lessons good and bad news.
"""

import numpy as np

from agents.core.state_table import StateTable
from agents.transfer.base import Method
from broker.message import row_type
from broker.protocol.kinds import Kind


class Lessons(Method):
    reads_changes = revises = prepares = True
    state_keys = ("untried_values", "largest_news", "known_lessons")

    def __init__(self) -> None:
        space, lane_count = self.learner.space, len(self.settings)
        row = row_type(senses=("u1", (space.senses,)), action="u1", value="<f4")
        self.kinds = (Kind("lesson", row, teaches=True),)
        self.margins = np.array([settings.lesson_margin for settings in self.settings])
        # By lane: the value of an untried action, and the largest gain (`largest_news`).
        self.untried_values, self.largest_news = np.full(lane_count, np.nan), np.zeros(lane_count)
        # By state: the highest value in any lesson, and the actions with a negative lesson.
        self.known_lessons = StateTable(lane_count, best_value="f8", is_bad=("?", (space.actions,)))
        self.known_lessons.records["best_value"] = -np.inf
        self.is_stale = np.zeros(lane_count, bool)  # pending transitions are of an ended stage
        # A lane's first transition gives the value of an untried action, unless it loads a mind.
        # Minds are loaded after `__init__`, so for those lanes query the untrained learner now.
        if loaded_lanes := [lane for lane, mind in enumerate(self.config.minds) if mind]:
            states = np.zeros(len(loaded_lanes), self.perception.step_type)
            states["lane"], states["legal"] = loaded_lanes, True
            self.untried_values[loaded_lanes] = self.learner.values(states)[:, 0]

    def end_stage(self, lane: int, stage: int) -> None:
        self.untried_values[lane], self.largest_news[lane], self.is_stale[lane] = np.nan, 0.0, True
        self.known_lessons.clear_lane(lane)

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        if self.is_stale.any():
            transitions = transitions.compress(~self.is_stale[transitions["lane"]])
            self.is_stale[:] = False
        lanes, targets = transitions["lane"], transitions["target"]
        self.untried_values[lanes] = np.where(
            np.isnan(self.untried_values[lanes]), transitions["value"], self.untried_values[lanes]
        )
        gains = targets - self.untried_values[lanes]
        self.largest_news[lanes] = np.maximum(self.largest_news[lanes], gains)
        margin = self.margins[lanes] * self.largest_news[lanes]
        known = self.known_lessons.records[self.known_lessons.find(transitions)]
        is_positive = (gains > 0) & (targets > known["best_value"] + margin)
        is_negative = (
            transitions["terminated"] & (targets < transitions["value"] - margin) & (gains <= 0)
        )
        is_negative &= ~known["is_bad"][np.arange(len(known)), transitions["action"]]
        has_started = (self.lanes["episode"] >= self.lanes["first_episode"])[lanes]
        if len(lessons := transitions.compress((is_positive | is_negative) & has_started)):
            self._record_lessons(lessons, lessons["action"], lessons["target"])
            self.push("lesson", lessons, lessons["action"], lessons["target"])

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        """Apply each lesson that is positive and above Q(s, a), or negative and not above it.

        A tabular learner adopts a positive lesson's value. All other updates are one learning step,
        as they may generalise to other states.
        """
        learner = self.learner
        rows = learner.select_learnable(rows)
        states = self.perception.states(rows)
        actions, values = rows["action"].astype(np.int64), rows["value"].astype(float)
        is_positive = self._record_lessons(states, actions, values)
        exceeds_value = values > learner.values(states)[np.arange(len(rows)), actions]
        is_adopted = is_positive & exceeds_value & learner.tabular
        is_approached = (is_positive == exceeds_value) & ~is_adopted
        learner.adopt(states.compress(is_adopted), actions[is_adopted], values[is_adopted])
        learner.approach(
            states.compress(is_approached), actions[is_approached], values[is_approached]
        )

    def _record_lessons(
        self, states: np.ndarray, actions: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Add lessons to `known_lessons`, and return a mask of the positive ones."""
        is_positive = values > self.untried_values[states["lane"]]
        entries = self.known_lessons.enter(states)
        np.maximum.at(
            self.known_lessons.records["best_value"], entries[is_positive], values[is_positive]
        )
        self.known_lessons.records["is_bad"][entries[~is_positive], actions[~is_positive]] = True
        return is_positive
