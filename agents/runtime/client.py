"""A seat's connection: join a world over a socket, and answer its frames until `bye`."""

import json
import os
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import trio

from agents.runtime.session import ActorSession
from broker.errors import BadInput, Malformed, RunFailed, replace_unprintable
from broker.message import SETUP_TICK, Frame, decode_frame, encode_frame
from broker.network.connecting import connect_to_world
from broker.network.sockets import ActorSocket
from broker.network.ticket import Ticket
from broker.process.event_logging import MAX_EVENT_BYTES, Event, get_recorder, log
from broker.process.parent_monitor import LAUNCH_VARIABLE
from broker.process.signals import delay_termination
from broker.protocol.fragmentation import PIECE, FrameAssembler
from broker.version import RELEASE
from world.user_code.tracebacks import print_user_traceback

# Compose, systemd and batch systems signal a world and its actors together, and the world needs
# its actors for a last checkpoint. The world waits 3 s; Docker sends SIGKILL after 10 s.
_TERMINATION_SECONDS = 5
# A launcher's world listens before its ticket exists, so an address that fails is wrong.
_LAUNCHED_UNREACHABLE_SECONDS = 5


async def play(
    session: ActorSession,
    name: str,
    ticket: Path,
    custom: bool,
    timeout: float,
    is_manual: bool = False,
    **hello_fields: Any,
) -> None:
    """`name` is a seat or a role. Wait up to `timeout` seconds for the ticket and its world.

    `is_manual` is true unless a launcher started this actor. `hello_fields` go into the hello.
    """
    with closing(SeatClient(session, name, is_manual)) as client:
        frame = await client.join(ticket, timeout, custom=custom, **hello_fields)
        with delay_termination(_TERMINATION_SECONDS):
            while client.answer(frame):
                frame = client.poll_frame() or await client.receive_frame()


def play_outside_trio(
    session: ActorSession,
    name: str,
    ticket: Path,
    custom: bool,
    timeout: float,
    is_manual: bool,
    **hello_fields: Any,
) -> None:
    """As `play`, for the user's code, which may run its own event loop. trio only does I/O."""
    with closing(SeatClient(session, name, is_manual)) as client:
        frame = trio.run(partial(client.join, ticket, timeout, custom=custom, **hello_fields))
        with delay_termination(_TERMINATION_SECONDS):
            while client.answer(frame):
                frame = client.poll_frame() or trio.run(client.receive_frame)


class SeatClient:
    _socket: ActorSocket

    def __init__(self, session: ActorSession, name: str, is_manual: bool) -> None:
        self._session = session
        self._is_manual = is_manual
        self._identity = {"seat": name}
        self._tick = SETUP_TICK
        self._pieces = FrameAssembler()
        self._events: deque[Event] = deque(maxlen=1000)  # for the world, from any thread
        self._recorder = get_recorder()
        self._recorder.context = lambda: {"process": "actor", **self._identity, "tick": self._tick}
        self._recorder.sinks.append(self._events.append)

    async def join(self, ticket_path: Path, timeout: float, **hello_fields: Any) -> Frame:
        """Connect to the world, request a seat, and return the first frame to answer."""
        deadline = trio.current_time() + timeout
        if not ticket_path.exists():
            log.info("waiting for the ticket", path=str(ticket_path))
        while not ticket_path.exists() and trio.current_time() < deadline:
            await trio.sleep(0.02)
        hello = {
            "seat": self._identity["seat"],
            "release": RELEASE,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "launch": os.environ.get(LAUNCH_VARIABLE, ""),
            "pieces": True,
            "seated": self._is_manual,
            **hello_fields,
        }
        ticket = Ticket.read(ticket_path)
        log.info("joining", world=ticket.endpoint)
        unreachable_timeout = inf if self._is_manual else _LAUNCHED_UNREACHABLE_SECONDS
        self._socket = await connect_to_world(ticket, deadline, unreachable_timeout)
        self._socket.send(encode_frame(Frame(0, SETUP_TICK, -1, "hello", (), hello)))
        frame = await self.receive_frame()
        if frame.cue == "seated":
            self._identity = {"seat": frame.body["seat"]}
            _print_seat(frame.body["seat"], frame.body["empty"])
            frame = await self.receive_frame()
        if frame.cue == "refused":
            raise BadInput(f"the world refused: {frame.body}")
        if frame.cue == "welcome":
            self._identity = {"run": frame.body["run"], "seat": frame.body["seat"]}
        return frame

    async def receive_frame(self) -> Frame:
        try:
            while not (frame := self._decode_frame(await self._socket.receive())):
                pass  # it was a piece of a frame
        except ConnectionError as error:
            location = f"{self._identity['seat']} at tick {max(self._tick, 0)}"
            raise RunFailed(f"{location}: {error}") from None
        return frame

    def poll_frame(self) -> Frame | None:
        """Return the next frame if it has arrived, without waiting."""
        return self._decode_frame(self._socket.receive_now())

    def _decode_frame(self, data: bytes | None) -> Frame | None:
        if not data:
            return None
        try:
            frame = decode_frame(data)
            return frame if frame.cue != PIECE else self._decode_frame(self._pieces.add(frame))
        except Malformed as error:
            raise RunFailed(f"{self._identity['seat']}: the world {error}") from None

    def answer(self, frame: Frame) -> bool:
        """Reply to `frame`. Return False once the run is complete."""
        if frame.cue == "bye" and frame.body is None:
            return False
        if frame.cue == "bye":
            raise RunFailed(f"{self._identity['seat']}: the run ended early: {frame.body}")
        if frame.cue == "refused":
            raise RunFailed(f"the world refused: {frame.body}")
        self._tick = frame.tick
        try:
            reply = encode_frame(self._session.answer(frame))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            reply = encode_frame(
                frame._replace(cue="failed", messages=(), body=replace_unprintable(reason))
            )
            self._send_events()
            self._socket.send(reply)
            if self._is_manual and frame.cue == "welcome":  # the world frees the seat, and waits
                is_explained = isinstance(error, BadInput | RunFailed)
                reason = str(error) if is_explained else print_user_traceback(error)
                raise BadInput(f"cannot play {self._identity['seat']}: {reason}") from None
            raise
        if self._events:
            self._send_events()
        self._socket.send(reply)
        return True

    def _send_events(self) -> None:
        while self._events:
            event = self._events.popleft()
            if len(text := json.dumps(event)) > MAX_EVENT_BYTES:
                text = json.dumps({key: str(event[key])[:1000] for key in ("level", "event")})
            self._socket.send(encode_frame(Frame(0, self._tick, -1, "event", (), text)))

    def close(self) -> None:
        self._recorder.sinks.remove(self._events.append)
        if hasattr(self, "_socket"):
            self._socket.close()


def _print_seat(seat: str, empty_seats: Sequence[str]) -> None:
    waiting = f" The world is waiting for {', '.join(empty_seats)}." if empty_seats else ""
    print(f"Seated as {seat}.{waiting}", flush=True)
