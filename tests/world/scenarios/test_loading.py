import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.errors import BadInput
from world.config.plan import Plan
from world.config.scenario import parse_seeds
from world.scenarios.loading import load_built_in_scenarios, load_plan, parse_overrides
from world.scenarios.toml_writer import format_plan_as_toml
from world.storage.run_directory import RunDirectory


def round_trip_plan(plan, directory):
    path = directory / "scenario.toml"
    path.write_text(format_plan_as_toml(plan), encoding="utf-8")
    return load_plan(path)


def test_every_built_in_round_trips_through_toml(tmp_path):
    for name in load_built_in_scenarios():
        assert round_trip_plan(load_plan(name), tmp_path).scenarios == load_plan(name).scenarios


@given(st.text(min_size=1, max_size=20))
def test_several_scenarios_with_any_label_round_trip(tmp_path, label):
    overrides = {
        "label": label,
        "curriculum.stages": [{"size": 8}],
        "prediction.candidates": [[0.1, 0.2, 1], "mlp"],
    }
    plan = Plan(load_plan("etl", overrides).scenarios + load_plan("conv", {"seeds": "1"}).scenarios)
    assert round_trip_plan(plan, tmp_path).scenarios == plan.scenarios


def test_size_limit_does_not_apply_to_a_scenario_that_a_run_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr("world.scenarios.loading._MAX_FILE_BYTES", 1000)
    plan = Plan(load_plan("etl").scenarios + load_plan("conv").scenarios)
    assert round_trip_plan(plan, tmp_path).scenarios == plan.scenarios
    (tmp_path / "other.toml").write_text('base = "etl"' + "\n" * 1000)
    with pytest.raises(BadInput, match="too large for a settings file"):
        load_plan(tmp_path / "other.toml")


def test_file_overrides_its_base_and_set_overrides_the_file(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('base = "classic-etl"\n[world]\nmines = 9\nsize = 10\n')
    (scenario,) = load_plan(
        path, parse_overrides(["world.size=14", "world.reward=distance"])
    ).scenarios
    assert (scenario.label, scenario.transfer.method, scenario.world.navigators) == (
        "mine",
        "etl",
        6,
    )
    assert (scenario.world.mines, scenario.world.size, scenario.world.reward) == (9, 14, "distance")


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("world.mine=3", "world.mine is not a setting; did you mean world.mines?"),
        ("mines=3", "did you mean world.mines?"),
        ("wrld.mines=3", "wrld is not a setting; did you mean world?"),
        (
            "world.mines=200",
            "world.mines = 200 does not fit a 12 x 12 field with 6 tanks (at most 137)",
        ),
        ("world.size=big", "world.size = 'big': should be a valid integer"),
        ("world=3", "world = 3 should be a table"),
        ("episodes=0", "episodes = 0: should be greater than or equal to 1"),
        ("link.loss=nan", "link.loss = nan"),
        ("transfer.method=my.py:Mine", "should be a name"),
        ("falcon.td_rule=plane", "did you mean plain?"),
        ("falcon.vigilance=[0.2, 0, 0.5]", "needs an action vigilance above 0"),
        ("prediction.candidates=[0]", "needs an action vigilance above 0"),
        ("transfer.intents=true", "needs clock.talk_rounds"),
        ("prediction.candidates=[2]", "prediction.candidates[0] = 2"),
        ("prediction.candidates=[{a=1}]", "prediction.candidates[0]"),
        ("curriculum.stages=[{size=3}]", "curriculum.stages[0].mines = 6 does not fit"),
        ("seeds=9-1", "seeds = '9-1': should run upwards"),
        ("seeds=0-4000000000", "more than the 1024 lanes"),
        ("seeds=1,1", "names a seed twice"),
        ("game=chess", "game = 'chess' should be one of"),
        ("episodes", "write KEY=VALUE"),
    ],
)
def test_invalid_setting_error_names_key_and_cause(assignment, expected):
    with pytest.raises(BadInput) as raised:
        load_plan("etl-p", parse_overrides([assignment]))
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"episodes = = 3", "not valid TOML.*line 1"),
        (b"format = 99", "has format 99"),
        (b"", "holds no settings"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, expected):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(BadInput, match=f"bad.toml .*{expected}"):
        load_plan(tmp_path / "bad.toml")


def test_seeds_are_ranges_and_lists():
    assert parse_seeds("0-2, 7,5") == [0, 1, 2, 7, 5]


@pytest.mark.parametrize(
    ("rule", "name", "values"),
    [
        ("remove-predator", "predators", [0, 1, 2, 3]),
        ("remove-mines", "mines", [0, 2, 4, 6]),
        ("shrink-field", "size", [6, 8, 10, 12]),
    ],
)
def test_curriculum_rule_derives_stages_from_the_target(rule, name, values):
    stages = load_plan("conv", {"curriculum.rule": rule}).scenarios[0].stages()
    assert [stage[name] for stage in stages] == values
    assert [stage["episodes"] for stage in stages] == [1000, 1000, 1000, 5000]


def test_navigator_welcome_omits_predator_settings():
    assert "predator" not in load_plan("etl-p").build_welcome("navigator-0")["scenarios"][0]


def test_log_over_the_size_limit_requires_an_explicit_option(tmp_path):
    plan = load_plan("etl-p", {"seeds": "0-999"})
    with pytest.raises(BadInput, match="--log all"):
        RunDirectory.create(plan, tmp_path / "run", None)
    assert not (tmp_path / "run").exists()
