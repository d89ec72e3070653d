"""Corrupted run files or agent state cause an error, and never different results."""

import os
from pathlib import Path

import pytest

import memefield
from agents.runtime.factory import create_built_in_actor
from broker.errors import BadInput, RunFailed
from deploy.local.in_process import run_in_process
from deploy.local.launcher import run_processes
from tests.deploy import harness
from world.results.writer import _read_lane_report

CUSTOM_AGENTS = {"navigator-0": create_built_in_actor}
SHORT_SETTINGS = harness.SMALL_SETTINGS | {"episodes": 40}


class StepCounter(memefield.Agent):
    def __init__(self):
        self.steps = 0

    def act(self, view):
        self.steps += 1
        if view.episode == 15 and Path("bug").exists():
            raise KeyError("oops")
        return view.legal[self.steps % len(view.legal)]


class BrokenCheckpointAgent(StepCounter):
    def save(self):
        return None

    def load(self, state):
        self.steps = 2  # a wrong value, which only replaying ticks reveals


@pytest.mark.parametrize("agent", [StepCounter, BrokenCheckpointAgent])
def test_replayed_ticks_must_be_deterministic(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The clock counts ticks, so that the one checkpoint comes after the eighth.
    monkeypatch.setattr("world.runs.run.monotonic", iter(range(10**6)).__next__)
    monkeypatch.setattr("world.runs.run._CHECKPOINT_SHARE", 1e-9)
    settings = {"world.navigators": 2, "world.predators": 0, "episodes": 20}
    agents = {"navigator-1": agent}
    reference_results = memefield.run("conv", settings=settings, agents=agents)
    Path("bug").touch()
    with pytest.raises(RunFailed, match="oops"):
        memefield.run("conv", settings=settings, agents=agents, out="a")
    Path("bug").unlink()
    for _ in range(2 if agent is BrokenCheckpointAgent else 0):
        with pytest.raises(RunFailed, match=r"navigator-1 played tick \d+ differently"):
            memefield.resume("a", agents=agents)
    resumed = memefield.resume("a", agents=agents, from_start=agent is BrokenCheckpointAgent)
    assert resumed.lanes.equals(reference_results.lanes)


def overwrite_with_zeros(path):
    with path.open("r+b") as file:
        file.write(bytes(40))


@pytest.mark.parametrize(
    "get_path", [lambda run: run.spool, lambda run: run.log], ids=["spool", "log"]
)
def test_corruption_before_the_checkpoint_is_rejected(get_path, run_directory):
    harness.interrupt_in_process(run_directory)
    overwrite_with_zeros(get_path(run_directory))
    with pytest.raises(BadInput, match=r"is damaged.*starts again at tick 0"):
        run_in_process(run_directory, CUSTOM_AGENTS)


def test_corruption_during_a_run_produces_no_results(tmp_path, monkeypatch):
    monkeypatch.setattr("world.runs.run.STATUS_SECONDS", 0)
    run_directory = harness.create_run(tmp_path, SHORT_SETTINGS)

    def corrupt_spool(_):
        if run_directory.spool.stat().st_size > 40:
            overwrite_with_zeros(run_directory.spool)

    with pytest.raises(RunFailed, match=r"episodes\.spool was changed"):
        run_in_process(run_directory, None, corrupt_spool)
    assert not run_directory.episodes.exists()


def test_results_are_synced_before_the_checkpoint_is_deleted(tmp_path, monkeypatch):
    run_directory, synced_inodes = (
        harness.create_run(tmp_path, SHORT_SETTINGS | {"minds.save": True}),
        set(),
    )

    def record_fsync(fd):
        if run_directory.start.exists():
            synced_inodes.add(os.fstat(fd).st_ino)

    monkeypatch.setattr(os, "fsync", record_fsync)
    run_in_process(run_directory)
    results = {tmp_path, *tmp_path.iterdir()} - {run_directory.scenario, run_directory.events}
    assert len(results) == 8
    assert [path for path in results if path.stat().st_ino not in synced_inodes] == []


def test_an_empty_summary_or_status_does_not_block_a_resume(run_directory, reference_run):
    harness.interrupt_in_process(run_directory)
    for path in (run_directory.summary, run_directory.status):
        path.write_bytes(b"")
    assert run_directory.read_status() == {}
    run_in_process(run_directory, CUSTOM_AGENTS)
    harness.assert_same_results(run_directory, reference_run)


def test_second_resume_is_rejected_as_soon_as_the_first_starts(tmp_path):
    run_directory, attempts = harness.create_run(tmp_path, SHORT_SETTINGS), []

    def attempt_second_resume(_):
        attempts.append(1)
        with pytest.raises(BadInput, match="another world is running"):
            run_processes(run_directory)

    run_processes(run_directory, None, attempt_second_resume)
    assert attempts
    assert run_directory.is_complete()


def test_moved_run_is_not_reported_as_complete(run_directory, tmp_path):
    def move_run_directory(status):
        if status.get("tick", -1) >= 0 and run_directory.path.exists():
            run_directory.path.rename(tmp_path / "moved")

    run_directory.scenario.write_text(
        run_directory.scenario.read_text().replace("\nepisodes = 400", "\nepisodes = 400000")
    )
    with pytest.raises(RunFailed, match="was moved or deleted"):
        run_processes(run_directory, None, move_run_directory)


def test_non_finite_measure_is_stored_as_null():
    report = {"lanes": {"loss": [float("nan")], "gain": [float("inf")], "steps": [3]}}
    assert _read_lane_report(report, 0) == {"loss": None, "gain": None, "steps": 3}
