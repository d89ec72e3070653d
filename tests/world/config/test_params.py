import pytest

from broker.errors import BadInput
from world.scenarios.loading import load_plan, parse_overrides
from world.scenarios.toml_writer import format_plan_as_toml


def test_seat_params_override_role_params_which_override_shared_params():
    assignments = "rate=0.1 net.size=8 net.depth=2 navigator.rate=0.2 navigator-1.net.size=16"
    (scenario,) = load_plan(
        "etl", parse_overrides(f"params.{text}" for text in assignments.split())
    ).scenarios
    assert [
        scenario.resolve_params(seat) for seat in ("predator-0", "navigator-0", "navigator-1")
    ] == [
        {"rate": 0.1, "net": {"size": 8, "depth": 2}},
        {"rate": 0.2, "net": {"size": 8, "depth": 2}},
        {"rate": 0.2, "net": {"size": 16, "depth": 2}},
    ]


def test_params_and_agent_names_round_trip_through_toml(tmp_path):
    params = {'odd "key" = .': [1, 1.0, True, "a\nb", {"x y": []}], "navigator-1": {"é": {}}}
    plan = load_plan("etl", {"params": params, "agents.navigator-1": "mine"})
    (tmp_path / "stored.toml").write_text(format_plan_as_toml(plan), "utf-8")
    (stored,) = load_plan(tmp_path / "stored.toml").scenarios
    assert (repr(stored.params), stored.agents) == (repr(params), {"navigator-1": "mine"})


@pytest.mark.parametrize(
    ("key", "value", "pattern"),
    [
        ("params.rate", float("nan"), "params.rate.* finite"),
        ("params.rates", [None], r"params\.rates\.0 = None"),
        ("params.steps", 2**64, "too large"),
        ("params.rule", print, "params.rule"),
        ("params.navigator-9.rate", 1, "'navigator-9' is not a seat"),
        ("agents.pilot", "mine", "'pilot' is not a seat or a role"),
        ("agents.navigator", "my.py:Mine", "should be a name.*--code"),
    ],
)
def test_invalid_params_and_agents_are_refused(key, value, pattern):
    with pytest.raises(BadInput, match=pattern):
        load_plan("etl", {key: value})
