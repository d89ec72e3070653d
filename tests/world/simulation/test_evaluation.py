"""Evaluation, and its isolation from training."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import memefield
from agents.runtime.factory import make_actor_factory
from broker.errors import BadInput
from memefield.conformance import compute_fingerprints
from world.config.plan import Plan
from world.scenarios.loading import load_plan
from world.simulation.evaluation_queue import EvaluationQueue

LOSSY_LINK = {"link": {"loss": 0.2, "delay": 3, "delay_chance": 0.4, "budget": 300}}
MINEFIELD = {"episodes": 24, "curriculum.episodes": 4, "predator.drill_episodes": 50}
MINEFIELD |= {"predator.demonstrations": 100, "clock.talk_rounds": 1, "seeds": "0-1"} | LOSSY_LINK
ATTACK = {"batches": 24, "samples": 24, "boards": 4, "seeds": "0-1"} | LOSSY_LINK
GAMES = {
    "minefield": [
        ("etl-p", MINEFIELD),
        ("etl-x", MINEFIELD),
        ("minefield-curriculum", MINEFIELD | {"transfer.method": "ptl"}),
    ],
    "attack": [("attack-e15", ATTACK), ("attack-e8", ATTACK)],
}


def build_plan(cases, every):
    evaluation = {"evaluation": {"every": every, "episodes": 3}}
    return Plan([load_plan(name, overrides | evaluation).scenarios[0] for name, overrides in cases])


def read_training_results(run):
    """Return the fingerprints, the costs between agents and the advice counts of `run`."""
    costs = pl.read_parquet(run.costs).filter(
        pl.col("sender") != "world", pl.col("receiver") != "world"
    )
    # Whether a lane's last messages are delivered depends on other lanes, so drop those columns.
    lanes = run.read_summary()["lanes"]
    counts = pl.read_parquet(run.measures).filter(
        pl.col("name").is_in(["advice_asked", "advice_followed"])
    )
    return (
        [lane["fingerprint"] for lane in lanes],
        costs.drop("delivered", "late").rows(),
        sorted(counts.rows()),
    )


@pytest.mark.parametrize("game", GAMES)
def test_evaluation_does_not_change_training_over_a_lossy_link(play, game):
    unevaluated_run, sparse_run, dense_run = (
        play(build_plan(GAMES[game], every)) for every in (0, 8, 3)
    )
    assert (
        read_training_results(unevaluated_run)
        == read_training_results(sparse_run)
        == read_training_results(dense_run)
    )
    assert memefield.verify_log(dense_run.path).agrees
    assert (
        memefield.read_table(dense_run.path, "steps").height
        == memefield.read_table(unevaluated_run.path, "steps").height
    )

    curves = pl.read_parquet(sparse_run.measures).filter(name="evaluation_success", lane=1)
    assert curves["episode"].unique().sort().to_list() == [8, 16, 24]
    lane = sparse_run.read_summary()["lanes"][1]
    assert lane["evaluation_area"] == pytest.approx(curves["value"].mean())
    assert lane["evaluation_final"] == pytest.approx(curves.filter(episode=24)["value"].mean())
    assert unevaluated_run.read_summary()["lanes"][1]["evaluation_area"] is None


class StatefulAgent(memefield.Agent):
    """Its moves depend on its generator, and on how often it has been asked to act."""

    def __init__(self):
        self.act_count, self.learn_count, self.evaluation_count = 0, 0, 0

    def act(self, view):
        self.act_count += 1
        self.evaluation_count += view.evaluating
        self.log("acts", 1)
        return view.legal[
            (self.act_count + self.learn_count + self.rng.integers(2)) % len(view.legal)
        ]

    def report(self):
        return {"tested": self.evaluation_count, "acts": self.act_count}


class LearningAgent(StatefulAgent):
    def learn(self, view, action, reward, after):
        self.learn_count += 1

    def choose_teacher(self, view):
        return self.partners[0]


def test_evaluation_does_not_change_training_of_stateful_custom_agents(play):
    classes = {"navigator-0": LearningAgent, "predator-1": StatefulAgent}
    plans = [build_plan([("etl", MINEFIELD)], every) for every in (0, 5)]
    unevaluated_run, dense_run = (
        play(plan, agents={seat: make_actor_factory(cls) for seat, cls in classes.items()})
        for plan in plans
    )
    assert read_training_results(unevaluated_run) == read_training_results(dense_run)
    assert compute_fingerprints(plans[1], classes, 7) == compute_fingerprints(plans[0], classes, 0)

    seat_summary = dense_run.read_summary()["lanes"][0]["seats"]["navigator-0"]
    assert seat_summary["tested"] == 0  # changes during evaluation were rolled back
    logged = pl.read_parquet(dense_run.measures).filter(name="acts", lane=0, seat="navigator-0")
    steps = pl.read_parquet(dense_run.episodes).filter(lane=0, seat="navigator-0")["steps"]
    assert logged.group_by("episode").len().sort("episode")["len"].to_list() == steps.to_list()


def test_evaluation_is_greedy_and_uses_unseen_fields(play):
    fields = {True: set(), False: set()}

    class RecordingAgent(memefield.Agent):
        def act(self, view):
            if view.outcome == "first":
                fields[view.evaluating].add(
                    (view.x, view.y, view.heading, view.mines, view.bearing)
                )
            return view.legal[0]

    settings = {"episodes": 10, "evaluation": {"every": 5, "episodes": 4}, "world.size": 40}
    play("classic-conv", settings, agents={"navigator-0": make_actor_factory(RecordingAgent)})
    assert (len(fields[False]), len(fields[True] - fields[False])) == (10, 8)

    random_policy = {
        "exploration": {"start": 1.0, "floor": 1.0},
        "evaluation": {"every": 300, "episodes": 50},
    }
    (lane,) = play("classic-etl-x", random_policy | {"episodes": 300}, log="none").read_summary()[
        "lanes"
    ]
    assert lane["evaluation_final"] > lane["success_rate"] + 0.3


def test_evaluation_interval_longer_than_training_is_refused():
    with pytest.raises(BadInput, match="would never come"):
        load_plan("conv", {"episodes": 10, "evaluation.every": 11})


def test_evaluation_traffic_is_counted_separately_from_training(play):
    settings = {"episodes": 8, "seeds": "0-2", "predator.drill_episodes": 20}
    evaluation = {"evaluation.every": 4, "evaluation.episodes": 3}
    baseline_costs, evaluated_costs = (
        pl.read_parquet(play("etl-p", settings | extra, log="none").costs)
        for extra in ({}, evaluation)
    )
    assert baseline_costs["evaluation_rows"].sum() == 0
    training_costs = evaluated_costs.with_columns(
        pl.col(name) - pl.col(f"evaluation_{name}") for name in ("rows", "payload_bytes")
    )
    columns = "lane", "kind", "sender", "receiver", "rows", "payload_bytes"
    assert (
        training_costs.filter(pl.col("rows") > 0)
        .select(columns)
        .equals(baseline_costs.select(columns))
    )


def exchange_lanes(queue, due_lanes, paused, tick):
    game = SimpleNamespace(paused=np.array(paused, bool), idle=lambda: np.zeros(len(paused), bool))
    return queue.exchange_lanes(due_lanes, game, tick)


def test_due_lanes_wait_only_for_those_with_their_interval():
    queue = EvaluationQueue(np.array([10, 10, 50]))
    assert exchange_lanes(queue, [0], [1, 0, 0], tick=100) == []
    assert exchange_lanes(queue, [1], [1, 1, 0], tick=120) == [0, 1]
    assert exchange_lanes(queue, [], [1, 1, 0], tick=121) == []


def test_lane_waits_no_longer_than_it_has_trained():
    queue = EvaluationQueue(np.array([10, 10]))
    queue.record_resume(np.array([0]), tick=70)
    assert exchange_lanes(queue, [0], [1, 0], tick=100) == []
    assert exchange_lanes(queue, [], [1, 0], tick=129) == []
    assert exchange_lanes(queue, [], [1, 0], tick=130) == [0]
