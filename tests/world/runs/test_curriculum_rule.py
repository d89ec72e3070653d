"""A curriculum whose stages come from the user's rule."""

import pytest

from broker.errors import BadInput
from world.runs.curriculum_rule import load_plan_with_curriculum
from world.scenarios.loading import load_plan


@pytest.mark.parametrize(
    ("scenario", "key", "built_in"),
    [("etl", "predators", "remove-predator"), ("attack-e8", "attackers", "remove-attacker")],
)
def test_custom_rule_reproduces_the_stages_of_a_built_in_rule(scenario, key, built_in):
    plan = load_plan_with_curriculum(
        scenario, {}, lambda task: {key: task[key] - 1} if task[key] else None
    )
    expected = load_plan(scenario, {"curriculum.rule": built_in}).scenarios[0].stages()
    assert len(expected) == 4
    assert plan.scenarios[0].stages() == expected


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        (lambda task: task, "never ends"),
        (lambda task: 3, "return a dict or None"),
        (lambda task: task["tanks"], "raised KeyError"),
        (lambda task: {"mines": 500} if task["mines"] < 500 else None, "does not fit"),
    ],
)
def test_invalid_curriculum_rule_is_refused(rule, pattern):
    with pytest.raises(BadInput, match=pattern):
        load_plan_with_curriculum("etl", {}, rule)
