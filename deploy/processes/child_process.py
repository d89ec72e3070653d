"""Child processes that cannot outlive their parent: a child exits at end of file on its stdin.

Each child leads a process group, so Ctrl-C reaches only the parent, and the child's descendants are
killed with it.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from broker.process.import_conflicts import ROOT
from broker.process.parent_monitor import LAUNCH_VARIABLE
from broker.process.signals import defer_stop_signals
from world.user_code.command_specs import build_seat_command, format_code_options, is_command

_live_children: dict[ChildProcess, None] = {}  # of every run in this process, oldest first


class ChildProcess:
    """A spawned or forked child. `wait_for_exit` returns its exit status, or -N for signal N."""

    def __init__(
        self,
        pid: int,
        stdin: trio.abc.SendStream,
        wait_for_exit: Callable[[], Awaitable[int]],
        has_terminal: bool = True,
    ) -> None:
        self.pid = pid
        self.has_terminal = has_terminal
        self.returncode: int | None = None
        self._stdin = stdin
        self._wait_for_exit = wait_for_exit
        self._wait_lock = trio.Lock()
        _live_children[self] = None

    async def wait(self) -> int:
        """Wait for the child to exit, kill the rest of its process group and return its status."""
        async with self._wait_lock:
            if self.returncode is None:
                status = await self._wait_for_exit()
                self.send_signal(signal.SIGKILL)
                self.returncode = status
                del _live_children[self]
        return self.returncode

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the child's process group. This method is thread-safe."""
        if self.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal_number)

    async def write_stdin(self, text: str) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self._stdin.send_all(text.encode())

    async def terminate(self, timeout_seconds: float = 1) -> None:
        """Close the child's stdin, and kill the child if it is alive after `timeout_seconds`."""
        with trio.CancelScope(shield=True):
            await self._stdin.aclose()
            with trio.move_on_after(timeout_seconds):
                await self.wait()
            self.send_signal(signal.SIGKILL)
            await self.wait()


def describe_exit_status(status: int) -> str:
    names = {-member.value: member.name for member in signal.Signals}
    if status < 0:
        return f"was killed by {names.get(status, 'a signal')}"
    return f"exited with {status}"


async def spawn_child(
    command: list[str], launch_id: str = "", pass_fds: Sequence[int] = (), has_terminal: bool = True
) -> ChildProcess:
    """Start `command` in a new process group. An actor repeats `launch_id` in its hello frame.

    With `has_terminal=False` the child gets a new session, so a prompt on /dev/tty fails instead of
    stopping it indefinitely. Ctrl-Z leaves such a child running, because nothing would send it
    SIGCONT if this process were then killed.
    """
    process = await trio.lowlevel.open_process(
        command,
        stdin=subprocess.PIPE,
        stdout=sys.__stderr__,
        pass_fds=pass_fds,
        process_group=0 if has_terminal else None,
        start_new_session=not has_terminal,
        env=os.environ | _build_import_environment() | {LAUNCH_VARIABLE: launch_id},
    )
    assert process.stdin
    return ChildProcess(process.pid, process.stdin, process.wait, has_terminal)


def build_module_command(*arguments: str) -> list[str]:
    # -P keeps the working directory off sys.path, where a user's agents.py would shadow `agents`.
    return [sys.executable, "-P", "-m", *arguments]


def build_actor_arguments(seat: str, ticket_path: Path, code: Mapping[str, str]) -> list[str]:
    """Return the arguments after `python -m`. `code` maps each name that `seat` needs to a SPEC."""
    for command in filter(is_command, code.values()):
        return [
            "deploy.processes.exec_wrapper",
            *build_seat_command(command, ticket_path.resolve(), seat),
        ]
    options = (f"--ticket={ticket_path.resolve()}", "--wait=inf", "--lifeline")
    return ["agents", seat, *options, *format_code_options(code)]


async def spawn_actor(
    seat: str, ticket_path: Path, code: Mapping[str, str], launch_id: str
) -> ChildProcess:
    return await spawn_child(
        build_module_command(*build_actor_arguments(seat, ticket_path, code)), launch_id
    )


def _build_import_environment() -> dict[str, str]:
    """Return the variables that make a child import this copy of Memefield, installed or not."""
    if ROOT.name == "site-packages":
        return {}
    paths = (str(ROOT), os.environ.get("PYTHONPATH"))
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


@contextmanager
def forward_suspend_signal() -> Iterator[None]:
    """Within the block, make Ctrl-Z (SIGTSTP) also stop the children of all threads.

    Only the main thread can install a signal handler, so this does nothing in other threads.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTSTP, _handle_sigtstp)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)


def _handle_sigtstp(*_: object) -> None:
    # Stop a world before its actors and continue it after them, so that it sees no actor stall.
    children = [child for child in list(_live_children) if child.has_terminal]
    # `kill %1` sends SIGTERM before SIGCONT. Its KeyboardInterrupt would skip the last loop.
    with defer_stop_signals():
        for child in children:
            child.send_signal(signal.SIGSTOP)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, _handle_sigtstp)
        for child in reversed(children):
            child.send_signal(signal.SIGCONT)
