"""Tables and notes shared by the summary after a run and by `memefield costs`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl
from rich.table import Table

from memefield.analysis.cost_table import find_evaluated_lanes
from memefield.analysis.missed_moves import MissedMoves
from memefield.console.formatting import build_terminal_table, escape_control_characters
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table

_TOTALS = ("count", "rows", "bytes")


def build_traffic_table(
    summary: Mapping[str, Any], costs: pl.DataFrame, key_names: Sequence[str], with_total: bool
) -> Table:
    """Return the messages, rows and encoded bytes by `key_names`; `costs` is from `scan_costs`.

    The counts include evaluations, so an evaluated run gets a column with their rows.
    """
    schema: Any = dict.fromkeys(("kind", "sender", "receiver"), pl.String)
    routes = pl.DataFrame(summary["routes"], schema | dict.fromkeys(_TOTALS, pl.Int64))
    totals = routes.group_by(key_names).agg(pl.sum(*_TOTALS)).sort(key_names)
    headings = ["messages", "rows", "bytes"]
    evaluation_rows = costs.group_by(key_names).agg(pl.sum("evaluation_rows"))
    if find_evaluated_lanes(summary) and not costs["evaluation_rows"].is_nan().any():
        totals = totals.join(evaluation_rows, key_names, maintain_order="left")
        totals = totals.cast({"evaluation_rows": pl.Int64})
        headings.append("rows in evaluations")
    rows = totals.rows()
    if with_total and rows:
        rows.append(("all", *[""] * (len(key_names) - 1), *totals.drop(key_names).sum().row(0)))
    return build_terminal_table(key_names, headings, rows)


def describe_evaluation_traffic(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield the note that belongs under the traffic table of an evaluated run."""
    if find_evaluated_lanes(summary):
        yield "These counts include the messages of evaluations."


def describe_missed_moves(label: str, lanes: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the line that belongs beside the score of `label`, if its `lanes` missed a move."""
    if counts := MissedMoves.from_lanes(lanes).describe():
        yield escape_control_characters(
            f"{label} missed moves, and its score includes default moves: {counts}"
        )


def describe_uncounted_moves(run: RunDirectory) -> Iterator[str]:
    """Yield a caveat if `run` had a deadline, and began before format 3 counted missed moves."""
    is_format_3 = "evaluation_rows" in scan_table(run.costs).collect_schema()
    if not is_format_3 and run.scenario.is_file() and load_plan(run.scenario).clock.deadline_ms:
        yield "An earlier release did not count missed moves, so scores may include default moves."
