"""The Unix socket by which a user's actors reach that user's world on the same host.

It is not encrypted, so it lies in a directory that only the user can enter. Its name is a hash of
the ticket and the network namespace, so that an actor which is meant to cross a tunnel or a
simulated network does not find it. Without it, actors connect over TCP.
"""

import os
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import zmq

from broker.filesystem.paths import is_private_directory
from broker.network.ticket import Ticket

_NETWORK_NAMESPACE = Path("/proc/self/ns/net")  # only on Linux


def get_local_socket_path(ticket: Ticket, creates_directory: bool = False) -> Path | None:
    """Return the socket's path, or None if there is no private directory that fits one."""
    with suppress(OSError):
        directory = Path(tempfile.gettempdir(), f"memefield-sockets-{os.getuid()}")
        if creates_directory:
            directory.mkdir(mode=0o700, exist_ok=True)
        namespace = _NETWORK_NAMESPACE.stat().st_ino if _NETWORK_NAMESPACE.exists() else None
        path = directory / sha256(repr((*ticket, namespace)).encode()).hexdigest()[:24]
        is_valid = str(path).isascii() and len(str(path)) <= zmq.IPC_PATH_MAX_LEN
        if is_valid and is_private_directory(directory):
            return path
    return None


def remove_local_socket(ticket: Ticket) -> None:
    if path := get_local_socket_path(ticket):
        path.unlink(missing_ok=True)
