"""Reads a log one chunk at a time, as DataFrames of rows that know their stage and episode."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from broker.message import KEY, WORLD, Message
from broker.message_log.reader import Tick
from broker.routing.ledger import SENT
from memefield.replays.games.interface import get_replay
from memefield.replays.log.recording import Recording
from world.games import EVADERS, get_game_spec
from world.simulation.clock import FIRST_EVALUATION_ROUND

type Entry = tuple[int, int, str, Message]  # tick, round, event, message
_HEADER_SCHEMA: dict[str, Any] = dict.fromkeys(("tick", "round"), pl.Int64)
_HEADER_SCHEMA |= dict.fromkeys(("seat", "peer", "journal_event"), pl.String)
_EPISODE_START_SCHEMA: dict[str, Any] = {"tick": pl.Int64, "lane": pl.Int32}
_EPISODE_START_SCHEMA |= dict.fromkeys(("stage", "episode"), pl.Int64)


class LogChunk:
    def __init__(self, recording: Recording, index: int, earlier_starts: pl.DataFrame) -> None:
        """`earlier_starts` is the `episode_starts` of the chunk before `index`."""
        self.recording, self.index = recording, index
        self.last_tick = recording.log.chunks[index].last_tick
        self.ticks = list(recording.log.iter_ticks(index, index + 1))
        self.entries = _flatten_journals(self.ticks)
        self._side_rows: dict[tuple[str, int], pl.DataFrame] = {}
        in_progress = earlier_starts.unique("lane", keep="last", maintain_order=True)
        self.episode_starts = pl.concat([in_progress, self._read_episode_starts()])

    def add_episode_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows`, which are in order of `tick`, with each lane's `stage` and `episode`.

        Both are null before tick 0 and, if `rows` has the column `round`, in an evaluation.
        """
        rows = rows.cast({"lane": pl.Int32}).join_asof(
            self.episode_starts, on="tick", by="lane", check_sortedness=False
        )
        if "round" not in rows.columns:
            return rows
        is_training = pl.col("round") < FIRST_EVALUATION_ROUND
        return rows.with_columns(pl.when(is_training).then(pl.col("stage", "episode")))

    @cached_property
    def training_entries(self) -> list[Entry]:
        """The training entries of this chunk, and those until every lane's next observation.

        That observation holds the outcome of the lane's last step. An evaluation postpones it.
        """
        entries = [entry for entry in self.entries if entry[1] < FIRST_EVALUATION_ROUND]
        # In an evaluation ever since `last_tick`.
        pending_lanes = _find_evaluating_lanes(_flatten_journals(self.ticks[-1:]))
        for tick in self.recording.log.iter_ticks(self.index + 1):
            tick_entries = _flatten_journals([tick])
            entries += [entry for entry in tick_entries if entry[1] < FIRST_EVALUATION_ROUND]
            if not pending_lanes:
                break
            pending_lanes &= _find_evaluating_lanes(tick_entries)
        return entries

    def build_game_steps(self) -> pl.DataFrame:
        """Call the game's `build_step_table` with every lane's ticks renumbered consecutively.

        The game reads a step's outcome from tick + 1, but evaluations leave gaps in a lane's ticks.
        """
        observed = self.read_side_rows("observe", EVADERS).select("lane", "tick").unique()
        tick_map = observed.with_columns(
            lane_tick=pl.col("tick").rank().over("lane").cast(pl.Int64)
        )

        def read_renumbered_rows(kind: str, side: int) -> pl.DataFrame:
            rows = self.read_side_rows(kind, side).join(tick_map, ["lane", "tick"])
            return rows.drop("tick").rename({"lane_tick": "tick"})

        steps = get_replay(self.recording.plan.game).build_step_table(read_renumbered_rows)
        return (
            steps.rename({"tick": "lane_tick"})
            .join(tick_map, ["lane", "lane_tick"])
            .drop("lane_tick")
            .filter(pl.col("tick") <= self.last_tick)
        )

    def read_side_rows(self, kind: str, side: int) -> pl.DataFrame:
        """Return the sent rows of `kind` in `training_entries`, for the seats of `side`."""
        if (kind, side) not in self._side_rows:
            plan = self.recording.plan
            role = (plan.scenarios[0].evader, plan.scenarios[0].pursuer)[side]
            rows = self._read_seat_rows(self.training_entries, kind, role, plan.sides[side])
            self._side_rows[kind, side] = rows.filter(journal_event=SENT).drop("round")
        return self._side_rows[kind, side]

    def read_advice_rows(self, entries: Sequence[Entry], students: Sequence[str]) -> pl.DataFrame:
        """Return the `advice` rows in `entries` that are for `students`, under every event."""
        role = self.recording.plan.scenarios[0].evader
        if "action" not in (self.recording.get_row_dtype("advice", role, KEY.itemsize).names or ()):
            # No actor has declared the kind.
            rows = self._read_seat_rows([], "advice", role, students)
            return rows.with_columns(action=pl.lit(None, pl.UInt8))
        return self._read_seat_rows(entries, "advice", role, students)

    def _read_episode_starts(self) -> pl.DataFrame:
        kind = get_game_spec(self.recording.plan.game).episode_start_note
        if not kind:
            return pl.DataFrame(schema=_EPISODE_START_SCHEMA)
        notes = self._read_seat_rows(self.entries, kind, "", [WORLD])
        starts = notes.select(*_EPISODE_START_SCHEMA).cast(pl.Schema(_EPISODE_START_SCHEMA))
        return starts.unique(maintain_order=True)

    def _read_seat_rows(
        self, entries: Sequence[Entry], kind: str, role: str, seats: Sequence[str]
    ) -> pl.DataFrame:
        """Return the rows of `kind` that `seats` received, or sent to the world, without arrays."""
        dtype = self.recording.get_row_dtype(kind, role, KEY.itemsize)
        headers, payloads = [], []
        for tick, round_number, event, (message_kind, sender, receiver, _, payload) in entries:
            if message_kind == kind:
                seat, peer = (sender, receiver) if receiver == WORLD else (receiver, sender)
                if seat in seats:
                    headers.append((tick, round_number, seat, peer, event))
                    payloads.append(payload)
        table = pl.DataFrame(headers, _HEADER_SCHEMA, orient="row")
        row_counts = np.fromiter((len(payload) // dtype.itemsize for payload in payloads), int)
        rows = np.frombuffer(b"".join(payloads), dtype)
        fields = {name: rows[name].copy() for name in dtype.names or () if dtype[name].kind != "V"}
        if kind == "observe":
            fields |= self.recording.plan.scenarios[0].decode_step_columns(rows)
        return table[np.repeat(np.arange(len(headers)), row_counts)].hstack(pl.DataFrame(fields))


def iter_log_chunks(recording: Recording) -> Iterator[LogChunk]:
    episode_starts = pl.DataFrame(schema=_EPISODE_START_SCHEMA)
    for index in range(len(recording.log.chunks)):
        chunk = LogChunk(recording, index, episode_starts)
        yield chunk
        episode_starts = chunk.episode_starts


def _find_evaluating_lanes(entries: Iterable[Entry]) -> set[int]:
    return {
        lane
        for _, round_number, _, message in entries
        if round_number >= FIRST_EVALUATION_ROUND
        for lane in message.get_row_lanes().tolist()
    }


def _flatten_journals(ticks: Iterable[Tick]) -> list[Entry]:
    return [
        (tick.number, round_number, event, item)
        for tick in ticks
        for event, round_number, items in tick.decode_journal()
        for item in items
        if isinstance(item, Message)
    ]
