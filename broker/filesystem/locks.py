"""Exclusive locks on a file or a directory, on any file system.

`filelock` does not give the same guarantees. It locks a separate file and not the directory itself,
so it would not exclude an earlier release, which calls flock on the directory. It also falls back
only if flock fails with ENOSYS, and NFS reports ENOLCK or EBADF.
"""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from broker.errors import BadInput


@contextmanager
def lock_path(path: Path, error_message: str) -> Iterator[None]:
    """Lock `path` for the block. Raises BadInput with `error_message` if it is already locked."""
    with ExitStack() as stack:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(error_message) from None
        except OSError:  # Lustre and NFS may have no flock, or none for a directory
            stack.enter_context(_lock_with_symlink(path.resolve(), error_message))
        yield


@contextmanager
def _lock_with_symlink(path: Path, error_message: str) -> Iterator[None]:
    """Lock `path` with a symlink to PID@HOST, which every file system creates atomically.

    A stale lock is removed if its owner was a process on this host.
    """
    symlink, local_host = path.with_name(f".{path.name}.lock"), socket.gethostname()
    while True:
        with suppress(FileExistsError):
            symlink.symlink_to(f"{os.getpid()}@{local_host}")
            break
        with suppress(FileNotFoundError):
            pid, _, host = str(symlink.readlink()).partition("@")
            if host != local_host or _is_running(int(pid)):
                raise BadInput(
                    f"{error_message}, as process {pid} on {host}; if not, delete {symlink}"
                )
            symlink.unlink()
    try:
        yield
    finally:
        symlink.unlink(missing_ok=True)


def _is_running(pid: int) -> bool:
    try:
        with suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
