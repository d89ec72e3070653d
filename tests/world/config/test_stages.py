"""A curriculum's stage overrides any of the world's settings."""

import numpy as np
import polars as pl
import pytest

import memefield
from broker.errors import BadInput
from memefield.studies.definition import load_study
from world.scenarios.loading import load_plan
from world.storage.table_files import scan_table

SHORT_ATTACK = {"batches": 3, "samples": 60, "boards": 6}


@pytest.fixture(scope="module")
def attack_run(play):
    """Five stages, one more than there are attacker counts. All but the first have 3 attackers."""
    stages = [{"attackers": 0}, {"world.steps": 1}, {"attacker.wander": 1.0}, {"world.steps": 2}]
    settings = {"attacker.wander": 0.0, "curriculum.phi": 1.0, "curriculum.stages": stages}
    return play("attack-e8", SHORT_ATTACK | settings)


def test_stage_sets_the_time_limit(attack_run):
    games = scan_table(attack_run.episodes).group_by("stage").agg(pl.sum("games")).collect()
    games_by_stage = dict(games.rows())
    assert games_by_stage[1] == 180  # one for each step
    assert games_by_stage[2] < 90 <= games_by_stage[3] < 180


def test_stage_sets_the_attackers_skill(attack_run):
    retreat_counts = np.zeros(5, int)
    messages = memefield.Results(attack_run.path).messages("observe", "act")
    for message in messages:
        if message.receiver == "attacker-0":
            observations = message.rows
        elif message.sender == "attacker-0":
            offsets = 3 * observations["learner_x"].astype(int) + 1 - observations["x"]
            is_retreat = (message.rows["action"].astype(int) % 3 - 1) * offsets < 0
            np.add.at(retreat_counts, observations["stage"], is_retreat)
    assert np.flatnonzero(retreat_counts).tolist() == [2]


def test_mentor_advises_in_every_state_if_the_attacker_count_is_unchanged(attack_run):
    measures = memefield.Results(attack_run.path).measures
    advice = measures.filter(pl.col("episode") < 3, stage=4, name="advice_followed")
    assert advice["value"].sum() == 180


def test_stored_stage_keeps_only_its_own_keys(attack_run):
    scenario = attack_run.load_plan().scenarios[0]
    assert [stage["steps"] for stage in scenario.stages()] == [100, 1, 100, 2, 100]
    assert [stage["wander"] for stage in scenario.list_attacker_settings()] == [0, 0, 1, 0, 0]


def test_shipped_curricula_are_as_long_as_their_baselines():
    conditions = load_study("curriculum-stages").conditions.values()
    lengths = [condition.scenario.list_stage_lengths() for condition in conditions]
    assert lengths == [[2000], [500, 500, 1000], [100_000], [25_000, 25_000, 50_000]]


def test_minefield_stage_inherits_the_other_world_settings():
    stage = {"mines": 0, "world": {"reward": "distance", "steps": 9}}
    scenario = load_plan("conv", {"world.size": 8, "curriculum.stages": [stage]}).scenarios[0]
    first, last = scenario.stages()
    assert first == last | {"mines": 0, "reward": "distance", "steps": 9, "episodes": 1000}
    assert (last["size"], last["reward"]) == (8, "target")


@pytest.mark.parametrize("compiled", [True, False])
def test_external_stage_sets_its_world(play, compiled):
    """On this 2 x 2 lake the goal is 2 steps away, and pays 1."""
    stages = [
        {"world.steps": 1},
        {"world.success_reward": 2.0},
        {"world.env": "FrozenLake-v1", "world.args.desc": ["SH", "HG"]},
    ]
    settings = {"world.args.desc": ["SF", "FG"], "world.compiled": compiled, "evaluation.every": 0}
    lengths = {"steps": 60, "curriculum.steps": 60}
    run = play("lake", settings | lengths | {"curriculum.stages": stages, "curriculum.phi": 1.0})
    rows = scan_table(run.episodes).filter(games=1).collect()
    assert set(rows.select("stage", "outcome", "return").rows()) - {(3, "success", 1)} == {
        (0, "truncated", 0),
        (1, "terminated", 1),
        (2, "terminated", 0),
    }
    assert rows.filter(stage=3)["success"].mean() == 1
    advice = memefield.Results(run.path).measures.filter(stage=3, name="advice_followed")
    assert advice["value"].sum() == 3 * 60


@pytest.mark.parametrize(
    ("scenario", "stage", "cause"),
    [
        ("attack-e8", {"wander": 0.8}, r"did you mean attacker\.wander\?"),
        ("attack-e8", {"hidden": 8}, r"can set only world\.\*, attacker\.\*, attackers, batches"),
        ("attack-e8", {"attacker.wander": 2}, r"stages\[0\]\.attacker\.wander = 2"),
        ("attack-e8", {"attackers": 1, "world.attackers": 2}, "give one of them"),
        ("conv", {"world.navigators": 2}, "all stages need the same students"),
        ("conv", {"world.size": 3}, "does not fit"),
        ("lake", {"world.env": "FrozenLake-v1"}, r"different seats or spaces in curriculum"),
        ("lake", {"args.map_name": "4x4"}, r"teams\[0\]\.observation\.high = 15; expected 63"),
        ("lake", {"args.is_slipery": True}, r"v1 in curriculum\.stages\[0\] raised TypeError"),
        ("lake", {"world.copies": 1}, "all stages need the same seats"),
        ("lake", {"world.env": "mine"}, "expected a registered id"),
        ("external", {"world.success_reward": 1.0}, "needs a world.success_reward"),
    ],
)
def test_invalid_stage_is_refused(scenario, stage, cause):
    with pytest.raises(BadInput, match=cause):
        load_plan(scenario, {"curriculum.stages": [stage]})


@pytest.mark.parametrize("scenario", ["attack-e8", "conv", "lake"])
def test_mentor_without_a_curriculum_is_told_to_add_stages(scenario):
    with pytest.raises(BadInput, match=r"set curriculum\.stages"):
        load_plan(scenario, {"minds": {"load": "x", "use": "mentor"}})
