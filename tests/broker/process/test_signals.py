import os
import signal
import sys
from unittest.mock import Mock

import pytest

from broker.process.signals import (
    defer_stop_signals,
    handle_stop_signals,
    interrupt_on_stop_signals,
)
from tests.deploy import harness


@pytest.fixture(autouse=True)
def default_hangup_handler():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous_handler)


@pytest.mark.parametrize(
    ("names", "call_count"),
    [("INT INT", 2), ("TERM TERM", 2), ("HUP HUP", 1), ("INT HUP", 1), ("HUP INT", 2)],
)
def test_sighup_counts_only_as_a_first_stop_signal(names, call_count):
    with handle_stop_signals(on_stop := Mock()):
        for name in names.split():
            signal.raise_signal(signal.Signals[f"SIG{name}"])
    assert on_stop.call_count == call_count


def test_second_sighup_does_not_reach_an_outer_handler():
    with handle_stop_signals(outer := Mock()):
        with handle_stop_signals(inner := Mock()):
            signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGHUP)
    assert (inner.call_count, outer.call_count) == (1, 0)


def test_sighup_stays_ignored_under_nohup():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with handle_stop_signals(on_stop := Mock()):
        signal.raise_signal(signal.SIGHUP)
    on_stop.assert_not_called()


def test_deferred_signal_interrupts_after_the_block():
    steps = []

    def receive_sigterm():
        with interrupt_on_stop_signals(), defer_stop_signals():
            signal.raise_signal(signal.SIGTERM)
            steps.append("end of block")

    with pytest.raises(KeyboardInterrupt):
        receive_sigterm()
    assert steps == ["end of block"]


def run_python(source, **options):
    program = f"import os, signal, time\nfrom broker.process.signals import *\n{source}"
    with harness.Processes() as processes:
        process = processes.start([sys.executable, "-c", program], **options)
        return process.communicate(timeout=harness.TIMEOUT_SECONDS)[0], process.returncode


def test_print_to_a_closed_terminal_does_not_raise_after_sighup():
    controller, terminal = os.openpty()
    os.close(controller)
    source = "with handle_stop_signals(lambda: print('stopping')): signal.raise_signal(1)"
    _, status = run_python(source, stdout=terminal)
    os.close(terminal)
    assert status == 0


def test_delayed_termination_lets_the_process_continue_but_not_its_fork():
    source = """
with delay_termination(0.2):
    if not os.fork():
        signal.raise_signal(signal.SIGTERM)
        os._exit(0)
    fork_status = os.waitstatus_to_exitcode(os.wait()[1])
    signal.raise_signal(signal.SIGTERM)
    print(fork_status, flush=True)
    time.sleep(1000)
"""
    assert run_python(source) == (f"{-signal.SIGTERM}\n", -signal.SIGTERM)
