"""Ask when uncertain (Amir et al. 2016): the student asks only where its own I(s) is small."""

import numpy as np

from agents.transfer.base import Method


class Uncertain(Method):
    def __init__(self) -> None:
        self.thresholds = np.array([settings.uncertain_below for settings in self.settings])

    def ask(self, steps: np.ndarray) -> np.ndarray:
        return self.importance(steps) < self.thresholds[steps["lane"]]
