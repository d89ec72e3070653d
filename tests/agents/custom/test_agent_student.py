"""Custom agents in whole runs, in process."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from agents.actor import ActorConfig
from agents.minefield.predator import Predator
from agents.runtime.factory import make_actor_factory
from broker.errors import RunFailed
from broker.message import Message
from deploy.agent_assignment import assign_agents
from memefield import Agent, BatchAgent, OpponentModel, TeacherRule
from memefield.conformance import compute_fingerprints
from memefield.replays.log.messages import read_messages
from memefield.replays.verification.verifier import verify_log
from world.minefield.rows import PREDATOR_OBSERVE
from world.scenarios.loading import load_plan

MINEFIELD = {"episodes": 12, "seeds": "0-1", "predator.drill_episodes": 50}
ATTACK = {"batches": 4, "samples": 60, "boards": 3, "seeds": "0-1"}
OFFSETS_BY_HEADING = {
    0: (0, -1),
    1: (1, -1),
    2: (1, 0),
    3: (1, 1),
    4: (0, 1),
    5: (-1, 1),
    6: (-1, 0),
    7: (-1, -1),
}


@pytest.fixture(scope="module")
def play_with(play):
    def play_with(scenario, classes, settings=None):
        defaults = ATTACK if scenario.startswith("attack") else MINEFIELD
        plan = load_plan(scenario, defaults | (settings or {}))
        agents = assign_agents(classes, plan.seats)
        return play(plan, agents={seat: make_actor_factory(cls) for seat, cls in agents.items()})

    return play_with


def list_fingerprints(run):
    return [lane["fingerprint"] for lane in run.read_summary()["lanes"]]


def sum_reports(run, measure):
    lanes = run.read_summary()["lanes"]
    return sum(report.get(measure, 0) for lane in lanes for report in lane["seats"].values())


def count_sent_rows(run, **route):
    return pl.read_parquet(run.costs).filter(**route)["rows"].sum()


class Counting(Agent):
    def __init__(self):
        self.counts = Counter()

    def act(self, view):
        return self.rng.choice(view.legal)

    def report(self):
        return dict(self.counts)


class Homing(Counting):
    def act(self, view):
        return min(view.legal, key=lambda action: (view.bearing - action + 2) % 8)


def test_navigator_learns_from_every_step_and_views_follow_the_rules(play_with):
    class CheckingViews(Homing):
        def learn(self, view, action, reward, after):
            dx, dy = OFFSETS_BY_HEADING[(view.heading + action - 2) % 8]
            assert (after.x, after.y) == (view.x + dx, view.y + dy)
            assert after.outcome != "mine" or view.mines[action] == 1
            assert view.state[:5] == pytest.approx(view.mines)
            if after.outcome == "capture":
                predators = [pose for seat, pose in after.nearby.items() if "predator" in seat]
                assert any(abs(x - after.x) <= 1 >= abs(y - after.y) for x, y, _ in predators)
            self.counts.update({"steps": 1, "reward": reward, after.outcome: after.done})

    run = play_with("conv", {"navigator": CheckingViews})
    episodes = pl.read_parquet(run.episodes)
    assert sum_reports(run, "steps") == episodes["steps"].sum()
    assert sum_reports(run, "reward") == episodes["success"].sum() > 0
    assert sum_reports(run, "capture") == len(episodes.filter(outcome="capture")) > 0


def test_batch_agent_plays_as_the_equivalent_agent(play_with):
    class Batched(BatchAgent):
        def act(self, views):
            turn = (views.bearing[:, None] - np.arange(5) + 2) % 8
            return np.where(views.legal, turn, 9).argmin(axis=1)

    assert list_fingerprints(play_with("etl", {"navigator": Batched})) == list_fingerprints(
        play_with("etl", {"navigator": Homing})
    )


def test_built_in_teacher_is_asked_about_each_observed_state(play_with):
    class Student(Counting):
        def choose_teacher(self, view):
            return "navigator-1"

        def act(self, view):
            return view.advice

    run = play_with("etl-p", {"navigator-0": Student})
    senses = {"observe": [], "ask": []}
    for message in read_messages(run.path, kinds=senses):
        if "navigator-0" in (message.sender, message.kind == "observe" and message.receiver):
            rows = (
                message.rows[message.rows["event"] <= 1]
                if message.kind == "observe"
                else message.rows
            )
            senses[message.kind] += [(row["legal"], *row["senses"]) for row in rows]
    assert senses["ask"] == senses["observe"] != []


def test_built_in_students_follow_a_fitter_custom_teacher(play_with):
    class Teacher(Homing):
        advise = Homing.act

    settings = {"world.predators": 0, "transfer.variation": 0.0}
    run = play_with("etl", {"navigator-0": Teacher}, settings)
    played = {"advice": set(), "act": set()}
    for message in read_messages(run.path, kinds=played):
        if message.kind == "act" or message.sender == "navigator-0":
            student = message.sender if message.kind == "act" else message.receiver
            played[message.kind] |= {
                (message.tick, student, r["lane"], r["action"]) for r in message.rows
            }
    assert len(played["advice"]) > 20
    assert played["advice"] <= played["act"]


def test_fitness_is_the_running_mean_of_success(play_with):
    class ReportingFitness(Homing):
        advise = Homing.act

        def report(self):
            return self.fitness

    run = play_with("etl", {"navigator-0": ReportingFitness}, {"world.predators": 0})
    report = run.read_summary()["lanes"][1]["seats"]["navigator-0"]
    for name in ("navigator-0", "navigator-2"):
        episodes = pl.read_parquet(run.episodes).filter(lane=1, seat=name).sort("episode")
        successes = episodes["success"].to_numpy()[:-1]
        assert report[name] == pytest.approx(
            0.01 * successes @ 0.99 ** np.arange(len(successes))[::-1]
        )
    assert report["navigator-0"] > 0


class SendingPlans(Counting):
    def talk(self, view):
        self.counts["sent"] += 1
        self.send(self.partners[0], "plan", {"from": self.seat, "seed": self.seed, "at": view.x})

    def receive(self, sender, kind, value):
        assert (kind, value["from"], value["seed"]) == ("plan", sender, self.seed)
        self.counts["received"] += 1


def test_custom_kinds_are_counted_logged_and_subject_to_link_loss(play_with):
    run = play_with("conv", {"navigator": SendingPlans}, {"clock.talk_rounds": 1, "link.loss": 0.3})
    costs = pl.read_parquet(run.costs).filter(kind="plan")
    logged = [
        message for message in read_messages(run.path, kinds="plan") if message.event == "sent"
    ]
    assert (
        sum_reports(run, "sent")
        == costs["rows"].sum()
        == sum(len(message.rows) for message in logged)
    )
    assert 0 < sum_reports(run, "received") == costs["delivered"].sum() < costs["rows"].sum()
    assert verify_log(run.path).agrees


def test_predator_is_rewarded_for_its_captures(play_with):
    class CountingCaptures(Homing):
        def learn(self, view, action, reward, after):
            self.counts["captures"] += reward

    run = play_with("conv", {"predator": CountingCaptures}, {"world.predators": 1, "world.size": 6})
    # The world tells a predator of a mission's last captures as the next one begins.
    captured = pl.read_parquet(run.episodes).filter(outcome="capture")
    assert 0 < len(captured.filter(pl.col("episode") < 11)) <= sum_reports(run, "captures")
    assert sum_reports(run, "captures") <= len(captured)


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [("minefield-curriculum", {"curriculum.episodes": 3}), ("attack-e15", {})],
)
def test_custom_mentor_answers_built_in_students(play_with, scenario, settings):
    class Mentor(Agent):
        def advise(self, view):
            assert view.student.startswith(("navigator", "learner"))
            return view.legal[-1]

    run = play_with(scenario, {"mentor": Mentor}, settings)
    assert count_sent_rows(run, kind="advice") == count_sent_rows(run, kind="ask") > 0


def test_attack_learner_sees_every_step_and_outcome_of_each_board(play_with):
    class MovingUp(Counting):
        def act(self, view):
            return 1

        def learn(self, view, action, reward, after):
            assert (after.board, len(after.attackers)) == (view.board, 3)
            assert after.done or (after.x, after.y, reward) == (view.x, view.y + 1, 0)
            self.counts.update({after.outcome: 1, "reward": reward})

    run = play_with("attack-e8", {"learner": MovingUp})
    games = pl.read_parquet(run.episodes).sum().row(0, named=True)
    assert sum_reports(run, "goal") == games["success"] > 0
    assert sum_reports(run, "caught") == games["caught"] > 0
    assert sum_reports(run, "reward") == 2 * games["success"] - games["games"]


def test_attack_learner_shows_its_mentor_only_the_nearest_attackers(play_with):
    class Asker(Counting):
        def choose_teacher(self, view):
            return "mentor-0"

        def act(self, view):
            distances = [
                (x - 3 * view.x - 1) ** 2 + (y - 3 * view.y - 1) ** 2 for x, y in view.attackers
            ]
            nearest = [view.attackers[n] for n in np.argsort(distances, kind="stable")[:-1]]
            assert view.advice == sum(n * (x + 2 * y) for n, (x, y) in enumerate(nearest, 1)) % 5
            self.counts["shown"] += len(nearest)
            return view.advice

    class Echo(Agent):
        def advise(self, view):
            return sum(n * (x + 2 * y) for n, (x, y) in enumerate(view.attackers, 1)) % 5

    assert sum_reports(play_with("attack-e15", {"learner": Asker, "mentor": Echo}), "shown") > 0


def test_chasing_custom_attacker_equals_the_built_in_without_wander(play_with):
    class Chaser(Agent):
        def act(self, view):
            dx = np.sign(3 * view.learner_x + 1 - view.x)
            return 3 * (np.sign(3 * view.learner_y + 1 - view.y) + 1) + dx + 1

    built_in = play_with("attack-e8", {}, {"attacker.wander": 0.0})
    assert list_fingerprints(play_with("attack-e8", {"attacker": Chaser})) == list_fingerprints(
        built_in
    )


def test_teacher_rule_of_the_paper_reproduces_etl(play_with):
    class Fittest(TeacherRule):
        def choose_teacher(self, view):
            best = max(self.fitness, key=self.fitness.get)
            return best if self.fitness[best] > self.fitness[self.seat] else None

    class NoTeacher(TeacherRule):
        def choose_teacher(self, view):
            return None

    etl = list_fingerprints(play_with("etl-p", {}))
    assert list_fingerprints(play_with("etl-p", {"navigator": Fittest})) == etl
    assert (
        list_fingerprints(play_with("etl-p", {"navigator": NoTeacher}))
        == list_fingerprints(play_with("mod-p", {}))
        != etl
    )


def test_exact_opponent_model_reproduces_the_true_model(play_with):
    class ExactModel(OpponentModel):
        def __init__(self):
            plan = load_plan("conv", MINEFIELD | {"seeds": self.seed})
            self.predator = Predator(ActorConfig.from_welcome(plan.build_welcome("predator-1")))
            self.predator.handle("start", -1, [])

        def predict(self, view):
            senses = [*(round(240 * reading) for reading in view.navigators), view.bearing]
            legal = sum(1 << action for action in view.legal)
            rows = np.array([(0, 0, 1, 0, legal, senses)], PREDATOR_OBSERVE)
            (act,) = self.predator.handle("observe", 0, [Message.of("observe", "", "", rows)])
            return act.payload[-1]

    actual = list_fingerprints(play_with("etl", {"navigator": ExactModel}))
    assert (
        actual
        == list_fingerprints(play_with("etl-p", {}))
        != list_fingerprints(play_with("etl", {}))
    )


class LookupModel(OpponentModel, TeacherRule):
    def __init__(self):
        self.actions = {}

    def train(self, views, actions):
        for view, action in zip(views, actions, strict=True):
            self.actions[view.bearing, view.navigators, view.legal] = action

    def predict(self, view):
        return self.actions.get((view.bearing, view.navigators, view.legal), view.legal[0])

    def choose_teacher(self, view):
        return self.partners[self.rng.integers(2)] if view.nearby else None


class AdvisingAndTalking(SendingPlans):
    def choose_teacher(self, view):
        return self.partners[0] if self.rng.random() < 0.2 else None

    def advise(self, view):
        return self.act(view)

    def act(self, view):
        return view.legal[(self.counts["received"] + self.rng.integers(2)) % len(view.legal)]


@pytest.mark.parametrize("cls", [AdvisingAndTalking, LookupModel])
def test_lane_is_independent_of_other_lanes_and_of_checkpoints(cls):
    settings = MINEFIELD | {"episodes": 5, "clock.talk_rounds": 2, "link.delay": 1}
    settings |= {"link.delay_chance": 0.5, "link.budget": 900, "prediction.candidates": [0.5]}
    settings |= {"predator.demonstrations": 200}
    classes = dict.fromkeys(["navigator-0", "navigator-1"], cls)
    together = compute_fingerprints(load_plan("etl", settings), classes, 0)
    assert (
        compute_fingerprints(load_plan("etl", settings | {"seeds": "1"}), classes, 3)
        == together[1:]
    )


@pytest.mark.parametrize(
    ("base", "methods", "pattern"),
    [
        (Agent, {"act": lambda s, v: 7}, r"act returned 7 where only \(.*choose among view.legal"),
        (Agent, {"act": lambda s, v: None}, "act returned None .* return an int"),
        (Agent, {"act": lambda s, v: 2.0}, "return an int"),
        (Agent, {"act": lambda s, v: v.sonar}, "no sonar; it has board, legal"),
        (Homing, {"choose_teacher": lambda s, v: s.seat}, "return None or 'navigator-1'"),
        (Homing, {"talk": lambda s, v: None}, "--set clock.talk_rounds=1"),
        (Homing, {"report": lambda s: {"name": "x"}}, "dict of numbers"),
        (BatchAgent, {"act": lambda s, v: 2}, r"shape \(\); expected int values of shape \(2,\)"),
        (BatchAgent, {"act": lambda s, v: [-1] * len(v)}, "np.where"),
        (TeacherRule, {"choose_teacher": lambda s, v: None}, "--set transfer.method=etl"),
    ],
)
def test_contract_violation_ends_the_run_with_the_remedy(play_with, base, methods, pattern):
    with pytest.raises(RunFailed, match=f"Mine as navigator-0.*{pattern}"):
        play_with("conv", {"navigator-0": type("Mine", (base,), methods)}, {"episodes": 1})


def test_custom_predator_is_refused_if_navigators_need_its_model(play_with):
    with pytest.raises(RunFailed, match="only a built-in predator has a network"):
        play_with("etl-p", {"predator": Homing})
