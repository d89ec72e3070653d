"""Shared endings: send each terminal transition's TD target to all partners, who learn from it."""

import numpy as np

from agents.transfer.base import Method


class Endings(Method):
    reads_changes = revises = True

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        if len(terminal := transitions.compress(transitions["terminated"])):
            self.push("endings", terminal, terminal["action"], terminal["target"])
