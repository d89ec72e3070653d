"""Demonstrations from any predator, a model for each, their scores, and switches of policy."""

import json
import re
import shlex
from itertools import product

import numpy as np
import polars as pl
import pytest

from agents.actor import Actor, ActorConfig
from agents.minefield.predator import Predator
from agents.runtime.factory import make_actor_factory
from agents.student.actor import Student
from broker.errors import BadInput, RunFailed
from broker.message import ACT, SETUP_TICK, WORLD, Message
from memefield import Agent, OpponentModel, TeacherRule
from memefield.replays.verification.verifier import verify_log
from world.minefield.rows import DEMONSTRATION, PREDATOR_OBSERVE
from world.scenarios.loading import load_plan, make_scenario

SMALL = {"episodes": 40, "world.size": 7, "world.mines": 1, "predator.demonstrations": 200}
SMALL |= {"predator.drill_episodes": 50}
ALONE = SMALL | {"world.navigators": 1, "world.predators": 2}


def select_aimed_action(bearing, legal, offset):
    """The scripted policies: the least angle to the aim, and then the straightest."""
    actions = [action for action in (2, 1, 3, 0, 4) if action in legal]
    if bearing == 8:
        return actions[0]
    return min(actions, key=lambda action: abs((bearing + offset - action + 6) % 8 - 4))


class Leftmost(Agent):
    def __init__(self):
        self.move_count = 0

    def act(self, view):
        self.move_count += 1
        return view.legal[0]

    def report(self):
        return {"move_count": self.move_count}


class RightmostActor(Actor):
    """It has only the protocol's rows, and sends one demonstration if `grants` asks."""

    def __init__(self, config):
        self.config = config

    def handle(self, cue, tick, messages):
        seat = self.config.seat
        if cue == "start" and self.config.settings[0]["grants"]["demonstrations"]:
            rows = np.zeros(1, DEMONSTRATION)
            rows["legal"], rows["action"] = 0b11111, 4
            return [Message.of("demonstrations", seat, "navigator-0", rows)]
        action = int(messages[-1].rows(PREDATOR_OBSERVE)["legal"][0]).bit_length() - 1
        return [Message.of("act", seat, WORLD, np.array([(0, 0, action)], ACT))]


def measure_accuracy(play, settings, agents=None):
    """Return the run, and navigator-0's checked predictions with the column `is_correct`."""
    batches = []
    navigator = {
        "navigator-0": lambda config: Student(config._replace(on_prediction=batches.append))
    }
    run = play("mod-p", settings, agents=navigator | (agents or {}))
    rows = np.concatenate(batches)
    columns = {name: rows[name].tolist() for name in ("episode", "opponent", "model")}
    return run, pl.DataFrame(
        columns | {"is_correct": rows["predicted_action"] == rows["actual_action"]}
    )


def compute_accuracy(rows, *predicates, **constraints):
    return rows.filter(*predicates, **constraints)["is_correct"].mean()


def list_senders(run, kind):
    return pl.read_parquet(run.costs).filter(kind=kind)["sender"].unique().sort().to_list()


def get_seat_reports(run):
    return run.read_summary()["lanes"][0]["seats"]


@pytest.mark.parametrize(("policy", "offset"), [("chase", 0), ("flank", 1)])
def test_scripted_policy_turns_least_from_its_aim(policy, offset):
    plan = load_plan("conv", SMALL | {"predator.policies": [policy]})
    predator = Predator(ActorConfig.from_welcome(plan.build_welcome("predator-0")))
    predator.handle("start", SETUP_TICK, [])
    for bearing, mask, ray in product(range(9), range(1, 32), (0, 240)):
        rows = np.array([(0, 0, 1, 0, mask, (ray, 0, 0, ray, 0, bearing))], PREDATOR_OBSERVE)
        (act,) = predator.handle("observe", 0, [Message.of("observe", WORLD, "", rows)])
        legal = [action for action in range(5) if mask >> action & 1]
        assert act.rows(ACT)["action"][0] == select_aimed_action(bearing, legal, offset)


def test_each_built_in_policy_has_its_own_true_model(play):
    settings = ALONE | {"world.predators": 3, "predator.policies": ["chase", "flank"]}
    run, rows = measure_accuracy(play, settings)
    assert list_senders(run, "model") == ["predator-0", "predator-1"]
    assert set(rows["opponent"]) == {"predator-0", "predator-1", "predator-2"}
    assert rows["is_correct"].all()
    _, rows = measure_accuracy(play, settings | {"prediction.per_predator": False})
    assert compute_accuracy(rows, opponent="predator-2") == 1
    assert compute_accuracy(rows, opponent="predator-1") < 0.7


def test_confidence_selects_a_model_for_each_predator(play):
    prediction = {"candidates": ["chase", "flank"], "epsilon_decay": 0.02}
    settings = {"episodes": 80, "predator.policies": ["chase", "flank"], "prediction": prediction}
    _, rows = measure_accuracy(play, ALONE | settings)
    late_rows = rows.filter(pl.col("episode") >= 60).select("opponent", "model").rows()
    assert set(late_rows) == {("predator-0", "chase"), ("predator-1", "flank")}


def test_user_class_and_protocol_actor_supply_demonstrations(play):
    agents = {"predator-0": make_actor_factory(Leftmost), "predator-1": RightmostActor}
    run, rows = measure_accuracy(play, ALONE | {"prediction.candidates": [0.9]}, agents)
    assert list_senders(run, "demonstrations") == ["predator-0", "predator-1"]
    assert compute_accuracy(rows, opponent="predator-0") > 0.6
    assert compute_accuracy(rows, opponent="predator-1") > 0.6
    observed = pl.read_parquet(run.costs).filter(kind="observe", receiver="predator-0")["rows"]
    assert (
        get_seat_reports(run)["predator-0"]["move_count"] == observed.sum()
    )  # demonstrations left none


def test_silent_custom_predator_is_not_modelled_on_another(play):
    class Silent(RightmostActor):
        def handle(self, cue, tick, messages):
            return [] if cue == "start" else super().handle(cue, tick, messages)

    settings, agents = ALONE | {"prediction.candidates": [0.9]}, {"predator-1": Silent}
    with pytest.raises(RunFailed, match="predator-1 sent it no `demonstrations`") as failure:
        play("mod-p", settings, agents=agents)
    assignments = re.findall(r"--set (\S+?),?(?: |$)", failure.value.reason)
    assert len(assignments) == 2
    for assignment in assignments:  # each remedy works as a shell passes it
        key, _, value = shlex.split(assignment)[0].partition("=")
        play("mod-p", settings | {"episodes": 2, key: json.loads(value)}, agents=agents)


def test_top_k_is_selected_and_shared_for_each_source(play):
    prediction = {"candidates": ["flank", "chase"], "select": "ms-c", "top_k": 2}
    run = play(
        "mod-p",
        SMALL | {"episodes": 2, "predator.policies": ["chase", "flank"], "prediction": prediction},
    )
    assert [get_seat_reports(run)[f"navigator-{index}"]["models"] for index in range(3)] == [2] * 3
    assert run.read_summary()["messages"]["share"]["rows"] == 4


def test_score_of_a_lone_predator_is_the_count_of_captured_navigators(play):
    run = play("conv", SMALL | {"world.predators": 1, "evaluation": {"every": 20, "episodes": 5}})
    capture_count = len(pl.read_parquet(run.episodes).filter(outcome="capture"))
    report = get_seat_reports(run)["predator-0"]
    assert report["captures"] == capture_count > 0
    assert report["captures_per_mission"] == capture_count / 40


SWITCH = {"predator.policies": ["flank"], "predator.later_policies": ["chase"]}


def test_predators_switch_at_the_given_mission_and_the_log_verifies(play):
    settings = ALONE | SWITCH | {"predator.switch_episode": 20, "world.size": 4, "world.mines": 4}
    settings |= {"evaluation": {"every": 10, "episodes": 25}}
    _, rows = measure_accuracy(play, settings)
    assert compute_accuracy(rows, pl.col("episode") < 20) == 1
    assert compute_accuracy(rows, pl.col("episode") >= 20) < 0.8
    _, rows = measure_accuracy(play, settings | {"prediction.candidates": ["chase"]})
    assert compute_accuracy(rows, pl.col("episode") >= 20) == 1
    assert verify_log(play("mod-p", settings).path).difference is None


def test_online_model_recovers_from_a_switch(play):
    settings = {
        "episodes": 200,
        "predator.switch_episode": 100,
        "prediction.candidates": ["online"],
    }
    run, rows = measure_accuracy(play, ALONE | SWITCH | settings)
    assert not list_senders(run, "demonstrations")
    before, just_after, after = (
        compute_accuracy(rows, pl.col("episode").is_between(*span))
        for span in ((70, 99), (100, 104), (170, 199))
    )
    assert min(before, after) > 0.85 > just_after


def test_switch_needs_both_settings():
    with pytest.raises(BadInput, match=r"needs both predator\.later_policies and"):
        load_plan("conv", {"predator.switch_episode": 5})


@pytest.mark.parametrize(("format", "expected"), [(2, False), (3, True)])
def test_stored_format_2_run_with_a_custom_predator_keeps_one_model(format, expected):
    table = (
        load_plan("mod-p", {"agents.predator": "mine"}).scenarios[0].model_dump(exclude_none=True)
    )
    del table["prediction"]["per_predator"]
    assert make_scenario(table, None, "stored", format).prediction.per_predator is expected


def test_user_model_sees_each_predators_exact_view_and_action(play):
    """Predators record what they sensed and did, and each observation must equal that."""
    played, observed, trained, predicted = {}, [], [], set()

    class Recording(Agent):
        def act(self, view):
            action = int(self.rng.choice(view.legal))
            played[self.seat] = view.navigators, view.bearing, view.legal, action
            return action

    class Observing(OpponentModel):
        def train(self, views, actions):
            trained.append([view.opponent for view in views])

        def observe_action(self, view, action):
            observed.append((view.navigators, view.bearing, view.legal, action))
            assert observed[-1] == played[view.opponent]

        def predict(self, view):
            predicted.add(view.opponent)
            return view.legal[0]

    seats = ["predator-0", "predator-1", "predator-2"]
    agents = dict.fromkeys(seats, make_actor_factory(Recording))
    agents["navigator-2"] = make_actor_factory(Observing)
    settings = {"episodes": 100, "world.navigators": 6, "world.size": 8}
    play("mod-p", SMALL | settings | {"prediction.candidates": [0.5]}, agents=agents)
    assert len(observed) > 100
    assert trained == [[seat for seat in seats for _ in range(200)]]
    assert sorted(predicted) == seats


def test_teacher_rule_observes_each_advised_step(play):
    outcomes = []

    class Observing(TeacherRule):
        def choose_teacher(self, view):
            return "navigator-2" if view.episode % 2 else None

        def observe_outcome(self, teacher, view, action, reward, next_view):
            assert (teacher, view.episode % 2) == ("navigator-2", 1)
            assert next_view.episode == view.episode
            assert next_view.done or (next_view.heading - view.heading - action + 2) % 4 == 0
            outcomes.append((view.episode, next_view.outcome, reward, action == view.advice))

    run = play("etl", SMALL, agents={"navigator-0": make_actor_factory(Observing)})
    episodes = pl.read_parquet(run.episodes).filter(pl.col("episode") % 2 == 1, seat="navigator-0")
    assert len(outcomes) == episodes["steps"].sum()
    endings = [outcome[:3] for outcome in outcomes if outcome[1] != "moving"]
    assert endings == episodes.select("episode", "outcome", "return").rows()
    measures = pl.read_parquet(run.measures).filter(name="advice_followed", seat="navigator-0")
    assert sum(outcome[3] for outcome in outcomes) == measures["value"].sum()


def test_restored_actors_continue_with_their_online_models_and_policies(play):
    class Greedy(TeacherRule):
        def __init__(self):
            self.teacher_index = 0

        def choose_teacher(self, view):
            return self.partners[self.teacher_index]

        def observe_outcome(self, teacher, view, action, reward, next_view):
            self.teacher_index = (view.x + action) % 2

    def make_restoring_factory(agent):
        class Restoring(Actor):
            def __init__(self, config):
                self.config, self.actor = config, make_actor_factory(agent)(config)

            def handle(self, cue, tick, messages):
                if cue == "observe" and tick % 60 == 59:
                    state, self.actor = (
                        self.actor.snapshot(),
                        make_actor_factory(agent)(self.config),
                    )
                    self.actor.restore(state)
                return self.actor.handle(cue, tick, messages)

            def report(self):
                return self.actor.report()

        return Restoring

    settings = SMALL | SWITCH | {"predator.switch_episode": 10, "prediction.candidates": ["online"]}
    classes = {"navigator-0": Greedy, "navigator-1": None, "predator-0": None}
    undisturbed, restored = (
        play("etl-p", settings, agents={seat: make(cls) for seat, cls in classes.items()})
        for make in (make_actor_factory, make_restoring_factory)
    )
    assert pl.read_parquet(restored.episodes).equals(pl.read_parquet(undisturbed.episodes))
    assert pl.read_parquet(restored.measures).equals(pl.read_parquet(undisturbed.measures))
