"""Evaluation: a lane periodically pauses its training to play greedy episodes from other seeds.

Its boards, its queued messages and its tick count, on which random draws depend, are frozen
meanwhile. So evaluation has no effect on training, however frequent it is.

A tick with `evaluate` rounds costs about the same for one lane as for all. So a lane that is due
waits for the others that have its interval, and they are evaluated together.

A lane that counts steps is also evaluated at its last step, so the last score is that of the final
policy.
"""

from typing import Any

import numpy as np

from broker.filesystem.storage import copy_arrays, pack_arrays, unpack_arrays
from world.config.plan import Plan
from world.game import Game
from world.games import EVADERS, get_game_class
from world.protocol.measures import EVALUATION_MEASURES, MEASURE, Measures
from world.simulation.evaluation_queue import EvaluationQueue

_NEVER = 2**62  # an interval that no episode count reaches, and that fits an int64


class Evaluation:
    def __init__(
        self, plan: Plan, training_game: Game, measures: Measures, groups_lanes: bool
    ) -> None:
        """Unless `groups_lanes`, a lane begins once it is due, as it did before format 3."""
        self.game: Game = get_game_class(plan.game)(plan.copy_for_evaluation())
        self._plan, self._training_game, self._measures = plan, training_game, measures
        self._intervals = np.array(
            [lane.scenario.evaluation.interval or _NEVER for lane in plan.lanes]
        )
        self._evaluation_counts = np.zeros(len(plan.lanes), np.int64)  # begun, by lane
        self._step_budgets = np.array(
            [
                scenario.list_stage_lengths()[-1]
                if scenario.counts_steps() and scenario.evaluation.interval
                else _NEVER
                for scenario, _ in plan.lanes
            ]
        )
        self._due_times = self._compute_due_times()
        # [lane, evader] of the current evaluation. `judged` counts the games that define success.
        sum_fields = [(name, "f8") for name in ("games", "return", "judged", "success")]
        self._sums = np.zeros((len(plan.lanes), len(plan.sides[EVADERS])), sum_fields)
        self._queue = EvaluationQueue(self._intervals) if groups_lanes else None
        self._is_running = np.zeros(len(plan.lanes), bool)  # paused, and no longer waiting
        self.is_running = False  # in any lane

    def pause_due_lanes(self, tick: int) -> list[int]:
        """Pause and return the lanes that are due, and begin the evaluations that wait no more."""
        game, paused = self._training_game, self._training_game.paused
        is_due = (game.completed() >= self._due_times) & ~paused
        due_lanes = ready_lanes = is_due.nonzero()[0].tolist()
        if due_lanes:
            paused[due_lanes] = True
        if self._queue:
            ready_lanes = self._queue.exchange_lanes(due_lanes, game, tick)
        for lane in ready_lanes:
            self._evaluation_counts[lane] += 1
            self.game.begin_trial(lane, int(self._evaluation_counts[lane]))
            self._is_running[lane] = self.is_running = True
        if ready_lanes:
            self._due_times = self._compute_due_times()
        return due_lanes

    def _compute_due_times(self) -> np.ndarray:
        """Return by lane the completed episodes or steps at which its next evaluation is due."""
        elapsed = self._evaluation_counts * self._intervals
        due_times = np.minimum(elapsed + self._intervals, self._step_budgets)
        return np.where(elapsed < self._step_budgets, due_times, _NEVER)

    def end_finished_lanes(self, tick: int) -> list[int]:
        """Sum the finished episodes. Unpause and return the lanes whose evaluation is over."""
        if len(rows := self.game.drain_results()):
            seats = rows["seat"] if "seat" in (rows.dtype.names or ()) else rows["lane"] * 0
            has_success = ~np.isnan(rows["success"])
            columns = (
                rows["games"],
                rows["return"],
                rows["games"] * has_success,
                np.nan_to_num(rows["success"]),
            )
            for name, values in zip(self._sums.dtype.names or (), columns, strict=True):
                np.add.at(self._sums[name], (rows["lane"], seats), values)
        finished_lanes = (self._is_running & self.game.idle()).nonzero()[0]
        if len(finished_lanes):
            self._record_scores(finished_lanes)
            self._training_game.paused[finished_lanes], self._sums[finished_lanes] = False, 0
            self._is_running[finished_lanes] = False
            self.is_running = bool(self._is_running.any())
            if self._queue:
                self._queue.record_resume(finished_lanes, tick)
        return finished_lanes.tolist()

    def _record_scores(self, lanes: np.ndarray) -> None:
        rows = np.zeros(len(lanes), MEASURE)
        rows["lane"] = lanes
        rows["episode"] = np.minimum(self._evaluation_counts * self._intervals, self._step_budgets)[
            lanes
        ]
        rows["stage"] = [len(self._plan.lanes[lane].scenario.stages()) - 1 for lane in lanes]
        for seat, sums in zip(self._plan.sides[EVADERS], self._sums[lanes].T, strict=True):
            for score, game_counts in (("success", sums["judged"]), ("return", sums["games"])):
                rows["value"] = sums[score] / game_counts.clip(1)
                self._measures.add(seat, EVALUATION_MEASURES[score], rows[game_counts > 0])

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {
            "done": self._evaluation_counts,
            "sums": self._sums,
            "paused": self._training_game.paused,
        } | (self._queue.get_arrays() if self._queue else {})

    def snapshot(self) -> Any:
        return pack_arrays(self._get_arrays()), self.game.snapshot()

    def restore(self, state: Any, groups_lanes: bool) -> None:
        self._queue = self._queue if groups_lanes else None
        copy_arrays(unpack_arrays(state[0]), self._get_arrays())
        self._due_times = self._compute_due_times()
        self.game.restore(state[1])
        self._is_running[:] = self._training_game.paused
        if self._queue:
            self._is_running &= ~self._queue.find_waiting_lanes()
        self.is_running = bool(self._is_running.any())
