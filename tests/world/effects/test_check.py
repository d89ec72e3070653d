"""Which values count as the user's, and the content of the error messages."""

import re
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import pytest

from broker.errors import BadInput
from memefield.studies.definition import find_built_in_studies, load_study
from tests.agents.toys.corridor import Corridor, CorridorScenario
from world.config.provenance import Provenance
from world.effects.check import check_effects
from world.scenarios.loading import apply_overrides, load_built_in_scenarios, load_plan
from world.scenarios.toml_writer import format_plan_as_toml

STORED_BY_0_1_0 = Path(__file__).parents[2] / "release/v0_1_0/files/etl-p/scenario.toml"


def check_run(scenario, overrides=None):
    plan = load_plan(scenario, overrides)
    check_effects(plan.scenarios, plan.provenances, {})


def check_study(study, overrides=None):
    load_study(study, overrides).check_effects({})


@pytest.fixture
def write_toml(tmp_path):
    def write_toml(text, name="mine.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_toml


def test_error_gives_the_value_the_requirement_and_the_likely_setting():
    with pytest.raises(BadInput) as error:
        check_run(
            "taxi", {"learner.discount": 0.9, "evaluation.every": 0, "link.delay_chance": 0.5}
        )
    assert str(error.value).splitlines() == [
        'taxi: learner.discount = 0.9 has no effect: it requires learner.kind = "mlp", or a '
        "Learner of your own whose default targets are read "
        '(here learner.kind = "table"); did you mean table.discount?',
        "taxi: link.delay_chance = 0.5 has no effect: it requires agents that send each other "
        'messages (here transfer.method = "none"); change that, or remove the setting',
    ]


@pytest.mark.parametrize(
    ("scenario", "overrides", "message"),
    [
        ("conv", {"learner.discount": 0.5}, "did you mean falcon.discount"),
        ("attack-e2", {"table.rate": 0.1}, "did you mean learner.adam.rate"),
        ("attack-e2", {"table": {"trace": 0.0}}, "did you mean learner.adam.trace"),
        ("attack-e1", {"learner.adam.gap": 0.1}, "did you mean learner.adam_alone.gap"),
        ("taxi", {"exploration.start": 0.05}, "did you mean exploration.floor"),
        ("taxi", {"exploration.floor": 0.0}, "did you mean exploration.start"),
        ("taxi", {"exploration.decay": 0.01}, r"exploration.start > exploration.floor \(here"),
        ("classic-ae", {"transfer.threshold": 0.5}, "did you mean transfer.ae_threshold"),
        ("etl", {"link.delay_chance": 0.5}, r"did you mean link.delay\?"),
        ("etl", {"world.navigators": 1, "transfer.method": "ae"}, "at least 2 students"),
        ("etl", {"transfer.first_episode": 5000}, "below the length of a stage"),
        ("etl-x", {"clock.talk_rounds": 2}, "transfer.intents, which uses 1 round"),
        ("conv", {"curriculum.episodes": 9}, r"did you mean episodes\?"),
        ("attack-e9", {"curriculum.stages": [{"attackers": 0, "phi": 0.1}]}, "phi with no effect"),
        ("attack-x", {"learner.adam.minibatch": 601}, "at most samples"),
        ("conv", {"learner.kind": "mlp", "episodes": 20}, "episodes = 20 leaves the MLP untrained"),
        ("external", {"minds": {"load": "run", "use": "mentor"}}, "needs a curriculum"),
        (
            "minefield-curriculum",
            {"minds": {"load": "run", "use": "evaluate"}},
            "untrained student",
        ),
    ],
)
def test_setting_without_effect_is_refused(scenario, overrides, message):
    with pytest.raises(BadInput, match=message):
        check_run(scenario, overrides)


@pytest.mark.parametrize(
    ("scenario", "overrides"),
    [
        ("foraging", {"learner.kind": "mlp"}),  # its table.* are the base's
        ("attack-x-paced", {"curriculum.rule": "none"}),
        ("conv", {"link.loss": 0.0, "transfer": {"budget": -1, "reuse": False}}),
        ("conv", {"learner.kind": "mlp", "episodes": 21}),  # 21 * 30 steps > 600 samples
        ("conv", {"exploration.floor": 0.1, "episodes": 801}),  # 0.5 - 800 * 0.0005
        ("taxi", {"exploration": {"start": 0.3, "decay": 0.0, "floor": 0.0}}),
    ],
)
def test_effective_or_disabling_setting_is_accepted(scenario, overrides):
    check_run(scenario, overrides)


def test_file_setting_is_refused_unless_an_override_disabled_it(write_toml):
    path = write_toml('base = "taxi"\ntable.rate = 0.3\nfalcon.td_rate = 0.3')
    check_run(path, {"learner.kind": "falcon"})
    for overrides in ({}, {"learner.kind": "mlp"}):
        with pytest.raises(BadInput, match=r"^\S+mine.toml: falcon.td_rate = 0.3 [^\n]+$"):
            check_run(path, overrides)


def test_key_that_scenarios_share_needs_an_effect_in_one(write_toml):
    tables = (
        '[[scenarios]]\nbase = "conv"\nlabel = "a"\n{}\n[[scenarios]]\nbase = "{}"\nlabel = "b"\n'
    )
    check_run(write_toml("transfer.budget = 9\n" + tables.format("", "etl")), {"link.loss": 0.1})
    check_run(write_toml(tables.format("clock.talk_rounds = 1", "etl-x")))
    with pytest.raises(BadInput, match="budget = 9 has no effect in any of 2 conditions"):
        check_run(write_toml("transfer.budget = 9\n" + tables.format("", "mod-p")))
    with pytest.raises(BadInput, match=r"scenarios\[0\]: transfer.budget = 9 has no effect:"):
        check_run(write_toml(tables.format("transfer.budget = 9", "etl")))


@pytest.mark.parametrize("name", load_built_in_scenarios())
def test_printed_scenario_is_accepted(write_toml, capsys, name):
    check_run(write_toml(format_plan_as_toml(load_plan(name))), {"seeds": "3"})
    assert not capsys.readouterr().err


def test_printed_scenario_is_refused_only_for_an_edited_value(write_toml):
    text = format_plan_as_toml(load_plan("foraging"))
    check_run(write_toml(text.replace('kind = "table"', 'kind = "mlp"')))
    edited = text.replace("hidden = 32", "hidden = 64")
    for variant in (edited, re.sub(r"(?m)^(format|release) = .*\n", "", edited)):
        with pytest.raises(BadInput, match=r"^\S+: learner.hidden = 64 [^\n]+$"):
            check_run(write_toml(variant))


def test_pasted_section_is_refused_only_for_an_edited_value(write_toml):
    section = 'base = "etl"\n[link]\nloss = 0.2\ndelay = 0\nbudget = -1\n'
    check_run(write_toml(section + "delay_chance = 1.0"))
    with pytest.raises(BadInput, match=r"link.delay_chance = 0.5"):
        check_run(write_toml(section + "delay_chance = 0.5"))


def test_stored_scenario_repeats_with_a_note(write_toml, capsys):
    text = format_plan_as_toml(load_plan("taxi", {"learner.discount": 0.5}))
    format_1_text = STORED_BY_0_1_0.read_text().replace("ptl_tuples = 3", "ptl_tuples = 5")
    for path, key in (
        (write_toml(text, "scenario.toml"), "learner.discount"),
        (write_toml(text.replace("format = 3", "format = 2"), "two.toml"), "learner.discount"),
        (write_toml(format_1_text, "one.toml"), "transfer.ptl_tuples"),
    ):
        check_run(path, {"seeds": "5", "episodes": 40})
        assert re.fullmatch(rf"note: \S+: {key} = .* has no effect.*\n", capsys.readouterr().err)
        with pytest.raises(BadInput, match=r"^\S+: learner.hidden = 7 [^\n]+$"):
            check_run(path, {"learner.hidden": 7})
        capsys.readouterr()


STUDY = """
[settings]
{shared}
[[conditions]]
base = "conv"
{control}
[[conditions]]
base = "conv"
label = "advised"
grid.transfer.method = ["none", "etl"]
{treatment}
"""


@pytest.mark.parametrize(
    ("parts", "overrides", "message"),
    [
        ({"shared": "transfer.budget = 9"}, {"transfer.fitness_rate": 0.1}, None),
        ({"treatment": "transfer.budget = 9\ngrid.link.loss = [0.0, 0.5]"}, {}, None),
        ({"treatment": "transfer.first_episode = 99"}, {"episodes": 9}, None),
        ({"shared": "transfer.asking = 1.0"}, {}, r"toml: transfer.asking .* any of 3 conditions"),
        ({}, {"table.rate": 0.1}, r"toml: table.rate .* any of 3 .* mean falcon.td_rate"),
        ({"control": "transfer.budget = 9"}, {}, r"conditions\[0\]: transfer.budget"),
        ({"control": "grid.link.loss = [0.0, 0.5]"}, {}, r"conditions\[0\]: link.loss = 0.5"),
    ],
)
def test_study_setting_needs_an_effect_in_one_condition(write_toml, parts, overrides, message):
    path = write_toml(STUDY.format_map(defaultdict(str, parts)))
    with pytest.raises(BadInput, match=message) if message else nullcontext():
        check_study(path, overrides)


@pytest.mark.parametrize("name", find_built_in_studies())
def test_copy_of_a_built_in_study_is_accepted(write_toml, name):
    text = find_built_in_studies()[name].read_text()
    if name == "etl-p-readings":  # "literal" keeps this key, so that stored results still match
        text = text.replace('"value"\nprediction.mlp_epochs = 1\n', '"value"\n')
    check_study(write_toml(text))


def test_built_in_study_refuses_only_overrides():
    check_study("etl-p-readings", {"episodes": 5})
    with pytest.raises(BadInput, match=r"^foresight: samples = 9 has no effect"):
        check_study("foresight", {"samples": 9})


def build_corridor(overrides):
    table = {"game": "corridor", "label": "corridor", "learner": {"kind": "table"}}
    return CorridorScenario.model_validate(apply_overrides(table, overrides))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"table.discount": 0.5, "exploration.start": 0.3, "episodes": 5}, None),
        ({"transfer": {"method": "etl", "variation": 0.05}, "link.loss": 0.1}, None),
        ({"learner.kind": "mlp", "samples": 10}, None),
        ({"learner.discount": 0.5}, "did you mean table.discount"),
        ({"exploration.floor": 0.05}, "did you mean exploration.start"),
        ({"evaluation.every": 5}, "a game with evaluation"),
        ({"minds": {"load": "run", "use": "teacher"}}, "a seat for a mentor"),
    ],
)
def test_third_party_game_inherits_the_rules(monkeypatch, overrides, message):
    monkeypatch.setattr("world.effects.requirements.get_game_class", lambda _: Corridor)
    with pytest.raises(BadInput, match=message) if message else nullcontext():
        check_effects([build_corridor(overrides)], [Provenance("corridor", overrides)], {})


def test_one_key_of_a_section_leaves_the_games_other_defaults():
    exploration = build_corridor({"exploration.floor": 0.2}).exploration
    assert (exploration.start, exploration.decay, exploration.floor) == (0.1, 0.0, 0.2)
