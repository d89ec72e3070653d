"""Writes the curves of a run or a study as TensorBoard event files."""

import re
from hashlib import sha256
from math import isclose
from pathlib import Path
from time import time, time_ns
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from memefield.monitoring.curve_reader import Curves, RunCurveReader, compute_mean_curves
from memefield.studies.directory import StudyDirectory
from world.storage.run_directory import RunDirectory


class TensorBoardWriter:
    """Writes each label of the run or study in `path` as one TensorBoard run."""

    def __init__(self, path: Path) -> None:
        self._run = RunDirectory(path)
        self._study = StudyDirectory(self._run.path)
        self._readers: dict[Path, RunCurveReader] = {}
        self._files: dict[str, _EventFile] = {}

    def update(self) -> None:
        pending_labels: list[str] = []
        for run_directory, labels in self._list_runs():
            if run_directory.path not in self._readers and (
                run_directory.start.exists() or run_directory.is_complete()
            ):
                self._readers[run_directory.path] = RunCurveReader(run_directory)
            if reader := self._readers.get(run_directory.path):
                reader.read_new_rows()
            else:
                pending_labels += labels
        readers = list(self._readers.values())
        active_labels = {
            *pending_labels,
            *(label for reader in readers for label in reader.get_progress()),
        }
        for label, points in compute_mean_curves(readers, pending_labels).items():
            if label not in self._files:
                self._files[label] = _EventFile(
                    self._run.path / "tensorboard" / _to_directory_name(label)
                )
            self._files[label].write(points)
            if label not in active_labels:  # labels may outnumber the open-file limit
                self._files[label].close()

    def _list_runs(self) -> list[tuple[RunDirectory, list[str]]]:
        """Return each run directory with the labels that the study planned for it."""
        if not self._study.manifest_path.exists():
            return [(self._run, [])]
        runs = self._study.read_manifest()["runs"]
        return [(self._study.get_run_directory(index), labels) for index, labels in enumerate(runs)]

    def close(self) -> None:
        for file in self._files.values():
            file.close()


class _EventFile:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._writer: Any = None
        self._written: Curves = {}

    def write(self, points: Curves) -> None:
        has_changed = any(
            not isclose(value, points.get(point, value), abs_tol=1e-9)
            for point, value in self._written.items()
        )
        if has_changed or (not self._writer and points.keys() - self._written.keys()):
            self._start_new_file()
        if new_points := {
            point: value for point, value in points.items() if point not in self._written
        }:
            for (tag, episode), value in new_points.items():
                scalar = Summary.Value(tag=tag, simple_value=value)
                self._write_event(step=episode, summary=Summary(value=[scalar]))
            self._writer.flush()
            self._written |= new_points

    def _start_new_file(self) -> None:
        """Start a new event file. TensorBoard discards all events before its SessionLog.START.

        Earlier files stay, as TensorBoard's Python loader stops permanently if its file is deleted.
        """
        self.close()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(self._directory.absolute() / "events"), f".{time_ns()}")
        self._write_event(step=0, session_log=SessionLog(status=SessionLog.START))
        self._written = {}

    def _write_event(self, **fields: Any) -> None:
        self._writer.write_event(Event(wall_time=time(), **fields))

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None


def _to_directory_name(label: str) -> str:
    """Return `label` if it is a safe file name, and otherwise a sanitized name with its hash."""
    safe_name = re.sub(r"[^\w .,=+-]|^\.", "_", label[:60])
    return (
        safe_name if safe_name == label else f"{safe_name}-{sha256(label.encode()).hexdigest()[:8]}"
    )
