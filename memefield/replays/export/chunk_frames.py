"""Builds the `steps` and `messages` tables as one DataFrame per chunk of the log."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from broker.message import KEY
from broker.message_log.reader import Tick
from memefield.replays.export.advice_columns import STEP_KEY, join_answers
from memefield.replays.export.log_chunks import iter_log_chunks
from memefield.replays.export.mechanisms import build_mechanism_column
from memefield.replays.log.recording import Recording
from world.games import EVADERS, PURSUERS
from world.simulation.clock import OVERDUE_ROUND

# Called with the ticks of every chunk, in order. Returns STEP_KEY and more columns for `steps`.
type ColumnSource = Callable[[Iterable[Tick]], pl.DataFrame]
_HEADER_SCHEMA: dict[str, Any] = {"tick": pl.Int64, "round": pl.Int64}
_HEADER_SCHEMA |= dict.fromkeys(("event", "kind", "sender", "receiver"), pl.String)
_FIRST_COLUMNS = ["lane", "stage", "episode", "tick", "board", "seat"]


def iter_message_frames(recording: Recording) -> Iterator[pl.DataFrame]:
    """Yield the `messages` table, which has one row per message and lane."""
    message_count, mechanism = 0, build_mechanism_column(recording.declared_kinds)
    for chunk in iter_log_chunks(recording):
        entries = chunk.entries
        headers = [(*prefix, *message[:4]) for *prefix, message in entries]
        table = pl.DataFrame(headers, _HEADER_SCHEMA | {"width": pl.Int64}, orient="row")
        lanes = [message.get_row_lanes() for *_, message in entries]
        message_indices = np.repeat(np.arange(len(lanes)), np.fromiter(map(len, lanes), int))
        keys = message_indices << 16 | np.concatenate([np.zeros(0, KEY["lane"]), *lanes])
        keys, row_counts = np.unique(keys, return_counts=True)
        columns = {"message": message_count + (keys >> 16), "lane": keys & 0xFFFF}
        yield (
            table[keys >> 16]
            .with_columns(**columns, rows=row_counts)
            .with_columns(pl.col("lane").cast(pl.Int32), payload_bytes=pl.col("width") * row_counts)
            .select("message", *_HEADER_SCHEMA, "lane", "rows", "payload_bytes")
            .pipe(chunk.add_episode_columns)
            .with_columns(mechanism=mechanism)
        )
        message_count += len(entries)


def iter_step_frames(
    recording: Recording, column_sources: Sequence[ColumnSource] = ()
) -> Iterator[pl.DataFrame]:
    """Yield the `steps` table: one row per move, with its episode, action and advice."""
    for chunk in iter_log_chunks(recording):
        actions = pl.concat(
            chunk.read_side_rows("act", side).select(*STEP_KEY, "action")
            for side in (EVADERS, PURSUERS)
        )
        # Overdue advice answers a step of an earlier tick.
        entries = [entry for entry in chunk.training_entries if entry[1] != OVERDUE_ROUND]
        steps = (
            chunk.build_game_steps()
            .join(actions, STEP_KEY, "left")
            .pipe(join_answers, chunk.read_advice_rows(entries, recording.plan.sides[EVADERS]))
        )
        for compute_columns in column_sources:
            columns = compute_columns(chunk.ticks)
            steps = steps.join(
                columns.cast({key: steps[key].dtype for key in STEP_KEY}), STEP_KEY, "left"
            )
        yield (
            steps.sort(STEP_KEY)
            .pipe(chunk.add_episode_columns)
            .select(*_FIRST_COLUMNS, pl.exclude(_FIRST_COLUMNS))
            .cast({pl.selectors.unsigned_integer(): pl.Int64})
        )
