"""Opponent models in whole runs."""

import numpy as np
import pytest

from agents.actor import Actor, ActorConfig
from agents.opponents.candidates import get_share
from agents.student.actor import Student
from broker.message import ACT, WORLD, Message
from world.config.plan import Plan
from world.minefield import rows
from world.scenarios.loading import load_plan

SHORT_PRETRAINING = {"predator.drill_episodes": 200, "predator.demonstrations": 500}
LEFTMOST, RIGHTMOST = (0, 1, 2, 3, 4), (4, 3, 2, 1, 0)
CHANGE_TICK = 1500


def find_first_legal(order, legal):
    return next(action for action in order if legal >> action & 1)


class SwitchingPredator(Actor):
    """Turns left, as its model says, and from CHANGE_TICK right, as its demonstrations show."""

    def __init__(self, config):
        self.seat = config.seat

    def handle(self, cue, tick, messages):
        if cue == "start":
            model, demonstrations = np.zeros(5, rows.MODEL), np.zeros(1, rows.DEMONSTRATION)
            model["action"], model["reward"][:, 0] = LEFTMOST, (0.9, 0.8, 0.7, 0.6, 0.5)
            demonstrations["legal"], demonstrations["action"] = 31, 4
            grants = {"model": model, "demonstrations": demonstrations}
            return [
                Message.of(kind, self.seat, "navigator-0", grant_rows)
                for kind, grant_rows in grants.items()
            ]
        order = LEFTMOST if tick < CHANGE_TICK else RIGHTMOST
        legal = int(messages[0].rows(rows.PREDATOR_OBSERVE)["legal"][0])
        return [
            Message.of(
                "act", self.seat, WORLD, np.array([(0, 0, find_first_legal(order, legal))], ACT)
            )
        ]


def test_confidence_favours_the_correct_model_and_tracks_a_policy_change(play):
    confidence = {}

    class RecordingConfidence(Student):
        def handle(self, cue, tick, messages):
            confidence[tick] = self.components.forecaster.confidence[0].tolist()
            return super().handle(cue, tick, messages)

    settings = {"episodes": 900, "world": {"size": 6, "mines": 0, "navigators": 1, "predators": 1}}
    settings |= {"prediction": {"candidates": [0.5, "true"], "share": "all"}}
    play(
        "mod-all",
        settings,
        agents={"navigator-0": RecordingConfidence, "predator-0": SwitchingPredator},
    )
    right, left = confidence[CHANGE_TICK]
    assert left == 100
    assert right < -50
    right, left = confidence[max(confidence)]
    assert right > 50
    assert left < -50


@pytest.mark.parametrize(("candidate", "min_confidence"), [("true", 100), (0.9, 50), ("mlp", 20)])
def test_models_of_the_pretrained_predator_gain_confidence(play, candidate, min_confidence):
    actors = []

    def create_navigator(config):
        actors.append(Student(config))
        return actors[0]

    settings = {"episodes": 150, "prediction.candidates": [candidate]}
    play("mod-p", settings, agents={"navigator-0": create_navigator})
    assert actors[0].components.forecaster.confidence[0, 0] >= min_confidence


def test_models_are_split_evenly_or_round_robin():
    assert [get_share(range(7), index, 3) for index in range(3)] == [[0, 1, 2], [3, 4], [5, 6]]
    assert [get_share([8, 9], index, 3) for index in range(3)] == [[8], [9], [8]]


def list_navigator_reports(run, measure):
    reports = run.read_summary()["lanes"][0]["seats"]
    return [report[measure] for seat, report in reports.items() if seat.startswith("navigator")]


@pytest.mark.parametrize("select", ["ms-cd", "ms-c"])
def test_first_navigator_selects_a_tenth_and_sends_each_partner_its_share(play, select):
    settings = {
        "episodes": 5,
        "world.navigators": 4,
        "prediction": {"candidates": [], "sweep": 99, "select": select},
    }
    run = play("mod-p", SHORT_PRETRAINING | settings)
    assert list_navigator_reports(run, "models") == [3, 2, 2, 2]
    assert [seconds > 0 for seconds in list_navigator_reports(run, "selection_seconds")] == [
        True,
        False,
        False,
        False,
    ]
    assert run.read_summary()["messages"]["share"]["rows"] == 6


def test_navigators_may_have_different_models_or_none(play):
    run = play(
        "etl-p", SHORT_PRETRAINING | {"episodes": 60, "prediction.candidates": [0.5, "mlp", "none"]}
    )
    assert list_navigator_reports(run, "models") == [1, 1, 0]
    for measure in ("predictions", "prediction_work", "prediction_seconds", "training_seconds"):
        assert [amount > 0 for amount in list_navigator_reports(run, measure)] == [
            True,
            True,
            False,
        ]


def test_prediction_time_is_reported_only_for_a_single_condition(play):
    short = SHORT_PRETRAINING | {"episodes": 10}
    plan = Plan([load_plan(name, short).scenarios[0] for name in ("mod-p", "etl-p")])
    report = play(plan).read_summary()["lanes"][0]["seats"]["navigator-0"]
    assert report["prediction_work"] > 0
    assert "prediction_seconds" not in report


@pytest.mark.parametrize("candidate", [0.9, "mlp"])
@pytest.mark.parametrize(("answer", "expected"), [("action", 1), ("value", 3)])
def test_candidate_predicts_the_demonstrated_or_the_most_rewarded_action(
    candidate, answer, expected
):
    """The predator plays 1 for a reward of 0.2 in one state, and 3 for 0.9 in another."""
    demonstrations = np.zeros(400, rows.DEMONSTRATION)
    demonstrations["legal"], demonstrations["action"] = 0b01010, (1, 3) * 200
    demonstrations["reward"] = (0.2, 0.9) * 200
    demonstrations["senses"][1::2, 0] = 240
    settings = {"prediction": {"candidates": [candidate], "answer": answer, "mlp_epochs": 100}}
    actor = Student(
        ActorConfig.from_welcome(load_plan("mod-p", settings).build_welcome("navigator-0"))
    )
    actor.handle(
        "setup", -1, [Message.of("demonstrations", "predator-0", "navigator-0", demonstrations)]
    )
    models = actor.components.forecaster.models
    assert models.store.predict_actions(models.slots[0], demonstrations[:2]).tolist() == [
        [expected, 3]
    ]
