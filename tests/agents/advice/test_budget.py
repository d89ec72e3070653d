"""No method exceeds a budget, in whole runs."""

import signal

import polars as pl
import pytest

from agents.runtime.factory import make_actor_factory
from agents.student.actor import Student
from broker.errors import Interrupted
from deploy.local.in_process import run_in_process
from memefield import Agent
from world.config.plan import Plan
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory
from world.transfer import METHODS

BUDGET = 7
SMALL = {"episodes": 40, "world": {"size": 5, "mines": 1, "predators": 0}, "learner.kind": "table"}


@pytest.fixture(scope="module")
def plan(play):
    teacher = play("conv", SMALL | {"minds.save": True, "episodes": 200}, log="none")
    teacher_settings = {"minds.load": str(teacher.path), "minds.use": "teacher"}
    scenarios = [
        load_plan(
            "conv",
            SMALL
            | {"label": name, "transfer": {"method": name, "budget": BUDGET}, "seeds": "0-1"}
            | (teacher_settings if method.requirement == "a teacher" else {}),
        ).scenarios[0]
        for name, method in METHODS.items()
        if name != "none"
    ]
    return Plan(scenarios)


def make_stopping_student(last_tick):
    class Stopping(Student):
        def handle(self, cue, tick, messages):
            if (cue, tick) == ("observe", last_tick):
                signal.raise_signal(signal.SIGINT)
            return super().handle(cue, tick, messages)

    return Stopping


def test_no_agent_exceeds_its_budget_even_across_resumes(play, plan, tmp_path):
    run = play(plan)
    is_teaching = pl.col("kind").is_in(["advice", "tuples", "experience", "lesson"])
    given = pl.read_parquet(run.costs).filter(is_teaching).group_by("label", "seed", "sender")
    max_rows = given.agg(pl.sum("rows")).group_by("label").agg(pl.max("rows"))
    assert dict(max_rows.rows()) == {scenario.label: BUDGET for scenario in plan.scenarios}
    lanes = run.read_summary()["lanes"]
    assert max(seat["advice_used"] for lane in lanes for seat in lane["seats"].values()) == BUDGET
    counted = pl.read_parquet(run.measures).filter(name="advice_received")["value"].sum()
    assert counted == sum(seat["advice_used"] for lane in lanes for seat in lane["seats"].values())

    stopped = RunDirectory.create(plan, tmp_path, "none")
    for tick in (5, 20, 90):
        with pytest.raises(Interrupted):
            run_in_process(stopped, {"navigator-0": make_stopping_student(tick)})
    run_in_process(stopped, {"navigator-0": make_stopping_student(None)})
    assert stopped.read_summary()["lanes"] == lanes
    assert pl.read_parquet(stopped.costs).equals(pl.read_parquet(run.costs))
    assert pl.read_parquet(stopped.measures).equals(pl.read_parquet(run.measures))


def test_no_method_changes_an_action_if_every_message_is_lost(play, plan):
    lossy = [
        scenario.model_copy(update={"link": scenario.link.model_copy(update={"loss": 1.0})})
        for scenario in plan.scenarios
    ]
    baseline = play("conv", SMALL | {"seeds": "0-1"}).read_summary()["lanes"]
    lanes = play(Plan(lossy)).read_summary()["lanes"]
    assert [lane["fingerprint"] for lane in lanes] == [
        lane["fingerprint"] for lane in baseline
    ] * len(lossy)


def test_no_method_starts_before_first_episode(play, plan):
    late = [
        scenario.model_copy(
            update={"transfer": scenario.transfer.model_copy(update={"first_episode": 20})}
        )
        for scenario in plan.scenarios
    ]
    counts = pl.read_parquet(play(Plan(late)).measures)
    # A push may arrive just before the receiver's own episode ends.
    assert counts["episode"].min() in (19, 20)
    assert counts["label"].n_unique() == len(late)


def test_spent_teacher_notifies_once_and_is_not_asked_again(play, plan):
    early = next(scenario for scenario in plan.scenarios if scenario.label == "early")
    costs = pl.read_parquet(play(Plan([early])).costs).filter(seed=0)
    sent = dict(costs.group_by("kind").agg(pl.sum("rows")).rows())
    assert sent["spent"] == 3
    assert BUDGET < sent["ask"] <= BUDGET + 2 * 3  # those of the tick that spends it, and one more


def test_custom_agent_does_not_receive_the_rows_of_built_in_methods(play, plan):
    class Asking(Agent):
        def choose_teacher(self, view):
            return "mentor-0" if self.settings["minds"]["use"] == "teacher" else "navigator-1"

        def act(self, view):
            return view.legal[0]

        intend = act

        def receive(self, sender, kind, value):
            raise AssertionError(kind)

    sent = play(plan, agents={"navigator-0": make_actor_factory(Asking)}).read_summary()["routes"]
    kinds = {route["kind"] for route in sent if route["receiver"] == "navigator-0"}
    assert kinds >= {"spent", "tries", "experience", "lesson"}
