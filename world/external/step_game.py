"""The external game of a run that counts steps."""

import numpy as np

from world.external import board
from world.external.game import ExternalGame
from world.external.rows import MOVING
from world.protocol.step_budget import UNFINISHED, UNFINISHED_NOTE
from world.step_budget import StepBudget, build_step_result_type


class StepCountingExternalGame(StepBudget, ExternalGame):
    base_result_type = board.RESULT
    result_type = build_step_result_type(base_result_type)

    def set_episode_limits(self, limits: np.ndarray) -> None:
        self._board.stages["episodes"] = limits

    def truncate_stage(self, lane: int) -> list[int]:
        state = self._board.lanes[lane]
        stage, step_count = self._board.stages[lane, state["stage"]], state["steps"] + 1
        stage["episodes"] = state["episode"] + 1
        if step_count >= stage["steps"]:  # the episode ends at its own time limit
            return []
        stage["steps"] = step_count
        if self._plan.get_logged_messages:  # logged rows do not say what truncated an episode
            notes = (m for m in self._plan.get_logged_messages(False) if m.kind == UNFINISHED)
            rows = (row for note in notes for row in note.rows(UNFINISHED_NOTE))
            return [int(row["seat"]) for row in rows if row["lane"] == lane]
        return np.flatnonzero(self._board.outcomes["event"][lane] == MOVING).tolist()
