"""Reads a run's round-trip times: over the whole run, or by interval of ticks."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from memefield.analysis.cost_table import find_evaluated_lanes
from world.protocol.round_trips import ACT_ROUND_TRIPS, ASK_ADVICE
from world.results.latency_table import build_latency_table
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table


def read_latency(run: RunDirectory, summary: Mapping[str, Any]) -> pl.DataFrame:
    """Return latency.parquet. A run of an earlier release has only one interval, the whole run."""
    if run.latency.name in summary.get("files", ()):
        return scan_table(run.latency).collect()
    return summarize_latency(summary)


def summarize_latency(summary: Mapping[str, Any]) -> pl.DataFrame:
    """Return the rows of latency.parquet for one interval that spans the whole run."""
    names = [*ACT_ROUND_TRIPS.values(), ASK_ADVICE]
    if has_mistimed_acts(summary):
        names.remove(ACT_ROUND_TRIPS["observe"])
    interval = {"first_tick": 0, "last_tick": summary["ticks"] - 1}
    return build_latency_table(
        {"seat": actor["name"], "round_trip": name, **interval, **actor[name]}
        for name in names
        for actor in summary.get("actors", ())
        if actor.get(name)
    )


def has_mistimed_acts(summary: Mapping[str, Any]) -> bool:
    """Return whether `observe_act` is wrong, as in an evaluated run of release 0.2.0."""
    return (
        summary["format"] < 3
        and bool(find_evaluated_lanes(summary))
        and any(actor.get(ACT_ROUND_TRIPS["observe"]) for actor in summary.get("actors", ()))
    )
