"""The server's connections to its actors: handshakes, the exchange of a round, and timeouts.

A lost actor is detected here, and raises SeatLost: in `_send` if its peer has disconnected, and in
`_check_timeouts` if its reply is overdue.
"""

from collections.abc import Callable
from time import monotonic
from typing import Any

from broker.errors import Malformed, RunFailed, SeatFault, replace_unprintable
from broker.message import SETUP_TICK, WORLD, Frame, decode_frame, encode_frame
from broker.network.sockets import MAX_PLAINTEXT_BYTES, Peer, WorldSocket
from broker.process.event_logging import log, record_peer_event
from broker.protocol.fragmentation import PIECE, PIECE_BYTES, FrameAssembler, split_frame
from world.config.plan import Plan
from world.protocol.launcher_events import ActorSeated, Notify
from world.protocol.round_trips import RoundTrips
from world.server.seat_registry import SeatRegistry, SeatTaken, sanitize_line
from world.simulation.clock import MISSED, OVERDUE, SESSION_ROUND, SKIPPED, Replies, Round

_PING_SECONDS = 0.2
_SUSPENSION_SECONDS = 1  # a ping that is later than this shows that this process was suspended
_CONTROL_CUES = frozenset((PIECE, "event", "failed"))  # frames from an actor that are not replies
_MAX_FAILURE_LENGTH = 2000  # characters that are shown of an actor's exception
# After a reply timeout, the suggested one is ten times as long, within these bounds. The upper
# bound is the highest valid `clock.patience_seconds`.
_MIN_SUGGESTED_TIMEOUT, _MAX_SUGGESTED_TIMEOUT = 600, 1e6


class SeatLost(SeatFault):
    """An actor disconnected or timed out. Unlike a protocol violation, this may be transient."""


class ActorFailed(RunFailed):
    """An actor has reported an exception."""

    def __init__(self, seat: str, description: str) -> None:
        super().__init__(f"{seat} failed: {description}")
        self.seat = seat


class Connections:
    def __init__(
        self, socket: WorldSocket, plan: Plan, on_wait: Callable[[], None], notify: Notify
    ) -> None:
        """`on_wait` is called several times a second while a round's replies are overdue."""
        self.epoch = 0
        self.seat_registry = SeatRegistry(plan)
        self.pending_headers: dict[str, tuple[Any, ...]] = {}  # by seat, the unanswered header
        self.wait_seconds = dict.fromkeys(plan.seats, 0.0)  # by seat
        self.round_trips = RoundTrips()  # replaced by that of each new Run
        self._socket = socket
        self._plan = plan
        self._on_wait = on_wait
        self._notify = notify
        self._sent_at: dict[str, float] = {}
        self._timeout_reset_at: dict[str, float] = {}  # restarts the timeout, if after `_sent_at`
        self._missed_headers: dict[str, tuple[Any, ...]] = {}  # of frames past their deadline
        self._overdue_replies: dict[str, Frame] = {}  # held until the next tick begins
        self._pieces: dict[str, FrameAssembler] = {}
        self._next_ping_time = 0.0
        self._deferred_hello: tuple[Peer, Frame] | None = None  # for a seat just lost

    async def receive_hello(self) -> None:
        """Handle one hello, or return when a ping is due. For use while the clock is stopped."""
        if deferred_hello := self._deferred_hello:
            self._deferred_hello = None
            self._handle_hello(*deferred_hello)
        else:
            await self._receive(self._next_ping_time)
        if monotonic() >= self._next_ping_time:
            self._ping_peers()

    async def exchange(self, round_: Round) -> Replies:
        """Send each seat its frame, and return the replies. Raise SeatFault for a failed seat."""
        tick, round_number, cue, messages_by_seat, bodies = round_
        if cue == OVERDUE:
            overdue_replies, self._overdue_replies = self._overdue_replies, {}
            return overdue_replies
        clock, pending_headers = self._plan.clock, self.pending_headers
        header = self.epoch, tick, round_number, cue
        is_paced = clock.deadline_ms > 0 and tick > SETUP_TICK and round_number >= 0
        # Actors compile in the welcome and pretrain in the setup, so neither has a timeout.
        is_timeout_disabled = cue == "welcome" or tick == SETUP_TICK
        replies: dict[str, Frame | str] = {}
        start_time = now = monotonic()
        for seat, messages in messages_by_seat.items():
            if is_paced and (seat in pending_headers or seat in self._overdue_replies):
                replies[seat] = SKIPPED
                continue
            self._send(seat, encode_frame((*header, messages, bodies.get(seat))))
            pending_headers[seat], self._sent_at[seat] = header, now
            self.round_trips.record_request(seat, cue, now)

        deadline = now + clock.deadline_ms / 1000 if is_paced else float("inf")
        # A skipped seat is awaited too, so that it can catch up, unless it is only a teacher.
        awaited_seats = (
            messages_by_seat.keys() - replies.keys()
            if replies and cue == "answer"
            else messages_by_seat
        )
        while not pending_headers.keys().isdisjoint(awaited_seats) and now < deadline:
            received = await self._receive(min(deadline, self._next_ping_time))
            now = monotonic()
            if received and self._record_reply(*received, now) and received[1][:4] == header:
                replies[received[0]] = received[1]
            # Also when replies are prompt, to detect the loss of a seat that is sent nothing.
            if now >= self._next_ping_time:
                self._check_timeouts(
                    now, is_timeout_disabled, should_report_wait=now - start_time >= _PING_SECONDS
                )
        if len(replies) == len(messages_by_seat):
            return replies
        self._missed_headers |= dict.fromkeys(messages_by_seat.keys() - replies.keys(), header)
        return dict.fromkeys(messages_by_seat, MISSED) | replies

    async def wait_until(self, end_time: float, is_stopping: Callable[[], bool]) -> None:
        """Wait between two ticks until the monotonic `end_time`, and record late replies."""
        while monotonic() < end_time and not is_stopping():
            received = await self._receive(min(end_time, self._next_ping_time))
            now = monotonic()
            if received:
                self._record_reply(*received, now)
            if now >= self._next_ping_time:
                self._check_timeouts(now, is_timeout_disabled=False, should_report_wait=False)

    def _record_reply(self, seat: str, frame: Frame, now: float) -> bool:
        """Record `frame`, and return whether it replies to the last frame sent to `seat`."""
        header = frame[:4]
        if self._missed_headers and header == self._missed_headers.get(seat):
            del self._missed_headers[seat]
            has_measures = type(frame.body) is dict and "measures" in frame.body
            if has_measures or any(message.receiver != WORLD for message in frame.messages):
                self._overdue_replies[seat] = frame
        if header != self.pending_headers.get(seat):
            return False
        del self.pending_headers[seat]
        self.wait_seconds[seat] += now - self._sent_at[seat]
        self.round_trips.record_reply(seat, frame, now)
        return True

    def _check_timeouts(
        self, now: float, is_timeout_disabled: bool, should_report_wait: bool
    ) -> None:
        """Raise SeatLost for a seat that has exceeded the reply timeout or has disconnected."""
        timeout, ping_delay = self._plan.clock.patience_seconds, now - self._next_ping_time
        for seat in self.pending_headers:
            wait_start = max(self._sent_at[seat], self._timeout_reset_at.get(seat, 0))
            if ping_delay > _SUSPENSION_SECONDS:  # the whole job may have been suspended
                wait_start = self._timeout_reset_at[seat] = min(wait_start + ping_delay, now)
            if not is_timeout_disabled and now - wait_start > timeout:
                reason = f"did not answer in {timeout:g} s (clock.patience_seconds)"
                suggested = min(max(10 * timeout, _MIN_SUGGESTED_TIMEOUT), _MAX_SUGGESTED_TIMEOUT)
                raise SeatLost(seat, reason, ["--set", f"clock.patience_seconds={suggested:g}"])
        self._ping_peers()
        if should_report_wait:
            self._on_wait()

    def _ping_peers(self) -> None:
        """Send each peer an empty frame, which actors ignore.

        ZeroMQ identifies a disconnected peer only when a send to it fails.
        """
        for seat in self.seat_registry.peers:
            self._send(seat, b"")
        self._next_ping_time = monotonic() + _PING_SECONDS

    def _send(self, seat: str, data: bytes) -> None:
        peer = self.seat_registry.peers[seat]
        if len(data) <= PIECE_BYTES:
            is_sent = self._socket.send(peer, data)
        elif self.seat_registry.accepts_pieces[seat]:
            is_sent = all(self._socket.send(peer, piece) for piece in split_frame(data))
        elif len(data) <= MAX_PLAINTEXT_BYTES:
            is_sent = self._socket.send(peer, data)
        else:
            raise RunFailed(
                f"a frame of {len(data):,} bytes is too large for {seat}, which takes no pieces; "
                f"expected at most {MAX_PLAINTEXT_BYTES:,}"
            )
        if not is_sent:
            raise SeatLost(seat, "was lost: its process ended, stopped or was cut off")

    async def _receive(self, deadline: float) -> tuple[str, Frame] | None:
        """Return (seat, reply), or None after the deadline or a frame that is not a reply."""
        received = await self._socket.receive(deadline)
        if received is None:
            return None
        peer, data = received
        seat = self.seat_registry.seats_by_peer.get(peer)
        try:
            frame = decode_frame(data)
        except Malformed as error:
            if seat is not None:
                raise SeatFault(seat, str(error)) from None
            self._refuse_peer(peer, error)
            return None
        if seat is None:
            self._handle_hello(peer, frame)
            return None
        return (
            self._handle_control_frame(seat, frame) if frame.cue in _CONTROL_CUES else (seat, frame)
        )

    def _handle_control_frame(self, seat: str, frame: Frame) -> tuple[str, Frame] | None:
        """Handle a piece, event or failure. Return (seat, reply) if a piece completes a reply."""
        if frame.cue == PIECE:
            self._timeout_reset_at[seat] = monotonic()
            try:
                if not (data := self._pieces[seat].add(frame)):
                    return None
                frame = decode_frame(data)
            except Malformed as error:
                raise SeatFault(seat, str(error)) from None
        if frame.cue == "failed":
            raise ActorFailed(seat, sanitize_line(frame.body, _MAX_FAILURE_LENGTH))
        if frame.cue == "event":
            context = {
                "host": self.seat_registry.actors[seat]["host"],
                "process": "actor",
                "seat": seat,
            }
            record_peer_event(frame.body, context | {"tick": frame.tick})
            return None
        return seat, frame

    def _handle_hello(self, peer: Peer, hello: Frame) -> None:
        try:
            seat = self.seat_registry.assign_seat(peer, hello)
        except SeatTaken as error:
            self._deferred_hello = peer, hello
            self._ping_peers()  # raises SeatLost if the seat's current actor has just exited
            self._deferred_hello = None
            self._refuse_peer(peer, error)
        except Malformed as error:
            self._refuse_peer(peer, error)
        else:
            self._pieces[seat] = FrameAssembler()
            self._notify(ActorSeated(seat, self.seat_registry.launch_ids[seat]))
            if hello.body.get("seated") is True:
                self._send_notification(
                    peer, "seated", {"seat": seat, "empty": self.seat_registry.list_empty_seats()}
                )

    def _refuse_peer(self, peer: Peer, error: Malformed) -> None:
        log.warning("refused an actor", reason=str(error))
        self._dismiss_peer(peer, "refused", f"this actor {error}")

    def evict_seat(self, seat: str, reason: str) -> None:
        """Free `seat` and begin a new epoch, so that replies to all earlier frames are ignored."""
        self._dismiss_peer(self.seat_registry.release_seat(seat), "refused", reason)
        for by_seat in (self.pending_headers, self._missed_headers, self._overdue_replies):
            by_seat.clear()
        self.epoch += 1

    def dismiss_all(self, error: str | None) -> None:
        for peer in self.seat_registry.peers.values():
            self._dismiss_peer(peer, "bye", error)

    def _dismiss_peer(self, peer: Peer, cue: str, reason: str | None) -> None:
        self._send_notification(
            peer, cue, reason and replace_unprintable(reason)
        )  # a path may not be valid UTF-8

    def _send_notification(self, peer: Peer, cue: str, body: Any) -> None:
        """Send a frame that expects no reply."""
        self._socket.send(
            peer, encode_frame(Frame(self.epoch, SETUP_TICK, SESSION_ROUND, cue, (), body))
        )
