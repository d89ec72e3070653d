"""Locates one lane's episodes in a log and builds their traces, reading only a few chunks."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from broker.errors import BadInput
from broker.message import WORLD, Message
from broker.message_log.reader import Tick
from memefield.replays.games.interface import get_replay
from memefield.replays.log.messages import LoggedMessage, decode_rows
from memefield.replays.log.recording import Recording, check_lane
from memefield.replays.traces.episode_trace import EpisodeTrace
from memefield.replays.traces.tick_messages import TickMessages
from world.games import get_game_spec
from world.simulation.clock import FIRST_EVALUATION_ROUND, NOTE
from world.user_code.bindings import Code
from world.user_code.requirements import load_bindings

_WINDOW_TICKS = 250


class EpisodeStart(NamedTuple):
    stage: int
    episode: int
    tick: int


_NO_START = EpisodeStart(-1, -1, -1)


class LaneLog:
    """One lane's part of a log. `run_name` identifies its run in a replay of several runs."""

    def __init__(self, recording: Recording, lane: int, run_name: str = "") -> None:
        check_lane(lane, len(recording.plan.lanes))
        self.recording, self._log, self._lane = recording, recording.log, lane
        self.replay = get_replay(recording.plan.game)
        self._spec = get_game_spec(recording.plan.game)
        self.scenario, self.seed = recording.plan.lanes[lane]
        self._lookback_ticks = self.replay.get_lookback_ticks(self.scenario)
        location = f"run {run_name}, lane {lane}" if run_name else f"lane {lane}"
        self.name = f"{self.scenario.label}, seed {self.seed} ({location})"
        self._get_starts = cache(self._read_starts)
        self._last_start = self._find_last_start(len(self._log.chunks) - 1)
        if self._last_start == _NO_START:
            raise BadInput(f"{self._log.path} is incomplete: it stops before the first episode")

    def describe_sample_size(self, trace_count: int) -> str:
        """Return a phrase that compares `trace_count` with the lane's number of episodes."""
        episode_count = self._log.read_episode_index(-1)[self._lane] + 1
        if self._lookback_ticks:
            return f"{trace_count} games from {episode_count:,} {self._spec.episode_unit}"
        return f"{trace_count} of {episode_count:,} episodes"

    def has_episode(self, episode: int, stage: int) -> bool:
        start = self._find_start_before(stage, episode + 1)
        return start != _NO_START and (start.stage, start.episode) == (stage, episode)

    def find_episode_trace(
        self, find_episode_trace: int, stage: int | None = None, board: int = 0
    ) -> EpisodeTrace:
        """Return `board`'s trace at the first tick of `episode`. `stage` defaults to the last."""
        stage = self._last_start.stage if stage is None else stage
        if not self.has_episode(find_episode_trace, stage):
            raise self._make_not_found_error(
                f"episode {find_episode_trace}", self._describe_stage(stage)
            )
        return self.find_trace_at_tick(
            self._find_start_before(stage, find_episode_trace + 1).tick, board
        )

    def find_trace_at_tick(self, tick: int, board: int = 0) -> EpisodeTrace:
        """Return the trace of `board` that contains `tick`."""
        board_count = self.replay.get_board_count(self.scenario)
        if not 0 <= board < board_count:
            raise BadInput(
                f"there is no board {board}: the lane's boards are 0 to {board_count - 1}"
            )
        clamped_tick = min(max(tick, 0), self._log.chunks[-1].last_tick)
        if self._lookback_ticks:
            first_tick = clamped_tick - self._lookback_ticks
        else:
            first_tick = self._find_start_at_tick(clamped_tick).tick
        for trace in self._iter_traces(board, first_tick):
            if tick in trace.ticks:
                return self._set_location(trace, board)
            if tick < trace.ticks.start:
                break
        raise self._make_not_found_error(f"tick {tick}", f"lane {self._lane} does not play in it")

    def sample_traces(self, window_count: int) -> list[EpisodeTrace]:
        """Return board 0's traces in up to `window_count` evenly spaced windows of ticks.

        The cost is independent of the log's length.
        """
        traces_by_tick: dict[int, EpisodeTrace] = {}
        last_window_tick = max(self._last_start.tick - _WINDOW_TICKS, 0)
        window_count = min(window_count, last_window_tick // _WINDOW_TICKS + 2)
        for window_tick in np.linspace(last_window_tick, 0, window_count, dtype=int):
            for trace in self._iter_traces(0, int(window_tick)):
                ticks = trace.ticks
                traces_by_tick[ticks.start] = self._set_location(trace, 0)
                if ticks.start > window_tick + _WINDOW_TICKS or ticks.stop > self._last_start.tick:
                    break
        return [traces_by_tick[tick] for tick in sorted(traces_by_tick)]

    def add_rendered_frames(self, traces: Sequence[EpisodeTrace], code: Code) -> None:
        """Add the frames that the world's `code` renders to `traces`, if the game has any."""
        if self._spec.frame_capture:
            names = self.scenario.get_code_names(WORLD) & {*code}
            world_code = load_bindings({name: code[name] for name in names})
            resolve_name(self._spec.frame_capture)(
                self.scenario, traces, world_code, self.find_episode_trace
            )

    def _describe_stage(self, stage: int) -> str:
        last_start = self._find_start_before(stage + 1, 0)
        if stage >= 0 and last_start.stage == stage:
            return f"stage {stage} of lane {self._lane} has episodes 0 to {last_start.episode}"
        return f"lane {self._lane} has no stage {stage} (its last is {self._last_start.stage})"

    def _make_not_found_error(self, target: str, reason: str) -> BadInput:
        message = f"there is no {target} in {self._log.path}: {reason}"
        warning = self.recording.describe_incompleteness()
        return BadInput(f"{message}; {warning}" if warning else message)

    def _find_start_at_tick(self, tick: int) -> EpisodeStart:
        """Return the last episode start at or before `tick`."""
        chunk_index = self._log.find_tick_chunk(tick)
        starts = [start for start in self._get_starts(chunk_index) if start.tick <= tick]
        return self._select_last_start(starts, chunk_index)

    def _find_start_before(self, stage: int, episode: int) -> EpisodeStart:
        """Return the last episode start that precedes (`stage`, `episode`)."""
        limit, indices = (stage, episode), range(len(self._log.chunks))
        chunk_index = bisect_left(indices, limit, key=lambda i: self._find_last_start(i)[:2])
        chunk_index = min(chunk_index, indices[-1])
        starts = [start for start in self._get_starts(chunk_index) if start < limit]
        return self._select_last_start(starts, chunk_index)

    def _select_last_start(self, starts: list[EpisodeStart], chunk_index: int) -> EpisodeStart:
        """Return the last of `starts` or, if it is empty, the last start before the chunk."""
        return starts[-1] if starts else self._find_last_start(max(chunk_index - 1, 0))

    def _find_last_start(self, chunk_index: int) -> EpisodeStart:
        """Return the last episode start in or before a chunk, by way of the log's episode index."""
        starts = self._get_starts(chunk_index)
        if not starts:
            episode_counter = self._log.read_episode_index(chunk_index)[self._lane]
            first_index = self._log.find_episode_chunk(self._lane, episode_counter)
            # A self-paced stage may abandon its last batch. The batch that starts in the next tick,
            # which may be in the next chunk, then has the same counter.
            next_index = min(first_index + 1, chunk_index)
            starts = self._get_starts(next_index) or self._get_starts(first_index)
        return starts[-1] if starts else _NO_START

    def _read_starts(self, chunk_index: int) -> list[EpisodeStart]:
        return [
            EpisodeStart(int(row["stage"]), int(row["episode"]), tick.number)
            for tick in self._log.iter_ticks(chunk_index, chunk_index + 1)
            for event, _, notes in tick.decode_journal()
            if event == NOTE
            for note in notes
            if note.kind == self._spec.episode_start_note
            for row in decode_rows(self.recording, note, self._lane)[:1]
        ]

    def _iter_traces(self, board: int, first_tick: int) -> Iterator[EpisodeTrace]:
        return self.replay.build_traces(self._iter_tick_messages(board, first_tick), self.scenario)

    def _iter_tick_messages(self, board: int, first_tick: int) -> Iterator[TickMessages]:
        """Yield the training messages of `board`, from `first_tick` until the lane finishes."""
        for tick in self._log.iter_ticks(self._log.find_tick_chunk(first_tick)):
            if tick.number < max(first_tick, 0):
                continue
            entries = [
                LoggedMessage(tick.number, round_number, event, *item[:3], rows)
                for event, round_number, items in tick.decode_journal()
                if round_number < FIRST_EVALUATION_ROUND
                for item in items
                if isinstance(item, Message) and len(rows := self._select_rows(item, event, board))
            ]
            if not entries and self._is_evaluating(tick):
                continue
            yield TickMessages.from_journal(tick.number, entries)
            if not entries and tick.number > self._last_start.tick:
                return

    def _is_evaluating(self, tick: Tick) -> bool:
        """Return whether the lane's training is paused for an evaluation in `tick`."""
        return any(
            isinstance(item, Message) and self._lane in item.get_row_lanes()
            for _, round_number, items in tick.decode_journal()
            if round_number >= FIRST_EVALUATION_ROUND
            for item in items
        )

    def _select_rows(self, message: Message, event: str, board: int) -> np.ndarray:
        """Return the lane's rows for `board`. An episode-start note applies to every board."""
        rows = decode_rows(self.recording, message, self._lane)
        if not len(rows) or (event, message.kind) == (NOTE, self._spec.episode_start_note):
            return rows
        return rows[rows["board"] == board]

    def _set_location(self, trace: EpisodeTrace, board: int) -> EpisodeTrace:
        """Set the fields that locate `trace` in the log, and return it."""
        trace.stage, trace.episode, _ = self._find_start_at_tick(trace.ticks.start)
        location = {"stage": trace.stage} if len(self.scenario.stages()) > 1 else {}
        board_option = {"board": board} if self.replay.get_board_count(self.scenario) > 1 else {}
        if self._lookback_ticks:  # an episode number would match many traces, or none
            trace.options = {"lane": self._lane} | board_option | {"tick": trace.ticks.start}
            location |= board_option | {"from tick": trace.ticks.start}
        else:
            location |= {"episode": trace.episode} | board_option
            trace.options = {"lane": self._lane} | location
        trace.lane_name = self.name
        trace.name = ", ".join(f"{label} {value}" for label, value in location.items())
        trace.is_finished |= self._log.status == "complete"  # the last games end with the run
        return trace
