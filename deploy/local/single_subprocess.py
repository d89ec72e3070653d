"""Plays a whole run in one child process without sockets, so a study can play one per core."""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from broker.errors import RunFailed, exit_on_failure
from broker.process.parent_monitor import monitor_parent
from broker.process.scheduling import use_one_thread
from deploy.processes.child_process import build_module_command, describe_exit_status, spawn_child
from world.user_code.bindings import Binding, bind_code, get_specs

if TYPE_CHECKING:
    from world.storage.run_directory import RunDirectory

_POLL_SECONDS = 0.2
_STOP_TIMEOUT_SECONDS = 60  # for the child to write a checkpoint


def run_in_subprocess(
    run_directory: RunDirectory,
    code: Mapping[str, Binding],
    on_status: Callable[[dict[str, Any]], None],
) -> None:
    """Like `run_processes`, but in one child process, which prints its errors itself."""

    async def run_child() -> int:
        bindings = (f"{name}={spec}" for name, spec in get_specs(code).items())
        child = await spawn_child(
            build_module_command(__name__, str(run_directory.path.resolve()), *bindings)
        )
        try:
            while True:
                with trio.move_on_after(_POLL_SECONDS):
                    return await child.wait()
                on_status(run_directory.read_status())
        finally:
            await child.terminate(_STOP_TIMEOUT_SECONDS)

    if status := trio.run(run_child):
        raise RunFailed(f"the run's process {describe_exit_status(status)}")


def main() -> None:
    use_one_thread()
    monitor_parent(lambda _: os.kill(os.getpid(), signal.SIGTERM))
    from deploy.local.in_process import run_in_process
    from world.storage.run_directory import RunDirectory

    path, *bindings = sys.argv[1:]
    with exit_on_failure():
        run_in_process(RunDirectory(Path(path)), code=bind_code(bindings))


if __name__ == "__main__":
    main()
