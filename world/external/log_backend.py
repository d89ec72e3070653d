"""The backend that reads outcomes from a message log, when the environment is unavailable.

Episodes, seeds, results and fingerprints are still computed, and every action is validated.
"""

import numpy as np

from world.config.plan import Plan
from world.external.board import Board
from world.external.rows import INACTIVE


class LogBackend:
    def __init__(self, plan: Plan, board: Board) -> None:
        self._plan, self._board = plan, board
        scenario = plan.lanes[0].scenario
        self._row_dtype, self._seats = scenario.get_observe_dtype(), scenario.environment_info.seats

    def reset(self, lanes: np.ndarray) -> None:
        """Copy the outcomes of the current episode of `lanes` from this tick's logged rows."""
        outcomes, lane_states = self._board.outcomes, self._board.lanes
        is_selected = np.zeros(len(lane_states), bool)
        is_selected[lanes], outcomes["event"][lanes] = True, INACTIVE
        for message in self._plan.get_logged_messages(self._plan.trials):  # type: ignore[misc]
            is_seat_message = (
                message.width == self._row_dtype.itemsize and message.receiver in self._seats
            )
            if message.kind == "observe" and is_seat_message:
                rows = message.rows(self._row_dtype)
                rows = rows[rows["lane"] < len(lane_states)]
                row_lanes = rows["lane"]
                is_current = (rows["stage"] == lane_states["stage"][row_lanes]) & (
                    rows["episode"] == lane_states["episode"][row_lanes]
                )
                rows = rows[is_current & is_selected[row_lanes]]
                logged_outcomes = rows[[*(outcomes.dtype.names or ())]]
                outcomes[rows["lane"], self._seats.index(message.receiver)] = logged_outcomes

    def step(self, lanes: np.ndarray) -> None:
        """Do nothing: the log has a step's outcome only in the lane's next `observe` rows."""

    def snapshot(self) -> None:
        pass

    def restore(self, state: None) -> None:
        pass
