"""The fork server: loads a run's modules and kernels once, and forks its world and local actors.

Forks start immediately and share memory. Their code is also at the same addresses, so a core that
switches between them keeps its branch predictions, which saves a fifth of a tick.

The standard library's fork server is no substitute: a process has only one, which loads its modules
once, so the runs of a study or a notebook would each load their kernels after the fork.

The server reads one line of JSON from `start_processes`, and exits at end of file on stdin. A
fork's file descriptors are its stdin, its status pipe and its `ProcessSpec.pass_fds`. On the status
pipe the server writes the fork's pid and, later, its exit status.
"""

import gc
import json
import os
import shlex
import signal
import sys
import warnings
from importlib import import_module
from pathlib import Path

from setproctitle import setproctitle

from broker.errors import exit_on_failure
from broker.filesystem.paths import decode_path
from broker.process.cli import run_command
from broker.process.parent_monitor import LAUNCH_VARIABLE, monitor_parent
from broker.process.scheduling import use_one_thread
from deploy.processes.fork_client import STATUS_FORMAT, ProcessSpec

_APP_MODULES = {"agents": "agents.__main__", "world.server": "world.server.__main__"}
_LAZILY_IMPORTED_MODULES = (
    "agents.runtime.client",
    "world.protocol.launcher_events",
    "world.server.run_server",
    "world.runs.request",
)


def main() -> None:
    use_one_thread()
    gc.disable()  # nearly all that is loaded stays, so collecting it is wasted time
    request = json.loads(sys.stdin.buffer.readline())
    monitor_parent(lambda _: os._exit(1))
    with exit_on_failure():
        _preload(Path(request["scenario"]), request["seats"])
    gc.freeze()  # or each fork's collector would write to every page, and so copy it
    gc.enable()
    # The one other thread is blocked reading stdin, and holds no lock.
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)

    pending_forks = request["forks"]
    status_fds: dict[int, int] = {}  # by pid
    while pending_forks:
        spec, fds = pending_forks.pop(0)
        pid = os.fork()
        if not pid:
            pending_fds = [fd for _, other_fds in pending_forks for fd in other_fds]
            for fd in (*status_fds.values(), *pending_fds):
                os.close(fd)
            return _run_in_fork(ProcessSpec(*spec), fds[0])
        os.setpgid(pid, pid)
        status_fds[pid] = fds.pop(1)
        os.write(status_fds[pid], STATUS_FORMAT.pack(pid))
        for fd in fds:
            os.close(fd)
    # A batch system signals every process of a job, and the launcher still needs the exit statuses.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    while status_fds:
        pid, status = os.wait()
        _report_exit_status(status_fds.pop(pid), os.waitstatus_to_exitcode(status))
    os._exit(0)


def _preload(scenario_path: Path, seats: list[str]) -> None:
    """Construct the actor of each of `seats`, or the world, to load their modules and kernels."""
    from agents.actor import ActorConfig
    from agents.runtime.factory import create_built_in_actor
    from broker.message import SETUP_TICK, WORLD
    from world.scenarios.loading import load_plan
    from world.simulation.clock import Clock
    from world.storage.run_directory import RunDirectory

    for module in (*_APP_MODULES.values(), *_LAZILY_IMPORTED_MODULES):
        import_module(module)
    plan, is_new = (
        load_plan(scenario_path),
        not RunDirectory(scenario_path.parent).checkpoint.exists(),
    )
    for seat in seats:
        if seat == WORLD:
            Clock(plan)
        else:
            actor = create_built_in_actor(ActorConfig.from_welcome(plan.build_welcome(seat)))
            if is_new:  # compute once what all seats of the role share, such as pretraining
                actor.handle("start", SETUP_TICK, [])


def _run_in_fork(spec: ProcessSpec, stdin_fd: int) -> None:
    """Run `spec` as `python -m` would. The status pipe stays open until this process exits."""
    module, *arguments = spec.arguments
    os.setpgid(0, 0)  # the server also does this, since either may run first
    os.dup2(stdin_fd, 0)
    os.close(stdin_fd)
    title = shlex.join(["python", "-m", *spec.arguments])
    setproctitle(decode_path(title))  # it rejects surrogate escapes
    os.environ[LAUNCH_VARIABLE] = spec.launch_id
    sys.argv[1:] = arguments
    run_command(import_module(_APP_MODULES[module]).app)
    # All files are closed, and finalizing the interpreter would copy every shared page.
    if not spec.has_user_code:
        sys.stdout.flush()
        os._exit(0)


def _report_exit_status(fd: int, status: int) -> None:
    try:
        os.write(fd, STATUS_FORMAT.pack(status))
    except BrokenPipeError:  # the launcher has exited
        os._exit(1)
    os.close(fd)


if __name__ == "__main__":
    main()
