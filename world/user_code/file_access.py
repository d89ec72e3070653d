"""Records which files user code opens in this process, through an audit hook.

An open counts if the call stack has a user frame above the nearest Memefield frame. So `numpy.load`
called by an agent counts, and the script that starts the run does not.
"""

import os
import stat
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from broker.filesystem.storage import compute_sha256
from broker.process.import_conflicts import PACKAGES, ROOT
from world.user_code.module_finder import is_installed

_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/etc")


@dataclass
class FileRead:
    path: Path  # absolute, with its links unresolved, as a link may later lead elsewhere
    real_path: Path
    working_directory: Path | None  # if the code gave a relative path
    readers: set[Path] = field(default_factory=set)  # the user's source files on the call stack
    digests: list[str] = field(default_factory=list)  # at the first open, and after a change
    is_writable: bool = False  # opened with "r+", as numpy.memmap does by default

    def has_changed(self) -> bool:
        try:
            return self.digests != [compute_sha256(self.path)]
        except OSError:
            return True


class _Origin(Enum):
    USER = auto()
    LIBRARY = auto()
    SOURCE_READER = auto()  # an import or a traceback
    MEMEFIELD = auto()


_reads: dict[Path, FileRead] = {}
_written_paths: set[Path] = set()  # resolved
_user_packages: set[Path] = set()


@cache
def install_audit_hook() -> None:
    """Install the hook. Python cannot remove it, so call this only when loading user code.

    Without the hook, summary.json lists no `data_files`, a study reuses results that were computed
    from a data file that has since changed, and a loaded module keeps that file's old data.
    """
    sys.addaudithook(_audit)


def add_user_package(path: Path) -> None:
    """Count the installed package or module at `path` as the user's code."""
    if path not in _user_packages:
        _user_packages.add(path)
        _classify_source.cache_clear()


def has_reads() -> bool:
    return bool(_reads)


def select_reads(source_files: Collection[Path]) -> list[FileRead]:
    """Return the reads by `source_files` of files that exist and that the code did not write."""
    return [
        read
        for read in _select_all_reads(source_files)
        if read.path.exists() and not _is_written(read)
    ]


def get_written_paths() -> set[Path]:
    return _written_paths.copy()


def forget_changed_reads(source_files: Collection[Path]) -> bool:
    """Forget the files that `source_files` read and that have changed. Return whether any had."""
    reads = _select_all_reads(source_files)
    changed = [
        read for read in reads if read.real_path not in _written_paths and read.has_changed()
    ]
    for read in changed:
        _reads.pop(read.path, None)
    return bool(changed)


def forget_writes() -> None:
    """Clear the recorded writes, so that one run's output counts as an input of the next run."""
    for read in filter(_is_written, [*_reads.values()]):
        _reads.pop(read.path, None)
    _written_paths.clear()


def _select_all_reads(source_files: Collection[Path]) -> list[FileRead]:
    return [read for read in [*_reads.values()] if not read.readers.isdisjoint(source_files)]


def _is_written(read: FileRead) -> bool:
    return read.real_path in _written_paths or (read.is_writable and read.has_changed())


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    # Python calls this for every audited operation, such as id(), so the usual path is one test.
    if event == "open" or event == "os.rename":
        name, flags = arguments[::2] if event == "open" else (arguments[1], os.O_WRONLY)
        with suppress(OSError, ValueError):  # an exception would fail the user's call
            if not isinstance(name, int) and (readers := _find_user_sources(sys._getframe(1))):
                _record_open(Path(os.fsdecode(name)), flags, readers)


def _find_user_sources(frame: FrameType | None) -> set[Path]:
    filenames: set[str] = set()
    while frame:
        origin = _classify_source(filename := frame.f_code.co_filename)
        if origin is _Origin.MEMEFIELD or (origin is _Origin.SOURCE_READER and not filenames):
            break
        if origin is _Origin.USER:
            filenames.add(filename)
        frame = frame.f_back
    if frame is None and threading.current_thread() is threading.main_thread():
        return set()  # Memefield did not call this code; any other thread may be an agent's
    return {*map(Path, filenames)}


@cache
def _classify_source(filename: str) -> _Origin:
    path = Path(filename)
    if filename.startswith("<frozen importlib") or path.name == "linecache.py":
        return _Origin.SOURCE_READER
    if any(path.is_relative_to(ROOT / package) for package in PACKAGES):
        return _Origin.MEMEFIELD
    if any(map(path.is_relative_to, _user_packages)):
        return _Origin.USER
    return _Origin.LIBRARY if filename.startswith("<frozen") or is_installed(path) else _Origin.USER


def _record_open(name: Path, flags: int, readers: set[Path]) -> None:
    path = name.absolute()
    if flags & _WRITE_FLAGS:
        _written_paths.add(path.resolve())
        return
    if (read := _reads.get(path)) is None:
        if not stat.S_ISREG(path.stat().st_mode) or _is_library_file(path):
            return
        read = FileRead(path, path.resolve(), None if name.is_absolute() else Path.cwd())
    if read.real_path not in _written_paths:
        if len(read.digests) < 2 and (digest := compute_sha256(path)) not in read.digests:
            read.digests.append(digest)
        read.readers |= readers
        read.is_writable |= bool(flags & os.O_RDWR)
        _reads[path] = read


@cache
def _is_library_file(path: Path) -> bool:
    """Return whether `path` belongs to a library, to a cache or to the system."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    directories = filter(None, (*_SYSTEM_DIRECTORIES, user_cache, os.getenv("NUMBA_CACHE_DIR")))
    is_in_directory = any(map(path.is_relative_to, directories))
    return is_in_directory or "__pycache__" in path.parts or is_installed(path)
