"""Builds the columns of the `steps` table that are specific to the minefield."""

from typing import TYPE_CHECKING

from memefield.replays.games.interface import RowSource
from world.games import EVADERS, PURSUERS
from world.minefield.rows import EVENTS, MOVING

if TYPE_CHECKING:
    import polars as pl


def build_step_table(read_rows: RowSource) -> pl.DataFrame:
    import polars as pl

    observations, event = read_rows("observe", EVADERS), pl.col("event")
    key = ["tick", "lane", "board", "seat"]
    navigators = observations.filter(event <= MOVING).select(*key, "x", "y", "heading", "legal")
    outcomes = observations.filter(event >= MOVING).select(
        pl.col("tick") - 1,
        *key[1:],
        "reward",
        outcome=event.replace_strict(dict(enumerate(EVENTS)), return_dtype=pl.String),
    )
    predators = read_rows("observe", PURSUERS).select(*key, "legal")
    return pl.concat([navigators.join(outcomes, key, "left"), predators], how="diagonal")
