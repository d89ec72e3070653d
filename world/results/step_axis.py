"""Relates episodes to steps. The tables of a run have a column `step` if it sets `steps`."""

import polars as pl

from world.protocol.measures import EVALUATION_MEASURES

IS_EVALUATION = pl.col("name").is_in([*EVALUATION_MEASURES.values()])
EPISODE_KEYS = ["lane", "stage", "episode"]


def has_step_column(table: pl.LazyFrame | pl.DataFrame) -> bool:
    return "step" in table.collect_schema()


def index_by_length_unit[Table: (pl.LazyFrame, pl.DataFrame)](table: Table) -> Table:
    """Return episodes or measures whose `episode` counts in the unit of the run's length.

    With `steps`, it becomes the index of the step that ended the episode, and for an evaluation the
    number of steps before it. Windows and curves then need no other case.
    """
    if not has_step_column(table):
        return table
    is_count = IS_EVALUATION if "name" in table.collect_schema() else pl.lit(False)
    return table.with_columns(episode=pl.col("step") - 1 + is_count).drop_nulls("step").drop("step")


def add_steps_to_measures(measures: pl.LazyFrame, episodes: pl.LazyFrame) -> pl.LazyFrame:
    """Return spooled `measures` with a `step`, if `episodes` have one.

    A value has the step that ended its episode. An evaluation is spooled with its step in
    `episode`, which becomes the number of episodes that all seats had finished.
    """
    if not has_step_column(episodes):
        return measures
    ends = (
        episodes.group_by(EPISODE_KEYS)
        .agg(pl.max("step"), is_finished=pl.min("games") > 0)
        .collect(engine="streaming")
        .lazy()
    )
    counts = ends.filter("is_finished").select("lane", "stage", "step", count=pl.col("episode") + 1)
    evaluations = (
        measures.filter(IS_EVALUATION)
        .with_columns(step="episode")
        .sort("step", maintain_order=True)
        .join_asof(counts.sort("step"), on="step", by=["lane", "stage"], check_sortedness=False)
        .with_columns(episode=pl.col("count").fill_null(0))
        .drop("count")
    )
    values = measures.filter(~IS_EVALUATION).join(
        ends.drop("is_finished"), EPISODE_KEYS, "left", maintain_order="left"
    )
    return pl.concat([values, evaluations])


def add_steps_to_evaluations(evaluations: pl.LazyFrame, episodes: pl.LazyFrame) -> pl.LazyFrame:
    """Return `evaluations` with a `step`. If they lack it, sum the longest seat's episodes."""
    if has_step_column(evaluations):
        return evaluations
    steps = (
        episodes.group_by(EPISODE_KEYS)
        .agg(pl.max("steps"))
        .sort(EPISODE_KEYS)
        .select(
            "lane",
            "stage",
            episode=pl.col("episode") + 1,
            step=pl.col("steps").cum_sum().over("lane", "stage"),
        )
    )
    return evaluations.join(steps, EPISODE_KEYS, "left", maintain_order="left")
