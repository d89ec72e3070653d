"""Learning with behaviour prediction (Hou et al., Algorithm 2).

A student simulates each move, predicts a nearby opponent's answer with a model, and discards the
moves that lead to capture. A teacher does the same for its students, with its own models.
"""

from collections.abc import Mapping, Sequence
from time import thread_time
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import Component, build_records
from agents.core.errors import AgentFault
from agents.core.outbox import Outbox
from agents.opponents.accuracy import (
    FLUSH_EPISODES,
    PredictionLog,
    check_predictions,
    record_prediction,
)
from agents.opponents.candidates import parse_prediction_settings
from agents.opponents.forward_model import NO_ANSWER, ForwardModel
from agents.steps import NONE, copy_elements
from broker.jit.counter_rng import draw_integer, draw_unit_float
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from broker.message import NEVER, Message, allocate_rows, create_empty_rows, row_type
from broker.protocol.row_keys import find_lane_span

_EXPLORE, _RANDOM_MODEL = range(2)
FOR_SELF, FOR_STUDENT, FOR_EVALUATION = range(3)  # a prediction's purpose
_NEVER_PREDICTS = 2**62


@inline_kernel
def _select_model(key: int, confidence: np.ndarray, epsilon: float, tick: int) -> int:
    """Lines 13 to 16: epsilon-greedy on `confidence`. The paper's listing has this inverted."""
    if draw_unit_float(key, _EXPLORE, tick) < epsilon:
        return draw_integer(len(confidence), key, _RANDOM_MODEL, tick)
    return to_int64(confidence.argmax())


@inline_kernel
def _discard_moves(step: Record, cases: np.ndarray, doubt: float, is_cumulative: bool) -> None:
    """Lines 20 to 22: disallow the moves that are predicted to fail, unless none would remain.

    A move's trust is multiplied by 1 - `doubt` for each opponent that could capture, and is
    predicted not to. If `is_cumulative`, start from the moves that an earlier call allowed.
    """
    has_moves, allowed_bits = False, 0
    for move in range(len(step.legal)):
        if not is_cumulative:
            step.allowed[move], step.trust[move] = step.legal[move], 1.0
        allowed_bits |= step.allowed[move] << move
        for case in cases:
            if case.model == NONE:
                continue
            answer, capture = case.answers[move], case.capturing_actions[move]
            may_play_any = answer == len(case.signatures)
            if answer in (NO_ANSWER, to_int64(capture)) or (capture != NONE and may_play_any):
                step.allowed[move] = False
            elif capture != NONE:
                step.trust[move] *= 1 - doubt
        has_moves |= step.allowed[move]
    for move in range(0 if has_moves else len(step.legal)):
        step.allowed[move] = allowed_bits >> move & 1


class Forecaster(Component):
    config: ActorConfig
    lanes: np.ndarray
    forward_model: ForwardModel
    models: Any  # Candidates, or the adapter of the user's models
    outbox: Outbox
    inbox: Mapping[tuple[int, str], np.ndarray]
    state_keys = ("predictors", "confidence", "prediction_log", "observer", "seconds", "models")

    def __init__(self) -> None:
        settings = parse_prediction_settings(self.config)
        keys = self.config.make_stream_keys("prediction")
        self.predictors = build_records(
            range(len(keys)),
            lambda lane: {
                "key": keys[lane],
                "epsilon": settings[lane].epsilon,
                "decay": settings[lane].epsilon_decay,
                "doubt": settings[lane].doubt,
                "lookahead": settings[lane].lookahead,
                "first_episode": settings[lane].first_episode,
                "is_cumulative": settings[lane].from_teacher == "add",
                "counts": np.zeros(3, np.int64),  # by purpose
            },
        )
        first_episodes = self.predictors["first_episode"]
        self.first_episodes = np.where(self.models.is_enabled, first_episodes, _NEVER_PREDICTS)
        self.is_enabled = any(self.models.is_enabled)
        self.looks_ahead = bool((self.predictors["lookahead"] > 1).any())
        model_count = self.models.source_count * self.models.max_count
        self.confidence = np.zeros((len(keys), model_count), np.int64)
        self.observer = (
            self.forward_model.create_observer() if self.models.observes_actions else None
        )
        self.request_ticks = np.full(self.outbox.spent_peers.shape, NEVER)  # [lane, teacher]
        self.threats = create_empty_rows(self.outbox.kinds["opponent"].row)
        self.cases = self.forward_model.simulate_moves(self.threats)
        by_move = self.cases.dtype["answers"]
        self._dtype = row_type(opponent="u1", answers=by_move)
        self.prediction_log = PredictionLog(self.config, self.forward_model, self.cases.dtype)
        self.seconds, self._tick = 0.0, NEVER  # the clock's last tick of training

    def set_up(self, messages: Sequence[Message]) -> list[Message]:
        """Lines 2 to 7."""
        return self.models.set_up(messages) if self.is_enabled else []

    def predict_opponents(self, steps: np.ndarray, tick: int, is_training: bool = True) -> None:
        """Narrow each step's `allowed` moves, and set their `trust`."""
        if not self.is_enabled:
            return
        if tick == NEVER:
            self._warm_up_kernels(steps)
        elif tick == 0:
            self._check_models()
        log = self.prediction_log
        if is_training:
            self._tick, observed = tick, self.forward_model.list_observed_actions()
            row_count, log.finished_count = check_predictions(
                log.pending,
                observed,
                self.lanes,
                tick,
                self.confidence,
                log.checked,
                log.current,
                log.finished,
                log.finished_count,
            )
            if log.finished_count >= FLUSH_EPISODES:
                log.flush_finished()
            if self.config.on_prediction and row_count:
                self.config.on_prediction(log.build_named_rows(row_count, self.models))
            if self.observer:
                self.models.observe_actions(self.observer.list_opponent_steps(tick))
        self.threats = self.forward_model.find_threats(steps, self.first_episodes)
        if len(self.threats):
            self.cases = self._predict(
                self.threats, steps, FOR_SELF if is_training else FOR_EVALUATION
            )
            _discard_failures(
                self.predictors,
                steps,
                self.cases,
                log.pending,
                log.me if is_training else NONE,
                tick,
            )
        self._look_ahead(steps)

    def _check_models(self) -> None:
        """Refuse to play if a message that the models are built from has not arrived."""
        for lane, (sender, kind) in enumerate(self.models.missing_messages):
            if kind and self.forward_model.meets_opponents[lane]:
                remedy = (
                    ", model all predators on predator-0 with --set prediction.per_predator=false"
                    if kind == "demonstrations" and sender != "predator-0"
                    else ""
                )
                raise AgentFault(
                    f"{self.config.seat} cannot predict, as {sender} sent it no `{kind}` message "
                    f"before tick 0; have {sender} send it on `start`{remedy}, or choose a model "
                    "that needs none, as in --set 'prediction.candidates=[\"online\"]'"
                )

    def _look_ahead(self, steps: np.ndarray) -> None:
        if self.looks_ahead:
            by_source = self.confidence.reshape(len(self.confidence), self.models.source_count, -1)
            is_held = np.arange(self.models.max_count) < self.models.counts[:, None, None]
            best_indices = np.where(is_held, by_source, -np.inf).argmax(axis=2)
            best_models = self.models.get_lane_models(best_indices)
            self.forward_model.look_ahead(steps, best_models, self.predictors)

    def _predict(self, threats: np.ndarray, steps: np.ndarray, purpose: int) -> np.ndarray:
        """Lines 13 to 19."""
        start, cases = thread_time(), self.forward_model.simulate_moves(threats)
        if _assign_models(
            self.predictors,
            self.confidence,
            self.models.counts,
            self.models.offsets,
            cases,
            steps,
            purpose,
        ):
            self.models.predict(cases, purpose != FOR_EVALUATION)
            self.seconds += (thread_time() - start) * (purpose != FOR_EVALUATION)
        return cases

    def send_threats(self, steps: np.ndarray, asked: np.ndarray) -> None:
        """Send each step's threats to the peers in `asked[step]`."""
        if len(self.threats) or not len(steps):
            to = np.zeros((len(self.threats), asked.shape[1]), bool)
            _address_threats(steps, asked, self.threats, to, self.request_ticks)
            self.outbox.send("opponent", self.threats, to)

    def predict_for_student(self, student: int, questions: np.ndarray) -> None:
        """As `predict_opponents`, for the threats that `student` sent. Send it the predictions."""
        if (threats := self.inbox.get((student, "opponent"))) is not None:
            cases = self._predict(threats, questions, FOR_STUDENT)
            _discard_failures(
                self.predictors, questions, cases, self.prediction_log.pending, NONE, NEVER
            )
            rows = allocate_rows(len(cases), self._dtype)
            self.outbox.send("prediction", rows[: _write_predictions(cases, rows)], student)

    def apply_predictions(self, steps: np.ndarray) -> bool:
        """Use this round's predictions by teachers, and return whether there were any."""
        received = [
            (peer, rows) for (peer, kind), rows in self.inbox.items() if kind == "prediction"
        ]
        for teacher, rows in received if len(self.threats) else ():
            _apply_predictions(
                self.predictors,
                steps,
                self.request_ticks,
                teacher,
                self.cases,
                rows.view(self._dtype),
                self.prediction_log.pending,
                self._tick,
            )
            self._look_ahead(steps)
        return bool(received)

    def _warm_up_kernels(self, steps: np.ndarray) -> None:
        cases = self._predict(self.threats, steps, FOR_EVALUATION)
        self.models.predict(cases, False)
        _discard_failures(self.predictors, steps, cases, self.prediction_log.pending, NONE, NEVER)
        _write_predictions(cases, allocate_rows(0, self._dtype))
        _apply_predictions(
            self.predictors,
            steps,
            self.request_ticks,
            0,
            cases,
            create_empty_rows(self._dtype),
            self.prediction_log.pending,
            NEVER,
        )

    def report(self) -> dict[str, list[float]]:
        counts = self.predictors["counts"]
        report = {
            "predictions": counts[:, FOR_SELF].tolist(),
            "predictions_for_students": counts[:, FOR_STUDENT].tolist(),
        }
        # One clock times all lanes, so it is meaningless if they are of several conditions.
        if len({settings["label"] for settings in self.config.settings}) == 1:
            report["prediction_seconds"] = [self.seconds / len(counts)] * len(counts)
        return report | self.prediction_log.report() | self.models.report()


@kernel
def _assign_models(
    predictors: np.ndarray,
    confidence: np.ndarray,
    model_counts: np.ndarray,
    offsets: np.ndarray,
    cases: np.ndarray,
    steps: np.ndarray,
    purpose: int,
) -> bool:
    """Set each case's `model`, and return whether any has one. Only FOR_SELF decays epsilon."""
    stop, has_model = 0, False
    for case in cases:
        case.model = NONE
    for step in steps:
        start, stop = find_lane_span(cases, stop, step.lane)
        predictor, count = predictors[step.lane], model_counts[step.lane]
        if stop > start and count:
            epsilon, has_model = predictor.epsilon * (purpose != FOR_EVALUATION), True
            predictor.counts[purpose] += 1
            if purpose == FOR_SELF:
                predictor.epsilon = max(predictor.epsilon - predictor.decay, 0.0)
            for case in cases[start:stop]:
                # A student's message may name any opponent.
                case.opponent = min(case.opponent, offsets.shape[1] - 1)
                offset = offsets[step.lane, case.opponent]
                candidates = confidence[step.lane, offset : offset + count]
                case.model = offset + _select_model(predictor.key, candidates, epsilon, step.tick)
    return has_model


@kernel
def _discard_failures(
    predictors: np.ndarray,
    steps: np.ndarray,
    cases: np.ndarray,
    pending: np.ndarray,
    me: int,
    tick: int,
) -> None:
    """Unless `me` is NONE, the predictions are stored in `pending` under that predictor."""
    stop = 0
    for step in steps:
        start, stop = find_lane_span(cases, stop, step.lane)
        if stop > start and cases[start].model != NONE:
            _discard_moves(step, cases[start:stop], predictors[step.lane].doubt, False)
            for case in cases[start : start if me == NONE else stop]:
                prediction = pending[step.lane, case.opponent, me]
                record_prediction(prediction, case, to_int64(case.model), step.tick, tick)


@kernel
def _apply_predictions(
    predictors: np.ndarray,
    steps: np.ndarray,
    request_ticks: np.ndarray,
    teacher: int,
    cases: np.ndarray,
    rows: np.ndarray,
    pending: np.ndarray,
    tick: int,
) -> None:
    row_stop = case_stop = 0
    for step in steps:
        row_start, row_stop = find_lane_span(rows, row_stop, step.lane)
        case_start, case_stop = find_lane_span(cases, case_stop, step.lane)
        if row_stop > row_start and request_ticks[step.lane, teacher] == step.tick:
            predictor, lane_cases = predictors[step.lane], cases[case_start:case_stop]
            for case in lane_cases:
                case.model = NONE
                for row in rows[row_start:row_stop]:
                    if row.opponent == case.opponent:
                        case.model = 0
                        copy_elements(row.answers, case.answers)
                        prediction = pending[step.lane, case.opponent, teacher]
                        record_prediction(prediction, case, NONE, step.tick, tick)
            _discard_moves(step, lane_cases, predictor.doubt, predictor.is_cumulative)


@kernel
def _address_threats(
    steps: np.ndarray,
    asked: np.ndarray,
    threats: np.ndarray,
    to: np.ndarray,
    request_ticks: np.ndarray,
) -> None:
    """Set the mask `to[threat, peer]`, and the tick of the request to each teacher."""
    stop = 0
    for index, step in enumerate(steps):
        start, stop = find_lane_span(threats, stop, step.lane)
        for row in range(start, stop):
            copy_elements(asked[index], to[row])
        for peer in range(asked.shape[1]):
            request_ticks[step.lane, peer] = step.tick if asked[index, peer] else NEVER


@kernel
def _write_predictions(cases: np.ndarray, rows: np.ndarray) -> int:
    count = 0
    for case in cases:
        if case.model != NONE:
            rows[count].lane, rows[count].opponent = case.lane, case.opponent
            copy_elements(case.answers, rows[count].answers)
            count += 1
    return count
