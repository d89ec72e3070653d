"""Ends each stage of a game after a number of steps, in place of a number of episodes."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from broker.jit.decorators import kernel
from broker.message import WORLD, Message
from world.config.plan import Plan
from world.game import Game
from world.games import EVADERS
from world.protocol.step_budget import UNFINISHED, UNFINISHED_NOTE


def build_step_result_type(result_type: np.dtype) -> np.dtype:
    """Return `result_type` with a `step`, and with a `success` that can be NaN."""
    fields = [(name, "<f4" if name == "success" else code) for name, code, *_ in result_type.descr]
    return np.dtype([*fields, ("step", "<i8")])


class StepBudget(Game):
    """A mixin that precedes a Game whose playing lanes each take one step in every tick.

    A step counts once the evaders observe its outcome. The last step of a stage truncates the
    episode, so learners bootstrap from it. The row of a seat that is cut short has the outcome
    UNFINISHED, 0 games, and NaN for success and return.
    """

    base_result_type: ClassVar[np.dtype]  # of the rows that the game's `observe` appends

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)  # type: ignore[arg-type]
        budgets = [lane.scenario.list_step_budgets() for lane in plan.lanes]
        stage_count = max(map(len, budgets))
        self._budgets = np.array([row + [0] * (stage_count - len(row)) for row in budgets])
        self._stage_ends = self._budgets.cumsum(axis=1)
        self._stage_starts = self._stage_ends - self._budgets
        self._last_stage_starts = np.array([sum(row[:-1]) for row in budgets])
        self._step_counts = np.zeros(len(budgets), np.int64)  # over all stages
        self._due_lanes = np.zeros(len(budgets), np.int64)
        self._unfinished: list[tuple[int, int]] = []  # (lane, seat) pairs, of this tick
        outcomes = self.result_names["outcome"]
        self.result_names = {**self.result_names, "outcome": (*outcomes, UNFINISHED)}
        self.set_episode_limits(self._budgets)
        self._count_steps(~self.paused)  # loads the kernel

    @abstractmethod
    def set_episode_limits(self, limits: np.ndarray) -> None:
        """Set the episode count, as [lane, stage], at which the game itself ends each stage."""

    @abstractmethod
    def truncate_stage(self, lane: int) -> list[int]:
        """Make the next `observe` end the episode and the stage of `lane`.

        Return the seats, as in the rows of `base_result_type`, that would otherwise play on.
        """

    def _count_steps(self, paused: np.ndarray) -> int:
        return _count_steps(
            self._step_counts, self._stage_ends, self.episodes, paused, self._due_lanes
        )

    def observe(self, side: int, tick: int) -> tuple[dict[str, list[Message]], set[str]]:
        if side != EVADERS:
            return super().observe(side, tick)  # type: ignore[safe-super]
        self._unfinished.clear()
        if due_count := self._count_steps(self.paused):
            for lane in self._due_lanes[:due_count].tolist():
                self._unfinished += [(lane, seat) for seat in self.truncate_stage(lane)]
        offset = len(self._results)
        observations = super().observe(side, tick)  # type: ignore[safe-super]
        if len(self._results) > offset:
            rows = np.frombuffer(self._results[offset:], self.base_result_type)
            self._results[offset:] = self._convert_results(rows).tobytes()
        return observations

    def _convert_results(self, base_rows: np.ndarray) -> np.ndarray:
        rows, lanes = np.empty(len(base_rows), self.result_type), base_rows["lane"]
        rows[[*(base_rows.dtype.names or ())]] = base_rows
        rows["step"] = self._step_counts[lanes] - self._stage_starts[lanes, base_rows["stage"]]
        for lane, seat in self._unfinished:
            is_unfinished = (lanes == lane) & (rows["seat"] == seat)
            rows["outcome"][is_unfinished] = len(self.result_names["outcome"]) - 1
            rows["games"][is_unfinished] = 0
            rows["success"][is_unfinished] = rows["return"][is_unfinished] = np.nan
        return rows

    def build_notes(self) -> list[Message]:
        notes = super().build_notes()
        if not self._unfinished:
            return notes
        rows = np.array([(lane, 0, seat) for lane, seat in self._unfinished], UNFINISHED_NOTE)
        return [*notes, Message.of(UNFINISHED, WORLD, WORLD, rows)]

    def completed(self) -> np.ndarray:
        return np.maximum(self._step_counts - self._last_stage_starts, 0)

    def progress(self) -> float:
        return float((self._step_counts / self._stage_ends[:, -1]).mean())

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"step_counts": self._step_counts}  # type: ignore[safe-super]


@kernel
def _count_steps(
    step_counts: np.ndarray,
    stage_ends: np.ndarray,
    episodes: np.ndarray,
    paused: np.ndarray,
    due_lanes: np.ndarray,
) -> int:
    """Count a step in each playing lane. List those whose stage it ends, and return their count."""
    due_count = 0
    for lane, ends in enumerate(stage_ends):
        if paused[lane] or episodes[lane] < 0 or step_counts[lane] == ends[-1]:
            continue
        step_counts[lane] += 1
        for end in ends:
            if end == step_counts[lane]:
                due_lanes[due_count] = lane
                due_count += 1
                break
    return due_count
