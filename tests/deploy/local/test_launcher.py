import os
import re
import signal
import sys

import polars as pl
import psutil
import pytest

from broker.errors import BadInput
from broker.filesystem.storage import load_document
from deploy.local.in_process import run_in_process
from deploy.local.launcher import run_processes
from tests.deploy import harness

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


def start_launcher(processes, run_directory, *options, **popen_options):
    launcher = processes.start(
        harness.build_python_command("memefield", "resume", run_directory.path, *options),
        **popen_options,
    )
    harness.wait_until_playing(run_directory, launcher)
    return launcher, harness.list_descendants(launcher.pid)


def drop_progress_lines(lines):
    return [line for line in lines if not re.match(r" *\d+% ", line)]


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def test_ctrl_z_suspends_all_processes_and_run_survives_a_killed_actor(
    processes, run_directory, reference_run
):
    launcher, descendants = start_launcher(processes, run_directory, process_group=0)
    launcher.send_signal(signal.SIGTSTP)
    harness.wait_until(lambda: all(map(is_stopped, [launcher.pid, *descendants])))
    os.kill(harness.find_descendant(launcher.pid, "navigator-0"), signal.SIGKILL)
    launcher.send_signal(signal.SIGCONT)
    stderr = "\n".join(drop_progress_lines(harness.wait_for_exit(launcher)))
    assert re.sub(r" \(tick \d+\)", "", stderr).splitlines() == [
        "warning: freed a seat: navigator-0 was lost: its process ended, stopped or was cut off",
        "warning: restarting an actor: navigator-0 was killed by SIGKILL",
        "warning: rolled back",
    ]
    harness.assert_same_results(run_directory, reference_run)
    for name, process in {
        "joining": "actor",
        "seated": "world",
        "checkpointed": "world",
        "restarting an actor": "launcher",
        "rolled back": "world",
        "ended": "world",
    }.items():
        event = harness.read_events(run_directory, name)[-1]
        assert (event["run"], event["process"]) == (run_directory.name, process)
        assert {"time", "host", "tick"} <= event.keys()


@pytest.mark.parametrize(
    ("target", "signal_number", "expected_status", "expected_pattern"),
    [
        ("predator-0", signal.SIGKILL, 1, r"failed: at tick \d+: predator-0 was killed by SIGKILL"),
        ("world.server", signal.SIGKILL, 1, r"failed: after tick \d+: the world server was killed"),
        ("launcher", signal.SIGINT, 130, r"interrupted at tick \d+"),
        ("suspended", signal.SIGTERM, 130, r"interrupted at tick \d+"),
        ("launcher", signal.SIGHUP, 130, r"interrupted at tick \d+"),
        ("launcher", signal.SIGKILL, -signal.SIGKILL, None),
    ],
    ids=["actor killed", "server killed", "Ctrl-C", "Ctrl-Z and kill", "SIGHUP", "launcher killed"],
)
def test_aborted_run_reports_the_cause_leaves_no_process_and_resumes(
    processes,
    run_directory,
    reference_run,
    target,
    signal_number,
    expected_status,
    expected_pattern,
):
    launcher, descendants = start_launcher(
        processes, run_directory, "--restarts", 0, process_group=0
    )
    if target == "suspended":
        launcher.send_signal(signal.SIGTSTP)
        harness.wait_until(lambda: all(map(is_stopped, [launcher.pid, *descendants])))
    is_launcher = target in ("launcher", "suspended")
    os.kill(
        launcher.pid if is_launcher else harness.find_descendant(launcher.pid, target),
        signal_number,
    )
    launcher.send_signal(signal.SIGCONT)  # as a shell's kill does
    stderr_lines = drop_progress_lines(harness.wait_for_exit(launcher, expected_status))
    harness.wait_until_exited(descendants)
    if expected_pattern:
        (error_line,) = (
            stderr_line for stderr_line in stderr_lines if "freed a seat" not in stderr_line
        )
        assert len(harness.read_events(run_directory, "ended")) == 1
        assert re.match(expected_pattern, error_line)
        assert error_line.endswith(run_directory.format_resume_hint())
    if expected_status == 130:
        summary = run_directory.read_summary()
        assert summary["status"] == "interrupted"
        assert (
            summary["ticks"]
            == load_document(run_directory.checkpoint, "checkpoint")["clock"]["tick"]
        )
        assert (
            0
            < len(pl.read_parquet(run_directory.episodes))
            < len(pl.read_parquet(reference_run.episodes))
        )
    run_in_process(run_directory)
    harness.assert_same_results(run_directory, reference_run)


def test_stopped_actor_is_reported_and_terminated(processes, tmp_path, reference_run):
    run_directory = harness.create_run(
        tmp_path / "run", harness.SMALL_SETTINGS | {"clock.silence_seconds": 2}
    )
    launcher, descendants = start_launcher(processes, run_directory, "--restarts", 0)
    os.kill(harness.find_descendant(launcher.pid, "predator-0"), signal.SIGSTOP)
    assert re.match(
        r"failed: at tick \d+: predator-0 was lost", harness.wait_for_exit(launcher, 1)[-1]
    )
    harness.wait_until_exited(descendants)


def test_concurrent_runs_are_independent_and_a_second_world_is_rejected(
    processes, tmp_path, reference_run
):
    command = harness.build_python_command(
        "memefield", "run", "etl", *harness.format_set_options(harness.SMALL_SETTINGS)
    )
    tmp_path.joinpath("agents.py").write_text("raise SystemExit('the working directory shadows')")
    launchers = [processes.start([command[0], "-P", *command[1:]], cwd=tmp_path) for _ in range(2)]
    status = harness.wait_until(lambda: next(tmp_path.glob("runs/*/status.json"), None))
    with pytest.raises(BadInput, match="another world is running"):
        run_processes(harness.RunDirectory(status.parent))
    for launcher in launchers:
        harness.wait_for_exit(launcher)
    first, second = tmp_path.glob("runs/*")
    harness.assert_same_results(harness.RunDirectory(first), reference_run)
    harness.assert_same_results(harness.RunDirectory(second), reference_run)


def test_a_full_disk_gives_a_clear_error_and_a_resumable_run(
    processes, run_directory, tmp_path, reference_run
):
    harness.require_command("unshare", "-Urm", "mount", "-t", "tmpfs", "disk", str(tmp_path))
    disk, copied_run = tmp_path / "disk", tmp_path / "moved"
    disk.mkdir()
    script = """
        mount -t tmpfs -o size=$1 disk "$2" && cp -r "$3" "$2/run" || exit 99
        TMPDIR=$2 "$5" -m memefield resume "$2/run"; status=$?
        cp -r "$2/run" "$4"; exit $status
    """
    arguments = [
        reference_run.log.stat().st_size,
        disk,
        run_directory.path,
        copied_run,
        harness.build_python_command()[0],
    ]
    shell = processes.start(["unshare", "-Urm", "sh", "-c", script, "sh", *map(str, arguments)])
    (line,) = drop_progress_lines(harness.wait_for_exit(shell, 1))
    assert f"cannot write to {disk}/run: No space left on device; free some space there" in line
    assert "; to carry on" in line
    run_in_process(harness.RunDirectory(copied_run))
    harness.assert_same_results(harness.RunDirectory(copied_run), reference_run)
