"""Compares short runs with release 0.1.0: every move, and every byte of every message.

fingerprints.json was written by that release. A change to one of its values changes published
figures, and stops stored logs from verifying. Make the change a new setting instead.
"""

import hashlib
import json
from pathlib import Path

import msgpack
import numpy as np
import pytest

from agents.runtime.factory import create_built_in_actor
from agents.runtime.session import ActorSession
from broker.message import Frame
from deploy.local.in_process import exchange_frames
from world.config.plan import Plan
from world.scenarios.loading import load_built_in_scenarios, load_plan
from world.simulation.clock import Clock

PINNED = json.loads((Path(__file__).parent / "v0_1_0/fingerprints.json").read_text())
RESTORE_INTERVAL_TICKS = 97


def build_scenario(table):
    settings = dict(table)
    base = settings.pop("base")
    if base == "classic-ae":
        settings["transfer.ae_advice"] = "adopt"  # that release's only reading
    return load_plan(
        base, PINNED["short"][load_built_in_scenarios()[base]["game"]] | settings
    ).scenarios[0]


def compute_digests(name, with_restores=False):
    plan = Plan([*map(build_scenario, PINNED["runs"][name]["scenarios"])])
    clock, digest = Clock(plan, format=1), hashlib.sha256()
    sessions = {seat: ActorSession(create_built_in_actor) for seat in plan.seats}

    def send_request(seat, cue, body=None):
        return sessions[seat].answer(Frame(0, clock.tick, -1, cue, (), body)).body

    for seat in sessions:
        send_request(seat, "welcome", plan.build_welcome(seat))
    while not clock.game.is_over():
        clock.play_tick(lambda round_: exchange_frames(sessions, round_))
        digest.update(msgpack.packb(clock.router.journal))
        for seat in sessions if with_restores and clock.tick % RESTORE_INTERVAL_TICKS == 0 else ():
            send_request(
                seat,
                "welcome",
                plan.build_welcome(seat) | {"state": send_request(seat, "snapshot")},
            )
    fingerprints = [f"{value % 2**64:016x}" for value in clock.game.get_fingerprints().tolist()]
    return {"fingerprints": fingerprints, "messages": digest.hexdigest()[:16]}


def get_pinned_digests(name):
    return {key: PINNED["runs"][name][key] for key in ("fingerprints", "messages")}


@pytest.mark.parametrize("name", PINNED["runs"])
def test_run_matches_the_pinned_digests(name):
    assert compute_digests(name) == get_pinned_digests(name)


@pytest.mark.parametrize("name", ["every method in one run", "unlike curricula in one run"])
def test_run_restored_from_snapshots_matches_the_pinned_digests(name):
    assert compute_digests(name, with_restores=True) == get_pinned_digests(name)


def test_pinned_runs_have_distinct_fingerprints():
    fingerprints = [tuple(run["fingerprints"]) for run in PINNED["runs"].values()]
    assert len(set(fingerprints)) == len(fingerprints)


def measure_scores(play, scenario, measure):
    lanes = play(scenario, {"seeds": "0-5", "episodes": 800}, log="none").read_summary()["lanes"]
    return np.array([lane[measure] for lane in lanes])


def test_etl_p_beats_learning_alone(play):
    gains = measure_scores(play, "etl-p", "success_rate") - measure_scores(
        play, "conv", "success_rate"
    )
    assert gains.min() > 0
    assert gains.mean() > 0.1
