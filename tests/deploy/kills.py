"""`python -m tests.deploy.kills N [--seed S]`: kill N processes, and check that no result is lost.

Each kill is a SIGKILL of an actor, the world server or the launcher, in a randomly chosen phase:
during start-up, during play, or while a checkpoint is being written. The kills are divided among
both games and an outside world. A run is killed repeatedly until it completes, and must then have
the results of an uninterrupted run and a log that verifies. Linux only.
"""

import argparse
import os
import random
import resource
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.deploy import harness
from world.scenarios.loading import load_plan

# Links are slow and lossy, so that checkpoints hold messages in flight.
SHARED_SETTINGS = {
    "seeds": "0-1",
    "clock.checkpoint_seconds": 0,
    "link.loss": 0.1,
    "link.delay": 2,
    "link.delay_chance": 0.3,
}
SETTINGS_BY_SCENARIO = {
    "etl": {"world.navigators": 2, "world.predators": 1, "episodes": 100},
    "attack-e8": {"batches": 100},
    "taxi": {
        "world.compiled": False,
        "world.copies": 2,
        "transfer.method": "etl",
        "episodes": 6,
        "evaluation.every": 2,
        "evaluation.episodes": 1,
    },
}
TARGETS = ("actor", "actor", "actor", "world.server", "launcher")
PHASES = ("starting", "playing", "playing", "mid-checkpoint", "mid-checkpoint")


def run_with_kills(run_directory, max_kills, rng):
    """Complete the run with at most `max_kills` kills. Return the (target, phase) of each."""
    command = harness.build_python_command(
        "memefield", "resume", run_directory.path, "--restarts", max_kills
    )
    seats, completed_kills = load_plan(run_directory.scenario).seats, []
    with harness.Processes() as processes:
        launcher, loss_count = None, 0
        for _ in range(max_kills):
            if launcher is None:
                run_directory.status.unlink(missing_ok=True)
                launcher, loss_count = processes.start(command), 0
            target, phase, seat = rng.choice(TARGETS), rng.choice(PHASES), rng.choice(seats)
            descendants = wait_for_phase(run_directory, launcher, len(seats) + 1, phase, rng)
            if descendants is None:
                break
            name = seat if target == "actor" else target
            pids = {
                argument: pid for pid, arguments in descendants.items() for argument in arguments
            }
            pid = launcher.pid if target == "launcher" else pids[name]
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:  # the run has just ended
                break
            completed_kills.append((target, phase))
            harness.wait_until_exited([pid])
            if target == "actor":
                loss_count += 1
            else:
                launcher.communicate(timeout=harness.TIMEOUT_SECONDS)
                harness.wait_until_exited(descendants)
                launcher = None
                if not run_directory.start.exists():
                    return completed_kills
        stderr_lines = harness.wait_for_exit(launcher or processes.start(command))
        assert sum("restarting an actor" in line for line in stderr_lines) <= loss_count
    return completed_kills


def wait_for_phase(run_directory, launcher, process_count, phase, rng):
    """Wait for `phase`, and return the launcher's descendants, or None if the run ends first."""

    def wait_until_true_or_exited(condition, poll_seconds=0.02):
        harness.wait_until(
            lambda: launcher.poll() is not None or condition(), poll_seconds=poll_seconds
        )

    def have_all_started():
        commands = harness.list_descendants(launcher.pid).values()
        return sum("--lifeline" in arguments for arguments in commands) == process_count

    def is_playing():
        status = run_directory.read_status()
        return status and status["time"] > start_time and status["tick"] > 0 and not status["empty"]

    wait_until_true_or_exited(have_all_started)
    start_time, descendants = time.time(), harness.list_descendants(launcher.pid)
    if phase != "starting":
        wait_until_true_or_exited(is_playing)
    if phase == "mid-checkpoint":
        temporary_path = run_directory.path / ".checkpoint.msgpack.part"
        wait_until_true_or_exited(
            lambda: temporary_path.exists() or not run_directory.start.exists(), poll_seconds=0.0002
        )
    else:
        time.sleep(rng.uniform(0, 0.1 if phase == "starting" else 0.2))
    return descendants if launcher.poll() is None and run_directory.start.exists() else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, kill_counts = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index, (scenario, settings) in enumerate(SETTINGS_BY_SCENARIO.items()):
            kill_count = len(range(index, options.kills, len(SETTINGS_BY_SCENARIO)))
            reference_run = harness.play_reference_run(
                Path(temporary_directory, scenario), SHARED_SETTINGS | settings, scenario
            )
            remaining_kills, run_count = kill_count, 0
            while remaining_kills:
                run_count += 1
                path = Path(temporary_directory, f"{scenario}-{run_count}")
                run_directory = harness.create_run(path, SHARED_SETTINGS | settings, scenario)
                completed_kills = run_with_kills(run_directory, remaining_kills, rng)
                harness.assert_same_results(run_directory, reference_run)
                kill_counts.update(completed_kills)
                remaining_kills -= len(completed_kills)
            print(
                f"{scenario}: {kill_count} kills in {run_count} runs: same results, logs verify",
                flush=True,
            )
    for (target, phase), count in sorted(kill_counts.items()):
        print(f"{count:4} {target}, {phase}")
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    print(f"{cpu_seconds:.0f} s of CPU, without that of processes whose launcher was killed")


if __name__ == "__main__":
    main()
