"""Reads costs.parquet, and splits the charged payload bytes into training and evaluation."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from broker.message import WORLD
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table

IS_BETWEEN_AGENTS = (pl.col("sender") != WORLD) & (pl.col("receiver") != WORLD)


def scan_costs(run: RunDirectory, summary: Mapping[str, Any]) -> pl.LazyFrame:
    """Return the run's costs with `bytes`, the payload that no budget held back, and its split.

    `bytes` = `training_bytes` + `evaluation_payload_bytes`. A run that began before format 3 did
    not count evaluation apart, so both are NaN, as is `evaluation_rows`, for the rows between the
    world and an evaluated lane. Its rows between agents count as training: an evaluation carries
    no messages between agents.
    """
    costs = scan_table(run.costs)
    evaluation_columns = ("evaluation_rows", "evaluation_payload_bytes")
    if evaluation_columns[0] not in costs.collect_schema():
        is_unknown = pl.col("lane").is_in(find_evaluated_lanes(summary)) & ~IS_BETWEEN_AGENTS
        count = pl.when(is_unknown).then(float("nan")).otherwise(0.0)
        costs = costs.with_columns(**dict.fromkeys(evaluation_columns, count))
    # The ledger has no byte count by delivery status, so assume the mean size for a held-back row.
    held_back_bytes = pl.col("payload_bytes") * pl.col("over_budget") / pl.col("rows")
    return costs.with_columns(
        pl.col(evaluation_columns).cast(pl.Float64), bytes=pl.col("payload_bytes") - held_back_bytes
    ).with_columns(training_bytes=pl.col("bytes") - pl.col("evaluation_payload_bytes"))


def find_evaluated_lanes(summary: Mapping[str, Any]) -> list[int]:
    """Return the indices of the lanes that have had an evaluation."""
    lanes = enumerate(summary["lanes"])
    return [index for index, lane in lanes if lane.get("evaluation_area") is not None]
