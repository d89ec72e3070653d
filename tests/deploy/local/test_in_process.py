import os

import polars as pl
import pytest

import memefield
from agents.runtime.factory import create_built_in_actor
from broker.errors import BadInput
from deploy.local.in_process import run_in_process
from tests.deploy import harness

CUSTOM_AGENTS = {"navigator-0": create_built_in_actor}


def test_ctrl_c_stops_at_a_tick_boundary_and_a_resume_needs_the_same_agents(
    run_directory, reference_run
):
    harness.interrupt_in_process(run_directory)
    with pytest.raises(BadInput, match="add --code navigator-0="):
        run_in_process(run_directory)
    run_in_process(run_directory, CUSTOM_AGENTS)
    harness.assert_same_results(run_directory, reference_run)


def test_resume_rejects_a_changed_scenario_and_a_truncated_log(run_directory):
    harness.interrupt_in_process(run_directory)
    text = run_directory.scenario.read_text()
    run_directory.scenario.write_text(text.replace("mines = 6", "mines = 7"))
    with pytest.raises(BadInput, match="has changed since the checkpoint"):
        run_in_process(run_directory, CUSTOM_AGENTS)
    run_directory.scenario.write_text(text)
    run_directory.log.write_bytes(b"")
    with pytest.raises(BadInput, match="shorter than at the checkpoint"):
        run_in_process(run_directory, CUSTOM_AGENTS)


def test_actor_file_error_is_not_attributed_to_the_run_directory(run_directory, tmp_path):
    with pytest.raises(FileNotFoundError):
        run_in_process(
            run_directory, {"navigator-0": lambda _: (tmp_path / "weights").read_bytes()}
        )
    assert run_directory.read_summary()["status"] == "failed"


def test_fifty_actors_play_on_a_field_of_64_by_64(play):
    world = {"size": 64, "mines": 100, "navigators": 25, "predators": 25}
    run_directory = play("etl-p", {"world": world, "episodes": 3})
    assert len(run_directory.read_summary()["actors"]) == 50
    assert len(pl.read_parquet(run_directory.episodes)) == 25 * 3
    senders = pl.read_parquet(run_directory.costs).filter(kind="act")["sender"]
    assert senders.n_unique() == 50


class DirectoryChanger(memefield.Agent):
    def __init__(self):
        os.chdir(self.params["directory"])

    def act(self, view):
        return view.legal[0]


@pytest.mark.parametrize(
    ("function", "source"), [(memefield.run, "conv"), (memefield.study, "study.toml")]
)
def test_chdir_in_an_agent_does_not_move_the_results(tmp_path, monkeypatch, function, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text('seeds = 0\n[[conditions]]\nbase = "conv"\nagents = true')
    (other_directory := tmp_path / "other").mkdir()
    settings = harness.SMALL_SETTINGS | {"episodes": 2, "params.directory": other_directory}
    results = function(source, settings=settings, agents={"navigator": DirectoryChanger}, out="a")
    assert (results.path, results.summary["status"]) == (tmp_path / "a", "complete")
    assert not any(other_directory.iterdir())
