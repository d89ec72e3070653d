"""Runs whose log reaches its limit, whose files are modified externally, or whose disk is full."""

import os
import re
import resource
import shutil
import signal
from contextlib import contextmanager

import pytest
from mcap.reader import make_reader

import memefield
from broker.errors import BadInput, Interrupted, RunFailed, exit_on_failure
from broker.message_log.reader import LogReader
from deploy.local.in_process import run_in_process
from memefield.commands.replay import replay
from memefield.console.run_summary import print_run_summary
from memefield.reports.report import write_report
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock
from world.storage.run_directory import RunDirectory

SETTINGS = {"episodes": 40, "world.navigators": 2}
LOG_LIMIT = 20_000


def create_run(path, log=None, seed=0):
    return RunDirectory.create(load_plan("classic-conv", SETTINGS | {"seeds": seed}), path, log)


@pytest.fixture(scope="module")
def reference_run(play):
    return play("classic-conv", SETTINGS)


@pytest.fixture
def call_at_tick(monkeypatch):
    """call_at_tick(tick, action) calls `action` once, before that tick."""
    actions, step = {}, Clock.step

    def call_and_step(clock):
        actions.pop(clock.tick, lambda: None)()
        return step(clock)

    monkeypatch.setattr(Clock, "step", call_and_step)
    return actions.__setitem__


def get_lanes(run):
    return run.read_summary()["lanes"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def small_log_limit(monkeypatch):
    monkeypatch.setattr("world.storage.run_directory._DEFAULT_LOG_LIMIT", LOG_LIMIT)
    monkeypatch.setattr("broker.message_log.writer._CHUNK_BYTES", 2**11)
    monkeypatch.setattr(
        "world.config.plan.Plan.estimate_log_bytes", lambda _: 0
    )  # an estimate that is too low


@pytest.mark.parametrize("interrupt_ticks", [[], [10, 500]], ids=["whole", "resumed"])
@pytest.mark.usefixtures("small_log_limit")
def test_default_log_ends_as_a_valid_log_at_its_limit(
    tmp_path, reference_run, call_at_tick, capsys, interrupt_ticks
):
    run = create_run(tmp_path)
    for tick in interrupt_ticks:
        call_at_tick(tick, lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(Interrupted):
            run_in_process(run)
    run_in_process(run)
    assert capsys.readouterr().err.count("the log has reached its limit of 20,000 bytes") == 1
    assert get_lanes(run) == get_lanes(reference_run)
    assert LOG_LIMIT / 3 < run.log.stat().st_size <= LOG_LIMIT
    with run.log.open("rb") as file:
        ticks = [m.data for *_, m in make_reader(file, validate_crcs=True).iter_messages("tick")]
    assert (
        ticks == [tick.packed for tick in LogReader(reference_run.log).iter_ticks()][: len(ticks)]
    )
    tick_count = len(ticks) - 1  # the first is the setup
    assert 10 < tick_count == run.read_summary()["logged_ticks"] < 500
    verdict = memefield.verify_log(run.path)
    assert verdict[:3] == (None, "size_limit", tick_count)
    assert "reached its size limit" in str(verdict)
    print_run_summary(run)
    assert f"The log reached its size limit, and has {tick_count} ticks" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="size limit"):
        memefield.read_table(run.path, "steps")
    run.episodes.unlink()
    with pytest.raises(BadInput, match="cannot be made again"):
        memefield.read_table(run.path, "episodes")


@pytest.mark.usefixtures("small_log_limit")
def test_explicitly_requested_log_has_no_limit(tmp_path):
    run_in_process(run := create_run(tmp_path, "all"))
    assert run.log.stat().st_size > LOG_LIMIT
    assert LogReader(run.log).status == "complete"


def overwrite_start(path):
    with path.open("r+b") as file:
        file.write(bytes(8))


@pytest.mark.parametrize("change", [os.unlink, lambda path: os.truncate(path, 9), overwrite_start])
def test_log_that_is_changed_during_the_run_fails_it(tmp_path, reference_run, call_at_tick, change):
    run = create_run(tmp_path)
    call_at_tick(5, lambda: change(run.log))
    with pytest.raises(RunFailed, match=r"messages\.mcap was changed or deleted.* --from-start$"):
        run_in_process(run)
    assert not run.is_complete()
    memefield.resume(run.path, from_start=True, in_process=True)
    assert get_lanes(run) == get_lanes(reference_run)


@pytest.mark.parametrize("is_other_finished", [True, False])
def test_run_neither_writes_to_nor_reports_a_directory_that_replaced_its_own(
    tmp_path, reference_run, call_at_tick, is_other_finished
):
    run, other_files = create_run(tmp_path / "run", "none"), {}

    def replace_directory():
        shutil.rmtree(run.path)
        if is_other_finished:
            shutil.copytree(reference_run.path, run.path)
        else:
            create_run(run.path, seed=1)
        other_files.update(read_files(run.path))

    call_at_tick(5, replace_directory)
    for action in (run_in_process, print_run_summary):
        with pytest.raises(RunFailed, match="was moved or deleted during the run") as raised:
            action(run)
        assert raised.value.resume_directory is None
    assert read_files(run.path) == other_files


def test_results_refuse_the_tables_of_a_later_run_in_their_directory(tmp_path, reference_run):
    results = memefield.Results(shutil.copytree(reference_run.path, tmp_path / "run"))
    shutil.rmtree(results.path)
    run_in_process(create_run(results.path, seed=1))
    with pytest.raises(BadInput, match="now holds other results"):
        _ = results.episodes


def test_log_copied_into_a_run_that_kept_none_is_refused(tmp_path, reference_run):
    run_in_process(run := create_run(tmp_path, "none", seed=1))
    shutil.copy(reference_run.log, run.log)
    with pytest.raises(BadInput, match=r"messages\.mcap .* records no such file"):
        memefield.verify_log(run.path)


def test_start_with_another_run_s_minds_is_refused_before_any_checkpoint(tmp_path, play):
    trained_run = play("classic-conv", SETTINGS | {"episodes": 2, "minds.save": True})
    plan = load_plan("classic-conv", SETTINGS | {"minds.load": str(trained_run.path)})
    run = create_run(tmp_path / "run")
    shutil.copy(RunDirectory.create(plan, tmp_path / "other", None).start, run.start)
    with pytest.raises(BadInput, match=r"start\.msgpack holds minds for other"):
        run_in_process(run)


@contextmanager
def assert_disk_full(size_limit, path, capsys):
    """The block may write no file past `size_limit`, and must fail with `path` and a remedy."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(SystemExit, match="1"), exit_on_failure():
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    expected = f"cannot write to {re.escape(str(path))}: File too large; free some space there"
    assert re.search(expected, capsys.readouterr().err)


def test_full_disk_leaves_a_new_run_s_directory_empty_for_another_try(tmp_path, capsys):
    with assert_disk_full(100, tmp_path / "scenario.toml", capsys):
        create_run(tmp_path)
    assert create_run(tmp_path).start.exists()


@pytest.mark.parametrize("csv", [False, True])
def test_full_disk_leaves_no_part_of_an_export(tmp_path, reference_run, capsys, csv):
    with assert_disk_full(1000, tmp_path, capsys):
        memefield.export_tables(reference_run.path, tmp_path, csv=csv)
    assert [*tmp_path.iterdir()] == []


def test_full_disk_leaves_the_earlier_report_as_it_was(
    tmp_path, reference_run, capsys, monkeypatch
):
    monkeypatch.setattr(
        "memefield.reports.report._COMMON_SECTION_BUILDERS", ()
    )  # charts are slow to draw
    page = write_report(shutil.copytree(reference_run.path, tmp_path / "run")).page
    earlier_files = read_files(page.parent)
    with assert_disk_full(page.stat().st_size - 1, page.parent, capsys):
        write_report(tmp_path / "run")
    assert read_files(page.parent) == earlier_files


@pytest.mark.parametrize("name", ["notes.html", "holiday.gif"])
def test_replay_replaces_only_a_replay(tmp_path, play, name):
    run, out = play("classic-conv", SETTINGS | {"episodes": 2, "world.steps": 2}), tmp_path / name
    out.write_text("mine")
    with pytest.raises(BadInput, match=f"{name} exists and is not a Memefield replay"):
        replay(run.path, episode=0, out=out)
    assert out.read_text() == "mine"
    out.unlink()
    replay(run.path, episode=0, out=out)
    first_replay = out.read_bytes()
    replay(run.path, episode=1, out=out)
    assert out.read_bytes() != first_replay
