"""A lane is a pure function of its settings and seed."""

import random
from contextlib import suppress

import polars as pl
import pytest

from agents.runtime.factory import create_built_in_actor
from agents.runtime.session import ActorSession
from deploy.local.in_process import exchange_frames
from deploy.local.launcher import run_processes
from world.config.plan import Plan
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock, Round
from world.storage.run_directory import RunDirectory

SHORT_SETTINGS = {"episodes": 40, "predator.drill_episodes": 100, "predator.demonstrations": 200}
SHORT_SETTINGS |= {"curriculum.episodes": 10, "clock.talk_rounds": 1}
SHORT_SETTINGS |= {"clock.checkpoint_seconds": 1e6}  # a checkpoint ends a chunk of the log
LOSSY_LINK = {"link": {"loss": 0.2, "delay": 2, "delay_chance": 0.3, "budget": 150}}
VARIANTS = {
    "etl-p": ("etl-p", {}),
    "lossy": ("etl-p", LOSSY_LINK),
    "small": ("conv", {"world": {"size": 6, "navigators": 2, "predators": 1}, "episodes": 15}),
    "models": ("etl-p", {"prediction.candidates": [0.1, 0.9, "none"]}),
    "slow": ("etl", {"falcon.learning_rate": 0.5}),
    "ae": ("classic-ae", {"world.navigators": 4}),
    "ptl": ("classic-ptl", {"world.navigators": 4} | LOSSY_LINK),
    "curriculum": ("minefield-curriculum", {"transfer.method": "etl"}),
    "x": ("etl-x", LOSSY_LINK),
}


def load_variant(label, seeds):
    name, overrides = VARIANTS[label]
    return load_plan(name, SHORT_SETTINGS | overrides | {"label": label, "seeds": seeds}).scenarios[
        0
    ]


def read_fingerprints(run):
    return {
        (lane["label"], lane["seed"]): lane["fingerprint"] for lane in run.read_summary()["lanes"]
    }


def build_combined_plan():
    return Plan([load_variant(label, "2,0,1") for label in VARIANTS])


@pytest.fixture(scope="module")
def combined_run(play):
    return play(build_combined_plan())


@pytest.mark.parametrize("label", VARIANTS)
def test_lane_is_identical_alone_and_in_a_combined_run(play, combined_run, label):
    single_run = play(Plan([load_variant(label, "0")]))
    assert read_fingerprints(single_run)[label, 0] == read_fingerprints(combined_run)[label, 0]
    lane_episodes = pl.read_parquet(combined_run.episodes).filter(label=label, seed=0)
    assert lane_episodes.drop("lane").equals(pl.read_parquet(single_run.episodes).drop("lane"))


def test_lanes_are_identical_in_process_and_across_processes(combined_run, tmp_path):
    run = RunDirectory.create(build_combined_plan(), tmp_path, "all")
    run_processes(run)
    assert read_fingerprints(run) == read_fingerprints(combined_run)
    assert run.log.read_bytes() == combined_run.log.read_bytes()
    assert len({actor["pid"] for actor in run.read_summary()["actors"]}) == 8


def query_seats(sessions, cue, bodies):
    replies = exchange_frames(sessions, Round(0, -1, cue, dict.fromkeys(sessions, ()), bodies))
    return {seat: reply.body for seat, reply in replies.items()}


def test_arrival_order_and_snapshots_do_not_change_results(combined_run):
    plan, rng = build_combined_plan(), random.Random(0)
    clock, sessions = (
        Clock(plan),
        {seat: ActorSession(create_built_in_actor) for seat in plan.seats},
    )
    query_seats(sessions, "welcome", {seat: plan.build_welcome(seat) for seat in sessions})
    while not clock.game.is_over():
        rounds = clock.step()
        with suppress(StopIteration):
            round_ = next(rounds)
            while True:
                order = rng.sample(
                    list(round_.messages_by_seat.items()), len(round_.messages_by_seat)
                )
                round_ = rounds.send(
                    exchange_frames(sessions, round_._replace(messages_by_seat=dict(order)))
                )
        if clock.tick % 97 == 0:
            states, clock_state, clock = (
                query_seats(sessions, "snapshot", {}),
                clock.snapshot(),
                Clock(plan),
            )
            clock.restore(clock_state)
            query_seats(
                sessions,
                "welcome",
                {s: plan.build_welcome(s) | {"state": states[s]} for s in sessions},
            )
    actual = [
        f"{fingerprint % 2**64:016x}" for fingerprint in clock.game.get_fingerprints().tolist()
    ]
    assert actual == list(read_fingerprints(combined_run).values())
    assert clock.router.ledger.sum_by_kind() == combined_run.read_summary()["messages"]


def test_thirty_seeds_give_thirty_fingerprints(play):
    run = play("classic-conv", {"seeds": "0-29", "episodes": 2})
    assert len(set(read_fingerprints(run).values())) == 30


def test_conv_sends_no_advice(play):
    assert set(play("conv", SHORT_SETTINGS).read_summary()["messages"]) == {
        "observe",
        "nearby",
        "act",
    }


@pytest.mark.parametrize("link", [{"loss": 1.0}, {"delay": 1}, {"budget": 0}], ids=str)
def test_etl_p_without_timely_advice_equals_mod_p(play, combined_run, link):
    unadvised_run, mod_p_run = (
        play("etl-p", SHORT_SETTINGS | {"link": link}),
        play("mod-p", SHORT_SETTINGS),
    )
    assert read_fingerprints(unadvised_run)["etl-p", 0] == read_fingerprints(mod_p_run)["mod-p", 0]
    assert read_fingerprints(combined_run)["etl-p", 0] != read_fingerprints(mod_p_run)["mod-p", 0]


def test_methods_equal_conv_before_their_first_episode(play):
    late_start = {"transfer.first_episode": 20, "prediction.first_episode": 20}
    conv, etl_p = (
        pl.read_parquet(play(name, SHORT_SETTINGS | late_start).episodes).drop("label")
        for name in ("conv", "etl-p")
    )
    assert etl_p.filter(pl.col("episode") < 20).equals(conv.filter(pl.col("episode") < 20))
    assert not etl_p.equals(conv)


def test_ledger_delivered_rows_equal_rows_received(play):
    received_rows = {}

    def create_counting_actor(config):
        actor = create_built_in_actor(config)
        handle = actor.handle

        def count_and_handle(cue, tick, messages):
            for message in messages:
                received_rows[message.kind] = received_rows.get(message.kind, 0) + len(
                    message.get_row_lanes()
                )
            return handle(cue, tick, messages)

        actor.handle = count_and_handle
        return actor

    run = play(Plan([load_variant("lossy", "0-3")]), agents={"navigator-1": create_counting_actor})
    costs = pl.read_parquet(run.costs).filter(receiver="navigator-1")
    assert dict(costs.group_by("kind").agg(pl.sum("delivered")).iter_rows()) == received_rows
    assert min(costs.select("lost", "over_budget", "late", "delayed").sum().row(0)) > 0
