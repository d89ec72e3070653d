"""Connects an actor to its world, and reports the cause of each failed attempt.

libzmq retries silently, whatever the cause. So a plain TCP connection first probes for the address
at which a ZeroMQ server answers.
"""

import os
import socket
from contextlib import ExitStack
from math import inf
from pathlib import Path
from typing import Any

import trio

from broker.errors import BadInput, RunFailed
from broker.network.addresses import format_address
from broker.network.local_socket import get_local_socket_path
from broker.network.sockets import ActorSocket
from broker.network.ticket import Ticket
from broker.process.event_logging import log

_RETRY_SECONDS = 0.2
_CONNECT_SECONDS = 5
_HANDSHAKE_SECONDS = 10  # less than the 30 s after which the world would disconnect
_MAX_REFUSALS = 3  # in a row; a world that is just ending causes one
_ZMTP_SIGNATURE = b"\xff"  # the first byte that a ZeroMQ server sends


class WorldUnreachable(RunFailed):
    """No connection to the world was made in the time allowed."""


class _AttemptFailed(Exception):
    """One connection attempt failed. The message is the cause."""


class _ServerBusy(_AttemptFailed):
    """The address works, and the server is suspended or still loading."""


class _HandshakeRefused(_AttemptFailed):
    pass


async def connect_to_world(
    ticket: Ticket, deadline: float, unreachable_timeout: float = inf
) -> ActorSocket:
    """Return a socket that has completed its handshake. Each new cause of a retry is logged.

    Raises BadInput if the server refuses `ticket`. Raises WorldUnreachable once `deadline`, by
    trio's clock, has passed, or the address has not worked for `unreachable_timeout` seconds.
    """
    start_time = reached_time = trio.current_time()
    refusal_count, logged_causes = 0, set()
    while True:
        try:
            return await _connect(ticket)
        except _AttemptFailed as error:
            failure, cause, now = error, str(error), trio.current_time()
        refusal_count = refusal_count + 1 if isinstance(failure, _HandshakeRefused) else 0
        if refusal_count == _MAX_REFUSALS:
            raise BadInput(
                f"the world at {ticket.endpoint} refused this ticket, which may be from another "
                "run; copy ticket.json from the run directory again"
            )
        if isinstance(failure, _ServerBusy):
            reached_time = now
        if not refusal_count:
            if now >= min(deadline, reached_time + unreachable_timeout):
                raise WorldUnreachable(
                    f"no world answered at {ticket.endpoint} in {now - start_time:.0f} s: {cause}"
                )
            if cause not in logged_causes:
                logged_causes.add(cause)
                log.info("waiting for the world", reason=cause)
        await trio.sleep(_RETRY_SECONDS)


async def _connect(ticket: Ticket) -> ActorSocket:
    local_path = await _find_local_server(ticket)
    address = str(local_path or await _find_server(*ticket.get_address()))
    with ExitStack() as stack:
        connection = ActorSocket(ticket._replace(endpoint=f"tcp://{address}"), local_path)
        stack.callback(connection.close)
        with trio.move_on_after(_HANDSHAKE_SECONDS):
            if not await connection.wait_for_handshake():
                raise _HandshakeRefused
            stack.pop_all()
            return connection
    raise _ServerBusy(f"{address} has not finished the handshake; the world may still be loading")


async def _find_local_server(ticket: Ticket) -> Path | None:
    """Return the path of the Unix socket of the ticket's world, if that world listens on it."""
    path = get_local_socket_path(ticket)
    is_listening = path and not await _probe_server(socket.AF_UNIX, str(path), str(path))
    return path if is_listening else None


async def _find_server(host: str, port: int) -> str:
    """Return, as IP:PORT, the first of the addresses of `host` at which a ZeroMQ server answers."""
    try:
        results = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise _AttemptFailed(
            f"the host name {host} does not resolve on {socket.gethostname()} ({error}); "
            "if it is wrong, advertise another"
        ) from None
    failures = []
    for family, *_, socket_address in results:
        ip, _ = socket.getnameinfo(socket_address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)
        address = format_address(ip, port)
        if not (failure := await _probe_server(family, socket_address, address)):
            return address
        failures.append(failure)
    is_busy = any(isinstance(failure, _ServerBusy) for failure in failures)
    raise (_ServerBusy if is_busy else _AttemptFailed)("; ".join(sorted(map(str, failures))))


async def _probe_server(family: int, socket_address: Any, address: str) -> _AttemptFailed | None:
    """Return None if a ZeroMQ server greets a TCP connection, and otherwise the failure."""
    timeout_failure = _AttemptFailed(
        f"connecting to {address} timed out; a firewall may block the port"
    )
    try:
        with trio.socket.socket(family) as probe, trio.move_on_after(_CONNECT_SECONDS):
            await probe.connect(socket_address)
            timeout_failure = _ServerBusy(f"{address} accepts connections but sends nothing")
            if await probe.recv(1) == _ZMTP_SIGNATURE:
                return None
            return _AttemptFailed(f"{address} accepts connections but is not a world server")
    except OSError as error:
        return _AttemptFailed(f"cannot connect to {address}: {os.strerror(error.errno or 0)}")
    return timeout_failure
