"""Reading and exporting the tables of a run."""

import csv
import json
import shutil
from collections import Counter

import msgpack
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from broker.errors import BadInput
from broker.message_log.reader import LogReader
from memefield.replays.export.tables import TABLES, export_tables, read_table
from memefield.replays.log.messages import read_messages
from world.storage.table_files import write_csv

for_every_run = pytest.mark.parametrize(
    "run", ["minefield", "lossy", "attack", "custom"], indirect=True
)
DELIVERY_STATUSES = ["lost", "over_budget", "late", "delayed"]


@for_every_run
def test_ledger_counts_and_encoded_bytes_match_the_log(run):
    counts, sizes = Counter(), Counter()
    for tick in LogReader(run.log).iter_ticks():
        for event, _, messages in tick.decode_journal():
            for message in messages if event == "sent" else ():
                counts[message[:3]] += 1
                sizes[message[:3]] += len(msgpack.packb(message))
    routes = {
        (route_totals["kind"], route_totals["sender"], route_totals["receiver"]): route_totals
        for route_totals in run.read_summary()["routes"]
    }
    assert counts == {route: totals["count"] for route, totals in routes.items()}
    assert sizes == {route: totals["bytes"] for route, totals in routes.items()}


@for_every_run
def test_messages_table_sums_to_the_costs_table(run):
    route, event = ["lane", "kind", "sender", "receiver"], pl.col("event")
    messages = read_table(run.path, "messages")
    sums = (
        messages.filter(event != "note")
        .group_by(route)
        .agg(
            pl.col("rows", "payload_bytes").filter(event == "sent").sum(),
            *(
                pl.col("rows").filter(event == delivery_status).sum().alias(delivery_status)
                for delivery_status in DELIVERY_STATUSES
            ),
        )
    )
    assert_frame_equal(sums.sort(route), pl.read_parquet(run.costs).select(sums.columns))
    sent = sum(totals["count"] for totals in run.read_summary()["messages"].values())
    assert messages.filter(event="sent")["message"].n_unique() == sent


def test_lossy_run_has_every_delivery_status(lossy):
    assert all(
        pl.read_parquet(lossy.costs)[delivery_status].sum() for delivery_status in DELIVERY_STATUSES
    )


@for_every_run
def test_steps_table_has_one_row_per_action(run):
    steps = read_table(run.path, "steps")
    assert steps.height == run.read_summary()["agent_steps"]
    assert not any(steps.select("stage", "episode", "action").null_count().row(0))


@pytest.mark.parametrize("run", ["minefield", "lossy"], indirect=True)
def test_steps_of_a_mission_match_the_episode_table(run):
    mission = ["lane", "stage", "episode", "seat"]
    steps = read_table(run.path, "steps").drop_nulls("outcome").group_by(mission)
    actual = steps.agg(pl.col("tick", "outcome").last(), steps=pl.len().cast(pl.Int64))
    expected = pl.read_parquet(run.episodes).select(actual.columns)
    assert_frame_equal(actual.sort(mission), expected.sort(mission))


def test_steps_of_a_batch_match_the_episode_table(attack):
    batch, outcome = ["lane", "stage", "episode"], pl.col("outcome")
    steps = read_table(attack.path, "steps").filter(seat="learner-0").group_by(batch)
    actual = steps.agg(
        steps=pl.len(), success=(outcome == "goal").sum(), games=(outcome != "moving").sum()
    )
    expected = pl.read_parquet(attack.episodes).select(actual.columns)
    assert_frame_equal(actual.sort(batch), expected.sort(batch), check_dtypes=False)


def test_advice_arrived_column_matches_the_costs_table(lossy):
    advice = pl.read_parquet(lossy.costs).filter(kind="advice")
    arrived = read_table(lossy.path, "steps")["advice_arrived"].drop_nulls()
    assert (len(arrived), arrived.sum()) == (advice["rows"].sum(), advice["delivered"].sum())


@for_every_run
@pytest.mark.parametrize("name", ["episodes", "costs"])
def test_tables_rebuilt_from_the_log_equal_the_stored_tables(run, name):
    assert_frame_equal(read_table(run.log, name), pl.read_parquet(getattr(run, name)))


def test_export_command_matches_read_table(lossy, tmp_path, command):
    status, out, _ = command("export", lossy.path, "--out", tmp_path, "--lane", 1)
    assert (status, out.split()) == (0, [str(tmp_path / f"{name}.parquet") for name in TABLES])
    for name in TABLES:
        expected = read_table(lossy.path, name)
        expected = expected if name == "latency" else expected.filter(lane=1)
        assert_frame_equal(pl.read_parquet(tmp_path / f"{name}.parquet"), expected)
    status, _, error = command("export", lossy.path, "--out", tmp_path)
    assert (status, "already exists" in error) == (2, True)


def test_paths_expand_tilde_but_not_glob_patterns(lossy, custom, tmp_path, command, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(custom.path, tmp_path / "run1")
    shutil.copytree(lossy.path, tmp_path / "run[1]")
    for name in ("episodes", "costs"):
        assert_frame_equal(read_table("~/run[1]", name), pl.read_parquet(getattr(lossy, name)))
    episodes, *_ = export_tables("~/run[1]", "~/tables [old]", lane=0)
    assert episodes == tmp_path / "tables [old]" / "episodes.parquet"
    assert_frame_equal(
        pl.read_parquet(episodes.read_bytes()), read_table(lossy.path, "episodes", lane=0)
    )
    assert command("costs", tmp_path / "run[1]") == command("costs", lossy.path)


def test_export_of_a_truncated_log_is_marked_incomplete(minefield, tmp_path, command):
    truncated_log = tmp_path / "cut.mcap"
    truncated_log.write_bytes(minefield.log.read_bytes()[: minefield.log.stat().st_size // 2])
    status, _, error = command("export", truncated_log)
    assert (status, "incomplete" in error) == (0, True)
    assert json.loads((tmp_path / "tables/tables.json").read_text())["status"] == "incomplete"
    actual = pl.read_parquet(tmp_path / "tables/messages.parquet")
    assert actual["tick"].max() == LogReader(truncated_log).chunks[-1].last_tick
    assert_frame_equal(actual, read_table(minefield.path, "messages").head(actual.height))


def test_a_label_that_is_a_formula_is_exported_as_text(custom, tmp_path):
    export_tables(custom.path, tmp_path, csv=True)
    with (tmp_path / "episodes.csv").open(newline="") as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    assert labels == {"'" + custom.read_summary()["lanes"][0]["label"]}


def test_csv_escapes_only_text_that_a_spreadsheet_would_evaluate(tmp_path):
    cells = ["=A1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a=b", "etl-p"]
    frame = pl.DataFrame({"=head": cells, "kind": pl.Series(cells, dtype=pl.Categorical), "n": -1})
    write_csv(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    expected = ["'=A1", "'+1", "'-1", "'@SUM(A1)", "'\t=1", "' =1", "a=b", "etl-p"]
    assert (header, rows) == (["'=head", "kind", "n"], [[cell, cell, "-1"] for cell in expected])


def test_a_custom_kind_streams_as_the_values_that_were_sent(custom):
    messages = list(read_messages(custom.path, kinds=["gossip"], lane=1))
    assert {message[4:6] for message in messages} == {("navigator-0", "navigator-1")}
    assert all(message.values() == [{"say": "<b>hello</b>", "seed": 4}] for message in messages)


def test_unknown_table_or_lane_is_rejected(minefield):
    with pytest.raises(BadInput, match="the tables are episodes, costs, steps, messages"):
        read_table(minefield.path, "stepz")
    with pytest.raises(BadInput, match="lanes are 0 to 2"):
        read_messages(minefield.path, lane=3)
