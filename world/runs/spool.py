"""Spools: append-only files that hold a table's rows as bytes until they are written as Parquet."""

import os
import zlib
from collections.abc import Mapping
from contextlib import closing
from math import isnan
from pathlib import Path
from typing import Any

from broker.errors import FileChanged
from broker.filesystem.storage import has_size_and_checksum
from world.simulation.clock import Clock
from world.storage.run_directory import RunDirectory


class Spool:
    def __init__(self, path: Path, state: dict[str, Any] | None) -> None:
        """Continue from `state`, which `snapshot` returned, or truncate the file if it is None."""
        self._path = path
        self._size: int = state["size"] if state else 0
        self._checksum: int = state["checksum"] if state else 0
        self._file = path.open("ab")
        self._file.truncate(self._size)

    def append(self, rows: bytes) -> None:
        self._file.write(rows)
        self._file.flush()
        self._size += len(rows)
        self._checksum = zlib.crc32(rows, self._checksum)

    def snapshot(self) -> dict[str, Any]:
        os.fsync(self._file.fileno())
        return {"size": self._size, "checksum": self._checksum}

    def check_intact(self) -> None:
        """Raise FileChanged unless the file holds exactly the bytes that were appended."""
        if not has_size_and_checksum(self._path, self._size, self._checksum):
            raise FileChanged(self._path)

    def close(self) -> None:
        self._file.close()


class ResultSpools:
    """The spools of a run's episodes and measures."""

    def __init__(
        self, run_directory: RunDirectory, clock: Clock, checkpoint: Mapping[str, Any]
    ) -> None:
        """Continue from `checkpoint`, or truncate both files if it is empty."""
        # Means over the episodes of the last `write_new_rows` that had any.
        self.recent_success: float | None = None
        self.recent_return: float | None = None
        self._clock = clock
        self._episodes = Spool(run_directory.spool, checkpoint.get("spool"))
        self._measures = Spool(run_directory.measure_spool, checkpoint.get("measure_spool"))

    def write_new_rows(self) -> None:
        self._measures.append(self._clock.measures.drain_rows())
        rows = self._clock.game.drain_results()
        if len(rows):
            self._episodes.append(rows.tobytes())
        if len(scored_rows := rows[rows["games"] > 0]):
            game_count = scored_rows["games"].sum()
            success = float(scored_rows["success"].sum() / game_count)
            self.recent_success = None if isnan(success) else success
            self.recent_return = float(scored_rows["return"].sum() / game_count)

    def snapshot(self) -> dict[str, Any]:
        """Return the entries of both spools in a checkpoint."""
        return {"spool": self._episodes.snapshot(), "measure_spool": self._measures.snapshot()}

    def check_intact(self) -> None:
        self._episodes.check_intact()
        self._measures.check_intact()

    def close(self) -> None:
        with closing(self._measures):
            self._episodes.close()
