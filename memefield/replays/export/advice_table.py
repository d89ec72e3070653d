"""Builds the `advice` table: one row per row of advice sent, with what came of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from broker.message import KEY, WORLD, row_type
from broker.routing.ledger import LATE, SENT
from memefield.replays.export.advice_columns import STEP_KEY, list_answers
from memefield.replays.export.log_chunks import LogChunk, iter_log_chunks
from memefield.replays.games.interface import get_replay, has_replay
from memefield.replays.log.recording import Recording
from world.attack.rows import MOVE_ON
from world.games import EVADERS
from world.protocol.stale_advice import decode_stale_advice, is_stale_advice
from world.protocol.step_budget import UNFINISHED, UNFINISHED_NOTE
from world.simulation.clock import FIRST_EVALUATION_ROUND, OVERDUE_ROUND

_COLUMNS = ["lane", "stage", "episode", "tick", "board", "student", "teacher", "action"]
_COLUMNS += ["is_delivered", "is_followed", "age_ticks"]
_NO_ENDING = {"episode_outcome": pl.lit(None, pl.String), "end_tick": pl.lit(None, pl.Int64)}
_STALE_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("tick", "round", "lane", "board", "advice", "stale_age"), pl.Int64),
    **dict.fromkeys(("seat", "teacher"), pl.String),
}
_ENDING_KEY = ["lane", "stage", "board", "student"]


def iter_advice_frames(recording: Recording) -> Iterator[pl.DataFrame]:
    """Yield the `advice` table. A row is yielded once the outcome of its episode is known."""
    plan = recording.plan
    # An episode that is a batch of many games has no outcome, so that of the board's game is used.
    is_batch = has_replay(plan.game) and get_replay(plan.game).get_lookback_ticks(plan.scenarios[0])
    key = _ENDING_KEY if is_batch else [*_ENDING_KEY, "episode"]
    pending: list[pl.DataFrame] = []
    last_endings: list[pl.DataFrame] = []  # overdue advice may follow the end of its episode
    for chunk in iter_log_chunks(recording):
        advice = pl.concat([*pending, _read_advice(chunk)])
        if advice.is_empty() or not has_replay(plan.game):
            yield advice.with_columns(**_NO_ENDING)
            continue
        endings = pl.concat([*last_endings, _read_endings(chunk)])
        last_endings = [endings.unique(_ENDING_KEY, keep="last", maintain_order=True)]
        advice = advice.join_asof(
            endings.select(*key, "tick", "episode_outcome", end_tick="tick"),
            on="tick",
            by=key,
            strategy="forward" if is_batch else "nearest",
            check_sortedness=False,
        )
        is_pending = pl.col("episode_outcome").is_null() & pl.col("episode").is_not_null()
        yield advice.filter(~is_pending)
        pending = [advice.filter(is_pending).select(_COLUMNS)]
    for advice in pending:
        yield advice.with_columns(**_NO_ENDING)


def _read_advice(chunk: LogChunk) -> pl.DataFrame:
    """Return the advice that was sent in `chunk`, without the columns of its ending."""
    round_number = pl.col("round")
    rows = chunk.read_advice_rows(chunk.entries, chunk.recording.plan.seats)
    # A drop is logged in the round of the send, unless the student then missed a deadline.
    phase = pl.when((round_number == OVERDUE_ROUND) | (round_number >= FIRST_EVALUATION_ROUND))
    answers = list_answers(rows.with_columns(phase=phase.then(round_number).otherwise(0)), "phase")
    played_action = pl.col("action").cast(pl.Int64)
    if chunk.recording.plan.game == "attack":
        played_action %= MOVE_ON
    actions = chunk.read_side_rows("act", EVADERS).select(*STEP_KEY, played_action=played_action)
    stale_key = [name for name in _STALE_SCHEMA if name != "stale_age"]
    stale_ages = _read_stale_ages(chunk).cast({name: answers[name].dtype for name in stale_key})
    return (
        answers.join(actions, STEP_KEY, "left", maintain_order="left")
        .join(stale_ages.unique(stale_key), stale_key, "left", maintain_order="left")
        .pipe(chunk.add_episode_columns)
        .with_columns(
            student="seat",
            action="advice",
            is_delivered="arrived",
            is_followed=pl.col("arrived") & pl.col("advice").eq_missing(pl.col("played_action")),
            age_ticks=pl.when("arrived").then(0).otherwise("stale_age"),
        )
        .select(_COLUMNS)
        .cast({"board": pl.Int64})
    )


def _read_stale_ages(chunk: LogChunk) -> pl.DataFrame:
    """Return the age of each late answer that the world passed on to a subscribed student.

    A notification does not name the teacher, but directly follows that teacher's late advice.
    """
    rows: list[Sequence[Any]] = []
    teacher = ""
    for tick, round_number, event, message in chunk.entries:
        if (event, message.kind) == (LATE, "advice"):
            teacher = message.sender
        elif event == SENT and is_stale_advice(message):
            question, actions, ages = decode_stale_advice(message)
            keys = question.rows(row_type(data=f"V{question.width - KEY.itemsize}"))
            columns = keys["lane"].tolist(), keys["board"].tolist(), actions.tolist(), ages.tolist()
            rows += [
                (tick, round_number, *values, message.receiver, teacher)
                for values in zip(*columns, strict=True)
            ]
    return pl.DataFrame(rows, _STALE_SCHEMA, orient="row")


def _read_endings(chunk: LogChunk) -> pl.DataFrame:
    """Return the steps in `chunk` that ended a student's episode or game, in order of ticks."""
    steps = chunk.build_game_steps()
    if chunk.recording.plan.counts_steps:
        steps = steps.join(_read_unfinished_steps(chunk), ["lane", "seat", "tick"], "anti")
    if "outcome" not in steps.columns:  # a user-defined game need not have it
        steps = steps.with_columns(outcome=pl.lit(None, pl.String))
    return (
        steps.filter(pl.col("outcome") != "moving")
        .sort("tick")
        .pipe(chunk.add_episode_columns)
        .rename({"seat": "student", "outcome": "episode_outcome"})
        .select(*_ENDING_KEY, "episode", "tick", "episode_outcome")
        .cast({"board": pl.Int64})
    )


def _read_unfinished_steps(chunk: LogChunk) -> pl.DataFrame:
    """Return the lane, seat and tick of the last step of each episode that `steps` truncated.

    The student observes a time limit there, but the episode has no outcome.
    """
    students = chunk.recording.plan.scenarios[0].list_evaders_in_game_order()
    actions = chunk.read_side_rows("act", EVADERS).select("lane", "seat", "tick")
    notes = [
        (lane, students[seat_index], tick)
        for tick, _, _, message in chunk.training_entries
        if (message.kind, message.sender) == (UNFINISHED, WORLD)
        for lane, _, seat_index in message.rows(UNFINISHED_NOTE).tolist()
    ]
    return (
        pl.DataFrame(notes, actions.schema, orient="row")
        .join_asof(
            actions.with_columns(step_tick="tick"),
            on="tick",
            by=["lane", "seat"],
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .select("lane", "seat", tick="step_tick")
    )
