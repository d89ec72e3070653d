"""Partaker-sharer advising, PSAF (Zhu et al., arXiv 2011.14281): share values rather than actions.

A student asks as in ad hoc advising, and sends its visit count of each action, m(a). A partner
sends its best action and that action's value if  m(best) I / (I + 1)  is above the student's
m(best). The student adopts the value, and plays greedily.
"""

import numpy as np

from agents.steps import NONE
from agents.transfer.adhoc import AdHocAsking
from broker.message import row_type
from broker.protocol.kinds import Kind

_MAX_TRIES = 255  # visit counts are sent as uint8; states with more visits are rarely asked about


class Psaf(AdHocAsking):
    revises = requires_values = True
    default_v_a = 0.7

    def __init__(self) -> None:
        super().__init__()
        tries = row_type(tries=("u1", (self.learner.space.actions,)))
        self.kinds = (Kind("tries", tries, urgent=True),)

    def accompany(self, steps: np.ndarray, asked: np.ndarray) -> None:
        tries = self.learner.visits(steps).clip(max=_MAX_TRIES)
        self.send("tries", self.rows("tries", steps, tries=tries), asked)

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        best, importance = self.best(questions), self.importance(questions)
        best_indices = np.arange(len(best)), best
        confidence = self.learner.visits(questions)[best_indices] * importance / (importance + 1)
        is_shared = confidence > self.beside(student, "tries", questions)["tries"][best_indices]
        return np.where(is_shared, best, NONE)

    def take(self, steps: np.ndarray, answers: np.ndarray) -> None:
        """If partners advise the same action, the highest value is adopted last."""
        super().take(steps, answers)
        for ranked in np.take_along_axis(answers, answers["value"].argsort(axis=1), 1).T:
            if (ranked["action"] != NONE).any():
                self.adopt(steps, ranked["action"], ranked["value"])
        steps["advice"] = self.best(steps)
