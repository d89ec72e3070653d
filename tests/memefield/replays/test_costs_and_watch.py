"""The `costs` and `watch` commands."""

import polars as pl
import pytest

from deploy.local.in_process import run_in_process
from memefield.replays.export.tables import read_table
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory


def split_rows(text):
    return [line.replace(",", "").split() for line in text.splitlines()]


@pytest.mark.parametrize("run", ["lossy", "attack"], indirect=True)
def test_costs_show_ledger_totals_and_bytes_beside_success_rate(run, command):
    summary, rows = run.read_summary(), split_rows(command("costs", run.path)[1])
    for kind, totals in summary["messages"].items():
        assert [kind, *map(str, totals.values())] in rows
    agent_costs = pl.read_parquet(run.costs).filter(
        ~pl.col("kind").is_in(["observe", "nearby", "act"])
    )
    over_budget_bytes = (
        read_table(run.path, "messages").filter(event="over_budget")["payload_bytes"].sum()
    )
    byte_count, (lane_0, lane_1) = (
        agent_costs["payload_bytes"].sum() - over_budget_bytes,
        summary["lanes"],
    )
    episode_count = pl.read_parquet(run.episodes).n_unique(["lane", "stage", "episode"])
    success = f"{(lane_0['success_rate'] + lane_1['success_rate']) / 2:.1%}"
    assert [
        lane_0["label"],
        "2",
        success,
        str(byte_count // 2),
        f"{byte_count / episode_count:.1f}",
    ] in rows
    by_route = split_rows(command("costs", run.path, "--routes")[1])
    assert all([*map(str, route.values())] in by_route for route in summary["routes"])


def test_costs_from_a_log_file_match_the_directory_except_latencies(lossy, command):
    directory_output, log_output = (command("costs", path)[1] for path in (lossy.path, lossy.log))
    assert log_output == directory_output.split("Round trips")[0]


def test_watch_shows_a_running_world_and_then_its_summary(tmp_path, command):
    plan = load_plan("conv", {"episodes": 5, "predator.drill_episodes": 50})
    run_directory = RunDirectory.create(plan, tmp_path, "none")
    assert "waiting for the world to start" in command("watch", tmp_path)[1]
    outputs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("world.runs.run.STATUS_SECONDS", 0)
        run_in_process(
            run_directory,
            None,
            lambda status: (
                status.get("tick") == 3 and outputs.append(command("watch", tmp_path)[1])
            ),
        )
    assert all(part in outputs[0] for part in ("tick 3 ", "observe", "()"))
    assert "success over the last tenth" in command("watch", tmp_path)[1]
    assert "--log all" in command("replay", tmp_path)[2]
