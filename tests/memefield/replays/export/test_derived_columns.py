"""The `state` and `intended` columns of the `steps` table."""

import csv
import json

import polars as pl
import pytest

import memefield
from broker.errors import BadInput
from memefield import read_messages, read_table

STEP_KEY = ["tick", "lane", "board", "seat"]
SCENARIO_SETTINGS = {
    "classic-conv": {"episodes": 6, "world.navigators": 2, "evaluation.every": 2},
    "attack-e8": {"batches": 3, "samples": 30, "boards": 3},
    "lake": {"episodes": 3, "world.steps": 20, "world.copies": 2, "evaluation.every": 2},
}
TWO_NAVIGATORS = {"episodes": 6, "world.navigators": 2}


@pytest.fixture(scope="module", params=SCENARIO_SETTINGS)
def unadvised(request, play_in_small_chunks):
    """(scenario name, settings, run) of a run without advice, which saves its minds."""
    settings = SCENARIO_SETTINGS[request.param] | {"seeds": "0-1", "evaluation.episodes": 2}
    run = play_in_small_chunks(request.param, settings | {"minds.save": True})
    return request.param, settings, run


def read_student_steps(run, **options):
    return read_table(run.path, "steps", **options).filter(pl.col("outcome").is_not_null())


def test_intended_equals_action_without_advice(unadvised):
    steps = read_student_steps(unadvised[-1], intended=True)
    assert steps["action"].n_unique() > 1
    assert steps["intended"].to_list() == steps["action"].to_list()


def test_intended_equals_the_announced_action_of_an_advised_student(
    unadvised, play_in_small_chunks
):
    name, settings, teacher = unadvised
    teacher_settings = {"minds": {"load": str(teacher.path), "use": "teacher"}}
    run = play_in_small_chunks(
        name, settings | teacher_settings | {"transfer.method": "correcting"}
    )
    announced = {
        (message.tick, row["lane"], row["board"], message.sender): row["action"]
        for message in read_messages(run.path, kinds=["intended"])
        for row in message.values()
    }
    steps = read_student_steps(run, intended=True)
    if name != "lake":  # the lake's teacher has received no reward yet
        assert (steps["intended"] != steps["action"]).any()
    assert [announced[key] for key in steps.select(STEP_KEY).rows()] == steps["intended"].to_list()


@pytest.mark.parametrize("name", SCENARIO_SETTINGS)
def test_state_equals_the_view_state_that_the_agent_received(name, tmp_path):
    observed = []

    class RecordingAgent(memefield.Agent):
        def act(self, view):
            if not view.evaluating:
                observed.append((self.seed, self.seat, view.board, view.state.tolist()))
            return int(self.rng.choice(view.legal))

    role = {"classic-conv": "navigator", "attack-e8": "learner", "lake": "agent"}[name]
    settings = SCENARIO_SETTINGS[name] | ({} if name == "attack-e8" else {"evaluation.episodes": 2})
    run = memefield.run(
        name, seeds="0-1", settings=settings, agents={role: RecordingAgent}, out=tmp_path
    )
    steps = read_student_steps(run, state=True)
    for key, board_steps in steps.group_by("lane", "seat", "board"):
        expected = [record[-1] for record in observed if record[:3] == key]
        assert len(expected) - len(board_steps) in (0, 1)  # a stage's last action is not played
        assert board_steps["state"].to_list() == expected[: len(board_steps)]


class RandomAgent(memefield.Agent):
    def choose_teacher(self, view):
        return self.partners[0] if view.episode % 2 else None

    def advise(self, view):
        return view.legal[0]

    def act(self, view):
        action = int(self.rng.choice(view.legal))
        self.log("random_action", action)
        return action if view.advice is None else view.advice


class AgentWithIntend(RandomAgent):
    def intend(self, view):
        return int(self.rng.choice(view.legal))


class AgentWithSideEffect(RandomAgent):
    def intend(self, view):
        self.advise = lambda view: None


def run_custom_agent(agent_class, out):
    return memefield.run(
        "classic-conv", settings=TWO_NAVIGATORS, agents={"navigator": agent_class}, out=out
    )


def test_intended_is_null_on_advised_steps_of_an_agent_without_intend(tmp_path):
    run = run_custom_agent(RandomAgent, tmp_path)
    steps = read_student_steps(run, intended=True, code={"RandomAgent": RandomAgent})
    advised = steps["advice_arrived"].fill_null(False)
    assert 0 < advised.mean() < 1
    assert steps["intended"].is_null().to_list() == advised.to_list()
    assert (steps["intended"] == steps["action"]).all()
    with pytest.warns(UserWarning, match="null for navigator-0, navigator-1"):
        assert read_student_steps(run, intended=True)["intended"].is_null().all()


def test_intend_is_called_with_the_same_rng_state_as_act(tmp_path):
    run = run_custom_agent(AgentWithIntend, tmp_path)
    steps = run.steps(intended=True, code={"AgentWithIntend": AgentWithIntend})
    logged = pl.read_parquet(run.path / "measures.parquet").filter(
        name="random_action", seat="navigator-0"
    )
    assert steps.filter(seat="navigator-0")["intended"].to_list() == logged["value"].to_list()


def test_intend_with_a_side_effect_is_rejected(tmp_path):
    run = run_custom_agent(AgentWithSideEffect, tmp_path / "run")
    with pytest.raises(BadInput, match="intended actions cannot be computed"):
        read_student_steps(run, intended=True, code={"AgentWithSideEffect": AgentWithSideEffect})


def test_error_in_a_later_chunk_of_an_export_is_still_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("broker.message_log.writer._CHUNK_BYTES", 2**10)
    run = run_custom_agent(AgentWithSideEffect, tmp_path / "run")
    with pytest.raises(BadInput, match="intended actions cannot be computed"):
        memefield.export_tables(
            run.path, intended=True, code={"AgentWithSideEffect": AgentWithSideEffect}
        )


def test_state_and_intended_are_exported_to_csv(lossy, command, tmp_path):
    assert (
        command("export", lossy.path, "--out", tmp_path, "--csv", "--state", "--intended")[0] == 0
    )
    with (tmp_path / "steps.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {len(json.loads(row["state"])) for row in rows if row["outcome"]} == {38}
    assert all(bool(row["intended"]) == row["seat"].startswith("navigator") for row in rows)
