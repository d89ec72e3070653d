"""Reports a call into an environment that does not return, and aborts it when the run must stop.

A thread samples the calling thread's stack, so the calls themselves need no bookkeeping.
"""

import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import copy_context
from pathlib import Path
from types import FrameType

from broker.errors import RunFailed
from broker.process.event_logging import log
from broker.process.import_conflicts import PACKAGES, ROOT
from broker.process.parent_monitor import exit_immediately, has_parent_monitor

POLL_SECONDS = 1.0
# Polls are counted in place of seconds, so that time during which the process is suspended is not.
_WARNING_POLLS, _ABORT_POLLS, _EXIT_POLLS = 15, 4, 8
_ABORT_SIGNAL = signal.SIGURG  # ignored by default, so one that arrives late is harmless
_INTERNAL_PATHS = tuple(f"{ROOT / package}/" for package in PACKAGES)
_CALLER_PATHS = tuple(
    str(Path(__file__).with_name(f"{name}.py"))
    for name in ("adapters", "action_spaces", "environments")
)


class StallMonitor:
    """Monitors the thread that creates it, until `close`. `is_stopping` is polled."""

    def __init__(self, env_name: str, is_stopping: Callable[[], bool] = lambda: False) -> None:
        self._env_name, self._is_stopping = env_name, is_stopping
        self._thread_id, self._is_closed = threading.get_ident(), threading.Event()
        self._call: FrameType | None = None
        self._can_abort = threading.current_thread() is threading.main_thread()
        if self._can_abort:
            self._previous_handler = signal.signal(_ABORT_SIGNAL, self._abort_call)
        self._thread = threading.Thread(target=self._poll, daemon=True, context=copy_context())
        self._thread.start()

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()
        if self._can_abort and threading.get_ident() == self._thread_id:
            signal.signal(_ABORT_SIGNAL, self._previous_handler)

    def _poll(self) -> None:
        poll_count = stopping_count = 0
        while not self._is_closed.wait(POLL_SECONDS):
            frame = sys._current_frames().get(self._thread_id)
            call, previous_call = _find_env_call(frame), self._call
            self._call = call
            if not (frame and call and call is previous_call):
                poll_count = stopping_count = 0
                continue
            poll_count, stopping_count = poll_count + 1, stopping_count + self._is_stopping()
            if poll_count == _WARNING_POLLS:
                reason = f"{self._env_name} {_describe_call(call, frame)}; Ctrl-C ends the run"
                log.warning(f"no reply for {poll_count * POLL_SECONDS:g} s", reason=reason)
            if stopping_count == _ABORT_POLLS and self._can_abort:
                signal.pthread_kill(self._thread_id, _ABORT_SIGNAL)
            if stopping_count == _EXIT_POLLS and has_parent_monitor():
                exit_immediately()  # it is in native code, or has caught the exception

    def _abort_call(self, _: int, frame: FrameType | None) -> None:
        if frame and self._call and _find_env_call(frame) is self._call:
            raise RunFailed(f"{_describe_call(self._call, frame)}, so the call was aborted")


def _find_env_call(frame: FrameType | None) -> FrameType | None:
    """Return the frame of the environment's function that an adapter has called, or None."""
    while frame and (caller := frame.f_back):
        is_external = not frame.f_code.co_filename.startswith(_INTERNAL_PATHS)
        if is_external and caller.f_code.co_filename in _CALLER_PATHS:
            return frame
        frame = caller
    return None


def _describe_call(call: FrameType, innermost_frame: FrameType) -> str:
    (location,) = traceback.extract_stack(innermost_frame, 1)
    return (
        f"has not returned from {call.f_code.co_name}(), and is in {location.name} "
        f"({Path(location.filename).name}, line {location.lineno})"
    )
