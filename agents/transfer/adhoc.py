"""Ad hoc advising (Da Silva, Glatt and Costa 2017): learning peers ask and answer at random.

An agent with n visits to the state asks all partners with probability (1 + v_a)^(-sqrt n), and
answers with probability 1 - (1 + v_g)^(-confidence). The student plays the majority's action.
"""

import numpy as np

from agents.steps import NONE
from agents.transfer.base import Method


class AdHocAsking(Method):
    """Asks less often in states with more visits. A state is advised at most once per episode."""

    counts_visits = True
    state_keys = ("advised",)
    default_v_a = 0.5

    def __init__(self) -> None:
        self.v_a = np.array([settings.asking or self.default_v_a for settings in self.settings])
        self.advised = self.perception.create_visit_table(
            self.learner.tabular, stage="i4", episode="i4"
        )
        self.advised.records["episode"] = -1

    def ask(self, steps: np.ndarray) -> np.ndarray:
        visit_counts = self.learner.visits(steps).sum(axis=1)
        is_asked = self.chance(steps) < (1 + self.v_a[steps["lane"]]) ** -np.sqrt(visit_counts)
        if is_asked.any():
            last = self.advised.records.take(self.advised.find(steps))
            is_asked &= (last["episode"] != steps["episode"]) | (last["stage"] != steps["stage"])
        return is_asked

    def take(self, steps: np.ndarray, answers: np.ndarray) -> None:
        entries = self.advised.enter(steps)
        for name in ("stage", "episode"):
            self.advised.records[name][entries] = steps[name]
        super().take(steps, answers)


class AdHocVisit(AdHocAsking):
    """confidence = log2 n"""

    default_v_g = 0.4

    def __init__(self) -> None:
        super().__init__()
        self.v_g = np.array([settings.giving or self.default_v_g for settings in self.settings])

    def compute_confidence(self, visit_counts: np.ndarray, questions: np.ndarray) -> np.ndarray:
        return np.log2(visit_counts.clip(1))

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        confidence = self.compute_confidence(self.learner.visits(questions).sum(axis=1), questions)
        p_give = 1 - (1 + self.v_g[questions["lane"]]) ** -confidence
        return np.where(self.chance(questions, 1 + student) < p_give, self.best(questions), NONE)


class AdHocTd(AdHocVisit):
    """confidence = sqrt(n) I(s)"""

    requires_values = True
    default_v_g = 1.5

    def compute_confidence(self, visit_counts: np.ndarray, questions: np.ndarray) -> np.ndarray:
        return np.sqrt(visit_counts) * self.importance(questions)
