import json
import subprocess
import sys

import polars as pl
import pytest

from memefield.cli import main


def run_cli(directory, *arguments):
    command = [sys.executable, "-P", "-m", "memefield", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=240)


def test_run_prints_results_and_its_scenario_file_reproduces_them(tmp_path):
    (tmp_path / "agents.py").write_text("raise SystemExit('a file of the user, not our package')")
    options = ["--set", "episodes=20", "--set", "world.navigators=2", "--set", "world.predators=1"]
    process = run_cli(tmp_path, "run", "etl-p", "--seeds", "3,5", *options)
    assert process.returncode == 0, process.stderr
    (directory,) = (tmp_path / "runs").iterdir()
    assert all(
        expected_text in process.stdout for expected_text in ("success", "advice", directory.name)
    )
    names = {"scenario.toml", "messages.mcap", "episodes.parquet", "costs.parquet", "summary.json"}
    assert {path.name for path in directory.iterdir()} == names | {
        "events.jsonl",
        "measures.parquet",
        "latency.parquet",
    }

    summary, episodes = (
        json.loads((directory / "summary.json").read_text()),
        pl.read_parquet(directory / "episodes.parquet"),
    )
    lane, lane_episodes = summary["lanes"][1], episodes.filter(seed=5)
    assert (summary["format"], summary["status"], len(lane_episodes)) == (3, "complete", 40)
    assert lane["success_rate"] == lane_episodes.filter(pl.col("episode") >= 18)["success"].mean()
    assert (
        lane["early_success_rate"] == lane_episodes.filter(pl.col("episode") < 4)["success"].mean()
    )
    assert summary["agent_steps"] == summary["messages"]["act"]["rows"]
    assert summary["actors"][0]["observe_act"]["p50_ms"] > 0

    run_cli(tmp_path, "run", str(directory / "scenario.toml"), "--in-process", "--out", "again")
    assert pl.read_parquet(tmp_path / "again" / "episodes.parquet").equals(episodes)


@pytest.mark.parametrize(
    "name",
    [
        "run",
        "scenarios",
        "study",
        "report",
        "replay",
        "costs",
        "export",
        "watch",
        "resume",
        "check",
        "bench",
    ],
)
def test_released_command_name_exists(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["memefield", name, "--help"])
    main()
    assert f"Usage: memefield {name} " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["run", "etlp"], "did you mean etl-p?"),
        (["run", "etl-p", "--set", "world.mine=3"], "did you mean world.mines?"),
        (["run", "etl-p", "--log", "some"], "--log"),
        (["run", "etl-p", "--out", "."], "already exists"),
        (["run", "missing.toml"], "cannot read missing.toml"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, arguments, expected_text):
    (tmp_path / "thesis.txt").write_text("mine")
    process = run_cli(tmp_path, *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert expected_text in process.stderr
    assert "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
