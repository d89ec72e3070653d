"""Detects the exit of the parent process: the child's stdin pipe closes, however it exits."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

# A launcher sets this to a unique ID for each start of a child. An actor's hello repeats it,
# because a process ID is not unique across hosts.
LAUNCH_VARIABLE = "MEMEFIELD_LAUNCH"


class _DisabledStdin(io.TextIOBase):
    def read(self, size: int | None = -1) -> NoReturn:
        raise EOFError("a launched process has no terminal to read from; run with --in-process")

    readline = read

    def fileno(self) -> int:
        return 0


def monitor_parent(on_close: Callable[[str], object]) -> None:
    """Call `on_close` from another thread once stdin closes, with the text that the parent wrote.

    stdin is replaced, so that user code and its subprocesses cannot block on the parent's pipe.
    """
    parent_pipe, null_descriptor = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    sys.stdin = _DisabledStdin()

    def wait_for_close() -> None:
        data = b"".join(iter(lambda: os.read(parent_pipe, 4096), b""))
        on_close(data.decode(errors="replace"))

    threading.Thread(target=wait_for_close, daemon=True).start()


def has_parent_monitor() -> bool:
    """Return whether `monitor_parent` has been called, as it is in every launched process."""
    return isinstance(sys.stdin, _DisabledStdin)


def exit_immediately(_: str = "") -> NoReturn:
    """Exit without cleanup. A process group leader, such as a launcher's child, kills its group."""
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
