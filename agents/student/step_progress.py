"""A step's `progress` through its stage, in a run that counts steps."""

import numpy as np

from agents.actor import ActorConfig
from broker.jit.decorators import kernel


class StepProgress:
    """Computes `progress` from each step's `tick`, so it needs no checkpoint state."""

    def __init__(self, config: ActorConfig) -> None:
        rows = [settings["step_budgets"] for settings in config.settings]
        stage_count = max(map(len, rows))
        self._budgets = np.array([[*row, *[0] * (stage_count - len(row))] for row in rows])
        self._stage_starts = self._budgets.cumsum(axis=1) - self._budgets

    def update(self, steps: np.ndarray) -> None:
        _set_progress(steps, self._stage_starts, self._budgets)


@kernel
def _set_progress(steps: np.ndarray, stage_starts: np.ndarray, budgets: np.ndarray) -> None:
    for step in steps:
        step_index = step.tick - stage_starts[step.lane, step.stage]
        step.progress = step_index / budgets[step.lane, step.stage]
