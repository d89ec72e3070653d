"""ZeroMQ on trio: the world's ROUTER and an actor's DEALER, over CURVE or a Unix socket."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import trio
import zmq
import zmq.backend
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from broker.errors import BadInput
from broker.message import MAX_FRAME_BYTES
from broker.network.addresses import format_address, is_ipv6, resolve_bind_host
from broker.network.local_socket import get_local_socket_path
from broker.network.server_keys import ServerKeys
from broker.network.ticket import Ticket
from broker.protocol.fragmentation import PIECE_BYTES, split_frame

# pyzmq's enums are slow to look up and combine.
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_NOBLOCK, _MORE_NOBLOCK = int(zmq.NOBLOCK), int(zmq.SNDMORE | zmq.NOBLOCK)
_send = zmq.backend.Socket.send  # without the Python wrapper, whose options we do not use
_YIELD_SECONDS = 0.1  # between passes of trio's scheduler, while frames keep arriving
_WORLD_SILENCE_SECONDS = 60
_RECONNECT_MS = 100
_MONITOR_ENDPOINT = "inproc://monitor"
_LOCAL_DOMAIN = b"local"  # the ZAP domain of the Unix socket
_MONITORED_EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
)
MAX_PLAINTEXT_BYTES = MAX_FRAME_BYTES - 64  # encryption adds a few bytes


class _Receiver:
    """Receives with a short blocking call first, as waking through trio would dominate a tick."""

    def __init__(self, socket: zmq.Socket, silence_seconds: float, block_ms: int) -> None:
        self._socket = socket
        self._next_yield_time = 0.0
        socket.rcvtimeo = block_ms
        socket.linger = 1000
        socket.maxmsgsize = MAX_FRAME_BYTES
        # A heartbeat on a full queue aborts libzmq 4.3.5; one frame a round bounds it instead.
        socket.rcvhwm = socket.sndhwm = 0
        socket.heartbeat_ivl = 1000
        socket.heartbeat_timeout = int(1000 * silence_seconds)

    async def receive(self, deadline: float) -> bytes | None:
        """Return the next part of a message, or None at the monotonic time `deadline`."""
        if monotonic() > self._next_yield_time:
            await trio.lowlevel.checkpoint()
            self._next_yield_time = monotonic() + _YIELD_SECONDS
        try:
            return self._socket.recv()
        except zmq.Again:
            with trio.move_on_after(max(deadline - monotonic(), 0)):
                await _wait_readable(self._socket)
                return self._socket.recv()
        return None


async def _wait_readable(socket: zmq.Socket) -> None:
    # The descriptor is edge-triggered, so ask the socket itself before every wait.
    while not socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
        await trio.lowlevel.wait_readable(socket.fileno())


# The routing ID, which the client chooses and so is untrusted, and the server's connection ID.
type Peer = tuple[bytes, str]


class WorldSocket:
    """The world's ROUTER socket. It accepts only peers that have the keys in its ticket."""

    def __init__(self, keys: ServerKeys, silence_seconds: float, paced: bool) -> None:
        self._context = zmq.Context()
        self._local_path: Path | None = None
        self._zap_socket = self._context.socket(zmq.REP)
        self._zap_socket.bind("inproc://zeromq.zap.01")
        self._socket = socket = self._context.socket(zmq.ROUTER)
        self._receiver = _Receiver(socket, silence_seconds, block_ms=1 if paced else 10)
        socket.curve_secretkey = keys.world_key.encode()
        socket.curve_server = True
        socket.zap_domain = b"memefield"
        socket.zap_enforce_domain = True
        socket.router_mandatory = True
        try:
            host = resolve_bind_host(keys.host)
            socket.ipv6 = is_ipv6(host)
            socket.bind(f"tcp://{format_address(host, keys.port)}")
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            self.close()
            address = format_address(keys.host, keys.port)
            raise BadInput(f"cannot listen on {address}: {error}; give another --bind") from None
        port = socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        self.keys = keys._replace(port=int(port))

    def listen_locally(self) -> None:
        """Also accept this user's actors on a Unix socket, which costs less for each frame."""
        if path := get_local_socket_path(self.keys.create_ticket(), creates_directory=True):
            # A listener keeps the options that it was bound with, so TCP still requires CURVE.
            self._socket.curve_server, self._socket.zap_domain = False, _LOCAL_DOMAIN
            with suppress(zmq.ZMQError):  # some file systems hold no sockets
                self._socket.bind(f"ipc://{path}")
                self._local_path = path

    async def authenticate_peers(self) -> None:
        """Answer ZAP requests for ever. CURVE alone accepts any client with the server's key."""
        expected_credentials = [b"CURVE", z85.decode(self.keys.create_ticket().public_key)]
        for connection_id in count():
            await _wait_readable(self._zap_socket)
            version, request_id, domain, _, _, *credentials = self._zap_socket.recv_multipart()
            is_allowed = domain == _LOCAL_DOMAIN or credentials == expected_credentials
            status = b"200" if is_allowed else b"400"
            self._zap_socket.send_multipart(
                [version, request_id, status, b"", b"%d" % connection_id, b""]
            )

    async def receive(self, deadline: float) -> tuple[Peer, bytes] | None:
        """Return the next (peer, encoded frame), or None at the monotonic time `deadline`.

        A multipart message is returned as an empty frame, which is malformed.
        """
        routing_id = await self._receiver.receive(deadline)
        if routing_id is None:
            return None
        part: Any = self._socket.recv(0, False)  # not copied, so that it keeps its properties
        peer = routing_id, part.get(b"User-Id")
        if not part.more:
            return peer, part.bytes
        while self._socket.recv(copy=False).more:
            pass
        return peer, b""

    def send(self, peer: Peer, data: bytes) -> bool:
        """Queue the encoded frame `data`. Return False if `peer` has disconnected."""
        try:
            _send(self._socket, peer[0], _MORE_NOBLOCK)
            _send(self._socket, data, _NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            return False
        return True

    def close(self) -> None:
        self._context.destroy()
        if self._local_path:
            self._local_path.unlink(missing_ok=True)


class ActorSocket:
    """An actor's DEALER socket. A disconnect is final: a reconnect would lose frames silently."""

    def __init__(self, ticket: Ticket, local_path: Path | None = None) -> None:
        """Connect to the Unix socket at `local_path` if given, and otherwise as `ticket` says."""
        self._context = zmq.Context()
        self._socket = socket = self._context.socket(zmq.DEALER)
        self._receiver = _Receiver(socket, _WORLD_SILENCE_SECONDS, block_ms=10)
        socket.monitor(_MONITOR_ENDPOINT, _MONITORED_EVENTS)
        self._monitor = self._context.socket(zmq.PAIR)
        # No event is read while the actor is busy, and a full queue blocks libzmq's I/O thread.
        self._monitor.rcvhwm = 0
        self._monitor.connect(_MONITOR_ENDPOINT)
        self._is_connected = self._is_lost = False
        socket.reconnect_ivl = _RECONNECT_MS
        if local_path:
            socket.connect(f"ipc://{local_path}")
            return
        socket.ipv6 = is_ipv6(ticket.get_address()[0])
        socket.curve_serverkey = ticket.server_key.encode()
        socket.curve_publickey = ticket.public_key.encode()
        socket.curve_secretkey = ticket.secret_key.encode()
        try:
            socket.connect(ticket.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise BadInput(
                f"the ticket's endpoint {ticket.endpoint} is unusable: {error}"
            ) from None

    async def wait_for_handshake(self) -> bool:
        """Return whether the handshake succeeded, or else the peer refused it or disconnected."""
        await _wait_readable(self._monitor)
        event = recv_monitor_message(self._monitor)["event"]
        self._is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        return self._is_connected

    def send(self, data: bytes) -> None:
        if len(data) <= PIECE_BYTES:
            _send(self._socket, data)
        else:
            for piece in split_frame(data):
                _send(self._socket, piece)

    def receive_now(self) -> bytes | None:
        """Return the next frame, or None after a short blocking wait. It needs no event loop."""
        try:
            return self._socket.recv()
        except zmq.Again:
            return None

    async def receive(self) -> bytes | None:
        """Return the next frame, or None after 0.2 s. Raises ConnectionError once disconnected."""
        data = await self._receiver.receive(monotonic() + 0.2)
        while data is None and self._monitor.poll(0):
            if recv_monitor_message(self._monitor)["event"] == zmq.EVENT_DISCONNECTED:
                self._is_connected, self._is_lost = False, True
        if data is None and self._is_lost:
            if self._socket.poll(50):  # its last frames came with the disconnect
                return self._socket.recv()
            raise ConnectionError("the world server is gone")
        return data

    def close(self) -> None:
        # This comes first, as an event for a closed monitor would block the I/O thread for ever.
        self._socket.disable_monitor()
        self._context.destroy(linger=None if self._is_connected else 0)
