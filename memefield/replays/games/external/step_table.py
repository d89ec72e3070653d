"""Builds the columns of the `steps` table that are specific to external environments."""

from typing import TYPE_CHECKING

from memefield.replays.games.interface import RowSource
from world.external.rows import EVENTS, FIRST, MOVING
from world.games import EVADERS

if TYPE_CHECKING:
    import polars as pl


def build_step_table(read_rows: RowSource) -> pl.DataFrame:
    import polars as pl

    observations, key = read_rows("observe", EVADERS), ["tick", "lane", "board", "seat"]
    event = pl.col("event").replace_strict(dict(enumerate(EVENTS)), return_dtype=pl.String)
    outcomes = observations.filter(pl.col("event") != FIRST).select(
        pl.col("tick") - 1,
        *key[1:],
        "reward",
        outcome=pl.when("success").then(pl.lit("success")).otherwise(event),
    )
    moves = observations.filter(pl.col("event") <= MOVING).select(*key, "^observation.*$")
    return moves.join(outcomes, key)
