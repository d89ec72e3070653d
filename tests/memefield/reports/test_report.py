import csv
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import memefield
from broker.errors import BadInput
from memefield.analysis.metrics import FIRST_FIFTH, LAST_TENTH, Span
from memefield.analysis.result_set import ResultSet
from memefield.launch import play_in_process
from memefield.reports.report import compose_content, print_report, write_report
from memefield.studies.runner import run_study

SPECIAL_LABELS = ['=1+1 <img src=x onerror="window.ran=1">', "_$\\frac$ [/b] ../迷\x01"]
STUDY = r"""
about = "</p><script>window.ran=1</script>"
seeds = "0-2"
[[conditions]]
label = '=1+1 <img src=x onerror="window.ran=1">'
base = "conv"
group = "$x^$ <b>"
[[conditions]]
label = "_$\\frac$ [/b] ../迷\u0001"
base = "etl"
group = "$x^$ <b>"
link.budget = 90
[[conditions]]
base = "attack-e1"
[[conditions]]
base = "attack-e3"
minds_from = "attack-e1"
minds.use = "mentor"
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    (directory / "mine.toml").write_text(STUDY, "utf-8")
    overrides = {"episodes": 137, "batches": 15, "predator.drill_episodes": 5}
    return run_study(
        directory / "mine.toml", overrides, directory / "out", jobs=1, play=play_in_process
    )


@pytest.fixture(scope="module")
def report(study):
    return write_report(study.path)


def read_episodes(study, label):
    tables = (pl.read_parquet(run.episodes) for run in study.list_finished_runs())
    return next(rows for table in tables if len(rows := table.filter(label=label)))


def test_success_rates_equal_those_in_summary(study, report):
    for lane in study.read_summary()["lanes"]:
        for span, key in ((LAST_TENTH, "success_rate"), (FIRST_FIFTH, "early_success_rate")):
            actual = report.results.compute_scores(lane["label"], span).values.get(lane["seed"])
            assert actual == (None if lane[key] is None else pytest.approx(100 * lane[key]))


def test_seat_curve_is_mean_of_its_episodes(study, report):
    rows = read_episodes(study, SPECIAL_LABELS[1]).filter(seat="navigator-1")
    curve = report.results.compute_curve(SPECIAL_LABELS[1], "navigator-1")
    expected = [
        100 * rows.filter(pl.col("episode").is_between(start, end - 1))["success"].mean()
        for start, end in zip([0, *curve.x], curve.x, strict=False)
    ]
    assert curve.x[-1] == 137
    assert curve.mean == pytest.approx(expected)
    assert (curve.low <= curve.mean + 1e-9).all()
    assert (curve.mean <= curve.high + 1e-9).all()


def test_total_length_includes_previous_stage(report):
    results = report.results
    full_curve, last_stage_curve = (
        results.compute_curve("attack-e3", all_stages=all_stages) for all_stages in (True, False)
    )
    assert results.compute_total_length("attack-e3").values == {0: 30, 1: 30, 2: 30}
    assert full_curve.mean == pytest.approx(
        np.hstack([results.compute_curve("attack-e1").mean, last_stage_curve.mean])
    )
    assert (full_curve.stage_ends, last_stage_curve.stage_ends) == ((15,), ())


def test_span_description_matches_scored_episodes(study, report):
    rows = read_episodes(study, SPECIAL_LABELS[0]).filter(seed=0)
    for span, first, last in ((LAST_TENTH, 124, 137), (FIRST_FIFTH, 1, 28), (Span(8, 30), 12, 42)):
        successes = rows.filter(pl.col("episode").is_between(first - 1, last - 1))["success"]
        assert report.results.describe_span(SPECIAL_LABELS, span) == f"missions {first}-{last}"
        assert report.results.compute_scores(SPECIAL_LABELS[0], span).values[0] == pytest.approx(
            100 * successes.mean()
        )
    assert report.results.describe_span([*SPECIAL_LABELS, "attack-e1"]) == "last tenth"


def test_compare_returns_paired_t_interval(study):
    results = memefield.Results(study.path)
    first, second = (results.lanes.filter(label=label)["success_rate"] for label in SPECIAL_LABELS)
    row = memefield.compare(results, against=SPECIAL_LABELS[0]).row(1, named=True)
    assert (row["gain_low"], row["gain_high"]) == pytest.approx(
        stats.ttest_rel(second, first).confidence_interval()
    )


def test_time_to_threshold_is_first_crossing_or_stage_length(study, report):
    tenths = (
        read_episodes(study, SPECIAL_LABELS[0])
        .group_by("seed", pl.col("episode") * 10 // 137)
        .agg(pl.mean("success"), end=pl.max("episode") + 1)
    )
    first_episodes = dict(
        tenths.filter(pl.col("success") >= 0.11).group_by("seed").agg(pl.min("end")).rows()
    )
    missions, reached_count = report.results.compute_time_to_threshold(SPECIAL_LABELS[0], 11)
    assert first_episodes
    assert (missions.values, reached_count) == (
        dict.fromkeys(range(3), 137) | first_episodes,
        len(first_episodes),
    )
    missions, reached_count = report.results.compute_time_to_threshold(SPECIAL_LABELS[0], 101)
    assert (missions.estimate().mean, reached_count) == (137, 0)


def test_talk_bytes_stay_within_link_budget(report):
    assert set(report.results.sum_talk_bytes(SPECIAL_LABELS[0]).values.values()) == {0}
    sent_bytes = report.results.sum_talk_bytes(SPECIAL_LABELS[1]).values.values()
    assert 0 < min(sent_bytes) <= max(sent_bytes) <= 90 * 3 * 137


def test_outcome_shares_sum_to_100_in_both_games(report):
    for game in ("minefield", "attack"):
        shares = pl.read_csv(report.page.parent / f"outcomes-{game}.csv")
        totals = shares.group_by("condition").agg(total=pl.sum("share of games, %"))["total"]
        assert totals.to_list() == pytest.approx([100, 100])


def test_labels_are_escaped_in_files_and_terminal(report, capsys, monkeypatch):
    output_directory = report.page.parent
    with (output_directory / "success.csv").open(encoding="utf-8") as file:
        assert [row["condition"] for row in csv.DictReader(file)][:2] == [
            "'" + SPECIAL_LABELS[0],
            SPECIAL_LABELS[1],
        ]
    assert "_$\\frac$ [/b]" in (output_directory / "curves.svg").read_text("utf-8")
    for chart in output_directory.glob("*.svg"):
        assert chart.with_suffix(".png").exists()
        assert chart.with_suffix(".csv").exists()
    monkeypatch.setenv("COLUMNS", "200")
    print_report(report)
    assert "[/b]" in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_page_is_self_contained_in_offline_chromium(report, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    page_copy, requests = shutil.copy(report.page, tmp_path), []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"file://{page_copy}")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(list(report.page.parent.glob("*.svg")))
        assert all(widths)
        assert page.locator("script").count() == 0
        assert SPECIAL_LABELS[0] in page.inner_text("#success")
        assert "<script>" in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        for name in ("curves.csv", "curves.svg", "success.csv"):
            with page.expect_download() as download:
                page.click(f"a[download='{name}']")
            assert download.value.path().read_bytes() == (report.page.parent / name).read_bytes()
        # A phone shows charts drawn for its width, so their text is hardly scaled down.
        scales = page.evaluate("[...document.images].map(img => img.width / img.naturalWidth)")
        assert min(scales) > 0.9
        page.get_by_role("link", name="Message costs").click()
        assert page.evaluate("scrollY") > 0
    assert requests == [f"file://{page_copy}"]


def test_a_single_run_with_one_seed_has_a_report(play):
    report = write_report(play("attack-e3", {"batches": 3}, log="none").path)
    teaching = pl.read_csv(report.page.parent / "teaching.csv")
    assert teaching.select("teacher", "student").rows() == [("mentor-0", "learner-0")]
    assert not report.contents.claims


@pytest.fixture(scope="module")
def lossy_run(play):
    settings = {"episodes": 30, "seeds": "0-1", "predator.drill_episodes": 5, "link.loss": 1.0}
    return play("etl", settings, log="none")


def test_a_run_states_its_settings_and_that_no_advice_arrived(lossy_run):
    contents = compose_content(ResultSet(lossy_run.path))
    sections = {section.title: section for section in contents.sections}
    assert "link.loss = 1.0" in contents.run_description
    assert sections["Who taught whom"].text.startswith("No advice arrived in etl")


def test_cost_totals_include_bytes_per_episode_and_loss_share(lossy_run):
    sections = {
        section.title: section for section in compose_content(ResultSet(lossy_run.path)).sections
    }
    (totals,) = sections["Message costs"].items[0].rows
    costs = pl.read_parquet(lossy_run.costs)
    assert totals["all messages, kB"].mean == pytest.approx(costs["payload_bytes"].sum() / 2e3)
    # No fitness message arrives, so no navigator asks. Each of the 3 sends 11 bytes to 2 partners
    # at the start of every mission except the first.
    assert totals["talk, bytes per episode"].mean == pytest.approx(3 * 2 * 11 * 29 / 30)
    assert (totals["lost, %"], totals["held back, %"]) == (100, 0)


@pytest.mark.parametrize("name", ["run[1]", "~/run*"])
def test_path_is_not_expanded_as_glob(name, study, lossy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(study.get_run_directory(0).path, "run1")
    run_directory = shutil.copytree(lossy_run.path, Path(name).expanduser())
    write_report(name)
    written = pl.read_csv((run_directory / "report/success.csv").read_bytes())
    rates = [100 * lane["success_rate"] for lane in lossy_run.read_summary()["lanes"]]
    assert written.select("condition", "last tenth, %").rows() == [
        ("etl", pytest.approx(np.mean(rates)))
    ]


def test_invalid_directory_or_damaged_file_is_named_in_error(study, tmp_path):
    with pytest.raises(BadInput, match="is not a study, or a run that has ended"):
        write_report(tmp_path)
    run = shutil.copytree(study.get_run_directory(0).path, tmp_path / "run")
    scenario = (run / "scenario.toml").read_text("utf-8")
    (run / "scenario.toml").write_text('base = "conv"')
    with pytest.raises(BadInput, match=r"scenario\.toml was damaged, edited or replaced"):
        write_report(run)
    (run / "scenario.toml").write_text(scenario, "utf-8")
    (run / "episodes.parquet").write_bytes(b"PAR1")
    with pytest.raises(BadInput, match=r"episodes\.parquet was damaged, edited or replaced"):
        write_report(run)
