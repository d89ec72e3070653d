import pytest

from broker.errors import BadInput
from world.scenarios.loading import load_plan

# Tables 1 and 3 of the paper: each stage's attackers, and the rate of each transfer.
EXPERIMENTS = {
    1: ("0", []),
    2: ("1", []),
    3: ("01", [0.4]),
    4: ("2", []),
    5: ("02", [0.2]),
    6: ("12", [0.1]),
    7: ("012", [0.4, 0.4]),
    8: ("3", []),
    9: ("03", [0.2]),
    10: ("13", [0.2]),
    11: ("013", [0.4, 0.5]),
    12: ("23", [0.3]),
    13: ("023", [0.2, 0.1]),
    14: ("123", [0.1, 0.9]),
    15: ("0123", [0.4, 0.4, 0.5]),
}


def list_stage_values(name, scenario, overrides=None):
    return [stage[name] for stage in load_plan(scenario, overrides).scenarios[0].stages()]


@pytest.mark.parametrize("number", EXPERIMENTS)
def test_scenarios_match_the_published_experiments(number):
    tasks, rates = EXPERIMENTS[number]
    name = f"attack-e{number}"
    assert list_stage_values("attackers", name) == [int(task) for task in tasks]
    assert list_stage_values("phi", name) == [0, *rates]
    assert list_stage_values("batches", name) == [300 if task == "0" else 6000 for task in tasks]


def test_phi_applies_only_to_the_last_stage():
    assert list_stage_values("phi", "attack-e15", {"curriculum.phi": 0.9}) == [0, 0.4, 0.4, 0.9]


def test_listed_stage_overrides_batches_and_phi():
    stages = [{"attackers": 0, "batches": 7}, {"attackers": 2, "phi": 0.8}]
    overrides = {"batches": 20, "curriculum.stages": stages}
    assert list_stage_values("batches", "attack-e8", overrides) == [7, 20, 20]
    assert list_stage_values("phi", "attack-e8", overrides) == [0, 0.8, 0.4]


@pytest.mark.parametrize(
    ("scenario", "overrides", "cause"),
    [
        ("attack-e8", {"boards": 7}, "boards = 7 should divide samples = 600"),
        ("attack-e8", {"world.attackers": 4}, "world.attackers = 4"),
        ("attack-e8", {"learner.trainer": "adm"}, "did you mean adam"),
        ("attack-e8", {"episodes": 5}, "episodes is not a setting"),
        ("attack-e9", {"curriculum.phi": 1.5}, "curriculum.phi = 1.5"),
        ("attack-e11", {"curriculum.rule": "remove-attacker"}, "not both"),
        ("attack-e12", {"world.attackers": 1}, "the stages have 2, 1 attackers"),
        ("attack-e8", {"minds": {"load": "x", "use": "mentor"}}, "needs a curriculum"),
        ("attack-x-paced", {"minds": {"load": "x", "use": "mentor"}}, "not self-paced"),
        ("attack-x-paced", {"batches": 3}, "batches of at least 4"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(scenario, overrides, cause):
    with pytest.raises(BadInput, match=cause):
        load_plan(scenario, overrides)
