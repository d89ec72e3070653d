"""Prints the traceback of an exception in user code, filtered to the user's frames."""

import os
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

from broker.process.import_conflicts import PACKAGES, ROOT

_INTERNAL_PATH_PREFIXES = (
    *(f"{ROOT / package}{os.sep}" for package in PACKAGES),
    "<frozen importlib",
    str(Path(os.__file__).with_name("importlib")),
    contextmanager.__code__.co_filename,
)


def print_user_traceback(error: BaseException) -> str:
    """Print the traceback of `error`, and return a one-line summary.

    Memefield's frames are omitted, unless there are no others.
    """
    report = traceback.TracebackException.from_exception(error)
    user_frames = [
        frame for frame in report.stack if not frame.filename.startswith(_INTERNAL_PATH_PREFIXES)
    ]
    if user_frames or isinstance(error, SyntaxError):
        report.stack[:] = user_frames
    sys.stderr.write("".join(report.format()))
    summary = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    return (
        f"{summary} ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})"
        if user_frames
        else summary
    )


def report_user_error(source_name: str, error: BaseException) -> str:
    """Print the traceback of an `error` that `source_name` raised, and return an error message."""
    *_, (last_frame, _) = traceback.walk_tb(error.__traceback__)
    if last_frame.f_globals.get("__name__") in ("bdb", "pdb"):
        return f"{source_name}: the debugger was quit"
    return f"{source_name} raised {print_user_traceback(error)}"
