"""Runs that count steps: their tables, evaluations, curves and checkpoints."""

import signal
from random import Random

import polars as pl
import pytest

import memefield
from broker.errors import BadInput
from memefield.analysis.result_set import ResultSet
from memefield.monitoring.curve_reader import RunCurveReader, compute_mean_curves
from tests.layouts.cases import Case
from tests.layouts.layouts import Experiment, collect_outcomes
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table

# No move ends an episode on this lake, so each lasts until its time limit of 30 steps.
ENDLESS_LAKE = {
    "world.args.desc": ["SFF", "FFF", "FFF"],
    "world.steps": 30,
    "evaluation.every": 0,
    "evaluation.episodes": 1,
}
SMALL_LAKE = {"world.args.desc": ["SFF", "FHF", "FFG"], "seeds": "0-1", "evaluation.every": 0}
MINEFIELD = {"seeds": "0-1", "world.predators": 0}


class StepCase(Case):
    @property
    def settings(self):
        return {key: value for key, value in super().settings.items() if key != "episodes"}


def read_episodes(run):
    return scan_table(run.episodes).collect()


@pytest.fixture(scope="module")
def evaluated_run(play):
    settings = {"steps": 300, "evaluation.every_steps": 100, "transfer.method": "etl"}
    return play("lake", SMALL_LAKE | settings)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("steps", "last_outcome"), [(70, "unfinished"), (90, "truncated")])
def test_only_an_episode_that_the_budget_cuts_is_unfinished(play, compiled, steps, last_outcome):
    run = play("lake", ENDLESS_LAKE | {"steps": steps, "world.compiled": compiled})
    score = None if last_outcome == "unfinished" else 0
    rows = read_episodes(run).filter(seat="agent-0")
    assert rows.select("step", "steps", "outcome", "games", "success", "return").rows() == [
        (30, 30, "truncated", 1, 0, 0),
        (60, 30, "truncated", 1, 0, 0),
        (steps, steps - 60, last_outcome, int(score is not None), score, score),
    ]
    summary = run.read_summary()
    assert (summary["agent_steps"], summary["lanes"][0]["mean_return"]) == (3 * steps, score)


@pytest.mark.parametrize(("scenario", "settings"), [("lake", SMALL_LAKE), ("conv", MINEFIELD)])
def test_run_in_steps_is_a_prefix_of_the_run_in_episodes(play, scenario, settings):
    keys = ["seed", "episode", "seat"]
    full = read_episodes(play(scenario, settings | {"episodes": 101}))
    rows = read_episodes(play(scenario, settings | {"steps": 101}))
    lengths = rows.group_by("seed", "episode").agg(pl.max("steps")).group_by("seed").sum()
    assert lengths["steps"].to_list() == [101, 101]
    pairs = rows.join(full, keys, suffix="_full")
    finished, unfinished = pairs.filter(games=1), pairs.filter(outcome="unfinished")
    assert len(finished) + len(unfinished) == len(rows) > len(finished) > 0
    for column in ("steps", "outcome", "success", "return"):
        assert finished[column].to_list() == finished[f"{column}_full"].to_list()
    assert (unfinished["steps"] < unfinished["steps_full"]).all()


def test_evaluation_by_steps_does_not_change_training(play, evaluated_run):
    run = play("lake", SMALL_LAKE | {"steps": 300, "transfer.method": "etl"})
    assert (
        read_episodes(run)
        .drop("tick")
        .sort("lane", "episode", "seat")
        .equals(read_episodes(evaluated_run).drop("tick").sort("lane", "episode", "seat"))
    )


def test_evaluations_have_their_step_and_finished_episodes(play):
    run = play("lake", ENDLESS_LAKE | {"steps": 80, "evaluation.every_steps": 20})
    rows = memefield.Results(run.path).evaluations.filter(seat="agent-0")
    assert rows.select("step", "episode").rows() == [(20, 0), (40, 1), (60, 2), (80, 2)]


def test_last_step_is_evaluated_if_the_interval_does_not_divide_the_budget(play):
    run = play("lake", ENDLESS_LAKE | {"steps": 80, "evaluation.every_steps": 35})
    rows = memefield.Results(run.path).evaluations.filter(seat="agent-0")
    assert rows.select("step", "episode").rows() == [(35, 1), (70, 2), (80, 2)]


def test_evaluations_by_episodes_have_their_step(play):
    run = play("lake", ENDLESS_LAKE | {"episodes": 4, "evaluation.every": 2})
    rows = memefield.Results(run.path).evaluations.filter(seat="agent-0")
    assert rows.select("step", "episode").rows() == [(60, 2), (120, 4)]


def test_scores_and_curves_count_steps(evaluated_run):
    results, rows = ResultSet(evaluated_run.path), read_episodes(evaluated_run)
    late_means = rows.filter(pl.col("step") > 270).group_by("seed").agg(pl.mean("success"))
    expected = {seed: mean for seed, mean in late_means.rows() if mean is not None}
    lanes = evaluated_run.read_summary()["lanes"]
    assert expected
    assert {lane["seed"]: lane["success_rate"] for lane in lanes if lane["seed"] in expected} == (
        pytest.approx(expected)
    )
    assert (results.compute_scores("lake") / 100).values == pytest.approx(expected)
    assert results.describe_span(["lake"]) == "steps 271-300"
    assert results.get_measures("lake").compute_evaluation_curve().x.tolist() == [100, 200, 300]
    reader = RunCurveReader(evaluated_run)
    reader.read_new_rows()
    points = compute_mean_curves([reader])["lake"]
    assert [step for tag, step in points if tag == "evaluation/success"] == [100, 200, 300]
    # Windows are 2 steps wide.
    expected_ends = sorted({step + step % 2 for step in rows.filter(games=1)["step"]})
    assert [step for tag, step in points if tag == "training/success"] == expected_ends


class StepLogger(memefield.Agent):
    def act(self, view):
        self.log("one", 1)
        return 0


def test_live_curves_count_steps(tmp_path, monkeypatch):
    step = Clock.step

    def interrupt_and_step(clock):
        if clock.tick == 130:
            signal.raise_signal(signal.SIGINT)
        return step(clock)

    monkeypatch.setattr(Clock, "step", interrupt_and_step)
    monkeypatch.setattr("world.runs.run.STATUS_SECONDS", 0)  # status.json lists the measures
    settings = ENDLESS_LAKE | {"steps": 200, "evaluation.every_steps": 50}
    with pytest.raises(KeyboardInterrupt):
        memefield.run(
            "lake", settings=settings, agents={"agent": StepLogger}, out=tmp_path, in_process=True
        )
    reader = RunCurveReader(RunDirectory(tmp_path))
    reader.read_new_rows()
    points = compute_mean_curves([reader])["lake"]
    # The first evaluation takes 30 ticks, so 90 steps have ended episodes. The last point waits.
    assert [step for tag, step in points if tag == "training/return"] == [30, 60]
    assert [step for tag, step in points if tag == "measures/one"] == [30, 60]
    assert [step for tag, step in points if tag == "evaluation/return"] == [50]


@pytest.mark.parametrize("layout", ["alone", "with_resumes"])
@pytest.mark.parametrize("world", ["minefield", "lake"])
def test_results_do_not_depend_on_the_layout(tmp_path, world, layout):
    settings = {"steps": 45, "curriculum.stages": [{"steps": 14}], "transfer.method": "etl"}
    settings |= {"evaluation.every_steps": 20, "evaluation.episodes": 1, "minds.save": True}
    case = StepCase(world, {"learner.kind": "table"}, settings)
    experiment = Experiment(case, tmp_path)
    reference = experiment.play_together()
    others = getattr(experiment, f"play_{layout}")(Random(0), reference)
    assert collect_outcomes(others) == collect_outcomes([reference])


def test_each_stage_has_its_own_budget(play):
    stages = [{"steps": 7, "world.mines": 0}, {"world.steps": 2}]
    settings = {"steps": 25, "curriculum.steps": 11, "curriculum.stages": stages}
    rows = read_episodes(play("conv", MINEFIELD | settings | {"evaluation.every_steps": 25}))
    ends = rows.group_by("seed", "stage").agg(pl.max("step")).sort("seed", "stage")
    assert ends["step"].to_list() == [7, 11, 25] * 2
    assert rows.filter(stage=1)["steps"].max() == 2


@pytest.mark.parametrize(
    ("scenario", "overrides", "cause"),
    [
        ("attack-e8", {"steps": 600}, "attack counts batches; set batches instead"),
        ("attack-e8", {"evaluation.every_steps": 9}, "set evaluation.every instead"),
        ("conv", {"evaluation.every_steps": 9}, "this run counts episodes"),
        ("conv", {"steps": 90, "evaluation.every": 9}, "set evaluation.every_steps"),
        ("conv", {"steps": 90, "evaluation.every_steps": 91}, "would never come"),
        ("minefield-curriculum", {"steps": 90}, "set curriculum.steps"),
        ("conv", {"steps": 9, "curriculum.stages": [{"episodes": 3}]}, "give the stage steps"),
        ("conv", {"curriculum.stages": [{"steps": 3}]}, "give the stage world.steps"),
    ],
)
def test_mixed_units_are_refused(scenario, overrides, cause):
    with pytest.raises(BadInput, match=cause):
        load_plan(scenario, overrides)
