"""Exception classes, helpers for their messages, and the exit status of each."""

import difflib
import errno
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from broker.version import FORMAT


class BadInput(ValueError):
    """The user's settings, arguments or files are wrong. Exit status 2."""


def format_resume_hint(run_directory: Path, options: Sequence[str] = ()) -> str:
    return f"to carry on: {shlex.join(['memefield', 'resume', str(run_directory), *options])}"


class IncompleteRun(BaseException):
    """A run ended early for `reason`.

    If it can be resumed, `resume_directory` is its run directory, and `resume_options` are the
    options that `memefield resume` needs.
    """

    def __init__(
        self,
        reason: str = "",
        resume_directory: Path | None = None,
        resume_options: Sequence[str] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.resume_directory = resume_directory
        self.resume_options = list(resume_options)

    def __str__(self) -> str:
        if self.resume_directory is None:
            return str(self.reason)
        return f"{self.reason}; {format_resume_hint(self.resume_directory, self.resume_options)}"


class RunFailed(IncompleteRun, RuntimeError):
    """A run began and could not finish. Exit status 1."""


class Interrupted(IncompleteRun, KeyboardInterrupt):
    """A run stopped cleanly on request. Exit status 130."""


class FileChanged(RunFailed):
    """Another program changed a file while the run was appending to it."""

    def __init__(self, path: Path) -> None:
        reason = f"{path} was changed or deleted while the run wrote it"
        super().__init__(reason, None, ["--from-start"])
        self.args = (path,)


class DiskFull(OSError):
    """There was no space for `filename`, which is None if the path is not known."""

    def __str__(self) -> str:
        return (
            f"cannot write to {self.filename or 'the output'}: {self.strerror}; "
            "free some space there, or use a directory on another disk"
        )


class Malformed(ValueError):
    """A peer sent bytes that violate the protocol."""


class SeatFault(RunFailed):
    """An actor disconnected, timed out or violated the protocol."""

    lane: int | None = None  # if the fault lies in one lane

    def __init__(self, seat: str, reason: str, resume_options: Sequence[str] = ()) -> None:
        super().__init__(reason, None, resume_options)
        self.args = seat, reason
        self.seat = seat

    def __str__(self) -> str:
        return f"{self.seat} {self.reason}"


class IllegalAction(SeatFault):
    def __init__(self, seat: str, lane: int) -> None:
        super().__init__(seat, f"sent an illegal, missing or unasked-for action in lane {lane}")
        self.args = seat, lane
        self.lane = lane


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean X?" for the closest of `choices` to `word`, or ""."""
    matches = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def replace_unprintable(text: str) -> str:
    """Return untrusted `text` with a space for each unprintable character, such as a newline."""
    return "".join(character if character.isprintable() else " " for character in text)


def check_format(version: object, source: object, max_version: int = FORMAT) -> int:
    """Return `version`, the format of the file `source`. Raises BadInput if it is unsupported."""
    if type(version) is not int or not 1 <= version <= max_version:
        raise BadInput(
            f"{source} has format {version!r}, and this Memefield reads formats 1 to "
            f"{max_version}; if a newer release wrote it, upgrade"
        )
    return version


def explain_disk_full(error: OSError, path: Path | None = None) -> OSError:
    """Return a DiskFull for `path` if `error` is a lack of space, and otherwise `error`."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFull(error.errno, error.strerror, path or error.filename)
    return error


@contextmanager
def translate_disk_full(path: Path | None) -> Iterator[None]:
    """Raise a lack of space in the block as a DiskFull. A failed `write` names no path itself."""
    try:
        yield
    except OSError as error:
        raise explain_disk_full(error, path) from error.__cause__


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """Turn an expected exception in the block into one line on stderr and an exit status."""
    try:
        with translate_disk_full(None):
            yield
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except (RunFailed, OSError) as error:
        print(f"failed: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "interrupted", file=sys.stderr)
        sys.exit(130)
