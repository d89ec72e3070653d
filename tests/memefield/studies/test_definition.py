import re
from pathlib import Path

import pytest

from broker.errors import BadInput
from memefield.studies.definition import find_built_in_studies, load_study
from memefield.studies.partitioning import partition_into_runs, split_among_runs
from world.config.plan import Plan
from world.config.scenario import MAX_LANES, parse_seeds


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, overrides=None):
        (tmp_path / "mine.toml").write_text(text, "utf-8-sig")
        return load_study(tmp_path / "mine.toml", overrides)

    return load_text


def test_grid_labels_every_combination(load_text):
    study = load_text("""
        settings.episodes = 7
        [[conditions]]
        label = "{base}!"
        group = "loss {link.loss}"
        grid = { base = ["conv", "etl"], "link.loss" = [0.0, 0.5] }
    """)
    actual = {
        label: (condition.group, condition.scenario.transfer.method, condition.scenario.link.loss)
        for label, condition in study.conditions.items()
    }
    assert actual == {
        "conv! link.loss=0.0": ("loss 0.0", "none", 0.0),
        "conv! link.loss=0.5": ("loss 0.5", "none", 0.5),
        "etl! link.loss=0.0": ("loss 0.0", "etl", 0.0),
        "etl! link.loss=0.5": ("loss 0.5", "etl", 0.5),
    }
    assert {condition.scenario.episodes for condition in study.conditions.values()} == {7}


def test_override_takes_precedence_and_applies_only_to_games_with_the_setting(load_text):
    text = """
        [[conditions]]
        base = "conv"
        episodes = 99
        seeds = "5"
        [[conditions]]
        base = "attack-e8"
    """
    study = load_text(text, {"episodes": 3, "batches": 4, "seeds": "1-2"})
    conv, attack = (condition.scenario for condition in study.conditions.values())
    assert (conv.episodes, attack.batches, conv.seeds, attack.seeds) == (3, 4, "1-2", "1-2")


CONV = '[[conditions]]\nbase = "conv"\n'
MINDS_CONSUMER = '[[conditions]]\nlabel = "b"\nminds_from = "conv"\n'
HUGE_GRID = f"grid.a = {[*range(999)]}\ngrid.b = {[*range(999)]}"


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", None, "conditions is missing"),
        ("sedes = 3\n" + CONV, None, "did you mean seeds"),
        ("format = 99\n" + CONV, None, "has format 99"),
        (CONV + "world.mine = 3", None, r"conditions\[0\]: world.mine .* did you mean world.mines"),
        (CONV + "aloen = true", None, "aloen is not a setting; did you mean alone"),
        (CONV + "alone = 3", None, "alone = 3"),
        (CONV + "grid.link.loss = 0.5", None, "grid.link.loss should be a list"),
        (CONV + "grid.link.loss = [2.0]", None, "link.loss = 2.0"),
        (CONV + "grid.link.loss = [0.5]", {"link.loss": 0.1}, "the grid varies link.loss"),
        pytest.param(CONV + HUGE_GRID, None, "at most 1000", id="huge grid"),
        (CONV + CONV, None, "two conditions are called 'conv'"),
        ("[[conditions]]\nepisodes = 3", None, "give it a label"),
        ('[[conditions]]\nbase = "convv"', None, "did you mean conv"),
        (CONV + 'against = "cnov"', None, "did you mean conv"),
        (CONV, {"batches": 3}, "no condition has a setting batches"),
        (CONV, {"episods": 3}, "did you mean episodes"),
        (MINDS_CONSUMER + CONV, None, "is not an earlier condition"),
        (CONV + MINDS_CONSUMER + "world.navigators = 4", None, "minds for 3 navigators"),
        (CONV + MINDS_CONSUMER + 'seeds = "9-10"', None, "does not run seed 10"),
    ],
)
def test_invalid_study_raises_on_load(load_text, text, overrides, message):
    with pytest.raises(BadInput, match=message):
        load_text(text, overrides)


def test_documented_examples_load(load_text):
    manual = (Path(__file__).parents[3] / "docs" / "studies.md").read_text("utf-8")
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert [len(load_text(example).conditions) for example in examples] == [7, 2]


def test_misspelled_study_name_gets_a_suggestion():
    with pytest.raises(BadInput, match="did you mean etl-p-paper"):
        load_study("etlp-paper")


@pytest.mark.parametrize("name", find_built_in_studies())
@pytest.mark.parametrize("jobs", [2, 64])
def test_built_in_study_partitions_into_valid_runs_with_each_lane_once(name, jobs):
    conditions = load_study(name).conditions
    distinct = {
        condition.scenario.model_dump_json(exclude={"label", "about"})
        for condition in conditions.values()
    }
    assert len(distinct) == len(conditions)

    runs = partition_into_runs(conditions, jobs)
    for condition in conditions.values():
        seed_lists = (
            parse_seeds(part.seeds) for part in split_among_runs(runs, condition.scenario).values()
        )
        assert [seed for seeds in seed_lists for seed in seeds] == [
            *parse_seeds(condition.scenario.seeds)
        ]
    for run in runs:
        assert len(Plan([conditions[label].scenario for label in run]).lanes) <= MAX_LANES
        assert len(run) == 1 or not any(conditions[label].alone for label in run)
        assert not any(conditions[label].minds_from in run for label in run)
