"""latency.parquet: the count and quantiles of round trips, by seat and interval of ticks."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("seat", "round_trip"), pl.String),
    **dict.fromkeys(("first_tick", "last_tick", "count"), pl.Int64),
    **dict.fromkeys(("p50_ms", "p90_ms", "p99_ms"), pl.Float64),
}


def build_latency_table(rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), _SCHEMA)
