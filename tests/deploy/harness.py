"""Helpers that run Memefield's commands as subprocesses, and compare the resulting runs."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

from agents.runtime.factory import create_built_in_actor
from broker.errors import Interrupted
from deploy.local.in_process import run_in_process
from memefield.replays.verification.verifier import verify_log
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 200  # seconds; only a hang should reach it, even when kernels compile under load
SMALL_SETTINGS = {
    "world.navigators": 1,
    "world.predators": 1,
    "seeds": "0-1",
    "episodes": 400,
    "clock.checkpoint_seconds": 0,
}


def create_run(path, settings, scenario="etl"):
    return RunDirectory.create(load_plan(scenario, settings), path, "all")


def play_reference_run(path, settings, scenario="etl"):
    """Play a new run in this process without faults, and return its directory."""
    run_directory = create_run(path, settings, scenario)
    run_in_process(run_directory)
    return run_directory


def format_set_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def build_python_command(*arguments):
    return [sys.executable, "-m", *map(str, arguments)]


class Processes:
    """Starts commands, and on leaving its `with` block kills those that are still running."""

    def __init__(self):
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:  # which closes its pipes, and waits
                process.kill()

    def start(self, command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        self._started.append(
            subprocess.Popen(command, text=True, env=environment, **pipes | options)
        )
        return self._started[-1]


class NetworkNamespace:
    """A simulated host: a private network namespace, kept alive by an idle process."""

    def __init__(self, processes, unshare, has_user_namespace=True):
        holder = processes.start([*unshare, "sh", "-c", "echo; read _"], stdin=subprocess.PIPE)
        assert holder.stdout.readline(), holder.stderr.read()
        self.pid = holder.pid
        self.enter_command = ["nsenter", "-t", str(self.pid), "-n"]
        if has_user_namespace:
            self.enter_command += ["-U", "--preserve-credentials"]

    def run_command(self, command):
        return subprocess.check_output([*self.enter_command, *shlex.split(command)], text=True)


def wait_for_exit(process, expected_status=0):
    """Wait for `process`, assert its exit status, and return the lines of its stderr."""
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == expected_status, f"exit status {process.returncode}:\n{stderr}"
    return stderr.splitlines()


def wait_until(condition, process=None, poll_seconds=0.01):
    """Poll `condition` and return its first true value. Fail if `process` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert not process or process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, f"{condition} was still false after {TIMEOUT_SECONDS} s"
        time.sleep(poll_seconds)
    return value


def wait_until_playing(run_directory, process, min_losses=0, after_tick=0):
    """Wait for a checkpoint and for all seats to be filled, after `min_losses` lost actors."""

    def get_status_if_playing():
        status = run_directory.read_status()
        are_seats_filled = status and len(status["losses"]) >= min_losses and not status["empty"]
        return (
            are_seats_filled
            and status["tick"] > after_tick
            and run_directory.checkpoint.exists()
            and status
        )

    return wait_until(get_status_if_playing, process)


def read_events(run_directory, name):
    lines = run_directory.events.read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == name]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def require_command(*command):
    """Skip the test unless `command` succeeds on this machine."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"`{' '.join(command)}` is not allowed here: {result.stderr.strip()}")


def require_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        pytest.skip(f"IPv6 loopback is not available: {error}")


def list_descendants(pid):
    """Return the descendants of `pid`, as {pid: arguments}."""
    descendants = {}
    for children_file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, children_file.read_text().split()):
                descendants[child] = re.split("[\0 ]", Path(f"/proc/{child}/cmdline").read_text())
                descendants |= list_descendants(child)
    return descendants


def find_descendant(pid, argument):
    """Return the pid of the only descendant of `pid` that has `argument` on its command line."""
    (descendant_pid,) = (
        child for child, arguments in list_descendants(pid).items() if argument in arguments
    )
    return descendant_pid


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until_exited(pids):
    wait_until(lambda: not any(map(is_alive, pids)))


def list_fingerprints(directory):
    return [lane["fingerprint"] for lane in directory.read_summary()["lanes"]]


def assert_same_results(run_directory, reference_run):
    summary, expected_summary = run_directory.read_summary(), reference_run.read_summary()
    assert summary["status"] == "complete"
    for key in ("ticks", "agent_steps", "routes"):
        assert summary[key] == expected_summary[key], key
    assert list_fingerprints(run_directory) == list_fingerprints(reference_run)
    assert pl.read_parquet(run_directory.episodes).equals(pl.read_parquet(reference_run.episodes))
    assert pl.read_parquet(run_directory.costs).equals(pl.read_parquet(reference_run.costs))
    if reference_run.measures.exists():
        assert pl.read_parquet(run_directory.measures).equals(
            pl.read_parquet(reference_run.measures)
        )
    file_names = [
        {path.name for path in run.path.iterdir()} for run in (run_directory, reference_run)
    ]
    assert file_names[0] == file_names[1]
    verification = verify_log(run_directory.path)
    assert (verification.difference, verification.status, verification.ticks) == (
        None,
        "complete",
        expected_summary["ticks"],
    )


def interrupt_in_process(run_directory, tick=200):
    """Play the run in this process, and interrupt it with SIGINT at `tick`."""

    def create_navigator(config):
        actor = create_built_in_actor(config)
        handle = actor.handle

        def handle_and_interrupt(cue, current_tick, messages):
            if (cue, current_tick) == ("observe", tick):
                signal.raise_signal(signal.SIGINT)
            return handle(cue, current_tick, messages)

        actor.handle = handle_and_interrupt
        return actor

    with pytest.raises(Interrupted, match=f"at tick {tick + 1}"):
        run_in_process(run_directory, {"navigator-0": create_navigator})
