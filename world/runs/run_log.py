"""A run's message log, from its header to its end or its size limit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker.errors import FileChanged, translate_disk_full
from broker.filesystem.storage import has_size_and_checksum
from broker.message import SETUP_TICK
from broker.message_log.writer import END, RUN, SIZE_LIMIT, TICK, LogWriter
from broker.process.event_logging import log
from world.simulation.clock import Clock


class RunLog:
    """Writes nothing if the run keeps no log, or once the log is finished."""

    def __init__(
        self, path: Path, clock: Clock, start: Mapping[str, Any], state: dict[str, Any] | None
    ) -> None:
        """`start` is the run's start document, and `state` a `snapshot` to continue from."""
        self._path = path
        self._clock = clock
        self._max_size: int | None = start.get("log_limit")
        self._last_journal = clock.router.journal
        self._writer: LogWriter | None = None
        # Once finished: the file's size and checksum, and `tick_count` if it reached its limit.
        self._final_state: dict[str, int] = state if state and "tick_count" in state else {}
        if start["log"] and not self._final_state:
            with translate_disk_full(path):
                self._writer = LogWriter(path, clock.game.episodes, state, self._max_size)

    @property
    def limited_tick_count(self) -> int | None:
        """The number of ticks in the log if it has reached its size limit, and otherwise None."""
        return self._final_state.get("tick_count")

    def write_header(self, header: Mapping[str, Any]) -> None:
        if self._writer:
            self._writer.append(RUN, SETUP_TICK, header)

    def write_journal(self, tick: int) -> None:
        """Append the clock's journal as that of `tick`, unless it is in the log already."""
        writer, journal = self._writer, self._clock.router.journal
        if writer and journal is not self._last_journal:
            self._last_journal = journal
            writer.append(TICK, tick, (tick, journal))
            if writer.is_full and tick < self._clock.tick and not self._clock.game.is_over():
                self._finish_at_limit()

    def _finish_at_limit(self) -> None:
        self.finish(SIZE_LIMIT)
        self._final_state["tick_count"] = self._clock.tick
        reason = "the run plays on without it; to keep every message, run with --log all"
        log.warning(f"the log has reached its limit of {self._max_size:,} bytes", reason=reason)

    def snapshot(self) -> dict[str, Any] | None:
        return self._writer.snapshot() if self._writer else self._final_state or None

    def finish(self, status: str) -> None:
        if self._writer:
            tick, fingerprints = self._clock.tick, self._clock.game.get_fingerprints().tolist()
            end = {"status": status, "ticks": tick, "fingerprints": fingerprints}
            self._writer.append(END, tick, end)
            self._final_state, self._writer = self._writer.finish(), None

    def check_intact(self) -> None:
        """Read the finished log, and raise FileChanged unless it holds what was written."""
        state = self._final_state
        if state and not has_size_and_checksum(self._path, state["size"], state["checksum"]):
            raise FileChanged(self._path)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
