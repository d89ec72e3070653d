"""The minefield of a run that counts steps."""

import numpy as np

from world.minefield import step_kernels
from world.minefield.game import Minefield
from world.minefield.rows import MOVING, TIMEOUT
from world.step_budget import StepBudget, build_step_result_type


class StepCountingMinefield(StepBudget, Minefield):
    base_result_type = step_kernels.RESULT
    result_type = build_step_result_type(base_result_type)

    def set_episode_limits(self, limits: np.ndarray) -> None:
        self._boards.stages["episodes"] = limits

    def truncate_stage(self, lane: int) -> list[int]:
        state = self._boards.lanes[lane]
        task = self._boards.stages[lane, state["stage"]]
        task["episodes"] = state["episode"] + 1
        navigators = self._boards.navigators[lane, : task["navigators"]]
        seats = np.flatnonzero(navigators["event"] <= MOVING)
        navigators["event"][seats], navigators["untold"][seats], state["playing"] = TIMEOUT, 1, 0
        return seats.tolist()
