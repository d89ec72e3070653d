"""The clock's timeouts and intervals, which a resumed run may override."""

import shutil

import pytest

from deploy.local.in_process import run_in_process
from tests.deploy import harness
from world.config.plan import Plan
from world.runs.request import update_timing
from world.scenarios.loading import load_plan
from world.scenarios.timing_overrides import set_timing
from world.storage.run_directory import RunDirectory

TIMING_OVERRIDES = {"clock.patience_seconds": 600, "clock.tick_ms": 0.001}


def test_deadline_defaults_to_a_quarter_of_tick_ms():
    assert load_plan("etl", {"clock.tick_ms": 100}).clock.deadline_ms == 25
    assert load_plan("etl", {"clock.tick_ms": 100, "clock.deadline_ms": 0}).clock.deadline_ms == 0


def test_in_process_run_follows_tick_ms(play, monkeypatch):
    sleep_durations = []
    monkeypatch.setattr(
        "deploy.local.in_process.sleep", lambda seconds: sleep_durations.append(seconds + 1e-9)
    )
    monkeypatch.setattr("deploy.local.in_process.monotonic", lambda: sum(sleep_durations))
    run = play("etl", harness.SMALL_SETTINGS | {"episodes": 3, "clock.tick_ms": 250})
    assert sum(sleep_durations) == pytest.approx((run.read_summary()["ticks"] - 1) / 4)


def test_timing_overrides_apply_to_every_scenario_of_a_run(tmp_path):
    plan = Plan([load_plan(name).scenarios[0] for name in ("conv", "etl")])
    clock = update_timing(RunDirectory.create(plan, tmp_path, "none"), TIMING_OVERRIDES).clock
    assert (clock.patience_seconds, clock.tick_ms, clock.deadline_ms) == (600, 0.001, 0)


def test_set_timing_changes_only_the_values_in_clock_tables():
    template = (
        'about = """\n[clock]\ntick_ms = 1\n"""\n'
        "[clock]  # edited\n\n# A comment.\n  tick_ms = {}  # another\n"
        "[params]\ntick_ms = 1\n"
    )
    assert set_timing(template.format(1), {"tick_ms": 2.5}) == template.format(2.5)


def test_run_of_release_0_1_0_resumes_with_timing_overrides(tmp_path):
    stored_path = harness.ROOT / "tests/release/v0_1_0/files/unfinished"
    run = RunDirectory(shutil.copytree(stored_path, tmp_path / "run"))
    assert update_timing(run, TIMING_OVERRIDES).clock.patience_seconds == 600
    run_in_process(run)
    assert run.is_complete()
