"""The data files that user code read in a run: `data_files` in summary.json."""

import json
import os
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from broker.filesystem.storage import compute_sha256
from world.user_code.bindings import Binding
from world.user_code.file_access import FileRead, get_written_paths, has_reads, select_reads


class DataFile(NamedTuple):
    name: str  # of the code that read it
    path: str  # relative to the working directory if the code opened it so, and otherwise absolute
    path_from_code: str  # for an absolute path: relative to the code, as both may move together
    sha256: str
    host: str

    def describe_change(self, binding: Binding) -> str | None:
        """Return how the file that `binding` would now read differs, or None if it does not."""
        sources = binding.sources
        path = sources.working_directory / self.path
        if self.path_from_code and (sources.root / self.path_from_code).is_file():
            path = Path(os.path.normpath(sources.root / self.path_from_code))
        try:
            actual_sha256 = compute_sha256(path)
        except OSError as error:
            is_remote = self.host != socket.gethostname()  # it need not exist on this host
            return None if is_remote else f"{path} cannot be read ({error.strerror})"
        if actual_sha256 == self.sha256:
            return None
        return (
            f"{path} has changed (its SHA-256 was {self.sha256[:12]}, and is {actual_sha256[:12]})"
        )


class FileUsage(NamedTuple):
    """What the code of one or more processes has read and written. Keys are resolved paths."""

    reads: frozenset[tuple[str, DataFile]] = frozenset()
    written_paths: frozenset[str] = frozenset()

    @classmethod
    def collect(cls, code: Mapping[str, Binding]) -> FileUsage:
        """Return the usage of `code` in this process."""
        reads = frozenset(
            (str(read.real_path), _describe_read(name, binding, read, digest))
            for name, binding in code.items()
            if has_reads() and not binding.is_command
            for read in select_reads(binding.sources.files)
            for digest in read.digests
        )
        return cls(reads, frozenset(map(str, get_written_paths() if code else ())))

    @classmethod
    def from_json(cls, text: Any, agent_name: str = "") -> FileUsage:
        """Parse the output of `to_json`. Raises ValueError or TypeError.

        `agent_name` replaces the empty name of an agent that its actor loaded without a name.
        """
        rows, written_paths = json.loads(text)
        reads = frozenset(
            (str(key), DataFile._make(map(str, (name or agent_name, *fields))))
            for key, (name, *fields) in rows
        )
        return cls(reads, frozenset(map(str, written_paths)))

    def to_json(self) -> str:
        """Serialize as JSON, which unlike msgpack can hold a path that is not valid UTF-8."""
        return json.dumps([sorted(self.reads), sorted(self.written_paths)])

    def merge(self, others: Iterable[FileUsage]) -> FileUsage:
        reads, written_paths = zip(self, *others, strict=True)
        return FileUsage(frozenset().union(*reads), frozenset().union(*written_paths))

    def list_data_files(self) -> list[DataFile]:
        """Return the files that some process read, and that none wrote."""
        return sorted({file for key, file in self.reads if key not in self.written_paths})


def _describe_read(name: str, binding: Binding, read: FileRead, digest: str) -> DataFile:
    sources = binding.sources
    if read.working_directory == sources.working_directory:
        paths = str(read.path.relative_to(sources.working_directory)), ""
    else:
        paths = str(read.path), os.path.relpath(read.path, sources.root)
    return DataFile(name, *paths, digest, socket.gethostname())


def find_conflicting_paths(data_files: Iterable[Mapping[str, str]]) -> list[str]:
    """Return the paths that `data_files`, as in summary.json, give more than one digest."""
    digests: dict[str, set[str]] = {}
    for file in data_files:
        digests.setdefault(file["path"], set()).add(file["sha256"])
    return [path for path, path_digests in digests.items() if len(path_digests) > 1]
