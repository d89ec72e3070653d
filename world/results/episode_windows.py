"""Polars expressions for windows of episodes, shared by summaries, reports and the terminal."""

import polars as pl

EPISODE = pl.col("episode").cast(pl.Int64)
STAGE_LENGTH = pl.col("length")  # a column of `count_stage_episodes`
IS_IN_LAST_TENTH = EPISODE >= STAGE_LENGTH * 9 // 10


def count_stage_episodes(episodes: pl.LazyFrame, key: str) -> pl.DataFrame:
    """Return the `length` of each stage of each `key`, and whether it is the `last_stage`."""
    stage = pl.col("stage")
    return (
        episodes.group_by(key, "stage")
        .agg(length=EPISODE.max() + 1)
        .collect(engine="streaming")
        .sort(key, "stage")
        .with_columns(last_stage=stage == stage.max().over(key))
    )


def select_last_stages(episodes: pl.LazyFrame, key: str) -> pl.LazyFrame:
    """Return the episodes of the last stage of each `key`, with that stage's `length`."""
    last_stages = count_stage_episodes(episodes, key).filter("last_stage")
    return episodes.join(last_stages.lazy(), on=[key, "stage"])


def compute_bin_index(bin_count: int) -> pl.Expr:
    """Return an episode's index among `bin_count` equal windows of its stage."""
    return (EPISODE * bin_count // STAGE_LENGTH).clip(0, bin_count - 1)


def count_games_with(column: str) -> pl.Expr:
    """Return a row's games if it has a value in `column`, and otherwise 0."""
    return pl.col("games") * pl.col(column).is_not_null()
