"""The study-specific sections, on shortened runs of the built-in studies."""

import json
import shutil
from functools import cache

import pytest

from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.analysis.timing import compute_milliseconds
from memefield.launch import play_in_process
from memefield.reports import settings_diff
from memefield.reports.report import compose_content
from memefield.reports.study_sections.etl_p_readings import summarize_verdicts
from memefield.reports.study_sections.etl_p_times import build_model_costs_section
from memefield.studies.definition import find_built_in_studies, load_study
from memefield.studies.runner import run_study
from world.storage.json_files import write_json

SMALL_SETTINGS = {
    "minefield": {"episodes": 25, "predator.drill_episodes": 2},
    "external": {"episodes": 4, "evaluation.every": 2, "evaluation.episodes": 1},
    "attack": {"batches": 4, "samples": 12, "boards": 3},
}


def build_overrides(name):
    if name == "price-of-advice":  # long enough for the delivery shares to converge
        # 30 steps are the minefield's default, so this shortens only the lake's episodes.
        return {"seeds": "0", "episodes": 120, "predator.drill_episodes": 2, "world.steps": 30}
    if name == "advising":
        return (
            {"seeds": "0", "world.steps": 5}
            | SMALL_SETTINGS["minefield"]
            | SMALL_SETTINGS["external"]
        )
    games = {condition.scenario.game for condition in load_study(name).conditions.values()}
    small_settings = {key: value for game in games for key, value in SMALL_SETTINGS[game].items()}
    if name == "curriculum-paper":
        small_settings["curriculum.episodes"] = 2
    elif "minefield" in games:
        small_settings["predator.demonstrations"] = 20
    return {"seeds": "0", "world.steps": 3} | small_settings


@pytest.fixture(scope="module")
def run_shortened_study(tmp_path_factory):
    @cache
    def run_shortened_study(name):
        output_directory = tmp_path_factory.mktemp("study") / "out"
        study = run_study(
            name, build_overrides(name), output_directory, jobs=1, play=play_in_process
        )
        return study, compose_content(ResultSet(study.path))

    return run_shortened_study


def find_claim(contents, substring):
    (match,) = (claim for claim in contents.claims if substring in claim.text)
    return match


STUDIES_WITHOUT_CLAIMS = {"advising-tuning", "curriculum-stages"}


@pytest.mark.parametrize("name", sorted(find_built_in_studies().keys() - STUDIES_WITHOUT_CLAIMS))
def test_every_check_of_built_in_study_has_data_and_figure(name, run_shortened_study, tmp_path):
    study, contents = run_shortened_study(name)
    items = [contents.headline, *(item for section in contents.sections for item in section.items)]
    checks = [check for claim in contents.claims for check in claim.checks]
    assert checks
    assert [check.description for check in checks if not len(check.values)] == []
    assert all(len(item.to_dataframe()) for item in items)
    assert len({item.name for item in items}) == len(items)
    assert {claim.figure for claim in contents.claims} <= {item.name for item in items}

    copy = shutil.copytree(study.path, tmp_path / "copy")
    for run in sorted((copy / "runs").iterdir())[1:]:
        shutil.rmtree(run)
    unfinished = ResultSet(copy)
    assert unfinished.is_complete == (len(study.read_manifest()["runs"]) == 1)
    sections = compose_content(unfinished).sections
    assert all(item.to_dataframe() is not None for section in sections for item in section.items)


def test_shortened_study_has_notice_and_tests_no_claim(run_shortened_study):
    _, contents = run_shortened_study("etl-p-paper")
    assert contents.notices[0].startswith("Shortened: ")
    assert "episodes = 25, not 5,000" in contents.notices[0]
    assert {claim.verdict for claim in contents.claims} == {"not tested"}
    assert find_claim(contents, "about 63").checks[0].description == "etl-p, missions 23-25"
    assert "missions 23-25" in contents.headline.caption


def test_checks_of_inactive_method_are_not_tested(run_shortened_study):
    staged_claim = find_claim(run_shortened_study("etl-p-paper")[1], "part-way")
    assert [check.verdict for check in staged_claim.checks] == ["not tested"] * 3
    assert "first_episode" in staged_claim.remark


def test_only_changed_conditions_leave_a_claim_untested(run_shortened_study, monkeypatch):
    study, _ = run_shortened_study("etl-p-paper")
    study_overrides = build_overrides("etl-p-paper") | {"seeds": "0-4"}
    monkeypatch.setattr(
        settings_diff, "load_study", lambda name, **_: load_study(name, study_overrides)
    )
    results = ResultSet(study.path)
    results.conditions["cautious"].settings["world.mines"] = 2
    contents = compose_content(results)
    assert find_claim(contents, "Predators lower success").verdict == "undecided"
    assert find_claim(contents, "with no model").verdict == "not tested"
    assert "world.mines = 2, not 6" in contents.notices[0]


def test_timing_takes_one_sample_per_single_condition_run(tmp_path):
    conditions = {"a": "0-1", "b": "2-3", "again": "1", "shared": "4-5", "other": "4-5"}
    (tmp_path / "timed.toml").write_text(
        "".join(
            f'[[conditions]]\nbase = "mod-p"\nlabel = "{label}"\nseeds = "{seeds}"\n'
            f"alone = {json.dumps(seeds != '4-5')}\n"
            for label, seeds in conditions.items()
        )
    )
    study = run_study(
        tmp_path / "timed.toml",
        SMALL_SETTINGS["minefield"],
        tmp_path / "out",
        jobs=1,
        play=play_in_process,
    )
    for (
        run
    ) in study.list_finished_runs():  # release 0.1.0 divided one timer among the lanes of any run
        summary = run.read_summary()
        for lane in summary["lanes"]:
            lane["seats"]["navigator-0"]["prediction_seconds"] = lane["seed"]
        write_json(run.summary, summary)
    results = ResultSet(study.path)

    def compute_times(*labels):
        return compute_milliseconds(results, labels, "prediction_seconds", "navigator-0").values

    assert compute_times("a") == {0: 500}
    assert compute_times(*conditions) == {0: 500, 2: 2500}
    assert compute_times("shared") == {}


def test_saving_is_ratio_of_means(run_shortened_study, monkeypatch):
    results = ResultSet(run_shortened_study("etl-p-paper")[0].path)
    work = {"etl-p three": [2, 20], "mod-all three": [1, 43]}
    monkeypatch.setattr(
        results, "get_reported_values", lambda label, *_: BySeed(enumerate(work.get(label, ())))
    )
    (check,) = find_claim(build_model_costs_section(results), "fewer weights").checks
    assert check.estimate().mean == pytest.approx(50)


def test_etl_p_timing_repeats_run_alone_on_disjoint_seeds():
    conditions = load_study("etl-p-paper").conditions
    for label in ("etl-p three", "mod-all three", "mod-p ms-c", "mod-p ms-cd"):
        repeats = [conditions[f"{label}, timing {number}"] for number in range(1, 6)]
        assert [repeat.scenario.seeds for repeat in repeats] == [
            "0-5",
            "6-11",
            "12-17",
            "18-23",
            "24-29",
        ]
        for repeat in repeats:
            assert repeat.alone
            assert repeat.scenario.prediction == conditions[label].scenario.prediction
            assert repeat.scenario.transfer == conditions[label].scenario.transfer


def test_loss_and_delay_are_compared_at_equal_shares_delivered(run_shortened_study):
    _, contents = run_shortened_study("price-of-advice")
    tables = {item.name: item for section in contents.sections for item in section.items}
    for row, share in zip(tables["equal-shares"].rows, [50, 25] * 4, strict=True):
        assert row["lost: in time, %"].mean == pytest.approx(share, abs=6)
        assert row["late: in time, %"].mean == pytest.approx(share, abs=6)
    shares = {row["condition"]: row["advice delivered in time, %"] for row in tables["prices"].rows}
    assert (shares["etl"].mean, shares["etl late 1.0"].mean) == (100, 0)


def test_reading_uses_its_conditions_and_only_affected_claims(run_shortened_study):
    study, contents = run_shortened_study("etl-p-readings")
    results = ResultSet(study.path)
    checks = {
        check.description.partition(":")[0]: check
        for check in find_claim(contents, "than PTL").checks
    }
    assert "adopt" not in checks
    assert "one tuple" in checks
    checks = {
        check.description.partition(":")[0]: check
        for check in find_claim(contents, "fewer weights").checks
    }
    etl_p_work, mod_all_work = (
        results.get_reported_values(label, "prediction_work").values[0]
        for label in ("etl-p three, literal", "mod-all three, by value")
    )
    assert checks["literal"].values.values[0] == pytest.approx(
        100 * (mod_all_work - etl_p_work) / mod_all_work
    )


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["holds", "holds"], "under every reading"),
        (["does not hold", "does not hold"], "under none"),
        (["does not hold", "undecided"], "under none; undecided under other"),
        (["does not hold", "holds"], "only under other"),
    ],
)
def test_verdict_summary_names_readings_under_which_claim_holds(verdicts, expected):
    assert summarize_verdicts(dict(zip(("ours", "other"), verdicts, strict=True))) == expected
