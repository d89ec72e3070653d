"""A tick counts the run's time, which includes a lane's wait for others to be evaluated."""

import polars as pl


def read_comparable_episodes(results):
    """Return the episodes by lane. An evaluated lane has the ranks of its ticks instead."""
    is_evaluated = pl.col("label").is_in(results.evaluations["label"].unique().to_list())
    order = pl.col("tick").rank("dense").over("label", "seed")
    episodes = results.episodes.sort("label", "seed", maintain_order=True)
    return episodes.with_columns(tick=pl.when(is_evaluated).then(order).otherwise("tick"))
