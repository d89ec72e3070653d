import struct
import sys
from collections import defaultdict

import polars as pl
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog

import memefield
from agents.runtime.factory import make_actor_factory
from deploy.local.in_process import run_in_process
from memefield.cli import main
from memefield.monitoring import curve_reader
from memefield.monitoring.tensorboard_writer import TensorBoardWriter
from world.config.plan import Plan
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

TEAM_SETTINGS = {"seeds": "0-2", "episodes": 22, "world.navigators": 2, "world.size": 8}
EVALUATION_SETTINGS = {"evaluation": {"every": 5, "episodes": 2}}


class AskingAgent(memefield.Agent):
    def choose_teacher(self, view):
        return self.partners[0] if view.episode < 3 else None

    def advise(self, view):
        return view.legal[0]

    def act(self, view):
        self.log("x", view.x)
        return int(self.rng.choice(view.legal))


def read_curves(directory):
    """Return by tag the (step, value) points since the last restart, as TensorBoard reads them."""
    points_by_tag = defaultdict(list)
    data, offset = b"".join(file.read_bytes() for file in sorted(directory.iterdir())), 0
    while offset < len(data):
        (size,) = struct.unpack_from("<Q", data, offset)
        event, offset = Event.FromString(data[offset + 12 : offset + 12 + size]), offset + 16 + size
        if event.session_log.status == SessionLog.START and event.step == 0:
            points_by_tag.clear()
        for scalar in event.summary.value:
            points_by_tag[scalar.tag].append((event.step, scalar.simple_value))
    return points_by_tag


def approximate_points(rows):
    return [(step, pytest.approx(value, abs=1e-6)) for step, value in rows]


@pytest.fixture
def run_cli(monkeypatch, tmp_path):
    def run_cli(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["memefield", *map(str, arguments)])
        main()

    return run_cli


def test_curves_grow_during_a_run_and_equal_the_table_means(tmp_path, monkeypatch):
    monkeypatch.setattr(curve_reader, "MAX_POINTS", 6)
    monkeypatch.setattr("world.runs.run.STATUS_SECONDS", 0)
    plan = load_plan("classic-conv", TEAM_SETTINGS | EVALUATION_SETTINGS)
    run_directory = RunDirectory.create(plan, tmp_path, "none")
    writer, event_directory, snapshots = (
        TensorBoardWriter(tmp_path),
        tmp_path / "tensorboard/classic-conv",
        [],
    )

    def on_status(status):
        if status.get("tick", 1) % 40 == 0:
            writer.update()
            snapshots.append(read_curves(event_directory) if event_directory.exists() else {})

    run_in_process(
        run_directory, {seat: make_actor_factory(AskingAgent) for seat in plan.seats}, on_status
    )
    writer.update()
    final = read_curves(event_directory)

    window_end = (pl.col("episode") // 4 * 4 + 4).clip(0, 22)
    episodes, measures = (
        pl.read_parquet(run_directory.episodes),
        pl.read_parquet(run_directory.measures),
    )

    def compute_means(table, column, by=window_end):
        return table.group_by(by).agg(pl.mean(column)).sort("episode").rows()

    assert final["training/success"] == approximate_points(compute_means(episodes, "success"))
    assert final["training/return"] == approximate_points(compute_means(episodes, "return"))
    assert final["measures/x"] == approximate_points(
        compute_means(measures.filter(name="x"), "value")
    )
    evaluations = measures.filter(name="evaluation_return")
    assert final["evaluation/return"] == approximate_points(
        compute_means(evaluations, "value", "episode")
    )
    asked = episodes.filter(pl.col("episode") < 3)["steps"].sum() / (4 * 2 * 3)
    assert final["advice/asked"] == approximate_points(
        [(4, asked), *((step, 0) for step in (8, 12, 16, 20, 22))]
    )
    for tag in ("training/return", "evaluation/return", "measures/x"):
        assert len({len(snapshot.get(tag, ())) for snapshot in snapshots}) > 2
        for snapshot in snapshots:
            assert snapshot.get(tag, []) == approximate_points(
                final[tag][: len(snapshot.get(tag, ()))]
            )


def test_each_label_gets_a_distinct_directory_inside_the_run(play):
    labels = ["../up", ".._up", "..", "é" * 200]
    settings = TEAM_SETTINGS | {"seeds": 0, "episodes": 1}
    plans = (load_plan("classic-conv", settings | {"label": label}) for label in labels)
    run_directory = play(Plan([plan.scenarios[0] for plan in plans]))
    TensorBoardWriter(run_directory.path).update()
    assert [*map(len, map(read_curves, (run_directory.path / "tensorboard").iterdir()))] == [
        2
    ] * len(labels)


def test_second_writer_replaces_the_curves_and_stages_have_separate_tags(play):
    stages = {"curriculum.stages": [{"mines": 0, "episodes": 2}], "episodes": 3}
    run_directory = play("classic-conv", TEAM_SETTINGS | stages)
    TensorBoardWriter(run_directory.path).update()
    (first_file,) = (run_directory.path / "tensorboard/classic-conv").iterdir()
    content = first_file.read_bytes()
    TensorBoardWriter(run_directory.path).update()
    assert first_file.read_bytes() == content  # a TensorBoard may have it open
    curves = read_curves(first_file.parent)
    assert [step for step, _ in curves["training/success_stage_0"]] == [1, 2]
    assert [step for step, _ in curves["training/success"]] == [1, 2, 3]


def test_study_curve_is_the_mean_over_all_runs_of_its_label(tmp_path):
    (tmp_path / "two.toml").write_text(
        '[[conditions]]\ngrid.base = ["classic-conv", "classic-etl"]'
    )
    settings = {"episodes": 3, "world.navigators": 2}
    study = memefield.study(
        tmp_path / "two.toml", seeds="0-1", settings=settings, out=tmp_path / "out", in_process=True
    )
    TensorBoardWriter(study.path).update()
    for (label,), episodes in study.episodes.group_by("label"):
        means = episodes.group_by(pl.col("episode") + 1).agg(pl.mean("return")).sort("episode")
        assert read_curves(study.path / "tensorboard" / label)[
            "training/return"
        ] == approximate_points(means.rows())


def test_tensorboard_option_changes_no_result(run_cli, play, tmp_path):
    settings = {"episodes": 3, "world.navigators": 2}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    run_cli("run", "classic-conv", *options, "--in-process", "--tensorboard", "--out", "shown")
    assert len(read_curves(tmp_path / "shown/tensorboard/classic-conv")["training/success"]) == 3
    with_option, without_option = RunDirectory(tmp_path / "shown"), play("classic-conv", settings)
    assert pl.read_parquet(with_option.episodes).equals(pl.read_parquet(without_option.episodes))


@pytest.mark.parametrize("arguments", [("run", "conv"), ("study", "beyond"), ("resume", "any")])
def test_missing_tensorboardx_exits_with_2_and_writes_nothing(
    run_cli, monkeypatch, capsys, tmp_path, arguments
):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(SystemExit, match="2"):
        run_cli(*arguments, "--tensorboard")
    assert "pip install '.[tensorboard]'" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
