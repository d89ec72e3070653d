"""Tabulates a run's message counts, bytes and latencies beside its scores, for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import polars as pl
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from broker.errors import BadInput
from memefield.analysis.condition_measures import LaneScores
from memefield.analysis.cost_table import IS_BETWEEN_AGENTS, scan_costs
from memefield.analysis.latency import has_mistimed_acts, summarize_latency
from memefield.analysis.missed_moves import MissedMoves
from memefield.console.formatting import build_terminal_table
from memefield.console.traffic_tables import (
    build_traffic_table,
    describe_evaluation_traffic,
    describe_missed_moves,
    describe_uncounted_moves,
)
from memefield.replays.export.result_rebuild import open_results
from world.storage.table_files import scan_table
from world.user_code.bindings import CodeOption

_DELIVERY_STATUSES = ("delivered", "lost", "over_budget", "late", "pending", "delayed")
_SCORE_COLUMNS = {"success_rate": ("success", ".1%"), "mean_return": ("return", ".4g")}


class _Section(NamedTuple):
    heading: str
    table: Table
    notes: Sequence[str] = ()


def build_cost_report(
    path: Path, routes: bool, code: CodeOption = None
) -> Iterator[RenderableType]:
    """Yield headings and tables. `routes` also groups the traffic by sender and receiver."""
    with open_results(path, code) as run_directory:
        summary = run_directory.read_summary()
        try:
            costs = scan_costs(run_directory, summary).collect()
            stages = scan_table(run_directory.episodes).group_by("label", "seed", "stage")
            episode_counts_by_stage = stages.agg(episodes=pl.col("episode").max() + 1).collect(
                engine="streaming"
            )
        except pl.exceptions.PolarsError as error:
            raise BadInput(f"a table in {path} is damaged: {error}") from None
        yield from (
            Text(f"{warning}\n", "bold") for warning in describe_uncounted_moves(run_directory)
        )
    if summary.get("status", "complete") != "complete":
        text = f"Incomplete ({summary['status']!s:.20}): these are the costs and scores so far.\n"
        yield Text(text, "bold")
    key_names = ["kind", "sender", "receiver"] if routes else ["kind"]
    agent_costs = costs.filter(IS_BETWEEN_AGENTS)
    sections = (
        _Section(
            "Messages sent, and their encoded bytes",
            build_traffic_table(summary, costs, key_names, with_total=True),
            [*describe_evaluation_traffic(summary)],
        ),
        _Section(
            "Rows between agents, and what became of them", _build_delivery_table(agent_costs)
        ),
        _build_price_section(summary, agent_costs, episode_counts_by_stage),
        _build_round_trip_section(summary),
    )
    for heading, section_table, notes in sections:
        body: list[RenderableType] = [section_table] if section_table.row_count else []
        if body := [*body, *map(Text, notes)]:
            yield from (Text(heading, "bold"), *body, Text())


def _build_delivery_table(agent_costs: pl.DataFrame) -> Table:
    column_names = [
        "rows",
        "payload_bytes",
        *(
            delivery_status
            for delivery_status in _DELIVERY_STATUSES
            if agent_costs[delivery_status].sum()
        ),
    ]
    sums = agent_costs.group_by("label", "kind", maintain_order=True).agg(
        pl.col(column_names).sum()
    )
    return build_terminal_table(
        ["label", "kind"], [name.replace("_", " ") for name in column_names], sums.rows()
    )


def _build_price_section(
    summary: dict[str, Any], agent_costs: pl.DataFrame, episode_counts_by_stage: pl.DataFrame
) -> _Section:
    byte_counts = dict(agent_costs.group_by("label").agg(pl.sum("training_bytes")).rows())
    episode_counts = dict(episode_counts_by_stage.group_by("label").agg(pl.sum("episodes")).rows())
    lanes_by_label: dict[str, LaneScores] = {}
    for lane in summary["lanes"]:
        if lane["label"] in episode_counts:
            lanes_by_label.setdefault(lane["label"], LaneScores([])).lanes.append(lane)
    score_names = dict.fromkeys(lanes.get_primary_field() for lanes in lanes_by_label.values())
    is_paced = any("missed_moves" in lane for lane in summary["lanes"])
    rows, notes = [], list[str]()
    for label, lanes in lanes_by_label.items():
        byte_count, lane_count = round(byte_counts.get(label, 0)), len(lanes.lanes)
        row = [label, lane_count, *(_format_score(lanes, name) for name in score_names)]
        if is_paced:
            row.append(MissedMoves.from_lanes(lanes.lanes).missed_counts.total())
        rows.append([*row, byte_count // lane_count, f"{byte_count / episode_counts[label]:,.1f}"])
        notes += describe_missed_moves(label, lanes.lanes)
    if agent_costs["over_budget"].sum():
        notes.append("What a budget held back is not charged.")
    score_labels = [_SCORE_COLUMNS[name][0] for name in score_names]
    headings = ["lanes", *(f"final {score_label}" for score_label in score_labels)]
    headings += ["missed moves"] if is_paced else []
    return _Section(
        f"The price of {' and '.join(score_labels) or 'play'}: payload bytes between agents",
        build_terminal_table(["label"], [*headings, "bytes a lane", "bytes an episode"], rows),
        notes,
    )


def _format_score(lanes: LaneScores, name: str) -> str:
    values = lanes.get_field_values(name).values.values()
    return f"{fmean(values):{_SCORE_COLUMNS[name][1]}}" if values else "-"


def _build_round_trip_section(summary: dict[str, Any]) -> _Section:
    notes = []
    if has_mistimed_acts(summary):
        notes.append("Observe to act is left out: release 0.2.0 mistimed it in evaluations.")
    rows = (
        (seat, name.replace("_", " to "), *("" if value is None else value for value in values))
        for seat, name, *values in summarize_latency(summary).drop("first_tick", "last_tick").rows()
    )
    headings = ["count", "median", "90%", "99%"]
    return _Section(
        "Round trips, in milliseconds",
        build_terminal_table(["seat", "from"], headings, rows),
        notes,
    )
