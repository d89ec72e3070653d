"""Aggregates a run's tables. Episodes are streamed, and summed in 100 bins per stage.

Each lane's label comes from the `summary` argument, so that a caller may rename labels.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from agents.core.measure_buffer import ADVICE_COUNTS
from broker.message import WORLD
from memefield.analysis.cost_table import scan_costs
from memefield.analysis.message_kinds import get_built_in_kinds, get_teaching_kinds
from world.games import get_game_spec, get_scenario_class
from world.results.episode_windows import (
    EPISODE,
    IS_IN_LAST_TENTH,
    STAGE_LENGTH,
    compute_bin_index,
    count_games_with,
    count_stage_episodes,
)
from world.results.step_axis import IS_EVALUATION, index_by_length_unit
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table

type ByLabel = dict[str, pl.DataFrame]
_DELIVERY_STATUSES = ("delivered", "lost", "late", "over_budget", "delayed")
COST_SCHEMA: Any = (
    {"seed": pl.Int64}
    | dict.fromkeys(("talk", "teaches", "is_built_in"), pl.Boolean)
    | dict.fromkeys(("kind", "sender", "receiver"), pl.String)
    | dict.fromkeys(("rows", *_DELIVERY_STATUSES, "bytes", "training_bytes"), pl.Float64)
    | dict.fromkeys(("evaluation_rows", "evaluation_payload_bytes"), pl.Float64)
)
_SORT_KEYS = ("seed", "stage", "seat", "name", "episode", "end", "kind", "sender", "receiver")
_BIN_COLUMNS = {"point": compute_bin_index(100), "late": IS_IN_LAST_TENTH}


class RunTables(NamedTuple):
    episode_bins: ByLabel  # episode sums by seed, stage, seat and `_BIN_COLUMNS`
    costs: ByLabel  # COST_SCHEMA, from `scan_costs`; `talk` is among evaders and mentors
    measures: ByLabel  # the same bins, by `name`: `value` sums `count` rows before `end`
    evaluations: ByLabel  # as in measures.parquet


def read_tables(
    run: RunDirectory, summary: dict[str, Any], evaluation_intervals: Mapping[str, int]
) -> RunTables:
    """Aggregate the tables of `run` by label.

    `evaluation_intervals` has each label's evaluation interval, so that no bin of measures
    straddles an evaluation. In a run that sets `steps`, bins and `end` count steps.
    """
    lanes = pl.DataFrame(summary["lanes"], {"label": pl.String, "seed": pl.Int64})
    episodes = index_by_length_unit(
        scan_table(run.episodes).with_columns(episode_count=EPISODE + 1)
    )
    stages = (
        count_stage_episodes(episodes, "lane")
        .with_columns(
            before=STAGE_LENGTH.cum_sum().over("lane") - STAGE_LENGTH,
            every=pl.lit(lanes["label"].replace_strict(evaluation_intervals)).gather(
                pl.col("lane")
            ),
        )
        .lazy()
    )
    tables = [
        _sum_episodes(episodes, stages, summary["game"]),
        _scan_classified_costs(run, summary),
    ]
    if run.has_measures(summary):
        measures = index_by_length_unit(scan_table(run.measures))
        tables.append(_sum_measures(measures.filter(~IS_EVALUATION), stages))
        tables.append(measures.filter(IS_EVALUATION).drop("label", "seed", "stage"))
    label_tables = [
        _partition_by_label(table.collect(engine="streaming"), lanes) for table in tables
    ]
    return RunTables(*label_tables, *({} for _ in RunTables._fields[len(label_tables) :]))


def concatenate_tables(parts: Sequence[RunTables]) -> RunTables:
    """Return the rows of all `parts` by label, in an order that does not depend on the layout."""
    merged = []
    for tables in zip(*parts, strict=True):
        frames_by_label: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        for table in tables:
            for label, frame in table.items():
                frames_by_label[label].append(frame)
        merged.append({label: _sort_rows(frames) for label, frames in frames_by_label.items()})
    return RunTables(*merged)


def _sort_rows(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(frames, how="diagonal_relaxed")
    return rows.sort([name for name in _SORT_KEYS if name in rows.columns])


def is_user_measure() -> pl.Expr:
    """Return an expression that is true for user-logged measures, and not for advice counts."""
    return ~pl.col("name").is_in(ADVICE_COUNTS)


def _sum_episodes(episodes: pl.LazyFrame, stages: pl.LazyFrame, game: str) -> pl.LazyFrame:
    """Sum `episodes` by bin. "judged" counts games with a success value, "scored" with a return."""
    columns, failures = episodes.collect_schema(), get_game_spec(game).failures
    if "outcome" in columns:
        episodes = episodes.with_columns(**{name: pl.col("outcome") == name for name in failures})
    if "seat" not in columns:
        episodes = episodes.with_columns(seat=pl.lit(f"{get_scenario_class(game).evader}-0"))
    if "return" not in columns:
        episodes = episodes.with_columns(pl.lit(None, pl.Float64).alias("return"))
    return (
        episodes.join(stages, on=["lane", "stage"])
        .with_columns(
            **_BIN_COLUMNS,
            judged=count_games_with("success"),
            scored=count_games_with("return"),
        )
        .group_by("lane", "stage", "last_stage", "seat", "point", "late")
        .agg(
            pl.sum("steps", "games", "judged", "scored", "success", "return", *failures),
            pl.max("episode_count"),
            end=EPISODE.max() + 1,
        )
    )


def _sum_measures(measures: pl.LazyFrame, stages: pl.LazyFrame) -> pl.LazyFrame:
    return (
        measures.filter(pl.col("value").is_finite())
        .join(stages, on=["lane", "stage"])
        .with_columns(**_BIN_COLUMNS, evaluated=EPISODE // pl.col("every").replace(0, None))
        .group_by(
            "lane", "stage", "last_stage", "before", "seat", "name", *_BIN_COLUMNS, "evaluated"
        )
        .agg(pl.sum("value"), count=pl.len(), end=EPISODE.max() + 1)
    )


def _scan_classified_costs(run: RunDirectory, summary: Mapping[str, Any]) -> pl.LazyFrame:
    game = summary["game"]
    teaching_kinds = get_teaching_kinds(game).union(summary.get("teaching_kinds", ()))
    non_talk_pattern = f"^({WORLD}$|{get_scenario_class(game).pursuer}-)"
    return (
        scan_costs(run, summary)
        .with_columns(
            talk=~pl.any_horizontal(pl.col("sender", "receiver").str.contains(non_talk_pattern)),
            teaches=pl.col("kind").is_in([*teaching_kinds]),
            is_built_in=pl.col("kind").is_in([*get_built_in_kinds(game)]),
        )
        .select("lane", *COST_SCHEMA)
    )


def _partition_by_label(table: pl.DataFrame, lanes: pl.DataFrame) -> ByLabel:
    """Replace the "lane" column of `table` with the lane's seed, and partition it by label."""
    labeled_table = table.with_columns(
        pl.lit(lanes[name]).gather(pl.col("lane")) for name in lanes.columns
    )
    partitions = labeled_table.drop("lane").partition_by("label", as_dict=True, include_key=False)
    return {label: rows for (label,), rows in partitions.items()}
