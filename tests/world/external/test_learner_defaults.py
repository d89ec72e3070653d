import pytest

from memefield.studies.definition import Condition
from memefield.studies.migrations import upgrade_format_2_condition
from world.scenarios.loading import load_plan

CARTPOLE = {"world.env": "CartPole-v1"}


def get_schedule(scenario):
    return tuple(scenario.exploration.model_dump().values())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (1.0, 0.0, 0.02, 10_000)),
        ({"exploration.floor": 0.1}, (1.0, 0.0, 0.1, 10_000)),
        ({"exploration.start": 0.1}, (0.1, 0.0, 0.02, 10_000)),
        ({"exploration.decay": 0.01}, (1.0, 0.01, 0.02, 0)),
        ({"learner.kind": "mlp"}, (0.1, 0.0, 0.1, 0)),
    ],
)
def test_schedule_is_that_of_the_learner_where_it_is_not_set(settings, expected):
    assert get_schedule(load_plan("external", CARTPOLE | settings).scenarios[0]) == expected


def test_study_condition_of_format_2_keeps_its_default_learner():
    (stored,) = load_plan("external", CARTPOLE | {"learner.kind": "mlp"}).scenarios
    condition = {"settings": stored.model_dump(exclude={"dqn"}, exclude_none=True)}
    upgrade_format_2_condition(condition, "study.json")
    (requested,) = load_plan("external", CARTPOLE).scenarios
    continued = Condition(requested).with_defaults(condition["kept"]).scenario
    assert (requested.learner.kind, continued.learner.kind) == ("dqn", "mlp")
    assert continued.model_dump(exclude_none=True) == condition["settings"]
