import os
import signal
import sys

import pytest

from deploy.local.in_process import run_in_process
from tests.deploy import harness

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


def start_launcher_with_cold_cache(processes, run_directory, tmp_path, monkeypatch):
    """Return a launcher and the pid of its fork server, which is still compiling kernels."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cold"))
    launcher = processes.start(
        harness.build_python_command("memefield", "resume", run_directory.path)
    )
    harness.wait_until(lambda: list(tmp_path.glob("cold/*/lock")), launcher)
    return launcher, harness.find_descendant(launcher.pid, "deploy.processes.fork_server")


@pytest.mark.parametrize(
    ("target", "signal_number", "expected_status", "expected_prefix"),
    [
        ("launcher", signal.SIGINT, 130, "interrupted while starting"),
        ("fork server", signal.SIGKILL, 1, "failed: the fork server was killed"),
        ("launcher", signal.SIGKILL, -signal.SIGKILL, None),
    ],
    ids=["Ctrl-C", "fork server killed", "launcher killed"],
)
def test_run_aborted_during_compilation_reports_the_cause_leaves_no_process_and_resumes(
    processes,
    run_directory,
    reference_run,
    tmp_path,
    monkeypatch,
    target,
    signal_number,
    expected_status,
    expected_prefix,
):
    launcher, fork_server_pid = start_launcher_with_cold_cache(
        processes, run_directory, tmp_path, monkeypatch
    )
    os.kill(fork_server_pid if target == "fork server" else launcher.pid, signal_number)
    stderr_lines = harness.wait_for_exit(launcher, expected_status)
    harness.wait_until_exited([fork_server_pid])
    if expected_prefix:
        assert stderr_lines[-1].startswith(expected_prefix)
        assert stderr_lines[-1].endswith(run_directory.format_resume_hint())
    assert not run_directory.status.exists()  # no world was started after all
    run_in_process(run_directory)
    harness.assert_same_results(run_directory, reference_run)


def signal_during_play(processes, run_directory, process_name, signal_number):
    """Signal a run's fork server and `process_name`. Return its launcher and descendants."""
    launcher = processes.start(
        harness.build_python_command("memefield", "resume", run_directory.path)
    )
    harness.wait_until_playing(run_directory, launcher)
    descendants = harness.list_descendants(launcher.pid)
    for pid in [
        harness.find_descendant(launcher.pid, name)
        for name in ("deploy.processes.fork_server", process_name)
    ]:
        os.kill(pid, signal_number)
    return launcher, descendants


def test_run_survives_a_killed_fork_server_and_restarts_an_actor(
    processes, run_directory, reference_run
):
    launcher, descendants = signal_during_play(
        processes, run_directory, "predator-0", signal.SIGKILL
    )
    assert any("predator-0 was killed" in line for line in harness.wait_for_exit(launcher))
    harness.wait_until_exited(descendants)
    harness.assert_same_results(run_directory, reference_run)


def test_fork_server_reports_the_world_exit_after_sigterm_to_both(processes, run_directory):
    launcher, descendants = signal_during_play(
        processes, run_directory, "world.server", signal.SIGTERM
    )
    assert harness.wait_for_exit(launcher, 130)[-1].startswith("interrupted at tick")
    harness.wait_until_exited(descendants)
