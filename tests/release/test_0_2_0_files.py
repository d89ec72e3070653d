"""The finished runs and studies that release 0.2.0 stored still open, verify and repeat."""

import shutil

import pytest

import memefield
from tests.layouts.ticks import read_comparable_episodes
from tests.release.v0_2_0.outcomes import EXPECTED, get_outcome, select_code_arguments
from world.scenarios.loading import load_plan
from world.storage.minds import load_initial_minds

pytestmark = pytest.mark.usefixtures("in_0_2_0_directory")


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_run_opens_verifies_and_repeats(name):
    case, stored = EXPECTED["runs"][name], memefield.Results(name)
    assert stored.summary["release"] == "0.2.0"
    assert get_outcome(stored) == case["outcome"]
    act_count = sum(len(message.rows) for message in stored.messages("act"))
    assert act_count == stored.costs.filter(kind="act")["rows"].sum() > 0
    assert len(stored.steps()) > 0

    code_arguments = select_code_arguments(case)
    agents = code_arguments.get("agents", {}).values()
    code = code_arguments.get("code", {}) | {spec.partition(":")[2]: spec for spec in agents}
    verdict = memefield.verify_log(name, code=code, world=code_arguments.get("world"))
    assert (verdict.agrees, verdict.status, verdict.trusted) == (True, "complete", [])

    repeated = memefield.run(f"{name}/scenario.toml", **code_arguments, in_process=True)
    assert get_outcome(repeated) == case["outcome"]
    expected = read_comparable_episodes(stored)
    assert read_comparable_episodes(repeated).select(expected.columns).equals(expected)


@pytest.mark.parametrize("name", ["grid", "study"])
def test_report_is_written(name):
    stored = memefield.Results(name)
    assert stored.lanes["label"][0] in stored.report().read_text("utf-8")


def test_finished_study_has_nothing_left_to_play():
    case, actors = EXPECTED["studies"]["study"], memefield.Results("study").summary["actors"]
    results = memefield.study(**case["arguments"], out="study", in_process=True)
    assert get_outcome(results) == case["outcome"]
    assert results.summary["actors"] == actors


def test_outside_minds_are_checked_against_the_space_in_the_stored_scenario(tmp_path):
    def load_minds(run_directory, settings):
        return load_initial_minds(load_plan("lake", settings | {"minds.load": str(run_directory)}))

    with pytest.raises(memefield.BadInput, match=r"high=15\); expected .*high=63"):
        load_minds("lake", {})
    shutil.copy("lake/minds.msgpack", tmp_path)
    with pytest.raises(memefield.BadInput, match=r"scenario\.toml, so restore that file"):
        load_minds(tmp_path, {"world.env": "FrozenLake-v1"})
