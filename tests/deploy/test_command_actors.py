"""Actors that are external commands, in any language."""

import shlex
import sys
from pathlib import Path

import pytest

import memefield
from tests.deploy import harness

SHORT_SETTINGS = {"world.navigators": 1, "world.predators": 0, "episodes": 5}
NODE_SPEC = (
    f"command:node {shlex.quote(str(Path(__file__).with_name('relay.mjs')))} {{seat}} {{ticket}}"
)


class FirstActionAgent(memefield.Agent):
    def act(self, view):
        return min(view.legal)


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_actor_in_node_plays_a_condition_of_a_study(monkeypatch):
    harness.require_command("node", "--version")
    monkeypatch.setenv("RELAY", sys.executable)
    Path("js.toml").write_text(
        'seeds = 0\nconditions = [{ base = "conv", agents.navigator = "js" }]'
    )
    study = memefield.study("js.toml", settings=SHORT_SETTINGS, code={"js": NODE_SPEC})
    expected = memefield.run(
        "conv", settings=SHORT_SETTINGS, agents={"navigator": FirstActionAgent}
    )
    # An external actor need not count the advice that it used.
    assert study.lanes.drop("advice_used").equals(expected.lanes.drop("advice_used"))


def test_the_example_actor_is_started_by_run_and_recorded():
    command = shlex.join([sys.executable, str(harness.ROOT / "docs/examples/actor.py")])
    results = memefield.run(
        "conv", settings=SHORT_SETTINGS, agents={"navigator": f"command:{command}"}
    )
    (code_entry,) = results.summary["code"]
    assert (code_entry["name"], len(code_entry["digest"])) == ("actor", 12)


@pytest.mark.parametrize(
    ("status", "expected_message"), [(0, "without playing"), (3, "exited with 3")]
)
def test_command_that_exits_early_fails_the_run_and_leaves_no_child(status, expected_message):
    command = f"command:sh -c 'sleep 1000 & echo $! > pid; exit {status}'"
    with pytest.raises(memefield.RunFailed, match=f"navigator-0 .*{expected_message}"):
        memefield.run("conv", settings=SHORT_SETTINGS, agents={"navigator": command})
    harness.wait_until_exited([int(Path("pid").read_text())])


def test_a_command_cannot_play_in_process():
    with pytest.raises(memefield.BadInput, match="only as a separate process"):
        memefield.run("conv", agents={"navigator": "command:sh"}, in_process=True)
    assert not Path("runs").exists()
