"""Builds the columns of the `steps` table that are specific to attack avoidance."""

from typing import TYPE_CHECKING

from memefield.replays.games.interface import RowSource
from world.attack.rows import EVENTS, FIRST
from world.games import EVADERS, PURSUERS

if TYPE_CHECKING:
    import polars as pl


def build_step_table(read_rows: RowSource) -> pl.DataFrame:
    import polars as pl

    observations, key = read_rows("observe", EVADERS), ["tick", "lane", "board"]
    outcomes = observations.filter(pl.col("event") != FIRST).select(
        pl.col("tick") - 1,
        *key[1:],
        outcome=pl.col("event").replace_strict(dict(enumerate(EVENTS)), return_dtype=pl.String),
    )
    # A stage's last observation has no outcome: the action sent in reply is not played.
    learner = observations.select(*key, "seat", "x", "y").join(outcomes, key)
    attackers = read_rows("observe", PURSUERS).select(*key, "seat", "x", "y")
    return pl.concat([learner, attackers], how="diagonal")
