"""The signals that ask a process to stop: Ctrl-C, `kill`, and the hangup of its terminal.

Only the main thread can set handlers, so in any other these context managers do nothing.
"""

import os
import select
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def handle_stop_signals(
    on_stop: Callable[[], object], signal_numbers: Iterable[int] = STOP_SIGNALS
) -> Iterator[None]:
    """Call `on_stop` for each of `signal_numbers`, except for a SIGHUP after another signal.

    A closing terminal sends SIGHUP twice, which must not count as a second Ctrl-C.
    """
    is_stopping = False

    def handle_signal(signal_number: int) -> None:
        nonlocal is_stopping
        was_stopping, is_stopping = is_stopping, True
        if signal_number == signal.SIGHUP:
            signal.signal(signal_number, signal.SIG_IGN)
            _discard_closed_output()
        if signal_number != signal.SIGHUP or not was_stopping:
            on_stop()

    with _replace_handlers(handle_signal, signal_numbers):
        yield


def interrupt_on_stop_signals() -> AbstractContextManager[None]:
    """Raise KeyboardInterrupt for SIGTERM and SIGHUP too."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    return handle_stop_signals(interrupt)


def delay_termination(seconds: float) -> AbstractContextManager[None]:
    """Let SIGTERM or SIGHUP end the process only after `seconds`, or at a second SIGTERM."""

    def start_timer() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGTERM))
        timer.daemon = True
        timer.start()

    fatal_signals = [
        signal_number
        for signal_number in STOP_SIGNALS
        if signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    return handle_stop_signals(start_timer, fatal_signals)


@contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Deliver stop signals only after the block. A signal mask would cover only one thread."""
    received: list[int] = []
    try:
        with _replace_handlers(received.append, STOP_SIGNALS):
            yield
    finally:
        for signal_number in received:
            signal.raise_signal(signal_number)


@contextmanager
def _replace_handlers(
    handler: Callable[[int], object], signal_numbers: Iterable[int]
) -> Iterator[None]:
    pid = os.getpid()

    def dispatch(signal_number: int, _: object) -> None:
        if os.getpid() == pid:
            handler(signal_number)
        else:  # a fork by the user's code, such as a worker that its pool terminates
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, dispatch)
        for signal_number in signal_numbers
        if is_main_thread and not _is_ignored_hangup(signal_number)
    }
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            if not _is_ignored_hangup(signal_number):
                signal.signal(signal_number, previous_handler)


def _is_ignored_hangup(signal_number: int) -> bool:
    """SIGHUP stays ignored under `nohup`, and once it has been received."""
    return signal_number == signal.SIGHUP and signal.getsignal(signal_number) == signal.SIG_IGN


def _discard_closed_output() -> None:
    """Redirect stdout and stderr to /dev/null if their reader has gone, as a print would raise."""
    poller = select.poll()
    for descriptor in (1, 2):
        poller.register(descriptor, select.POLLHUP | select.POLLERR)
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        for descriptor, _ in poller.poll(0):
            os.dup2(null.fileno(), descriptor)
