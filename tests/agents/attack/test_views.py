"""Custom agents with a trained teacher, whose `question` rows show all attackers."""

import polars as pl
import pytest

import memefield
from agents.runtime.factory import make_actor_factory
from world.config.plan import Plan
from world.scenarios.loading import load_plan

SHORT = {"batches": 3, "samples": 30, "boards": 3}


class Asking(memefield.Agent):
    def choose_teacher(self, view):
        return "mentor-0"

    def act(self, view):
        return 0 if view.advice is None else view.advice


class Summing(memefield.Agent):
    """Its move depends on every number that it is shown."""

    def advise(self, view):
        return (view.x + 2 * view.y + sum(map(sum, view.attackers)) + int(99 * view.state[7])) % 5

    act = advise


def run_attack(out, settings, **options):
    return memefield.run(
        "attack-e8", settings=SHORT | settings, out=out, in_process=True, **options
    )


def make_teacher_settings(results):
    return {"minds": {"load": str(results.path), "use": "teacher"}}


def read_moves(results):
    return results.steps().filter(seat="learner-0").select("tick", "board", "x", "y", "action")


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    return run_attack(tmp_path_factory.mktemp("built-in"), {"minds.save": True})


def test_built_in_teacher_advises_custom_and_built_in_students_alike(built_in, tmp_path):
    custom_run = run_attack(
        tmp_path / "own", make_teacher_settings(built_in), agents={"learner": Asking}
    )
    built_in_run = run_attack(
        tmp_path / "usual", make_teacher_settings(built_in) | {"transfer.method": "early"}
    )
    assert read_moves(custom_run)["action"].n_unique() > 1
    assert read_moves(custom_run).equals(read_moves(built_in_run))


@pytest.mark.parametrize(
    ("settings", "agents"), [({}, {"learner": Asking}), ({"transfer.method": "early"}, {})]
)
def test_custom_teacher_sees_the_students_whole_state(tmp_path, settings, agents):
    teacher = run_attack(tmp_path / "teacher", {"minds.save": True}, agents={"learner": Summing})
    code = {"Summing": Summing}
    student = run_attack(
        tmp_path / "student", make_teacher_settings(teacher) | settings, agents=agents, code=code
    )
    assert read_moves(student).equals(read_moves(teacher))


def test_lane_with_a_teacher_and_curriculum_lane_share_a_run(built_in, play):
    plans = [
        load_plan("attack-e8", SHORT | make_teacher_settings(built_in)),
        load_plan("attack-e15", SHORT),
    ]
    agents = {"learner-0": make_actor_factory(Asking)}
    both = play(Plan([plan.scenarios[0] for plan in plans]), agents=agents)
    alone = [play(plan, agents={"learner-0": make_actor_factory(Asking)}) for plan in plans]
    assert [lane["fingerprint"] for lane in both.read_summary()["lanes"]] == [
        lane["fingerprint"] for run in alone for lane in run.read_summary()["lanes"]
    ]
    asked = pl.read_parquet(both.costs).filter(pl.col("kind").is_in(["ask", "question"]))
    assert asked.select("lane", "kind").rows() == [(0, "question"), (1, "ask")]
