"""The interface that a game implements for the clock."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from broker.filesystem.storage import copy_arrays, pack_arrays, unpack_arrays
from broker.message import Message
from broker.protocol.kinds import Kind


class Game(ABC):
    """The state of every lane. Each tick, for each side: `observe`, `take` the acts, `move`.

    A subclass's constructor takes a Plan.
    """

    boards = 1  # the maximum number of boards in a lane
    kinds: Sequence[Kind] = ()  # that actors may send each other without declaring them
    episodes: np.ndarray  # int64 per lane, updated in place: episodes begun before the latest
    # lane, stage, episode, tick, steps, games, success and return; and seat, for several evaders.
    # A `success` that is a float may be NaN, where it is not defined.
    result_type: np.dtype
    result_names: Mapping[str, Sequence[str]] = {}  # by categorical column, its codes' labels

    def __init__(self, lanes: np.ndarray) -> None:
        """`lanes` has one record per lane, with the fields `fingerprint` and `agent_steps`."""
        self._lanes = lanes
        self._results = bytearray()
        self.paused = np.zeros(len(lanes), bool)

    def prepare(self) -> None:  # noqa: B027
        """Do any slow initialization, before the clock starts timing the first tick."""

    def drain_results(self) -> np.ndarray:
        """Return the rows of the episode table that were added since the last call."""
        rows, self._results = self._results, bytearray()
        return np.frombuffer(rows, self.result_type)

    def get_fingerprints(self) -> np.ndarray:
        return self._lanes["fingerprint"]

    def count_agent_steps(self) -> int:
        return int(self._lanes["agent_steps"].sum())

    def is_over(self) -> bool:
        """Return whether every lane has finished both its training and its evaluations."""
        return self.finished() and not self.paused.any()

    @abstractmethod
    def observe(self, side: int, tick: int) -> tuple[dict[str, list[Message]], set[str]]:
        """Return the messages of `side` by seat, and the seats that must act."""

    @abstractmethod
    def take(self, seat: str, act: Message | None) -> None:
        """Validate and store the actions in `seat`'s `act` message. Raise SeatFault if illegal.

        If `act` is None, use the default actions.
        """

    def move(self, side: int) -> None:  # noqa: B027
        """Apply the accepted actions of `side`, unless `take` already has."""

    @abstractmethod
    def finished(self) -> bool:
        """Return whether every lane has finished, and every evader has observed its last step."""

    @abstractmethod
    def progress(self) -> float:
        """Return the completed fraction of the run, from 0 to 1."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that hold all state between ticks, after `drain_results`."""

    def snapshot(self) -> bytes:
        return pack_arrays(self.arrays())

    def restore(self, state: bytes) -> None:
        """Restore a `snapshot`. Override both for state that is not arrays of fixed shapes."""
        copy_arrays(unpack_arrays(state), self.arrays())

    def build_notes(self) -> list[Message]:
        """Return log-only messages on what the evaders' `observe` has just placed on the boards."""
        return []

    def idle(self) -> np.ndarray:
        """Return, by lane, whether it has finished. Override it, so its messages end with it."""
        return np.full(len(self._lanes), self.finished())

    def find_due_lanes(self, seat: str, observe: Message) -> np.ndarray:
        """Return the lane of each row of `observe` that calls for a move by `seat`."""
        return observe.get_row_lanes()

    def report_seats(self, lane: int) -> dict[str, dict[str, float]]:
        """Return, by seat, the scores in `lane` that the episode table does not give."""
        return {}

    def describe_board(self, lane: int) -> dict[str, Any]:
        """Return the board of `lane` as plain data, for a live view."""
        return {}

    # A game supports evaluation by overriding `idle` and these two methods. It must neither change
    # nor observe a `paused` lane. A second Game, made from `Plan.copy_for_evaluation`, plays the
    # evaluation episodes.

    def completed(self) -> np.ndarray:
        """Return, by lane, how many episodes of its last stage the evaders have seen end."""
        raise NotImplementedError

    def begin_trial(self, lane: int, number: int) -> None:
        """Make `lane` play `evaluation.episodes` new episodes of its last stage, and then finish.

        `number` counts the lane's evaluations from 1. If `plan.trials`, every lane begins finished.
        """
        raise NotImplementedError
