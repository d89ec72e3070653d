"""Messages that arrive late, over a link with delay or from a slow actor."""

import numpy as np
import polars as pl
import pytest

import memefield
from agents.runtime.factory import make_actor_factory
from deploy.local import in_process
from memefield.replays.verification.verifier import verify_log
from world.simulation.clock import MISSED, OVERDUE, SKIPPED

LAKE = {"episodes": 15, "seeds": "0-1", "world.steps": 30, "evaluation.every": 0}
DELAY_TICKS = 3


class AskingAgent(memefield.Agent):
    """Its advice is a function of the state, so an answer to the wrong question is detected."""

    def __init__(self):
        self.asked_observations, self.ages, self.timely_count = [], [], 0

    def choose_teacher(self, view):
        self.asked_observations.append(view.observation)
        return None if self.seat == "agent-2" else "agent-2"

    def advise(self, view):
        self.send(view.student, "thanks", 1)
        return view.observation % 4

    def take_stale(self, view, age):
        assert view.observation in self.asked_observations
        assert view.advice == view.observation % 4
        self.ages.append(age)

    def receive(self, sender, kind, value):
        self.log("thanks", value)

    def act(self, view):
        self.timely_count += view.advice is not None
        return int(self.rng.integers(4))

    def report(self):
        ages = {"min_age": min(self.ages, default=0), "max_age": max(self.ages, default=0)}
        return ages | {"stale": len(self.ages), "in_time": self.timely_count}


def make_agent_factories():
    return {f"agent-{n}": make_actor_factory(AskingAgent) for n in range(3)}


def read_student_summaries(run):
    return [lane["seats"]["agent-0"] for lane in run.read_summary()["lanes"]]


def read_fingerprints(run):
    return [lane["fingerprint"] for lane in run.read_summary()["lanes"]]


@pytest.fixture
def delay_replies(monkeypatch):
    """delay_replies(seat, cue) delays its replies to `cue` by DELAY_TICKS, as if paced."""

    def delay_replies(seat, cue):
        exchange_frames, pending = in_process.exchange_frames, []

        def exchange_with_delay(seats, round_):
            if round_.cue == OVERDUE:
                has_arrived = pending and round_.tick >= pending[0].tick + DELAY_TICKS
                return {seat: pending.pop()} if has_arrived else {}
            if pending and seat in round_.messages_by_seat and round_.number >= 0:
                other_messages = {
                    name: messages
                    for name, messages in round_.messages_by_seat.items()
                    if name != seat
                }
                return {
                    **exchange_frames(seats, round_._replace(messages_by_seat=other_messages)),
                    seat: SKIPPED,
                }
            replies = dict(exchange_frames(seats, round_))
            if round_.cue == cue and seat in replies:
                pending.append(replies[seat])
                replies[seat] = MISSED
            return replies

        monkeypatch.setattr(in_process, "exchange_frames", exchange_with_delay)

    return delay_replies


def test_delayed_advice_reaches_a_custom_student_with_its_question_and_age(play):
    run = play(
        "lake", LAKE | {"link.delay": 4, "link.delay_chance": 0.5}, agents=make_agent_factories()
    )
    for summary in read_student_summaries(run):
        assert summary["min_age"] == summary["max_age"] == 4
        assert min(summary["stale"], summary["in_time"]) > 20
        assert summary["advice_used"] == summary["stale"] + summary["in_time"]


def test_late_teacher_messages_are_delivered_on_arrival_and_the_log_verifies(play, delay_replies):
    delay_replies("agent-2", "answer")
    settings = LAKE | {"clock.deadline_ms": 5, "evaluation": {"every": 4, "episodes": 1}}
    run = play("lake", settings, agents=make_agent_factories())
    for summary in read_student_summaries(run):
        assert summary["min_age"] == summary["max_age"] == DELAY_TICKS
        assert summary["stale"] > 20
        assert summary["in_time"] == 0
    assert pl.read_parquet(run.measures).filter(name="thanks").height > 40
    costs = pl.read_parquet(run.costs)
    assert costs["delivered"].min() >= 0
    assert costs.filter(kind="advice")["delivered"].sum() == 0
    assert verify_log(run.path).agrees


@pytest.mark.parametrize(
    ("seat", "cue", "has_stale_advice"),
    [
        ("agent-2", "answer", True),
        ("agent-0", "observe", False),  # its late questions are dropped, so no advice is late
    ],
)
def test_late_built_in_seats_are_resimulated_from_the_log(
    play, delay_replies, seat, cue, has_stale_advice
):
    delay_replies(seat, cue)
    transfer = {"method": "adhoc-visit", "reuse": True, "endings": True}
    run = play("lake", LAKE | {"clock.deadline_ms": 5, "transfer": transfer})
    verdict = verify_log(run.path)
    assert verdict.agrees
    assert not verdict.trusted
    rows_by_kind = pl.read_parquet(run.costs).group_by("kind").agg(pl.sum("rows"))
    row_counts = dict(rows_by_kind.iter_rows())
    assert row_counts["advice"] > 0
    assert ("stale-ask" in row_counts) == has_stale_advice
    assert pl.read_parquet(run.costs).filter(receiver=seat)["late"].sum() > 0


@pytest.mark.parametrize("base", ["lake", "conv"])
def test_late_advice_is_played_only_with_reuse_and_within_budget(play, base):
    small_world = {"size": 4, "mines": 0, "predators": 0}
    short_settings = (
        LAKE if base == "lake" else {"episodes": 150, "seeds": "0-1", "world": small_world}
    )
    advice_settings = short_settings | {
        "transfer.method": "adhoc-visit",
        "link.delay": 2,
        "transfer.budget": 25,
    }
    baseline_run, late_advice_run, reuse_run, evaluated_run = (
        play(base, settings, log="none")
        for settings in (
            short_settings,
            advice_settings,
            advice_settings | {"transfer.reuse": True},
            advice_settings | {"transfer.reuse": True, "evaluation": {"every": 2, "episodes": 1}},
        )
    )
    assert read_fingerprints(late_advice_run) == read_fingerprints(baseline_run)
    assert read_fingerprints(reuse_run) != read_fingerprints(baseline_run)
    assert read_fingerprints(reuse_run) == read_fingerprints(evaluated_run)
    lanes = reuse_run.read_summary()["lanes"]
    advice_counts = [
        seat.get("advice_used", 0) for lane in lanes for seat in lane["seats"].values()
    ]
    assert 0 < np.max(advice_counts) <= 25
