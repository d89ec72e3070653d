"""Replays access a game only through its GameSpec, whose replay and renderer are optional."""

import graphlib

import grimp
import polars as pl
import pytest
from PIL import Image
from rich.console import Console

from memefield.monitoring.dashboard import Dashboard
from memefield.replays.export.tables import read_table
from memefield.replays.log.messages import read_messages
from world.attack import spec


@pytest.fixture
def clear_spec_fields(monkeypatch):
    """A function that clears the named fields in the GameSpec of attack avoidance."""
    return lambda *fields: monkeypatch.setattr(
        spec, "SPEC", spec.SPEC._replace(**dict.fromkeys(fields, ""))
    )


def test_costs_messages_and_verification_work_without_a_replay(
    attack, clear_spec_fields, command, tmp_path
):
    costs, messages = command("costs", attack.path), read_table(attack.path, "messages")
    clear_spec_fields("replay", "look", "episode_start_note")
    assert command("costs", attack.path) == costs
    without_episodes = messages.with_columns(pl.when(False).then(pl.col("stage", "episode")))
    assert read_table(attack.path, "messages").equals(without_episodes)
    assert "action" in next(read_messages(attack.path, kinds=["advice"])).values()[0]
    assert command("replay", attack.path, "--verify")[0] == 0
    status, out, error = command("export", attack.path, "--out", tmp_path)
    assert (status, "no steps table" in error) == (0, True)
    names = ("episodes", "costs", "messages", "mechanisms", "advice", "predictions", "latency")
    assert out.split() == [f"{tmp_path}/{name}.parquet" for name in names]


def test_traces_and_steps_table_are_rejected_without_a_replay(attack, clear_spec_fields, command):
    clear_spec_fields("replay")
    for options in ([], ["--episode", 0]):
        status, _, error = command("replay", attack.path, *options)
        assert (status, "the attack game has no replay" in error) == (2, True)
    with pytest.raises(ValueError, match="no steps table"):
        read_table(attack.path, "steps")


def test_trace_is_written_without_a_renderer(attack, clear_spec_fields, command, tmp_path):
    ticks = command("replay", attack.path, "--episode", 1)[1].split("\n\n")[2:]
    clear_spec_fields("look")
    assert command("replay", attack.path, "--episode", 1)[1].split("\n\n")[1:] == ticks
    for name in ("e.gif", "e.html"):
        assert command("replay", attack.path, "--episode", 1, "--out", tmp_path / name)[0] == 0
    with Image.open(tmp_path / "e.gif") as gif:
        assert gif.n_frames >= len(ticks) - 1


@pytest.mark.parametrize("picture", [None, {}, {"game": "attack", "stage": 0, "episode": 4}])
def test_dashboard_works_without_a_renderer(clear_spec_fields, picture):
    clear_spec_fields("look")
    dashboard, console = Dashboard(), Console(width=100)
    status = dict.fromkeys(("time", "tick", "agent_steps", "wall_seconds", "progress"), 1)
    dashboard.add_status(status | {"success": 0.5, "messages": {}, "picture": picture})
    with console.capture() as capture:
        console.print(dashboard.render_view("run", 1))
    assert all(phrase in capture.get() for phrase in ("success 50%", "no board to show"))


def test_replay_modules_have_no_import_cycle():
    graph = grimp.build_graph("memefield", cache_dir=None)
    modules = graph.find_descendants("memefield.replays")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert modules <= set(graphlib.TopologicalSorter(imports).static_order())
