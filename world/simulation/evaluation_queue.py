"""Holds lanes that are due for evaluation, so that they share its rounds."""

import numpy as np

from world.game import Game

_NOT_WAITING = np.iinfo(np.int64).max


class EvaluationQueue:
    """Lanes with equal intervals form a group, which begins once none of its lanes is training.

    No lane waits for more ticks than it has trained since its last evaluation, which bounds the
    delay from a lane with far longer episodes.
    """

    def __init__(self, intervals: np.ndarray) -> None:
        self._groups = [np.flatnonzero(intervals == value) for value in np.unique(intervals)]
        self._resume_ticks = np.zeros(len(intervals), np.int64)
        self._deadline_ticks = np.full(len(intervals), _NOT_WAITING)
        self._waiting_groups: list[np.ndarray] | None = None  # None until it is computed again

    def exchange_lanes(self, due_lanes: list[int], game: Game, tick: int) -> list[int]:
        """Add `due_lanes`, which `game` has paused. Remove and return those that begin now."""
        deadlines = self._deadline_ticks
        if due_lanes:
            deadlines[due_lanes] = 2 * tick - self._resume_ticks[due_lanes]
        if due_lanes or self._waiting_groups is None:
            is_waiting = self.find_waiting_lanes()
            self._waiting_groups = [group for group in self._groups if is_waiting[group].any()]
        ready_lanes: list[int] = []
        for group in self._waiting_groups:
            if (game.paused | game.idle())[group].all() or deadlines[group].min() <= tick:
                ready_lanes += group[deadlines[group] != _NOT_WAITING].tolist()
                deadlines[group], self._waiting_groups = _NOT_WAITING, None
        return ready_lanes

    def record_resume(self, lanes: np.ndarray, tick: int) -> None:
        self._resume_ticks[lanes] = tick

    def find_waiting_lanes(self) -> np.ndarray:
        return self._deadline_ticks != _NOT_WAITING

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the state. It is restored before the first `exchange_lanes`."""
        return {"resume_ticks": self._resume_ticks, "deadline_ticks": self._deadline_ticks}
