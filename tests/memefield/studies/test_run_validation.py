"""A study accepts only the runs that it planned, and deletes no file of a finished run."""

import json
import shutil

import pytest

import memefield
from broker.errors import BadInput
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

SETTINGS = {"episodes": 3, "world.navigators": 2}


class First(memefield.Agent):
    def act(self, view):
        return view.legal[0]


def play_study(path):
    file = path.with_name("study.toml")
    file.write_text('seeds = 0\n[[conditions]]\nbase = "classic-conv"')
    return memefield.study(file, settings=SETTINGS, out=path, in_process=True)


@pytest.fixture
def study(tmp_path):
    return play_study(tmp_path / "study")


@pytest.fixture
def run(study):
    return RunDirectory(study.path / "runs/001")


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"seeds": 1}, r"seeds \[1\], not \[0\]"),
        ({"settings": SETTINGS | {"world.mines": 3}}, r"world\.mines = 3, not"),
        ({"agents": {"navigator-0": First}}, "other code as First"),
    ],
)
def test_finished_run_with_the_same_label_is_refused_if_it_differs(study, run, options, difference):
    shutil.rmtree(run.path)
    memefield.run("classic-conv", out=run.path, in_process=True, **{"settings": SETTINGS} | options)
    for read in (lambda: play_study(study.path), study.report, lambda: study.episodes):
        with pytest.raises(BadInput, match=f"{difference}.* move {run.path} away"):
            read()


def test_unfinished_run_with_other_settings_is_refused_before_it_plays(study, run):
    shutil.rmtree(run.path)
    RunDirectory.create(load_plan("classic-conv", SETTINGS | {"episodes": 4}), run.path, "none")
    with pytest.raises(BadInput, match=r"scenario\.toml does not fit .* episodes = 4, not 3"):
        play_study(study.path)
    assert not run.summary.exists()


def test_run_that_differs_only_in_timing_is_accepted(study, run):
    shutil.rmtree(run.path)
    settings = SETTINGS | {"clock.patience_seconds": 600}
    memefield.run("classic-conv", settings=settings, out=run.path, in_process=True)
    assert play_study(study.path).lanes.equals(study.lanes)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("summary.json", "{"),
        ("summary.json", json.dumps({"format": 99})),
        ("summary.json", None),
        ("episodes.parquet", None),
    ],
)
def test_damaged_run_is_kept_and_played_again_once_it_is_moved(study, run, tmp_path, name, content):
    (run.path / "notes.txt").write_text("mine")
    (run.path / name).unlink()
    if content:
        (run.path / name).write_text(content)
    files = {path: path.read_bytes() for path in run.path.iterdir()}
    with pytest.raises(BadInput, match=f"{run.path / name}.* move {run.path} away"):
        play_study(study.path)
    assert {path: path.read_bytes() for path in run.path.iterdir()} == files
    run.path.rename(tmp_path / "moved")
    assert play_study(study.path).lanes.equals(study.lanes)


def test_run_that_was_killed_while_it_was_created_is_created_again(study, run):
    shutil.rmtree(run.path)
    run.path.mkdir()
    run.scenario.touch()
    (run.path / ".start.msgpack.part").touch()
    assert play_study(study.path).lanes.equals(study.lanes)
