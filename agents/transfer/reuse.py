"""Advice reuse (Zhu et al.): store advice by state, and repeat it in that state without asking.

The reuse probability starts at 1, and is multiplied by `transfer.reuse_decay` at each reuse. Advice
that arrives too late to be played is stored too.
"""

import numpy as np

from agents.core.state_table import StateTable
from agents.steps import NONE
from agents.transfer.base import Method

_REUSE_PURPOSE = 200  # the random stream id, above those of all other methods


class Reuse(Method):
    decides_late, reuses_advice = False, True  # `played` cannot affect this seat's answers
    state_keys = ("advice",)

    def __init__(self) -> None:
        self.decays = np.array([settings.reuse_decay for settings in self.settings])
        self.advice = StateTable(len(self.settings), action="i4", probability="f8")

    def ask(self, steps: np.ndarray) -> None:
        """Set `advice` before questions are sent, so that reused steps send none."""
        entries, records = self.advice.find(steps), self.advice.records
        is_reused = self.chance(steps, _REUSE_PURPOSE) < records["probability"][entries]
        steps["advice"] = np.where(is_reused, records["action"][entries], steps["advice"])
        steps["is_reused"] = is_reused
        records["probability"][entries[is_reused]] *= self.decays[steps["lane"][is_reused]]

    def played(self, steps: np.ndarray) -> None:
        if len(advised := steps.compress((steps["advice"] != NONE) & ~steps["is_reused"])):
            self.take_stale(advised, None)

    def take_stale(self, states: np.ndarray, ages: np.ndarray | None) -> None:
        entries = self.advice.enter(states)
        self.advice.records["action"][entries] = states["advice"]
        self.advice.records["probability"][entries] = 1

    def end_stage(self, lane: int, stage: int) -> None:
        self.advice.clear_lane(lane)
