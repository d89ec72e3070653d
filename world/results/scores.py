"""Computes each lane's scores in summary.json, for its team and for each seat."""

from collections import defaultdict
from typing import Any

import polars as pl

from world.protocol.measures import EVALUATION_MEASURES
from world.results.episode_windows import (
    EPISODE,
    IS_IN_LAST_TENTH,
    STAGE_LENGTH,
    count_games_with,
    select_last_stages,
)
from world.results.step_axis import IS_EVALUATION, index_by_length_unit

TEAM = ""  # the seat name under which a team's scores are keyed


def compute_scores(
    episodes: pl.LazyFrame, measures: pl.LazyFrame, default_seat: str
) -> dict[tuple[int, str], dict[str, Any]]:
    """Return scores by (lane, seat). `default_seat` applies if `episodes` has no seat column."""
    episodes, measures = index_by_length_unit(episodes), index_by_length_unit(measures)
    if "seat" not in episodes.collect_schema():
        episodes = episodes.with_columns(seat=pl.lit(default_seat))
    lane_scores: dict[tuple[int, str], dict[str, Any]] = defaultdict(dict)
    for table in (_compute_training_scores(episodes), _compute_evaluation_scores(measures)):
        for row in table.fill_nan(None).iter_rows(named=True):
            lane_scores[row.pop("lane"), row.pop("seat")] |= row
    return lane_scores


def _compute_training_scores(episodes: pl.LazyFrame) -> pl.DataFrame:
    """Return means over the last tenth and the first fifth of each lane's last stage."""
    is_late, is_early = IS_IN_LAST_TENTH, EPISODE * 5 < STAGE_LENGTH
    ratios = {
        "success_rate": ("success", is_late),
        "early_success_rate": ("success", is_early),
        "mean_return": ("return", is_late),
    }
    aggregates = {}
    for name, (column, window) in ratios.items():
        aggregates[name] = (pl.col(column) * window).sum()
        aggregates[f"{name} games"] = (count_games_with(column) * window).sum()
    sums = (
        select_last_stages(episodes, "lane")
        .group_by("lane", "seat")
        .agg(**aggregates)
        .collect(engine="streaming")
        .sort("lane", "seat")
    )
    team_sums = sums.group_by("lane").agg(pl.col(*aggregates).sum()).with_columns(seat=pl.lit(TEAM))
    return pl.concat([sums, team_sums], how="diagonal").select(
        "lane", "seat", *(pl.col(name) / pl.col(f"{name} games") for name in ratios)
    )


def _compute_evaluation_scores(measures: pl.LazyFrame) -> pl.DataFrame:
    """Return the mean and final evaluation: of success if a lane has it, otherwise of return."""
    rows = measures.filter(IS_EVALUATION).collect(engine="streaming")
    is_success = pl.col("name") == EVALUATION_MEASURES["success"]
    rows = rows.filter(is_success | ~is_success.any().over("lane")).sort("lane", "episode", "seat")
    team_means = rows.group_by("lane", "episode", maintain_order=True).agg(pl.mean("value"))
    curves = pl.concat([rows, team_means.with_columns(seat=pl.lit(TEAM))], how="diagonal")
    return curves.group_by("lane", "seat").agg(
        evaluation_area=pl.mean("value"), evaluation_final=pl.last("value")
    )
