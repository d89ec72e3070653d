"""Supervises a world's actors: one task per seat owns the seat's actor, and restarts a lost one.

The supervisor's only inputs are the world's events and the exits of its child processes.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from math import inf
from time import time
from typing import Any, NamedTuple
from uuid import uuid4

import trio

from broker.process.event_logging import log, show_warning
from deploy.processes.child_process import ChildProcess, describe_exit_status
from world.protocol.launcher_events import (
    ActorLost,
    ActorSeated,
    LauncherEvent,
    Notify,
    RunAborted,
    RunProgress,
    ServerClosing,
    ServerListening,
    WarningLogged,
)

JOIN_TIMEOUT_SECONDS = 120
SHUTDOWN_TIMEOUT_SECONDS = 60  # for a world to write its results
MAX_CONCURRENT_LOGINS = 8  # by default, sshd drops connections beyond 10 pending logins
LOGIN_RETRY_DELAYS = (1, 2, 4, 8, 16)  # seconds
_SSH_ERROR_STATUS = 255
_SUSPENSION_POLL_SECONDS = 0.25
_LOSS_REPORT_MARGIN_SECONDS = 5  # after the silence timeout, for the world's ActorLost to arrive


class SeatLauncher(NamedTuple):
    """How and where to start a seat's actor."""

    start: Callable[[str], Awaitable[ChildProcess]]  # takes the launch id
    host: str = ""  # empty for the local host


class ActorProcess(NamedTuple):
    process: ChildProcess
    launch_id: str


@dataclass
class Exited:
    """The exit of an actor's process. `launch` is its launch id, as in the world's events."""

    launch: str


class ActorFailure(NamedTuple):
    reason: str
    is_restartable: bool = False  # false if the actor caused it, as a restart would fail again
    resume_options: Sequence[str] = ()
    is_login_failure: bool = False


type SeatEvent = ActorSeated | ActorLost | Exited


class Supervisor:
    """Restarts up to `max_restarts` lost actors, and stops the world at any other failure."""

    def __init__(
        self, launchers: Mapping[str, SeatLauncher], max_restarts: int, silence_seconds: float
    ) -> None:
        self.status: dict[str, Any] = {}
        self.failure: ActorFailure | None = None  # the failure that stopped the run
        self.world_error: RunAborted | None = None
        self.stop_requested = trio.Event()  # makes the world checkpoint and exit
        self._launchers = launchers
        self._remaining_restarts = max_restarts
        self._silence_seconds = silence_seconds
        self._event_channels = {
            seat: trio.open_memory_channel[SeatEvent](inf) for seat in launchers
        }
        self._login_semaphore = trio.Semaphore(MAX_CONCURRENT_LOGINS)
        self._listening = trio.Event()
        self._is_closing = False
        self._last_poll_time = self._last_poll_wall_time = inf
        self._last_resume_time = -inf

    async def run(
        self,
        world: ChildProcess,
        read_world_events: Callable[[Notify], Awaitable[None]],
        started_actors: Mapping[str, ActorProcess],
    ) -> None:
        """Supervise the seats until `world` exits, then terminate every actor.

        `started_actors` are already running. The other seats start once the world is listening.
        """
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._poll_for_suspension)
            self._nursery.start_soon(self._stop_world_on_request, world)
            for seat in self._launchers:
                self._nursery.start_soon(self._supervise_seat, seat, started_actors.get(seat))
            async with trio.open_nursery() as reader_nursery:
                reader_nursery.start_soon(read_world_events, self._handle_world_event)
                await world.wait()
                self.stop_requested.set()
                reader_nursery.cancel_scope.deadline = trio.current_time() + 1
            self._nursery.cancel_scope.cancel()

    def _handle_world_event(self, event: LauncherEvent) -> None:
        match event:
            case ServerListening():
                self._listening.set()
            case ActorSeated() | ActorLost():
                self._event_channels[event.seat][0].send_nowait(event)
            case RunProgress():
                self.status = vars(event)
            case WarningLogged():
                show_warning(event.event)
            case ServerClosing():
                self._is_closing = True
            case RunAborted():
                self.world_error = event

    async def _stop_world_on_request(self, world: ChildProcess) -> None:
        await self.stop_requested.wait()
        if self.failure:
            await world.write_stdin(self.failure.reason)
        await world.terminate(SHUTDOWN_TIMEOUT_SECONDS)

    async def _supervise_seat(self, seat: str, actor: ActorProcess | None) -> None:
        """Keep an actor in `seat` until the run stops. `actor` is the first, if already started."""
        host, retry_delays = self._launchers[seat].host, list(LOGIN_RETRY_DELAYS)
        while not self.stop_requested.is_set():
            failure, actor = await self._supervise_actor(seat, actor), None
            reason = f"{seat}{host and f' on {host}'} {failure.reason}"
            if self._is_closing or self.stop_requested.is_set():
                return
            if failure.is_login_failure and retry_delays:
                log.warning("trying a login again", seat=seat, reason=reason)
                await trio.sleep(retry_delays.pop(0))
                continue
            if failure.is_restartable and self._detect_suspension():
                reason = f"{seat} lost its connection while the whole job was suspended"
            elif failure.is_restartable and self._remaining_restarts > 0:
                self._remaining_restarts -= 1
            else:
                self.failure = failure._replace(reason=reason)
                self.stop_requested.set()
                return
            log.warning("restarting an actor", seat=seat, reason=reason)
            retry_delays = list(LOGIN_RETRY_DELAYS)

    async def _supervise_actor(self, seat: str, actor: ActorProcess | None) -> ActorFailure:
        """Start an actor unless `actor` is given, wait until it fails, and terminate it."""
        launcher = self._launchers[seat]
        async with AsyncExitStack() as exit_stack:
            async with self._login_semaphore if launcher.host else nullcontext():
                if actor is None:
                    await self._listening.wait()
                    launch_id = uuid4().hex
                    try:
                        actor = ActorProcess(await launcher.start(launch_id), launch_id)
                    except OSError as error:
                        return ActorFailure(f"could not be started: {error}")
                exit_stack.push_async_callback(self._terminate_actor, actor.process)
                self._nursery.start_soon(self._report_exit, seat, actor)
                if failure := await self._wait_until_seated(seat, actor):
                    return failure
            return await self._wait_until_lost(seat, actor)

    async def _wait_until_seated(self, seat: str, actor: ActorProcess) -> ActorFailure | None:
        """Return None once `actor` is seated, or its failure if it exits or times out first."""
        event = await self._wait_for_event(seat, actor, (ActorSeated, Exited), JOIN_TIMEOUT_SECONDS)
        if event is None:
            return ActorFailure(f"did not join in {JOIN_TIMEOUT_SECONDS} s")
        if isinstance(event, ActorSeated):
            return None
        status = await actor.process.wait()
        # An ActorSeated event may still be in transit; the world then reports the precise cause.
        with trio.move_on_after(1 if status >= 0 else 0):
            await self._wait_for_event(seat, actor, (ActorSeated,), inf)
            return None
        reason = describe_exit_status(status) if status else "exited without playing its seat"
        return ActorFailure(
            reason,
            is_restartable=status < 0,
            is_login_failure=status == _SSH_ERROR_STATUS and bool(self._launchers[seat].host),
        )

    async def _wait_until_lost(self, seat: str, actor: ActorProcess) -> ActorFailure:
        """Wait until the seated `actor` exits or the world reports it lost. Return the cause."""
        process, loss = actor.process, None
        if process.returncode is None:
            loss = await self._wait_for_event(seat, actor, (ActorLost, Exited), inf)
        if not isinstance(loss, ActorLost):  # the seat is occupied until the world detects the loss
            timeout = self._silence_seconds + _LOSS_REPORT_MARGIN_SECONDS
            loss = await self._wait_for_event(seat, actor, (ActorLost,), timeout)
        if not isinstance(loss, ActorLost):
            status = await process.wait()
            return ActorFailure(describe_exit_status(status), is_restartable=status < 0)
        with trio.move_on_after(0.5 if loss.blameless else 0):
            if (status := await process.wait()) != 1:  # an actor exits with 1 when disconnected
                return ActorFailure(describe_exit_status(status), is_restartable=True)
        return ActorFailure(loss.reason, loss.blameless, loss.resume_options)

    async def _wait_for_event(
        self, seat: str, actor: ActorProcess, event_types: tuple[type, ...], timeout_seconds: float
    ) -> SeatEvent | None:
        """Return the next event of `event_types` for `actor`, or None after `timeout_seconds`.

        The timeout counts down in one-second steps and only while the world is listening, so a
        suspension of any length counts as one second.
        """
        while timeout_seconds > 0:
            with trio.move_on_after(1):
                async for event in self._event_channels[seat][1]:
                    if isinstance(event, event_types) and event.launch in (actor.launch_id, ""):
                        return event
            timeout_seconds -= self._listening.is_set()
        return None

    async def _report_exit(self, seat: str, actor: ActorProcess) -> None:
        await actor.process.wait()
        self._event_channels[seat][0].send_nowait(Exited(actor.launch_id))

    async def _terminate_actor(self, process: ChildProcess) -> None:
        with trio.move_on_after(1 if self._is_closing else 0, shield=True):
            await process.wait()  # a dismissed actor exits cleanly by itself
        await process.terminate()

    async def _poll_for_suspension(self) -> None:
        while True:
            self._detect_suspension()
            await trio.sleep(_SUSPENSION_POLL_SECONDS)

    def _detect_suspension(self) -> bool:
        """Return whether a recent suspension of this process can explain a lost actor."""
        now, wall_time = trio.current_time(), time()  # only `time` advances during system sleep
        gap_seconds = max(now - self._last_poll_time, wall_time - self._last_poll_wall_time)
        if gap_seconds > max(self._silence_seconds / 2, 1):
            self._last_resume_time = now
        self._last_poll_time, self._last_poll_wall_time = now, wall_time
        return now - self._last_resume_time < self._silence_seconds + _LOSS_REPORT_MARGIN_SECONDS
