"""Runs a world and its actors as child processes.

A trio nursery in a separate thread owns the children. The calling thread only reports progress and
handles Ctrl-C, so it may belong to a notebook, a study or another event loop.
"""

import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any
from uuid import uuid4

import trio

from broker.errors import BadInput, Interrupted, RunFailed
from broker.message import WORLD
from broker.network.local_socket import remove_local_socket
from broker.network.ticket import Ticket
from broker.process.cli import DEFAULT_MAX_RESTARTS
from broker.process.event_logging import ENDED, log, record_events_to
from deploy.local.supervisor import ActorProcess, SeatLauncher, Supervisor
from deploy.processes.child_process import (
    ChildProcess,
    build_actor_arguments,
    describe_exit_status,
    forward_suspend_signal,
    spawn_actor,
)
from deploy.processes.fork_client import ProcessSpec, start_processes
from world.games import get_role
from world.protocol.launcher_events import read_launcher_events
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Binding, get_specs
from world.user_code.command_specs import format_code_options, is_command
from world.user_code.requirements import select_required_code

_STATUS_INTERVAL_SECONDS = 0.1

type StatusCallback = Callable[[dict[str, Any]], None]


def run_processes(
    run_directory: RunDirectory,
    code: Mapping[str, Binding] | None = None,
    on_status: StatusCallback = lambda _: None,
    max_restarts: int = DEFAULT_MAX_RESTARTS,
    remote_launchers: Mapping[str, SeatLauncher] | None = None,
    world_options: Sequence[str] = (),
) -> None:
    """Play the run in `run_directory` to its end. `code` binds the names in its scenario.

    `on_status` receives the tick, progress and success, and may raise KeyboardInterrupt.
    `max_restarts` limits the restarts of lost actors over all seats. `remote_launchers` start the
    seats on other hosts. `world_options` are passed to `world.server`. Raises BadInput, RunFailed
    or Interrupted.
    """
    launcher = _Launcher(
        run_directory, code or {}, remote_launchers or {}, max_restarts, world_options
    )
    with run_directory.lock_directory(), forward_suspend_signal():
        with run_directory.lock_for_server():  # no world is running, so these files are stale
            run_directory.ticket.unlink(missing_ok=True)
            run_directory.status.unlink(missing_ok=True)
        try:
            launcher.run_until_exit(on_status)
        finally:
            run_directory.check_not_replaced()
            with suppress(BadInput):  # a world that was killed has left its socket
                remove_local_socket(Ticket.read(run_directory.ticket))
            run_directory.ticket.unlink(missing_ok=True)
        if not run_directory.is_complete():
            raise launcher.build_error()


class _Launcher:
    def __init__(
        self,
        run_directory: RunDirectory,
        code: Mapping[str, Binding],
        remote_launchers: Mapping[str, SeatLauncher],
        max_restarts: int,
        world_options: Sequence[str],
    ) -> None:
        plan = load_plan(run_directory.scenario)
        self._run_directory = run_directory
        self._code = {
            name: get_specs(select_required_code(plan, name, code)) for name in (WORLD, *plan.seats)
        }
        # A command actor reports no code signature, so the world needs its SPEC to compute one.
        commands = get_specs(
            {name: binding for name, binding in code.items() if binding.is_command}
        )
        self._world_options = [*world_options, *format_code_options(self._code[WORLD] | commands)]
        self._forked_seats = [
            seat
            for seat in plan.seats
            if seat not in remote_launchers and not any(map(is_command, self._code[seat].values()))
        ]
        local_launchers = {
            seat: SeatLauncher(partial(spawn_actor, seat, run_directory.ticket, self._code[seat]))
            for seat in plan.seats
        }
        self._supervisor = Supervisor(
            {**local_launchers, **remote_launchers}, max_restarts, plan.clock.silence_seconds
        )
        self._world: ChildProcess | None = None
        self._stop_requested = threading.Event()
        self._is_interrupted = False
        self._start_error = ""

    def run_until_exit(self, on_status: StatusCallback) -> None:
        """Block until the world exits. One Ctrl-C checkpoints and stops it; a second kills it."""
        try:
            with ThreadPoolExecutor(1, "launcher") as executor:
                try:
                    future = executor.submit(trio.run, self._start_and_supervise)
                    while not wait([future], _STATUS_INTERVAL_SECONDS).done:
                        on_status(self._supervisor.status)
                    future.result()
                except KeyboardInterrupt:
                    self._is_interrupted = True
                finally:
                    self._stop_requested.set()
        except KeyboardInterrupt:
            if self._world:
                self._world.send_signal(signal.SIGKILL)
            executor.shutdown()

    async def _start_and_supervise(self) -> None:
        with record_events_to(self._run_directory.events, self._get_log_context):
            async with trio.open_nursery() as nursery, AsyncExitStack() as exit_stack:
                nursery.start_soon(self._forward_stop_request, start_scope := trio.CancelScope())
                read_fd, write_fd = os.pipe()
                event_stream = await exit_stack.enter_async_context(trio.lowlevel.FdStream(read_fd))
                try:
                    with start_scope:
                        self._world, actors = await self._start_world_and_actors(
                            write_fd, exit_stack
                        )
                except (RunFailed, OSError) as error:
                    self._start_error = str(error)
                finally:
                    os.close(write_fd)
                if self._world:
                    await self._supervisor.run(
                        self._world, partial(read_launcher_events, event_stream), actors
                    )
                nursery.cancel_scope.cancel()

    async def _forward_stop_request(self, start_scope: trio.CancelScope) -> None:
        await trio.to_thread.run_sync(self._stop_requested.wait, abandon_on_cancel=True)
        start_scope.cancel()
        self._supervisor.stop_requested.set()

    async def _start_world_and_actors(
        self, event_fd: int, exit_stack: AsyncExitStack
    ) -> tuple[ChildProcess, dict[str, ActorProcess]]:
        """Start the world and the forked actors. The world writes its events to `event_fd`."""
        run_directory, code = self._run_directory, self._code
        world_arguments = [
            "world.server",
            f"--resume={run_directory.path.resolve()}",
            *self._world_options,
            f"--notices={event_fd}",
            "--lifeline",
        ]
        process_specs = [ProcessSpec(world_arguments, "", bool(code[WORLD]), [event_fd])]
        for seat in self._forked_seats:
            arguments = build_actor_arguments(seat, run_directory.ticket, code[seat])
            process_specs.append(ProcessSpec(arguments, uuid4().hex, bool(code[seat])))
        # User code is loaded only after the fork, because its libraries may not be fork-safe.
        built_in_names = [name for name in (WORLD, *self._forked_seats) if not code[name]]
        seats_by_role = {get_role(seat): seat for seat in reversed(built_in_names)}
        world, *forks = await start_processes(
            run_directory.scenario, seats_by_role.values(), process_specs, exit_stack
        )
        actors = map(
            ActorProcess, forks, (spec.launch_id for spec in process_specs[1:]), strict=True
        )
        return world, dict(zip(self._forked_seats, actors, strict=True))

    def _get_log_context(self) -> dict[str, Any]:
        return self._run_directory.get_event_context(
            "launcher", self._supervisor.status.get("tick", -1)
        )

    def build_error(self) -> BaseException:
        """Return the error for an incomplete run, preferring the one that the world reported."""
        world_error, failure = self._supervisor.world_error, self._supervisor.failure
        if not self._run_directory.scenario.exists():
            return RunFailed(f"{self._run_directory.path} was moved or deleted during the run")
        if world_error and world_error.cause != "crash":
            return world_error.to_error(
                self._run_directory.path, failure.resume_options if failure else ()
            )
        tick = max(self._get_log_context()["tick"], 0)
        exit_status = self._world.returncode if self._world else None
        is_interrupted = self._is_interrupted or exit_status == -signal.SIGTERM
        if is_interrupted and not (world_error or failure):
            phase = f"at tick {tick}" if self._world else "while starting"
            return Interrupted(f"interrupted {phase}", self._run_directory.path)
        if exit_status is None:
            reason = self._start_error
        elif world_error:
            reason = f"after tick {tick}: the world server raised {world_error.reason}"
        elif failure:
            reason = f"after tick {tick}: {failure.reason}"
        else:
            reason = f"after tick {tick}: the world server {describe_exit_status(exit_status)}"
        with record_events_to(self._run_directory.events, self._get_log_context):
            log.error(ENDED, status="failed", reason=reason)
        return RunFailed(reason, self._run_directory.path)
