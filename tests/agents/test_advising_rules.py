"""The rules of the advising loop hold alike for built-in students and for the user's classes."""

import signal
from itertools import count

import numpy as np
import polars as pl
import pytest

import memefield
from broker.errors import Interrupted
from tests.agents.user_classes import QAgent, QLearner, list_fingerprints, run_lake
from world.simulation.clock import Clock

BUDGET = 8
SEATINGS = {
    "built-in": {},
    "learner": {"settings": {"learner.kind": "q"}, "code": {"q": QLearner}},
    "agent": {"agents": {"agent": QAgent}},
    "mix": {
        "settings": {"seats.agent-1.learner.kind": "q"},
        "code": {"q": QLearner},
        "agents": {"agent-2": QAgent},
    },
}
for_every_seating = pytest.mark.parametrize("seating", SEATINGS)


@pytest.fixture
def run_seating(tmp_path):
    numbers = count()

    def run_seating(seating, settings, code=None, **arguments):
        seats = SEATINGS[seating]
        return run_lake(
            tmp_path / f"run-{next(numbers)}",
            {"world.copies": 3} | seats.get("settings", {}) | settings,
            code=seats.get("code", {}) | (code or {}),
            agents=seats.get("agents"),
            **arguments,
        )

    return run_seating


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    """By kind of teacher: the settings and the code that seat its saved mind as mentor-0."""
    directory, teachers = tmp_path_factory.mktemp("teachers"), {}
    trainings = {
        "built-in": ({}, {}, {}),
        "learner": ({"learner.kind": "q"}, {"q": QLearner}, {}),
        "agent": ({}, {}, {"agent": Solitary}),
    }
    for name, (settings, code, agents) in trainings.items():
        run_lake(directory / name, settings | {"minds.save": True}, code=code, agents=agents)
        taught = {"minds.load": str(directory / name), "minds.use": "teacher"}
        taught |= {"seats.mentor.learner.kind": "q"} if code else {}
        teachers[name] = taught, {"Solitary": Solitary} if agents else code
    return teachers


class Solitary(QAgent):
    def choose_teacher(self, view):
        return None


def teach(seating, teachers, teacher="built-in"):
    settings, code = teachers[teacher]
    has_table = seating == "learner" and teacher == "built-in"
    return settings | ({"seats.mentor.learner.kind": "table"} if has_table else {}), code


def count_rows(results, kind, by="sender"):
    rows = results.costs.filter(kind=kind).group_by("seed", by).agg(pl.sum("rows"))
    return rows["rows"].to_list()


@for_every_seating
def test_spent_budget_stops_the_questions(run_seating, teachers, seating):
    settings, _ = teach(seating, teachers)
    results = run_seating(seating, settings | {"transfer": {"method": "early", "budget": BUDGET}})
    assert count_rows(results, "advice") == [BUDGET, BUDGET]
    # Three students ask in each tick, and each learns from one more question that it is spent.
    assert len(count_rows(results, "ask")) == 6
    assert max(count_rows(results, "ask")) <= BUDGET // 3 + 2


@for_every_seating
def test_nobody_asks_before_the_first_episode(run_seating, teachers, seating):
    settings, _ = teach(seating, teachers)
    transfer = {"method": "early", "first_episode": 20}
    asked = run_seating(seating, settings | {"transfer": transfer}).measures.filter(
        name="advice_asked"
    )
    assert asked.group_by("seed", "seat").agg(pl.min("episode"))["episode"].to_list() == [20] * 6


@for_every_seating
def test_fitness_is_not_sent_once_no_budget_can_use_it(run_seating, seating):
    settings = {"transfer.method": "etl", "episodes": 60}
    unlimited, spent = (run_seating(seating, settings | {"transfer.budget": n}) for n in (-1, 0))
    assert count_rows(unlimited, "fitness") == [2 * 59] * 6
    assert count_rows(spent, "fitness") == []


class EvenStatesOnly(memefield.Transfer):
    def ask(self, steps):
        return np.ones(len(steps), bool)

    def answer(self, student, questions):
        return np.where(questions["senses"][:, 0] % 2 == 0, self.best(questions), -1)


@for_every_seating
def test_every_teacher_answers_by_the_rule_of_the_method(run_seating, seating):
    results = run_seating(seating, {"transfer.method": "even"}, {"even": EvenStatesOnly}, log="all")
    steps = results.steps()
    is_even, is_answered = steps["observation"] % 2 == 0, steps["advice"].is_not_null()
    assert not is_even.all()
    assert is_answered.to_list() == is_even.to_list()


@pytest.mark.parametrize("teacher", ["built-in", "learner", "agent"])
def test_correcting_teacher_advises_only_against_the_intended_action(
    run_seating, teachers, teacher
):
    settings, code = teachers[teacher]
    results = run_seating("built-in", settings | {"transfer.method": "correcting"}, code, log="all")
    advised = results.steps(intended=True, code=code).filter(pl.col("advice").is_not_null())
    assert 0 < len(advised) < sum(count_rows(results, "ask"))
    assert (advised["advice"] != advised["intended"]).all()


@pytest.mark.parametrize("method", ["psaf", "adhoc-td"])
def test_rule_that_needs_values_refuses_an_agent_as_teacher(run_seating, tmp_path, method):
    with pytest.raises(
        memefield.BadInput, match=f"QAgent as agent-2 needs action values.*{method}"
    ):
        run_seating("mix", {"transfer.method": method})
    assert not any(tmp_path.iterdir())


class AlwaysDown(memefield.Transfer):
    def decide(self, steps):
        steps["action"] = 1


@pytest.mark.parametrize("seating", ["built-in", "learner"])
def test_decide_runs_without_talk(run_seating, seating):
    results = run_seating(seating, {"transfer.method": "down"}, {"down": AlwaysDown}, log="all")
    assert set(results.steps()["action"]) == {1}


class CountingTakes(EvenStatesOnly):
    def __init__(self):
        self.take_counts = np.zeros(len(self.seeds), int)

    def take(self, steps, answers):
        np.add.at(self.take_counts, steps["lane"], 1)
        steps["advice"] = self.take_counts[steps["lane"]] % 4

    def report(self):
        return {"take_count": self.take_counts}


@pytest.mark.parametrize("seating", ["built-in", "learner", "mix"])
def test_take_gets_only_the_lanes_that_got_an_answer(run_seating, seating):
    arguments = seating, {"transfer.method": "counting"}, {"counting": CountingTakes}
    together, alone = run_seating(*arguments), run_seating(*arguments, seeds="1")
    assert list_fingerprints(together)[1:] == list_fingerprints(alone)
    seat = together.summary["lanes"][0]["seats"]["agent-0"]
    assert seat["take_count"] == seat["advice_used"] > 0


class RepeatingAdvice(memefield.Transfer):
    """Asks at an episode's first step, and reuses the answer for the rest of the episode."""

    def __init__(self):
        self.last_advice = np.full(len(self.seeds), -1)

    def ask(self, steps):
        return steps["first"].copy()

    def reuse_advice(self, steps):
        self.last_advice[steps["lane"][steps["first"]]] = steps["advice"][steps["first"]]
        steps["advice"] = self.last_advice[steps["lane"]]


@pytest.mark.parametrize("seating", ["built-in", "learner"])
def test_reused_advice_is_counted_and_uses_no_budget(run_seating, seating):
    results = run_seating(seating, {"transfer.method": "repeat"}, {"repeat": RepeatingAdvice})
    totals = dict(results.measures.group_by("name").agg(pl.sum("value")).rows())
    assert totals["advice_received"] == len(results.episodes)
    assert totals["advice_reused"] == results.episodes["steps"].sum() - len(results.episodes)
    if seating == "built-in":
        counts = pl.read_csv(results.report().with_name("advice-counts.csv"))
        assert counts["advice reused"][0] == pytest.approx(totals["advice_reused"] / 6)


@for_every_seating
def test_training_does_not_depend_on_evaluation(run_seating, seating):
    settings = {"transfer.method": "adhoc-visit", "transfer.budget": 40}
    plain = run_seating(seating, settings)
    evaluated = run_seating(seating, settings | {"evaluation": {"every": 4, "episodes": 2}})
    assert list_fingerprints(evaluated) == list_fingerprints(plain)


@for_every_seating
def test_run_resumes_exactly_with_budgets_and_stale_advice(run_seating, seating, monkeypatch):
    settings = {"transfer": {"method": "adhoc-visit", "budget": 30}}
    settings |= {
        "link": {"delay": 2, "delay_chance": 0.5},
        "evaluation": {"every": 4, "episodes": 2},
    }
    whole, step = run_seating(seating, settings), Clock.step

    def interrupt_and_step(clock):
        if clock.tick % 37 == 36:
            signal.raise_signal(signal.SIGINT)
        return step(clock)

    monkeypatch.setattr(Clock, "step", interrupt_and_step)
    with pytest.raises(Interrupted) as interruption:
        run_seating(seating, settings)
    code, resumed = {key: SEATINGS[seating].get(key) for key in ("agents", "code")}, None
    while not resumed:
        try:
            resumed = memefield.resume(interruption.value.resume_directory, **code, in_process=True)
        except Interrupted:
            continue
    assert list_fingerprints(resumed) == list_fingerprints(whole)
    assert resumed.measures.sort(pl.all()).equals(whole.measures.sort(pl.all()))


class LoggingTargets(memefield.Transfer):
    reads_changes = True

    def share(self, transitions, steps):
        self.log(transitions["lane"], "bootstrap", transitions["target"] - transitions["reward"])
        self.log(transitions["lane"], "continues", ~transitions["terminated"])


class ConstantLearner(memefield.Learner):
    def values(self, states):
        return np.tile([1.0, 4.0, 2.0, 3.0], (len(states), 1))

    def learn(self, transitions):
        pass


class OwnTargets(ConstantLearner):
    def compute_targets(self, transitions):
        return transitions["reward"] + 7 * ~transitions["terminated"]


@pytest.mark.parametrize(
    ("learner", "settings", "expected"),
    [
        (ConstantLearner, {}, 0.9 * 4),
        (ConstantLearner, {"learner.discount": 0.5}, 2),
        (OwnTargets, {}, 7),
    ],
)
def test_target_is_what_the_learner_aimed_at(tmp_path, learner, settings, expected):
    settings = settings | {"learner.kind": "constant", "transfer.method": "logging"}
    code = {"constant": learner, "logging": LoggingTargets}
    measures = run_lake(tmp_path, settings, code=code).measures
    bootstraps, continues = (measures.filter(name=n)["value"] for n in ("bootstrap", "continues"))
    assert bootstraps.sum() == pytest.approx(expected * continues.sum())
    assert continues.sum() > 0


class SamplingLearner(ConstantLearner):
    def select_actions(self, steps):
        return np.array([self.rngs[lane].choice([0, 3]) for lane in steps["lane"]])

    def estimate_uncertainty(self, states):
        return states["senses"][:, 0] == 0


class AskingByUncertainty(memefield.Transfer):
    requires_uncertainty = True

    def ask(self, steps):
        return self.learner.estimate_uncertainty(steps) > 0.5


def test_learner_selects_its_actions_where_it_is_not_advised(tmp_path):
    settings = {"learner.kind": "sampling", "transfer.method": "uncertainty", "world.copies": 2}
    code = {"sampling": SamplingLearner, "uncertainty": AskingByUncertainty}
    steps = run_lake(tmp_path, settings, code=code, log="all").steps()
    assert set(steps.filter(observation=0)["action"]) == {1}  # the teacher's best
    assert set(steps.filter(pl.col("observation") > 0)["action"]) == {0, 3}


@pytest.mark.parametrize(
    ("kind", "method", "missing"),
    [("table", "uncertainty", "estimate_uncertainty"), ("constant", "ptl", "adopt")],
)
def test_learner_that_lacks_a_required_method_is_refused_before_the_run(
    tmp_path, kind, method, missing
):
    code = {"constant": ConstantLearner, "uncertainty": AskingByUncertainty}
    code = {name: cls for name, cls in code.items() if name in (kind, method)}
    settings = {"learner.kind": kind, "transfer.method": method, "world.copies": 2}
    with pytest.raises(memefield.BadInput, match=f"needs a method {missing}, for {method}"):
        run_lake(tmp_path / "run", settings, code=code)
    assert not (tmp_path / "run").exists()


class LearningFromTargets(QLearner):
    def learn(self, transitions):
        self.adopt(transitions, transitions["action"], transitions["target"] - 0.01)


def test_learner_that_reads_its_targets_learns_alike_under_every_method(tmp_path):
    settings, code = {"learner.kind": "q", "world.copies": 2}, {"q": LearningFromTargets}
    alone = run_lake(tmp_path / "alone", settings, code=code)
    unheard = settings | {"transfer.method": "lessons", "link.loss": 1.0}
    assert list_fingerprints(
        run_lake(tmp_path / "unheard", unheard, code=code)
    ) == list_fingerprints(alone)


class Intending(QAgent):
    def intend(self, view):
        return view.episode % 4

    def act(self, view):
        return self.intend(view) if view.advice is None else view.advice


def test_agent_announces_its_intended_move_or_is_refused(tmp_path, teachers):
    settings = teachers["built-in"][0] | {"transfer.method": "correcting"}
    with pytest.raises(memefield.BadInput, match="QAgent as agent-0 needs a method intend"):
        run_lake(tmp_path / "refused", settings, agents={"agent": QAgent})
    settings |= {
        "seats.mentor.learner.kind": "q",
        "minds.load": teachers["learner"][0]["minds.load"],
    }
    arguments = {"agents": {"agent": Intending}, "code": {"q": QLearner}, "log": "all"}
    steps = run_lake(tmp_path / "run", settings, **arguments).steps()
    assert 0 < steps["advice"].null_count() < len(steps)
    assert not (steps["advice"] == steps["episode"] % 4).any()


def test_trained_teacher_needs_nothing_that_only_its_students_use(tmp_path, teachers):
    settings = teachers["built-in"][0] | {"seats.agent.learner.kind": "sampling"}
    code = {"sampling": SamplingLearner, "uncertainty": AskingByUncertainty}
    results = run_lake(
        tmp_path / "learner", settings | {"transfer.method": "uncertainty"}, code=code
    )
    assert results.lanes["advice_used"].min() > 0
    settings = teachers["built-in"][0] | {"transfer.method": "importance"}
    run_lake(tmp_path / "agent", settings, agents={"agent": QAgent})


@for_every_seating
def test_budget_of_the_teacher_alone_stops_the_questions(run_seating, teachers, seating):
    settings = teach(seating, teachers)[0] | {"transfer.method": "early"}
    results = run_seating(seating, settings | {"seats.mentor.transfer.budget": 3})
    assert sorted(count_rows(results, "ask")) == [1, 1, 2, 2, 2, 2]  # the third is told at once


class Reporting(QLearner):
    def report(self):
        return dict.fromkeys(("advice_used", "mean_return"), [99] * len(self.seeds))


def test_report_cannot_replace_a_built_in_number(tmp_path):
    results = run_lake(tmp_path, {"learner.kind": "q"}, code={"q": Reporting})
    seat = results.summary["lanes"][0]["seats"]["agent-0"]
    assert (seat["advice_used"], seat["reported_advice_used"], seat["reported_mean_return"]) == (
        0,
        99,
        99,
    )
