"""Advice, evaluation traffic and missed moves in real runs, in every output that shows them."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import memefield
from agents.actor import ActorConfig
from agents.student.actor import Student
from memefield.analysis.message_kinds import get_built_in_kinds, get_teaching_kinds
from memefield.analysis.result_set import ResultSet
from memefield.console.formatting import create_plain_console
from memefield.console.run_summary import print_run_summary
from memefield.replays.export.cost_report import build_cost_report
from memefield.replays.export.tables import read_table
from memefield.reports.common_sections.messages import build_costs_section, build_teaching_section
from memefield.reports.report import compose_content
from tests.memefield.paced import play_paced
from tests.memefield.reports.synthetic import rewrite_summary
from world.scenarios.loading import load_plan
from world.simulation.clock import FIRST_EVALUATION_ROUND
from world.storage.run_directory import RunDirectory
from world.transfer import METHODS

SMALL_LAKE = {
    "seeds": "0-1",
    "episodes": 12,
    "world.env": "FrozenLake-v1",
    "world.args.desc": ["SF", "HG"],
    "world.steps": 6,
    "evaluation.every": 0,
}
EVALUATION = {"evaluation.every": 4, "evaluation.episodes": 3}


def print_costs(path, capsys):
    """Return the words of each line of `memefield costs`, without commas."""
    create_plain_console().print(*build_cost_report(path, routes=False))
    return [line.replace(",", "").split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("adhoc-visit", "advice"),
        ("ptl", "tuples"),
        ("lessons", "lesson"),
        ("episodes", "experience"),
    ],
)
def test_teaching_matrix_of_an_outside_world_counts_the_logged_rows(play, method, kind):
    run = play("lake", SMALL_LAKE | {"transfer.method": method})
    messages = read_table(run.path, "messages").filter(kind=kind)
    row_counts = pl.when(event="sent").then("rows").otherwise(-pl.col("rows"))
    routes = messages.group_by("sender", "receiver").agg(row_counts.sum() / 2).rows()
    section = build_teaching_section(ResultSet(run.path), ["lake"])
    assert section.text == ""
    assert section.items[0].counts["lake"] == {
        (sender, receiver): count for sender, receiver, count in routes if count
    }


class Tips(memefield.Transfer):
    kinds = (
        memefield.Kind("tip", memefield.row_type(hint="u1"), urgent=True, teaches=True),
        memefield.Kind("greeting", memefield.row_type(hint="u1"), urgent=True),
    )

    def ask(self, steps):
        return np.ones(len(steps), bool)

    def accompany(self, steps, asked):
        for kind in self.kinds:
            self.send(kind.name, self.rows(kind.name, steps, hint=0), asked)

    def answer(self, student, questions):
        return np.full(len(questions), -1)


def test_teaching_matrix_counts_a_custom_kind_only_if_it_teaches(tmp_path):
    settings = SMALL_LAKE | {"transfer.method": "tips"}
    run = memefield.run("lake", settings=settings, code={"tips": Tips}, out=tmp_path)
    messages = read_table(run.path, "messages")
    assert len(messages.filter(kind="greeting")) > 0
    row_counts = pl.when(event="sent").then("rows").otherwise(-pl.col("rows"))
    routes = messages.filter(kind="tip").group_by("sender", "receiver").agg(row_counts.sum() / 2)
    section = build_teaching_section(ResultSet(run.path), ["lake"])
    assert section.items[0].counts["lake"] == {
        (sender, receiver): count for sender, receiver, count in routes.rows()
    }
    assert "not declared with teaches" in section.text


def test_kind_lists_agree_with_the_kinds_that_the_built_in_methods_declare():
    teacher = {"minds.load": "unused", "minds.use": "teacher"}
    for name, method in METHODS.items():
        overrides = {"transfer.method": name} | (
            teacher if method.requirement == "a teacher" else {}
        )
        plan = load_plan("conv", overrides)
        student = Student(ActorConfig.from_welcome(plan.build_welcome("navigator-0")))
        kinds = student.components.outbox.kinds.values()
        assert {kind.name for kind in kinds} <= get_built_in_kinds("minefield")
        for kind in kinds:
            assert kind.teaches == (kind.name in get_teaching_kinds("minefield")), kind.name


@pytest.fixture(scope="module")
def evaluated_run(play):
    return play("lake", SMALL_LAKE | EVALUATION | {"transfer.method": "adhoc-visit"})


@pytest.fixture(scope="module")
def logged_rows(evaluated_run):
    sent = read_table(evaluated_run.path, "messages").filter(event="sent")
    return sent.with_columns(in_evaluation=pl.col("round") >= FIRST_EVALUATION_ROUND)


def test_cost_totals_do_not_grow_with_evaluation(play, evaluated_run, logged_rows):
    plain_run = play("lake", SMALL_LAKE | {"transfer.method": "adhoc-visit"})
    expected, actual = (
        build_costs_section(ResultSet(run.path), ["lake"]).items[0].rows[0]
        for run in (plain_run, evaluated_run)
    )
    with_evaluations = actual.pop("with evaluations, kB").mean
    np.testing.assert_equal(actual, expected)
    assert with_evaluations == pytest.approx(logged_rows["payload_bytes"].sum() / 2e3)
    assert with_evaluations > expected["all messages, kB"].mean


def test_terminal_tables_count_evaluation_rows(evaluated_run, logged_rows, capsys):
    acts = logged_rows.filter(kind="act")
    evaluation_count = acts.filter("in_evaluation")["rows"].sum()
    print_run_summary(evaluated_run)
    summary_lines = [line.replace(",", "").split() for line in capsys.readouterr().out.splitlines()]
    for lines in (summary_lines, print_costs(evaluated_run.path, capsys)):
        (row,) = (line for line in lines if line[:1] == ["act"])
        assert (int(row[2]), int(row[4])) == (acts["rows"].sum(), evaluation_count)
    assert 0 < evaluation_count < acts["rows"].sum()


def test_evaluated_run_without_the_split_shows_only_the_sum(evaluated_run, logged_rows, tmp_path):
    old_run = RunDirectory(shutil.copytree(evaluated_run.path, tmp_path / "old"))
    pl.read_parquet(old_run.costs).drop("^evaluation_.*$").write_parquet(old_run.costs)
    rewrite_summary(old_run)
    (new_row,), (old_row,) = (
        build_costs_section(ResultSet(run.path), ["lake"]).items[0].rows
        for run in (evaluated_run, old_run)
    )
    assert np.isnan(old_row.pop("all messages, kB")).all()
    del new_row["all messages, kB"]
    np.testing.assert_equal(old_row, new_row)


@pytest.fixture(scope="module")
def paced_run(tmp_path_factory):
    """navigator-0 misses every move, and the other seats none."""
    directory = tmp_path_factory.mktemp("paced")
    settings = {"seeds": "0-1", "episodes": 5}
    return play_paced("classic-conv", settings, directory, lambda seat, _: seat == "navigator-0")


@pytest.fixture(scope="module")
def paced_steps(paced_run):
    return read_table(paced_run.path, "steps").with_columns(missed=pl.col("action").is_null())


def test_missed_moves_are_shown_with_score_in_every_output(paced_run, paced_steps, capsys):
    missed_count = paced_steps["missed"].sum()
    assert missed_count == len(paced_steps.filter(seat="navigator-0")) > 0
    text = f"{missed_count} of {missed_count} by navigator-0"
    contents = compose_content(ResultSet(paced_run.path))
    assert text in contents.notices[0]
    percent = contents.headline.rows[0]["missed moves, %"]
    assert percent == pytest.approx(100 * paced_steps["missed"].mean())
    print_run_summary(paced_run)
    score_line, next_line = capsys.readouterr().out.splitlines()[:2]
    assert "success over the last tenth" in score_line
    assert next_line.endswith(text)
    (cost_row,) = (
        line for line in print_costs(paced_run.path, capsys) if line[:2] == ["classic-conv", "2"]
    )
    assert int(cost_row[3]) == missed_count


def test_api_tables_have_missed_moves_only_under_a_deadline(paced_run, paced_steps, evaluated_run):
    paced, lock_step = memefield.Results(paced_run.path), memefield.Results(evaluated_run.path)
    counts = paced_steps.group_by("lane", "seat").agg(pl.sum("missed"), pl.len())
    assert sorted(paced.seats["seed", "seat", "missed_moves", "moves"].rows()) == sorted(
        counts.rows()
    )
    by_lane = paced_steps.group_by("lane").agg(pl.sum("missed")).sort("lane")["missed"]
    assert paced.lanes["missed_moves"].to_list() == by_lane.to_list()
    assert memefield.compare(paced)["missed_moves"].item() == by_lane.mean()
    assert memefield.compare(paced, measure="missed_moves")["mean"].item() == by_lane.mean()
    assert memefield.compare(paced, seat="navigator-1")["missed_moves"].item() == 0
    for table in (lock_step.lanes, lock_step.seats, memefield.compare(lock_step)):
        assert "missed_moves" not in table.columns


def test_outside_world_counts_no_final_observation_as_a_missed_move(tmp_path):
    run = play_paced("lake", SMALL_LAKE, tmp_path, lambda seat, _: seat == "agent-0")
    steps = read_table(run.path, "steps").filter(seat="agent-0")
    assert steps["action"].is_null().all()
    expected = steps.group_by("lane").len().sort("lane")["len"].to_list()
    assert [lane["missed_moves"] for lane in run.read_summary()["lanes"]] == expected


def test_results_of_release_0_1_0_have_a_summary_and_costs(capsys):
    run = RunDirectory(Path(__file__).parents[2] / "release/v0_1_0/files/etl-p")
    lanes = run.read_summary()["lanes"]
    success = f"{np.mean([lane['success_rate'] for lane in lanes]):.1%}"
    print_run_summary(run)
    assert f"etl-p: {success} success over the last tenth" in capsys.readouterr().out
    assert ["etl-p", str(len(lanes)), success] in [row[:3] for row in print_costs(run.path, capsys)]
