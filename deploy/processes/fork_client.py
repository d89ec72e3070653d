"""Starts a run's local processes by requesting forks from the fork server."""

import json
import os
import signal
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trio.lowlevel import FdStream

from broker.errors import RunFailed
from deploy.processes.child_process import (
    ChildProcess,
    build_module_command,
    describe_exit_status,
    spawn_child,
)

STATUS_FORMAT = struct.Struct("i")
# On macOS the system libraries that numpy and setproctitle use are not fork-safe.
_IS_FORK_SAFE = sys.platform == "linux"


class ProcessSpec(NamedTuple):
    arguments: Sequence[str]  # after `python -m`
    launch_id: str = ""
    has_user_code: bool = False
    pass_fds: Sequence[int] = ()


async def start_processes(
    scenario_path: Path,
    seats: Iterable[str],
    process_specs: Sequence[ProcessSpec],
    exit_stack: AsyncExitStack,
) -> list[ChildProcess]:
    """Start a process for each of `process_specs`, after preloading the kernels of `seats`.

    Closing `exit_stack` terminates the processes. Where forking is unsafe, they are spawned
    instead.
    """
    if not _IS_FORK_SAFE:
        return [
            _terminate_on_exit(
                await spawn_child(
                    build_module_command(*spec.arguments), spec.launch_id, spec.pass_fds
                ),
                exit_stack,
            )
            for spec in process_specs
        ]
    parent_streams, child_fds = [], []
    with ExitStack() as child_fd_stack:
        for spec in process_specs:
            (stdin_read_fd, stdin_write_fd), (status_read_fd, status_write_fd) = (
                os.pipe(),
                os.pipe(),
            )
            child_fd_stack.callback(os.close, stdin_read_fd)
            child_fd_stack.callback(os.close, status_write_fd)
            parent_streams.append((FdStream(stdin_write_fd), FdStream(status_read_fd)))
            child_fds.append((stdin_read_fd, status_write_fd, *spec.pass_fds))
            for stream in parent_streams[-1]:
                exit_stack.callback(stream.close)
        inherited_fds = [fd for fds in child_fds for fd in fds]
        fork_server = _terminate_on_exit(
            await spawn_child(
                build_module_command("deploy.processes.fork_server"), "", inherited_fds
            ),
            exit_stack,
        )
    request = {"scenario": str(scenario_path), "seats": sorted(seats)}
    await fork_server.write_stdin(
        json.dumps(request | {"forks": [*zip(process_specs, child_fds, strict=True)]}) + "\n"
    )
    forks = []
    for stdin_stream, status_stream in parent_streams:
        if (pid := await _receive_status(status_stream)) < 0:
            raise RunFailed(f"the fork server {describe_exit_status(await fork_server.wait())}")
        forks.append(
            _terminate_on_exit(
                ChildProcess(pid, stdin_stream, partial(_receive_status, status_stream)), exit_stack
            )
        )
    return forks


def _terminate_on_exit(child: ChildProcess, exit_stack: AsyncExitStack) -> ChildProcess:
    exit_stack.push_async_callback(child.terminate)
    return child


async def _receive_status(status_stream: FdStream) -> int:
    """Return the fork server's next integer for one fork: first its pid, then its exit status."""
    data = await status_stream.receive_some(STATUS_FORMAT.size)
    return STATUS_FORMAT.unpack(data)[0] if data else -signal.SIGKILL  # the server was killed too
