"""`seats.SEAT.KEY` gives one seat or role its seat_settings learner, exploration and method."""

import re

import polars as pl
import pytest

import memefield
from tests.agents.user_classes import LAKE, QAgent, list_fingerprints, run_lake

THREE = {"world.copies": 3}


def test_seat_plays_as_if_its_settings_were_shared(tmp_path):
    seat_settings = {"exploration.start": 0.9, "table.initial_q": 0.5}
    by_seat = {f"seats.agent-1.{key}": value for key, value in seat_settings.items()}
    plain, shared, mixed = (
        run_lake(tmp_path / str(index), THREE | settings)
        for index, settings in enumerate(({}, seat_settings, by_seat))
    )
    episodes = [
        r.episodes.filter(episode=0).sort("seed", "seat")["steps"] for r in (plain, shared, mixed)
    ]
    assert episodes[2].to_list() == [episodes[n % 3 == 1][n] for n in range(6)]
    assert episodes[0].to_list() != episodes[1].to_list()


def test_seat_overrides_its_role_which_overrides_the_shared_value(tmp_path):
    by_role = {"seats.agent.table.initial_q": 0.5, "seats.agent-2.table.initial_q": 0.0}
    by_seat = {f"seats.agent-{n}.table.initial_q": 0.5 for n in (0, 1)}
    first, second = (run_lake(tmp_path / str(len(str(s))), THREE | s) for s in (by_role, by_seat))
    assert list_fingerprints(first) == list_fingerprints(second)
    assert memefield.verify_log(first.path).agrees


def test_seats_save_and_load_minds_of_their_own_learners(tmp_path):
    settings = THREE | {"seats.agent-1.learner.kind": "falcon"}
    saved = run_lake(tmp_path / "saved", settings | {"minds.save": True})
    seats = saved.summary["lanes"][0]["seats"]
    assert ["categories" in seat for seat in seats.values()] == [False, True, False]
    run_lake(tmp_path / "loaded", settings | {"minds.load": str(saved.path)})
    with pytest.raises(
        memefield.BadInput, match="holds minds for whole weights; this needs a table"
    ):
        run_lake(tmp_path / "refused", THREE | {"minds.load": str(saved.path)})


def test_seat_with_another_method_is_no_partner(tmp_path):
    settings = {
        "transfer.method": "ptl",
        "seats.agent-2.transfer.method": "none",
        "table.initial_q": 0.5,
    }
    costs = run_lake(tmp_path, THREE | settings).costs.filter(pl.col("kind") == "tuples")
    assert set(costs["sender"]) == set(costs["receiver"]) == {"agent-0", "agent-1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seats.robot-0.table.rate": 0.1}, "'robot-0' is no student's seat or role"),
        ({"seats.agent-7.table.rate": 0.1}, "no seat of this run takes it"),
        ({"seats.agent-1.episodes": 5}, "seats.agent-1.episodes cannot differ by seat"),
        ({"seats.agent-1.table.rat": 0.1}, "seats.agent-1: table.rat is not a setting"),
        ({"seats.agent-1.table.rate": 7}, "seats.agent-1: table.rate = 7"),
        ({"seats.agent-1.falcon.discount": 0.5}, "did you mean seats.agent-1.table.discount?"),
        ({"seats.agent.table.rate": 0.2, "table.rate": 0.3}, "table.rate = 0.3 has no effect"),
        ({"seats.agent-1.transfer.method": "etl"}, "no other agent than agent-1 has that method"),
        (
            {"seats.agent-1.learner.kind": "falcon", "curriculum.stages": [{"episodes": 5}]},
            "mentor takes over the mind of agent-1",
        ),
    ],
)
def test_seat_setting_that_cannot_act_is_refused(tmp_path, settings, message):
    with pytest.raises(memefield.BadInput, match=re.escape(message)):
        run_lake(tmp_path, THREE | settings)


def test_agent_does_not_ask_a_seat_with_another_method(tmp_path):
    settings = {"transfer.method": "adhoc-visit", "seats.agent-1.transfer.method": "none"}
    costs = run_lake(tmp_path, THREE | settings, agents={"agent-0": QAgent}).costs
    assert "agent-1" not in costs.filter(kind="ask")["receiver"]


def test_seat_takes_no_pushed_advice_before_its_own_first_episode(tmp_path):
    settings = {"transfer.method": "everything", "seats.agent-0.transfer.first_episode": 15}
    received = run_lake(tmp_path, THREE | settings).measures.filter(name="advice_received")
    firsts = dict(received.group_by("seat").agg(pl.min("episode")).rows())
    assert firsts == {"agent-0": 15, "agent-1": 0, "agent-2": 0}


def test_first_seat_alone_has_the_users_learner_through_processes(tmp_path):
    settings = LAKE | {"world.copies": 2, "seats.agent-0.learner.kind": "q"}
    arguments = {"settings": settings, "code": {"q": "tests.agents.user_classes:QLearner"}}
    in_processes = memefield.run("lake", **arguments, out=tmp_path / "processes")
    in_one = memefield.run("lake", **arguments, out=tmp_path / "one", in_process=True)
    assert list_fingerprints(in_processes) == list_fingerprints(in_one)
