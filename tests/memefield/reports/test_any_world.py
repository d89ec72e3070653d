"""Reports, tables and comparisons of a study that mixes worlds, scores and a user's own code."""

import shutil

import numpy as np
import polars as pl
import pytest
from scipy import stats

import memefield
from memefield.analysis.result_set import ResultSet
from memefield.console.run_summary import print_run_summary
from memefield.reports.common_sections.sweeps import build_sweeps_section
from memefield.reports.report import compose_content
from world.storage.run_directory import RunDirectory

MEASURE_NAME = "<b>=rate $x^$"
STUDY = """
seeds = "0-2"
settings = { base = "external", episodes = 30, evaluation = { every = 7, episodes = 2 } }
[[conditions]]
label = "cliff {transfer.method}"
world = { env = "CliffWalking-v1", copies = 2, steps = 20, compiled = true }
grid.transfer.method = ["none", "etl"]
params.rate = 1
[[conditions]]
label = "mine"
agents = { agent-0 = "mine" }
params.raet = 1
grid.params.rate = [1, 2, 4]
[conditions.world]
args.is_slippery = false
copies = 2
steps = 6
compiled = true
success_reward = 1.0
"""


class OptimalLakeAgent(memefield.Agent):
    """Takes the shortest path to the goal of the 4 x 4 lake, which its partner rarely finds."""

    def act(self, view):
        self.log(MEASURE_NAME, self.params.rate * view.episode)
        return {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}[int(view.observation)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("worlds")
    (directory / "mine.toml").write_text(STUDY)
    return memefield.study(
        directory / "mine.toml", code={"mine": OptimalLakeAgent}, out=directory / "out"
    )


@pytest.fixture(scope="module")
def items(study):
    contents = compose_content(ResultSet(study.path))
    all_items = [
        contents.headline,
        *(item for section in contents.sections for item in section.items),
    ]
    return {item.name: item.to_dataframe() for item in all_items} | {"notices": contents.notices}


def find_run(study, label):
    (name,) = {lane["run"] for lane in study.summary["lanes"] if lane["label"] == label}
    return RunDirectory(study.path / "runs" / name)


def test_world_without_success_is_scored_by_return(study, items):
    expected = study.episodes.filter(pl.col("episode") >= 27, label="cliff etl")["return"].mean()
    assert items["return"].filter(condition="cliff etl")["last tenth"][0] == pytest.approx(expected)
    assert items["scores"]["score"].to_list() == ["return"] * 2 + ["success, %"] * 3
    assert not any(label.startswith("cliff") for label in items["success"]["condition"])
    assert items["outcomes-external"].filter(condition="cliff etl", outcome="success").is_empty()
    assert items["differences-return"]["condition", "against"].rows() == [
        ("cliff etl", "cliff none")
    ]


def test_evaluations_have_a_curve_an_area_a_last_value_and_gains(study, items):
    means = study.evaluations.group_by("label", "episode").agg(pl.mean("return")).sort("episode")
    advised, baseline = (
        means.filter(label=f"cliff {method}")["return"] for method in ("etl", "none")
    )
    curve = items["evaluations"].filter(series="cliff etl")
    assert curve["episodes trained"].to_list() == [7, 14, 21, 28]
    assert curve["evaluation: return"].to_list() == pytest.approx(advised.to_list())
    columns = "evaluation area", "last evaluation", "gain in area", "gain in the last"
    assert items["evaluation-return"].select(columns).row(1) == pytest.approx(
        (advised.mean(), advised[-1], advised.mean() - baseline.mean(), advised[-1] - baseline[-1])
    )


def test_advice_curve_plots_evaluations_against_cumulative_advice(study, items):
    received = study.measures.filter(label="cliff etl", name="advice_received")
    expected = [
        received.filter(pl.col("episode") < end)["value"].sum() / 6 for end in (7, 14, 21, 28)
    ]
    assert expected[-1] > 0
    assert items["advice-used"]["advice used so far"].to_list() == pytest.approx(expected)
    mean_used = study.lanes.filter(label="cliff etl")["advice_used"].mean()
    assert items["advice-counts"]["advice used"].to_list() == pytest.approx([mean_used])


def test_logged_measure_appears_in_chart_table_and_compare(study, items):
    curve = items["logged"].filter(series="mine params.rate=2")
    assert curve["mean value"].to_list() == pytest.approx(2 * np.arange(30))
    assert items["logged-means"]["measure", "last tenth", "params.rate"].rows() == [
        (MEASURE_NAME, 28 * rate, rate) for rate in (1, 2, 4)
    ]
    comparison = memefield.compare(study, measure=MEASURE_NAME, against="mine params.rate=1")
    assert comparison["gain"].to_list() == [None, None, 0, 28, 84]


def test_divergent_seats_are_reported_separately(study, items, capsys):
    assert items["scores"]["best and worst seat"][2].startswith("agent-0: 100.0, agent-1: ")
    assert items["seats-success"].filter(seat="agent-0")["last tenth, %"].to_list() == [100] * 3
    assert set(study.seats.filter(seat="agent-0")["success_rate"]) == {None, 1}
    assert memefield.compare(study, seat="agent-0")["mean"][2:].to_list() == [1] * 3
    print_run_summary(find_run(study, "mine params.rate=1"))
    assert ["agent-0", *["100.0%"] * 3] in map(str.split, capsys.readouterr().out.splitlines())


def test_swept_setting_has_column_and_chart(study, items):
    means = study.lanes.group_by("params.rate").agg(100 * pl.mean("success_rate"))
    plotted = items["sweeps"].select("params.rate", "last tenth: success, %").drop_nulls()
    assert dict(plotted.rows()) == pytest.approx(dict(means.rows()))
    assert set(items["sweeps"]["series"]) == {"mine"}
    assert not any(name.startswith("found.") for name in study.lanes.columns)


def test_unlimited_budget_is_plotted_as_baseline(study):
    results = ResultSet(study.path)
    labels = [label for label in results.conditions if label.startswith("mine")]
    for label, budget in zip(labels, (-1, 10, 1000), strict=True):
        results.conditions[label].settings.update({"params.rate": 1, "transfer.budget": budget})
    panel = build_sweeps_section(results, labels).items[0].panels[0]
    assert (panel.curves["mine"].x.tolist(), [*panel.baselines]) == ([10, 1000], labels[:1])


def test_compare_pairs_by_seed_only_within_one_metric(study):
    baseline_lanes, etl_lanes = (
        study.lanes.filter(label=f"cliff {method}") for method in ("none", "etl")
    )
    for measure in (None, "evaluation_area"):
        comparison = memefield.compare(study, against="cliff none", measure=measure)
        name = measure or "mean_return"
        assert comparison["gain_low", "gain_high"].row(1) == pytest.approx(
            stats.ttest_rel(etl_lanes[name], baseline_lanes[name]).confidence_interval()
        )
        assert comparison["gain"][2:].to_list() == [None] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "mean_retrun"}, "did you mean mean_return"),
        ({"seat": "agent-7"}, "should be one of agent-0, agent-1"),
        ({"seat": "agent-1", "measure": MEASURE_NAME}, "agent-1 has no"),
    ],
)
def test_compare_rejects_unknown_measure_or_seat(study, options, message):
    with pytest.raises(memefield.BadInput, match=message):
        memefield.compare(study, **options)


def test_warning_names_only_parameters_that_no_run_read(study, items, capsys):
    assert any(notice.startswith("No code read params.raet. ") for notice in items["notices"])
    memefield.study(
        study.path.parent / "mine.toml", code={"mine": OptimalLakeAgent}, out=study.path
    )
    assert "warning: No code read params.raet. " in capsys.readouterr().err


def test_run_summary_prints_return_in_world_without_success(study, capsys):
    print_run_summary(find_run(study, "cliff etl"))
    stdout, stderr = capsys.readouterr()
    lanes = study.lanes.filter(label="cliff etl")
    assert f"cliff etl: {lanes['mean_return'].mean():.4g} return over the last tenth" in stdout
    assert f"evaluation: area {lanes['evaluation_area'].mean():.4g}, last " in stdout
    assert "success" not in stdout
    assert "No code read params.rate" in stderr


def test_duplicate_labels_get_their_directory_names(study, tmp_path):
    paths = [shutil.copytree(find_run(study, "cliff etl").path, tmp_path / name) for name in "ab"]
    results = ResultSet(*paths)
    assert results.conditions["cliff etl (b)"].against == "cliff etl (a)"
    assert (
        results.compute_scores("cliff etl (b)").values
        == results.compute_scores("cliff etl (a)").values
        != {}
    )
    with pytest.raises(memefield.BadInput, match="given twice"):
        ResultSet(paths[0], paths[0])
