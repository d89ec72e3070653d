import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import memefield

SHORT_SETTINGS = {"episodes": 20, "world.predators": 0}
STUDY = """
seeds = "0-3"
settings = { episodes = 20, world.predators = 0 }
conditions = [{ base = "conv" }, { base = "conv", label = "mine", agents = true }]
"""


class TargetSeekingAgent(memefield.Agent):
    def act(self, view):
        return min(view.legal, key=lambda action: abs((view.bearing - action + 6) % 8 - 4))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run_scenario(**options):
        out = tmp_path_factory.mktemp("run")
        return memefield.run("conv", seeds=np.arange(4), out=out, in_process=True, **options)

    custom = run_scenario(
        settings=SHORT_SETTINGS | {"label": "mine"}, agents={"navigator": TargetSeekingAgent}
    )
    return custom, run_scenario(settings=SHORT_SETTINGS | {"world.mines": np.int64(6)})


def test_import_does_not_load_numpy_or_polars():
    code = "import sys, memefield; sys.exit(len({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_exists():
    assert all(getattr(memefield, name).__name__ == name for name in memefield.__all__)


def test_run_tables_have_consistent_step_counts(runs):
    custom, _ = runs
    act_count = sum(len(message.rows) for message in custom.messages("act"))
    assert (
        act_count == custom.episodes["steps"].sum() == custom.costs.filter(kind="act")["rows"].sum()
    )
    assert len(custom.steps()) >= act_count == custom.summary["agent_steps"]


def test_compare_returns_means_and_paired_gains_within_their_intervals(runs):
    last_tenth = [
        results.episodes.filter(pl.col("episode") >= 18)["success"].mean() for results in runs
    ]
    custom, built_in = memefield.compare(*runs, against="conv").iter_rows(named=True)
    assert [custom["mean"], built_in["mean"]] == pytest.approx(last_tenth)
    assert custom["gain"] == pytest.approx(last_tenth[0] - last_tenth[1])
    assert custom["low"] < custom["mean"] < custom["high"]
    assert 0 < custom["gain_low"] < custom["gain"] < custom["gain_high"]
    assert (built_in["gain_low"], built_in["gain_high"]) == (0, 0)


def test_compare_rejects_runs_with_the_same_label_and_seed(runs):
    with pytest.raises(memefield.BadInput, match="share the label 'mine'"):
        memefield.compare(runs[0], runs[0])


def test_study_with_a_class_object_matches_separate_runs(runs, tmp_path):
    (tmp_path / "two.toml").write_text(STUDY)
    study = memefield.study(
        tmp_path / "two.toml", agents={"navigator": TargetSeekingAgent}, out=tmp_path / "s"
    )
    expected = pl.concat([runs[1].lanes, runs[0].lanes])
    assert study.lanes.select(expected.columns).equals(expected)
    assert study.episodes.filter(label="mine").equals(runs[0].episodes.drop("lane"))
    assert "mine" in study.report().read_text("utf-8")
    with pytest.raises(memefield.BadInput, match="keeps no log"):
        study.steps()
