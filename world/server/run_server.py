"""Serves a run to actor processes: fills the seats, drives the clock and recovers lost seats."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

import sniffio
import trio

from broker.errors import BadInput, RunFailed, SeatFault
from broker.network.sockets import WorldSocket
from broker.process.event_logging import log
from world.protocol.launcher_events import ActorLost, Notify, RunProgress, ServerClosing
from world.runs.run import Run
from world.server.connections import ActorFailed, Connections, SeatLost
from world.simulation.clock import Replies, Round
from world.simulation.tick_scheduler import TickScheduler
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Binding

_GRACE_SECONDS = 3  # for the actors to reach a tick boundary after `stop`
_PROGRESS_LOG_SECONDS = 5


class _StopWithoutCheckpoint(Exception):
    """A stop was requested, and the actors cannot provide a checkpoint."""


class RunServer:
    def __init__(
        self,
        run_directory: RunDirectory,
        socket: WorldSocket,
        code: Mapping[str, Binding],
        notify: Notify,
        is_standalone: bool = True,
    ) -> None:
        """`is_standalone` means that no launcher started the server.

        An actor that fails in its welcome is then refused, and the server waits for another.
        """
        self.run = Run(run_directory, code)
        self._is_standalone = is_standalone
        self._is_welcomed = False  # every seat has answered the welcome of this epoch
        self._code = code
        self._run_directory = run_directory
        self._socket = socket
        self._notify = notify
        self._connections = Connections(socket, self.run.plan, self._report_pending_seats, notify)
        self._losses: list[dict[str, Any]] = []
        self._stop_deadline = inf  # set by `stop`
        self._failure: Exception | None = None
        self._attach_run()

    def _attach_run(self) -> None:
        """Connect a new `self.run` to the connections and to the launcher's events."""
        connections = self._connections
        connections.seat_registry.custom_seats = self.run.custom_seats
        connections.round_trips = self.run.round_trips
        self.run.actors = connections.seat_registry.actors
        self.run.on_status = lambda status: self._notify(
            RunProgress(status["tick"], status["progress"], status["success"])
        )
        self.run.driver_status = {
            "empty": [],
            "waiting_for": [],
            "seconds": connections.wait_seconds,
            "losses": self._losses,
        }

    def stop(self, error: str = "") -> None:
        """End at the next tick boundary. Safe to call from a signal handler or another thread."""
        if error:
            self._failure = RunFailed(error)
        self._stop_deadline = min(self._stop_deadline, monotonic() + _GRACE_SECONDS)
        self.run.is_stopping = True

    async def serve(self) -> None:
        """Return once the run is complete. Otherwise raise RunFailed or Interrupted."""
        if self._code:  # a user's world may run asyncio, whose libraries must not detect trio
            sniffio.thread_local.name = None
        try:
            await self._serve()
        except BaseExceptionGroup as crash:
            raise crash.exceptions[0] from None
        finally:
            self._notify(ServerClosing())
            reason = str(self._failure or "the world was stopped")
            self._connections.dismiss_all(
                None if self.run.is_finished() and not self._failure else reason
            )
        self.run.finalize(self._failure)

    async def _serve(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._socket.authenticate_peers)
            nursery.start_soon(self._log_progress)
            try:
                with suppress(_StopWithoutCheckpoint):
                    await self._play_with_recovery()
            except (RunFailed, BadInput, OSError) as failure:
                self._failure = failure
            nursery.cancel_scope.cancel()

    async def _play_with_recovery(self) -> None:
        """Play the run. After a seat fault, await a new actor and roll back to the checkpoint."""
        has_started = has_lost_actor = False
        while True:
            try:
                await self._fill_seats()
                if has_started:
                    self.run.close_files()
                    self.run = Run(self._run_directory, self._code)
                    self.run.is_stopping = self._stop_deadline < inf
                    self._attach_run()
                    if has_lost_actor:
                        log.warning("rolled back")
                has_started, has_lost_actor = True, False
                return await self._play_rounds()
            except SeatFault as fault:
                self._handle_seat_fault(fault)
                has_lost_actor = True
            except ActorFailed as failure:
                if self._is_welcomed or not self._is_standalone:
                    raise
                log.warning("refused an actor", seat=failure.seat, reason=failure.reason)
                self._free_seat(failure.seat, failure.reason)
                del self.run.actors[failure.seat]

    def _handle_seat_fault(self, fault: SeatFault) -> None:
        launch_id = self._connections.seat_registry.launch_ids[fault.seat]
        is_transient = isinstance(fault, SeatLost)
        loss = ActorLost(fault.seat, launch_id, fault.reason, is_transient, fault.resume_options)
        if not self.run.is_stopping:
            log.warning("freed a seat", seat=fault.seat, reason=str(fault))
        self._losses.append(vars(loss))
        self._notify(loss)
        self._free_seat(fault.seat, str(fault))

    def _free_seat(self, seat: str, reason: str) -> None:
        self._connections.evict_seat(seat, reason)
        self._connections.seat_registry.custom_seats = self.run.custom_seats
        self._is_welcomed = False

    async def _fill_seats(self) -> None:
        logged_seats: list[str] = []
        while empty_seats := self._connections.seat_registry.list_empty_seats():
            if empty_seats != logged_seats:
                log.info("waiting for", seats=" ".join(empty_seats))
                logged_seats = empty_seats
            if self.run.is_stopping:
                raise _StopWithoutCheckpoint
            self.run.driver_status["empty"] = self.run.driver_status["waiting_for"] = empty_seats
            self.run.write_status()
            await self._connections.receive_hello()

    async def _play_rounds(self) -> None:
        rounds, exchange = self.run.generate_rounds(), self._connections.exchange
        if tick_ms := self.run.plan.clock.tick_ms:
            exchange = partial(self._exchange_when_due, TickScheduler(tick_ms))
        self.run.driver_status["empty"] = self.run.driver_status["waiting_for"] = []
        self.run.write_status()
        with suppress(StopIteration):
            round_ = rounds.send(await exchange(next(rounds)))  # the welcome
            self._is_welcomed = True
            for entry in self.run.code_history:
                if entry["from_tick"] == self.run.clock.tick >= 0:
                    log.warning("the code has changed", **entry)
            while True:
                round_ = rounds.send(await exchange(round_))

    async def _exchange_when_due(self, scheduler: TickScheduler, round_: Round) -> Replies:
        await self._connections.wait_until(
            scheduler.compute_due_time(round_, monotonic()), lambda: self.run.is_stopping
        )
        return await self._connections.exchange(round_)

    def _report_pending_seats(self) -> None:
        if monotonic() > self._stop_deadline:
            raise _StopWithoutCheckpoint
        self.run.driver_status["waiting_for"] = list(self._connections.pending_headers)
        self.run.write_status()
        self.run.driver_status["waiting_for"] = []

    async def _log_progress(self) -> None:
        while True:
            await trio.sleep(_PROGRESS_LOG_SECONDS)
            if not self._connections.seat_registry.list_empty_seats():
                percent_done = f"{self.run.clock.game.progress():.0%}"
                log.info("running", done=percent_done)
