"""Teaching on a budget (Torrey and Taylor 2013): a trained teacher sees every step, and may advise.

The teacher receives the student's state only in a question, so the student asks at every step.
"""

import numpy as np

from agents.steps import NONE
from agents.transfer.base import Method
from world.transfer import TransferSettings


class Early(Method):
    """Advise every step, until the budget is spent."""

    def ask(self, steps: np.ndarray) -> np.ndarray:
        return np.ones(len(steps), bool)


class Importance(Early):
    """Advise only where I(s) > threshold."""

    requires_values = True

    def __init__(self) -> None:
        self.thresholds = np.array([settings.threshold for settings in self.settings])

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        is_important = self.importance(questions) > self.thresholds[questions["lane"]]
        return np.where(is_important, self.best(questions), NONE)


class Correcting(Importance):
    """Advise only where I(s) > threshold, and the student intends to play another action."""

    announces = True

    @classmethod
    def has_flag(cls, flag: str, settings: TransferSettings) -> bool:
        """Action values are required only if `threshold` > 0; at 0, every mistake is corrected."""
        return flag == "requires_values" and settings.threshold > 0

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        has_values = self.learner.has_values
        advice = super().answer(student, questions) if has_values else self.best(questions)
        return np.where(advice != questions["action"], advice, NONE)
