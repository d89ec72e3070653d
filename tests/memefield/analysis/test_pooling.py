"""A report's numbers do not depend on how a condition's seeds are divided among runs."""

import json
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import memefield
from memefield.analysis.conditions import format_seeds
from memefield.analysis.result_set import ResultSet
from memefield.launch import play_in_process
from memefield.reports.report import compose_content
from memefield.studies.runner import run_study
from tests.memefield.reports.synthetic import rewrite_summary
from world.storage.run_directory import RunDirectory

SETTINGS = """
base = "external"
episodes = 40
learner.kind = "table"
exploration.start = 1.0
evaluation = { every = 10, episodes = 2 }
link.loss = 0.2
world = { args.desc = ["SF", "HG"], copies = 2, steps = 6, success_reward = 1.0 }
"""
METHODS = ("none", "adhoc-visit")
STUDY = f"""
seeds = "0-3"
[[conditions]]
label = "{{transfer.method}}"
grid.transfer.method = {json.dumps(METHODS)}
{SETTINGS}
"""
SCENARIOS = SETTINGS + "".join(
    f'[[scenarios]]\nlabel = "{method}"\ntransfer.method = "{method}"\n' for method in METHODS
)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    """By layout, the directories that hold seeds 0-3 of both methods."""
    root = tmp_path_factory.mktemp("layouts")
    (root / "study.toml").write_text(STUDY)
    (root / "run.toml").write_text(SCENARIOS)

    def run_seeds(name, seeds):
        return memefield.run(root / "run.toml", seeds=seeds, out=root / name, in_process=True).path

    study = run_study(root / "study.toml", {}, root / "study", jobs=1, play=play_in_process)
    assert study.read_manifest()["runs"] == [[*METHODS]] * 2
    return {
        "whole run": [run_seeds("whole", "0-3")],
        "split study": [study.path],
        "two runs": [run_seeds("odd", "3,1"), run_seeds("even", "0,2")],
    }


def compose_tables(paths):
    """Return the content of every CSV file of the report, by name."""
    contents = compose_content(ResultSet(*paths))
    items = [contents.headline, *(item for section in contents.sections for item in section.items)]
    return {item.name: item.to_dataframe() for item in items}


def copy_run(path, destination, old_text="", new_text=""):
    """Return a copy of the run in `path`, with one replacement in its scenario.toml."""
    scenario = shutil.copytree(path, destination) / "scenario.toml"
    assert old_text in scenario.read_text()
    scenario.write_text(scenario.read_text().replace(old_text, new_text))
    rewrite_summary(RunDirectory(destination))
    return destination


@pytest.mark.parametrize("layout", ["split study", "two runs"])
def test_every_csv_equals_that_of_the_whole_run(layouts, layout):
    expected, actual = compose_tables(layouts["whole run"]), compose_tables(layouts[layout])
    assert {"success", "curves", "evaluations", "advice-counts", "teaching", "costs"} < {*expected}
    assert [*actual] == [*expected]
    for name, table in expected.items():
        assert_frame_equal(actual[name], table, rel_tol=1e-12, abs_tol=1e-12)


def test_split_study_reports_the_mean_of_all_its_lanes(layouts):
    lanes = memefield.Results(*layouts["split study"]).lanes.filter(label="none")
    assert lanes["success_rate"].mean() != lanes["success_rate"].tail(2).mean()
    row = compose_tables(layouts["split study"])["success"].row(0, named=True)
    assert row["seeds"] == 4
    assert row["last tenth, %"] == pytest.approx(100 * lanes["success_rate"].mean())


@pytest.mark.parametrize("measure", [None, "evaluation_area", "advice_followed", "advice_used"])
def test_compare_is_equal_in_every_layout(layouts, measure):
    expected, *others = (
        memefield.compare(*map(memefield.Results, paths), against="none", measure=measure)
        for paths in layouts.values()
    )
    assert expected["seeds"].to_list() == [4, 4]
    for actual in others:
        assert_frame_equal(actual, expected)


def test_study_that_lacks_one_run_of_a_split_condition_is_unfinished(layouts, tmp_path):
    study = shutil.copytree(*layouts["split study"], tmp_path / "study")
    assert ResultSet(study).is_complete
    shutil.rmtree(study / "runs/002")
    contents = compose_content(ResultSet(study))
    assert contents.notices == ["This has not finished. What follows is the part that has."]
    assert "Seeds 0-1, with 40 episodes each." in contents.run_description


@pytest.mark.parametrize(
    ("layout", "expected"),
    [([METHODS, ["none"]], False), ([METHODS[1:], ["none"], ["none"]], True)],
)
def test_condition_is_alone_only_if_all_of_its_runs_held_no_other(
    layouts, tmp_path, monkeypatch, layout, expected
):
    monkeypatch.setattr(
        "memefield.studies.runner.partition_into_runs", lambda *_: [*map(list, layout)]
    )
    file = layouts["split study"][0].with_name("study.toml")
    run_study(file, {"episodes": 2}, tmp_path, jobs=1, play=play_in_process)
    assert ResultSet(tmp_path).conditions["none"].ran_alone == expected


def test_runs_with_other_settings_or_a_shared_seed_are_not_pooled(layouts, tmp_path):
    (odd, even), (unsplit,) = layouts["two runs"], layouts["whole run"]
    lossier = copy_run(even, tmp_path / "lossier", "loss = 0.2", "loss = 0.3")
    results = ResultSet(odd, lossier, even, unsplit)
    assert {
        label: results.get_seeds(label) for label in results.conditions if label.startswith("none")
    } == {
        "none (odd and even)": [0, 1, 2, 3],
        "none (lossier)": [0, 2],
        "none (whole)": [0, 1, 2, 3],
    }
    assert results.conditions["none (whole)"].against == "none (odd and even)"
    with pytest.raises(memefield.BadInput, match=r"one has link\.loss = 0\.2 and the other 0\.3"):
        memefield.compare(memefield.Results(odd), memefield.Results(lossier))


def test_runs_with_other_code_or_other_loaded_minds_are_not_pooled(layouts, tmp_path):
    odd, even = layouts["two runs"]
    loaded = copy_run(even, tmp_path / "loaded", 'load = ""', 'load = "elsewhere"')
    edited = copy_run(even, tmp_path / "edited")
    rewrite_summary(
        RunDirectory(edited), code=[{"name": "mine", "digest": "0123", "from_tick": -1}]
    )
    for other in (loaded, edited):
        assert ResultSet(odd, other).get_seeds(f"none ({other.name})") == [0, 2]


@pytest.mark.parametrize(
    ("path", "digest", "label", "seeds"),
    [
        ("a.npy", "1", "none", [0, 1, 2, 3]),
        ("b.npy", "2", "none", [0, 1, 2, 3]),
        ("a.npy", "2", "none (even)", [0, 2]),
    ],
)
def test_runs_are_pooled_unless_a_data_file_differed(layouts, tmp_path, path, digest, label, seeds):
    odd, even = (copy_run(run, tmp_path / run.name) for run in layouts["two runs"])
    rewrite_summary(RunDirectory(odd), data_files=[{"path": "a.npy", "sha256": "1"}])
    rewrite_summary(RunDirectory(even), data_files=[{"path": path, "sha256": digest}])
    assert ResultSet(odd, even).get_seeds(label) == seeds


def test_results_tables_of_a_split_study_hold_every_seed(layouts):
    unsplit, split = (memefield.Results(*layouts[name]) for name in ("whole run", "split study"))
    for name in ("lanes", "seats", "episodes", "costs", "measures", "evaluations"):
        expected = getattr(unsplit, name).select(pl.exclude("lane", "tick"))
        actual = getattr(split, name).select(expected.columns)
        assert_frame_equal(actual, expected, check_row_order=False)


def test_seeds_are_formatted_as_ascending_ranges():
    assert format_seeds([10, 3, 0, 1, 2, 7, 8]) == "0-3,7-8,10"
