"""Streams the tables of each run's log into sums by condition, seed and bin of training."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from broker.message_log.writer import SIZE_LIMIT
from memefield.analysis.pooling import pool_results
from memefield.replays.export.advice_table import iter_advice_frames
from memefield.replays.export.chunk_frames import iter_message_frames
from memefield.replays.export.mechanisms import iter_mechanism_frames
from memefield.replays.games.interface import get_replay, has_replay
from memefield.replays.log.recording import Recording
from world.results.step_axis import EPISODE_KEYS, has_step_column
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table
from world.user_code.bindings import CodeOption, bind_code
from world.user_code.requirements import check_bindings_used, get_all_required_names

_MAX_BINS = 20


class LogTotals(NamedTuple):
    """Each table has `label` and `seed`. `bin` is the length of training at the end of a bin.

    Lengths count steps in a run that sets `steps`, and otherwise episodes, over all stages. An
    episode is in the bin in which it ended. `bin` is null before tick 0, in evaluations, and
    in an episode that an incomplete run did not finish.
    """

    bins: pl.DataFrame  # by bin: the length of its episodes
    mechanisms: pl.DataFrame  # by bin, mechanism and sender: messages, bytes
    teachers: pl.DataFrame  # by teacher: answers, delivered, followed
    outcomes: pl.DataFrame  # by teacher and outcome: episodes. A null teacher means all episodes
    predictions: pl.DataFrame  # by bin, opponent, model and is_own: predictions, correct
    runs: list[tuple[RunDirectory, dict[str, Any]]]  # those with a log, and their summaries
    success_outcomes: set[str]
    warnings: list[str]


def read_log_totals(paths: Sequence[Path], code: CodeOption) -> LogTotals | None:
    """Return the sums over those `paths` that have a log, or None."""
    if not any(RunDirectory(path).log.exists() for path in paths):
        return None
    runs = [(run, summary) for run, summary in pool_results(paths).runs if run.log.exists()]
    recordings = [Recording(run.path) for run, _ in runs]
    required_names = [get_all_required_names(recording.plan) for recording in recordings]
    check_bindings_used(bindings := bind_code(code), set[str]().union(*required_names))
    stage_tables = [_measure_stages(run, summary) for run, summary in runs]
    max_lengths = pl.concat(stage_tables).group_by("label").agg(max_length=pl.max("lane_length"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        tables = [
            _sum_run(
                run,
                recording,
                stages.join(max_lengths, "label"),
                {name: binding.source for name, binding in bindings.items() if name in names},
            )
            for (run, _), recording, stages, names in zip(
                runs, recordings, stage_tables, required_names, strict=True
            )
        ]
    games = {summary["game"] for _, summary in runs}
    texts = dict.fromkeys(str(item.message) for item in caught if item.category is UserWarning)
    bins, mechanisms, teachers, outcomes, predictions = map(pl.concat, zip(*tables, strict=True))
    return LogTotals(
        *(bins, mechanisms, teachers, outcomes, predictions),
        runs,
        {get_replay(game).OUTCOMES[0] for game in games if has_replay(game)},
        [f"In the analysis of the log, {text}." for text in texts],
    )


def _sum_run(
    run: RunDirectory, recording: Recording, stages: pl.DataFrame, code: CodeOption
) -> list[pl.DataFrame]:
    """`stages` is the result of `_measure_stages`, with each label's `max_length`."""
    # Imported here because it loads the kernels, which a report without a log does not need.
    from memefield.replays.export.prediction_table import iter_prediction_frames

    lanes = stages.select("lane", "label", "seed").unique()
    bins = _build_bins(run, recording, stages)
    bin_ends = bins.drop("length").sort("episode")

    def add_bins(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for frame in frames:
            yield frame.sort("episode").join_asof(
                bin_ends,
                on="episode",
                by=["lane", "stage"],
                strategy="forward",
                check_sortedness=False,
            )

    mechanisms = _sum_frames(
        add_bins(iter_mechanism_frames(iter_message_frames(recording))),
        ["bin", "mechanism", "sender"],
        messages=pl.col("messages"),
        bytes=pl.col("payload_bytes") - pl.col("over_budget_bytes"),
    )
    predictions = _sum_frames(
        add_bins(iter_prediction_frames(recording, code)),
        ["bin", "opponent", "model", (pl.col("predictor") == pl.col("student")).alias("is_own")],
        predictions=pl.lit(1),
        correct=pl.col("predicted_action") == pl.col("actual_action"),
    )
    lengths = bins.group_by("lane", "bin").agg(pl.sum("length"))
    tables = [lengths, mechanisms, *_sum_advice(recording, run), predictions]
    return [lanes.join(table, "lane").drop("lane") for table in tables]


def _build_bins(run: RunDirectory, recording: Recording, stages: pl.DataFrame) -> pl.DataFrame:
    """Return a row per lane, stage and bin, with its last `episode` and its episodes' `length`."""
    log, episodes = recording.log, _scan_episode_ends(run).join(stages.lazy(), ["lane", "stage"])
    if log.status in (SIZE_LIMIT, "incomplete"):  # the tables have more episodes than the log
        recording.warn_if_incomplete()
        last_episodes = pl.Series(log.read_episode_index(len(log.chunks) - 1))
        episode_count = pl.lit(last_episodes).gather(pl.col("lane"))
        episodes = episodes.filter(pl.col("first_episode") + pl.col("episode") < episode_count)
    end, width = pl.col("start") + pl.col("end"), (pl.col("max_length") - 1) // _MAX_BINS + 1
    bin_column = pl.min_horizontal(((end - 1) // width + 1) * width, "max_length")
    return (
        episodes.group_by("lane", "stage", bin=bin_column)
        .agg(pl.max("episode"), end=end.max())
        .collect(engine="streaming")
        .sort("lane", "end")
        .with_columns(length=pl.col("end") - pl.col("end").shift(fill_value=0).over("lane"))
        .drop("end")
    )


def _scan_episode_ends(run: RunDirectory) -> pl.LazyFrame:
    """Return the episodes' keys with `end`, the length of the stage so far. Rows may repeat."""
    episodes = scan_table(run.episodes)
    if has_step_column(episodes):
        return episodes.group_by(EPISODE_KEYS).agg(end=pl.max("step"))
    return episodes.select(*EPISODE_KEYS, end=pl.col("episode") + 1)


def _measure_stages(run: RunDirectory, summary: Mapping[str, Any]) -> pl.DataFrame:
    """Return a row per lane and stage, with the `lane_length` of all the lane's stages.

    `start` is the length of the earlier stages, and `first_episode` the count of their episodes.
    """
    lanes = pl.DataFrame(summary["lanes"], {"label": pl.String, "seed": pl.Int64})
    length, episode_count = pl.col("length"), pl.col("episode_count")
    return (
        _scan_episode_ends(run)
        .group_by("lane", "stage")
        .agg(length=pl.max("end"), episode_count=pl.max("episode") + 1)
        .collect(engine="streaming")
        .join(lanes.with_columns(lane=pl.int_range(pl.len(), dtype=pl.Int32)), "lane", "right")
        .with_columns(pl.col("stage", "length", "episode_count").fill_null(0))
        .sort("lane", "stage")
        .with_columns(
            start=length.cum_sum().over("lane") - length,
            first_episode=episode_count.cum_sum().over("lane") - episode_count,
            lane_length=length.sum().over("lane"),
        )
    )


def _sum_advice(recording: Recording, run: RunDirectory) -> list[pl.DataFrame]:
    """Return `LogTotals.teachers` and `LogTotals.outcomes`, by lane."""
    is_followed = pl.col("is_followed")
    # All the followed advice of one episode is in one frame.
    episode_key = pl.struct("lane", "board", "student", "teacher", "end_tick", "is_followed")
    sums = _sum_frames(
        iter_advice_frames(recording),
        ["teacher", pl.col("episode_outcome").alias("outcome")],
        answers=pl.lit(1),
        delivered=pl.col("is_delivered"),
        followed=is_followed,
        episodes=is_followed & episode_key.is_first_distinct(),
    )
    teachers = sums.group_by("lane", "teacher").agg(pl.sum("answers", "delivered", "followed"))
    outcomes = sums.drop_nulls("outcome").select("lane", "teacher", "outcome", "episodes")
    episodes = scan_table(run.episodes)
    if {"outcome", "tick"} <= set(episodes.collect_schema()):  # a batch has no outcome
        all_outcomes = (
            episodes.filter(pl.col("tick") <= recording.log.chunks[-1].last_tick)
            .filter(pl.col("games") > 0)
            .group_by("lane", "outcome")
            .agg(episodes=pl.len())
            .collect(engine="streaming")
        )
        outcomes = pl.concat([outcomes, all_outcomes], how="diagonal_relaxed")
    return [teachers, outcomes]


def _sum_frames(
    frames: Iterable[pl.DataFrame], key: Sequence[str | pl.Expr], **amounts: pl.Expr
) -> pl.DataFrame:
    """Return the sums of `amounts` by lane and `key`, holding one of `frames` at a time."""
    sums: list[pl.DataFrame] = []
    for frame in frames:
        rows = frame.select("lane", *key, **amounts).cast(dict.fromkeys(amounts, pl.Int64))
        sums = [pl.concat([*sums, rows]).group_by(rows.columns[: len(key) + 1]).sum()]
    return sums[0]
