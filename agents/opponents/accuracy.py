"""Comparing predictions with the opponents' observed actions: confidence, and accuracy by episode.

A prediction is checked if it names one action for the move that the student then played, and the
student sees the opponent's next pose. A student checks its own predictions and its teachers'.
"""

from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.measure_buffer import PREDICTION_ACCURACY
from agents.opponents.forward_model import NO_ANSWER, ForwardModel
from agents.steps import NONE, copy_elements, make_record_dtype
from broker.jit.decorators import Record, inline_kernel, kernel
from broker.message import NEVER
from world.protocol.measures import MEASURE

MAX_CONFIDENCE = 100
_NUMBERS = ("lane", "stage", "episode", "tick", "predicted_action", "actual_action")
_NAMES = ("predictor", "student", "opponent", "model")
# The rows for `ActorConfig.on_prediction`. `episode` counts within `stage`, and `tick` is the
# clock's tick in which the opponent moved. `model` is "" for a teacher's, which no message names.
CHECKED_PREDICTION = np.dtype([(name, "i8") for name in _NUMBERS] + [(n, "O") for n in _NAMES])
_CHECKED_INDICES = make_record_dtype(dict.fromkeys((*_NUMBERS, *_NAMES), "i8"))
_EPISODE = make_record_dtype(dict.fromkeys(("lane", "stage", "episode", "count", "correct"), "i8"))
FLUSH_EPISODES = 2000  # the number of finished episodes that triggers a flush to the measures


class PredictionLog:
    """A student's latest predictions, and the counts of those that have been checked."""

    state_keys = ("pending", "current", "finished", "finished_count", "totals")

    def __init__(self, config: ActorConfig, forward_model: ForwardModel, case: np.dtype) -> None:
        self._config, self._peers = config, config.list_peers()
        self._opponents, lane_count = forward_model.opponents, len(config.seeds)
        self.me = self._peers.index(config.seat)
        # `tick` is `clock_tick` minus the ticks that the lane spent in evaluation.
        fields: dict[str, Any] = dict.fromkeys(("tick", "clock_tick", "model"), "i8")
        fields |= {name: case[name] for name in ("answers", "signatures")}
        shape = lane_count, len(self._opponents), len(self._peers)  # the last is the predictor
        self.pending = np.zeros(shape, make_record_dtype(fields))
        self.pending["tick"] = NEVER
        self.checked = np.zeros(self.pending.size, _CHECKED_INDICES)  # the last tick's
        self.current, self.finished_count = np.zeros(lane_count, _EPISODE), 0
        self.current["lane"] = range(lane_count)
        self.finished = np.zeros(FLUSH_EPISODES + lane_count, _EPISODE)
        self.totals = np.zeros((2, lane_count), np.int64)  # checked and correct, once flushed

    def flush_finished(self) -> None:
        self._flush(self.finished[: self.finished_count])

    def _flush(self, episodes: np.ndarray) -> None:
        episodes = episodes[episodes["count"] > 0]
        self.finished_count, rows = 0, np.empty(len(episodes), MEASURE)
        for field in ("lane", "stage", "episode"):
            rows[field] = episodes[field]
        rows["value"] = episodes["correct"] / episodes["count"]
        for totals, field in zip(self.totals, ("count", "correct"), strict=True):
            np.add.at(totals, episodes["lane"], episodes[field])
        if len(rows):
            self._config.measures.rows[PREDICTION_ACCURACY] += rows.tobytes()

    def build_named_rows(self, row_count: int, models: Any) -> np.ndarray:
        """Return the first `row_count` of `checked` as CHECKED_PREDICTION rows."""
        indices, rows = self.checked[:row_count], np.empty(row_count, CHECKED_PREDICTION)
        for field in _NUMBERS:
            rows[field] = indices[field]
        rows["student"], rows["predictor"] = (
            self._config.seat,
            np.take(self._peers, indices["predictor"]),
        )
        rows["opponent"] = np.take(self._opponents, indices["opponent"])
        rows["model"] = [
            "" if model == NONE else models.get_model_name(lane, model)
            for lane, model in indices[["lane", "model"]].tolist()
        ]
        return rows

    def report(self) -> dict[str, Any]:
        """Flush every episode, the current ones too, and return the totals by lane."""
        self._flush(np.concatenate([self.finished[: self.finished_count], self.current]))
        self.current["count"] = self.current["correct"] = 0
        checked, correct = self.totals.tolist()
        return {"predictions_checked": checked, "predictions_correct": correct}


@inline_kernel
def record_prediction(
    prediction: Record, case: Record, model: int, tick: int, clock_tick: int
) -> None:
    """Store the `answers` of `case` in `prediction`, an element of `PredictionLog.pending`."""
    prediction.tick, prediction.clock_tick, prediction.model = tick, clock_tick, model
    copy_elements(case.signatures, prediction.signatures)
    for move, answer in enumerate(case.answers):
        is_one_action = case.is_possible[move] and answer < len(case.signatures)
        prediction.answers[move] = answer if is_one_action else NO_ANSWER


@kernel
def check_predictions(
    pending: np.ndarray,
    observed_actions: np.ndarray,
    lanes: np.ndarray,
    tick: int,
    confidence: np.ndarray,
    checked: np.ndarray,
    current: np.ndarray,
    finished: np.ndarray,
    finished_count: int,
) -> tuple[int, int]:
    """Check the last tick's predictions. Return the row counts of `checked` and of `finished`.

    Algorithm 2, line 25: a model's confidence rises by 1 if it was right, and otherwise falls by 1.
    """
    row_count = 0
    for observed in observed_actions:
        lane, episode = observed.lane, current[observed.lane]
        for predictor, prediction in enumerate(pending[lane, observed.opponent]):
            action, model = prediction.answers[observed.move], prediction.model
            if prediction.tick != tick - lanes[lane].paused - 1 or action == NO_ANSWER:
                continue
            is_correct = prediction.signatures[action] == observed.signature
            if model != NONE:
                updated = confidence[lane, model] + (1 if is_correct else -1)
                confidence[lane, model] = min(max(updated, -MAX_CONFIDENCE), MAX_CONFIDENCE)
            if episode.stage != observed.stage or episode.episode != observed.episode:
                finished[finished_count] = episode
                finished_count += episode["count"] > 0
                episode.stage, episode.episode = observed.stage, observed.episode
                episode["count"] = episode.correct = 0
            episode["count"] += 1
            episode.correct += is_correct
            _write_checked_row(checked[row_count], observed, prediction, predictor)
            row_count += 1
    return row_count, finished_count


@inline_kernel
def _write_checked_row(row: Record, observed: Record, prediction: Record, predictor: int) -> None:
    row.lane, row.stage, row.episode = observed.lane, observed.stage, observed.episode
    row.tick, row.model = prediction.clock_tick, prediction.model
    row.predictor, row.opponent = predictor, observed.opponent
    row.predicted_action, row.actual_action = prediction.answers[observed.move], NONE
    for action, signature in enumerate(prediction.signatures):
        if signature == observed.signature:
            row.actual_action = action
