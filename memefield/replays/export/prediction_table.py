"""Builds the `predictions` table: one row per prediction that a student could check.

A student's own predictions are in no message, so the students are simulated again. For a student
that cannot be, only the predictions that its teachers sent it are known, from the log.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from agents.actor import ActorConfig
from broker.routing.ledger import DROPPED, SENT
from memefield.replays.export.log_chunks import LogChunk, iter_log_chunks
from memefield.replays.export.student_resimulation import StudentResimulation
from memefield.replays.log.recording import Recording
from memefield.replays.verification.verifier import bind_logged_code
from world.config.plan import Plan
from world.games import EVADERS, PURSUERS, get_game_spec
from world.minefield.rows import ACTIONS, CAPTURE, EVENTS, MOVING, PREDICTION, TIMEOUT
from world.simulation.clock import OVERDUE_ROUND
from world.user_code.bindings import Code, CodeOption
from world.user_code.requirements import get_required_names

_SCHEMA = pl.Schema(
    {
        "lane": pl.Int32,
        **dict.fromkeys(("stage", "episode", "tick"), pl.Int64),
        **dict.fromkeys(("predictor", "student", "opponent", "model"), pl.String),
        **dict.fromkeys(("predicted_action", "actual_action"), pl.Int64),
    }
)
_ORDER = ["tick", "lane", "student", "opponent", "predictor"]
# After any other outcome the student has left the field before the predators move.
_OBSERVING_OUTCOMES = [EVENTS[event] for event in (MOVING, CAPTURE, TIMEOUT)]


def iter_prediction_frames(recording: Recording, code: CodeOption) -> Iterator[pl.DataFrame]:
    """Yield the `predictions` table. `code` binds the names of the students' user code."""
    plan, students = recording.plan, recording.plan.sides[EVADERS]
    has_candidates = any(_has_candidates(plan, seat) for seat in students)
    # A custom agent may be an OpponentModel, which needs no candidates.
    may_predict = has_candidates or not set(students).isdisjoint(recording.custom_seats)
    if not (may_predict and "forecaster" in get_game_spec(plan.game).components):
        yield _SCHEMA.to_frame()
        return
    bindings, seats_without_code = bind_logged_code(plan, code)
    logged_students = [seat for seat in students if seat in seats_without_code]
    if seats := _select_predicting_seats(recording, logged_students, has_candidates):
        names = sorted({name for seat in seats for name in get_required_names(plan, seat)})
        warnings.warn(
            f"predictions has only what teachers sent to {', '.join(seats)}, whose code was not "
            f"passed; to include their own, bind {', '.join(names)} with --code NAME=SPEC or code=",
            stacklevel=2,
        )
    simulated = {*students}.difference(logged_students)
    needs_simulation = simulated if has_candidates else simulated & {*recording.custom_seats}
    trusted = [seat for seat in plan.seats if seat not in simulated]
    recorder = _Recorder(recording, trusted, bindings) if needs_simulation else None
    for chunk in iter_log_chunks(recording):
        frames = []
        if recorder:
            difference = recorder.simulate_ticks(chunk.ticks)
            frames.append(recorder.drain_table())
            if difference:
                first_tick = chunk.ticks[0].number
                warnings.warn(
                    f"from tick {max(first_tick, 0):,} on, predictions has only what teachers "
                    f"sent, because the simulation differs from the log: {difference}",
                    stacklevel=2,
                )
                frames = [frames[0].filter(pl.col("tick") < first_tick)]
                recorder, logged_students = None, [*students]
        if logged_students:
            frames.append(read_sent_predictions(chunk, logged_students))
        yield pl.concat(frames).sort(_ORDER)


def _select_predicting_seats(
    recording: Recording, seats: list[str], has_candidates: bool
) -> list[str]:
    """Return those of `seats` that predicted, by the run's summary or else by its settings."""
    if not recording.summary:
        return seats if has_candidates else []
    lanes = recording.summary["lanes"]
    return [
        seat
        for seat in seats
        if any(lane["seats"].get(seat, {}).get("predictions") for lane in lanes)
    ]


def _has_candidates(plan: Plan, seat: str) -> bool:
    lane_settings = ActorConfig.from_welcome(plan.build_welcome(seat)).settings
    return any(settings.get("prediction", {}).get("candidates") for settings in lane_settings)


class _Recorder(StudentResimulation):
    def __init__(self, recording: Recording, trusted: Sequence[str], code: Code) -> None:
        self._rows: list[np.ndarray] = []
        super().__init__(recording, trusted, code)

    def _add_callbacks(self, config: ActorConfig) -> ActorConfig:
        return config._replace(on_prediction=self._rows.append)

    def drain_table(self) -> pl.DataFrame:
        """Return the predictions that were checked since the last call."""
        if not self._rows:
            return _SCHEMA.to_frame()
        rows = np.concatenate(self._rows)
        self._rows.clear()
        table = pl.DataFrame({name: rows[name].tolist() for name in _SCHEMA}, _SCHEMA)
        return table.with_columns(pl.col("model").replace("", None))


def read_sent_predictions(chunk: LogChunk, students: Sequence[str]) -> pl.DataFrame:
    """Return the rows of the table that come from `prediction` messages to `students`."""
    answers: dict[tuple[Any, ...], list[int]] = {}  # by the columns of _ORDER; one for each move
    for tick, round_number, event, message in chunk.entries:
        kind, teacher, student, *_ = message
        if kind == "prediction" and student in students and round_number != OVERDUE_ROUND:
            rows = message.rows(PREDICTION)
            columns = (rows[name].tolist() for name in ("lane", "predator", "answers"))
            for lane, predator, row_answers in zip(*columns, strict=True):
                key = tick, lane, student, f"predator-{predator}", teacher
                if event == SENT:
                    answers[key] = row_answers
                elif event in DROPPED:
                    answers.pop(key, None)
    if not answers:
        return _SCHEMA.to_frame()
    schema: Any = {name: _SCHEMA[name] for name in _ORDER} | {"answers": pl.List(pl.Int64)}
    table = pl.DataFrame([(*key, value) for key, value in answers.items()], schema, orient="row")
    step_key = "tick", pl.col("lane").cast(pl.Int32)
    steps = chunk.build_game_steps().filter(pl.col("outcome").is_in(_OBSERVING_OUTCOMES))
    moves = chunk.read_side_rows("act", EVADERS).join(steps, ["tick", "lane", "seat"], "semi")
    actions = chunk.read_side_rows("act", PURSUERS)
    return (
        table.join(moves.select(*step_key, student="seat", move="action"), _ORDER[:3])
        .join(
            actions.select(*step_key, opponent="seat", actual_action="action"),
            ["tick", "lane", "opponent"],
        )
        .with_columns(predicted_action=pl.col("answers").list.get("move"), model=None)
        .filter(pl.col("predicted_action") < ACTIONS)
        .sort("tick")
        .pipe(chunk.add_episode_columns)
        .select(_SCHEMA.names())
        .cast(_SCHEMA)
    )
