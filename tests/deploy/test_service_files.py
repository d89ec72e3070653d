import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.deploy import harness

DEPLOY_DIRECTORY = harness.ROOT / "deploy"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["memefield-world.service", "memefield-actor@.service"])
def test_unit_passes_systemd_verification(tmp_path, name):
    text = (DEPLOY_DIRECTORY / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/memefield/bin/python", sys.executable))
    result = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "memefield-" not in result.stderr


def install_stub_commands(directory):
    """Return an environment in which `memefield` and `python` only print their arguments."""
    for name in ("memefield", "python"):
        (directory / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (directory / name).chmod(0o755)
    return {"PATH": f"{directory}:{os.environ['PATH']}"}


@pytest.mark.parametrize("task_count", ["1", "2"])
def test_the_slurm_job_starts_a_run_and_resumes_it_when_requeued(tmp_path, task_count):
    directory, module = tmp_path / "a $(run)", ["-P", "-m", "deploy.slurm"]
    environment = install_stub_commands(tmp_path) | {
        "AGENT": "navigator=my file.py:A",
        "SLURM_NTASKS": task_count,
    }

    options = ["--restarts", "9", "etl", "--seeds", "0-3", "--world", "my world.py:W", "--log=none"]
    options += ["--tensorboard", "--set", "episodes=3", "--set", "clock.patience_seconds=9"]
    options += ["--advertise=head", "--bind", "[::]:0", "--curriculum", "rule.py:f"]

    def run_job():
        command = ["bash", DEPLOY_DIRECTORY / "slurm.sbatch", directory, *options]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    agent = "--agent=navigator=my file.py:A"
    start = ["run"] if task_count == "1" else module
    assert run_job() == [*start, *options, agent, f"--out={directory}"]
    harness.create_run(directory, harness.SMALL_SETTINGS)
    resume = ["resume", str(directory)] if task_count == "1" else [*module, f"--resume={directory}"]
    resume += ["--restarts=9", "--world=my world.py:W", "--tensorboard"]
    resume += ["--set=clock.patience_seconds=9", "--advertise=head", "--bind=[::]:0"]
    assert run_job() == [*resume, agent]


def test_compose_starts_nothing_once_the_run_is_complete(tmp_path):
    services = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text().replace("$$", "$"))[
        "services"
    ]

    def run_services():
        commands = (service["entrypoint"] + service["command"] for service in services.values())
        options = {"cwd": tmp_path, "env": install_stub_commands(tmp_path), "text": True}
        return [subprocess.check_output(command, **options).split() for command in commands]

    run_directory = harness.create_run(tmp_path / "run", harness.SMALL_SETTINGS)
    run_directory.summary.touch()
    assert [arguments[2:4] for arguments in run_services()] == [
        ["world.server", "--resume"],
        ["agents", "navigator"],
        ["agents", "predator"],
    ]
    run_directory.start.unlink()
    assert run_services() == [["The", "run", "is", "complete."]] * 3
