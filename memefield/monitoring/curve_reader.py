"""Mean curves by label, read from the files that running or finished runs write.

No request is sent to the world server, so reading cannot change a result.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from agents.core.measure_buffer import ADVICE_COUNTS, PREDICTION_ACCURACY
from world.games import get_game_class
from world.protocol.measures import EVALUATION_MEASURES, STORED_MEASURE
from world.results.step_axis import EPISODE_KEYS, IS_EVALUATION, index_by_length_unit
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table

MAX_POINTS = 200  # per curve; a point is the mean of a window of episodes
_BLOCK_ROWS = 2**17
_TAGS = {
    name: name.replace("_", "/")
    for name in (*EVALUATION_MEASURES.values(), *ADVICE_COUNTS, PREDICTION_ACCURACY)
}
_ADVICE_TAGS = [_TAGS[name] for name in ADVICE_COUNTS]
_BUFFERED_TAGS = [*_ADVICE_TAGS, _TAGS[PREDICTION_ACCURACY]]  # that actors send seldom
_EPISODE_COUNT_TAG = ""  # the pseudo-tag of episode counts, the denominators of advice counts


class Point(NamedTuple):
    tag: str
    episode: int  # the episode count at the end of its window; with `steps`, the step count


Curves = dict[Point, float]
Sums = defaultdict[tuple[str, int, Point], np.ndarray]  # by label and stage: a sum and its weight


class _StepIndex:
    """Gives spooled measures the step that ended their episode, in a run that sets `steps`."""

    def __init__(self) -> None:
        self._ends = pl.DataFrame(schema=dict.fromkeys((*EPISODE_KEYS, "step"), pl.Int64))
        self._pending: list[pl.DataFrame] = []  # measures of episodes that may not have ended

    def add_episodes(self, episodes: pl.DataFrame) -> None:
        ends = pl.concat([self._ends, episodes.select(self._ends.columns).cast(pl.Int64)])
        self._ends = ends.group_by(EPISODE_KEYS).agg(pl.max("step"))

    def index_measures(self, measures: pl.DataFrame) -> pl.DataFrame:
        """Return the evaluations, and the new or pending rows whose episode has ended."""
        rows = pl.concat([*self._pending, measures.cast(dict.fromkeys(EPISODE_KEYS, pl.Int64))])
        rows = rows.join(self._ends, EPISODE_KEYS, "left").with_columns(
            step=pl.when(IS_EVALUATION).then("episode").otherwise("step")
        )
        self._pending = [rows.filter(pl.col("step").is_null()).drop("step")]
        return index_by_length_unit(rows)


class RunCurveReader:
    """Accumulates the episodes and measures of one run as sums per window of episodes."""

    def __init__(self, run_directory: RunDirectory) -> None:
        self._run_directory, self._plan = run_directory, run_directory.load_plan()
        lengths = [lane.scenario.list_stage_lengths() for lane in self._plan.lanes]
        self.labels = [lane.scenario.label for lane in self._plan.lanes]
        self.last_stages = dict(
            zip(self.labels, (len(stage_lengths) - 1 for stage_lengths in lengths), strict=True)
        )
        self._windows = pl.DataFrame(
            [
                (lane, stage, self.labels[lane], length, max(ceil(length / MAX_POINTS), 1))
                for lane, stage_lengths in enumerate(lengths)
                for stage, length in enumerate(stage_lengths)
            ],
            ["lane", "stage", "label", "length", "window"],
            orient="row",
        )
        self.is_complete = False
        self._reset()

    def _reset(self) -> None:
        self.sums: Sums = defaultdict(lambda: np.zeros(2))
        self._spool_offsets = {self._run_directory.spool: 0, self._run_directory.measure_spool: 0}
        self._seat_progress: dict[tuple[int, int], tuple[int, int]] = {}  # by lane and seat
        self._step_index = _StepIndex() if self._plan.counts_steps else None

    def get_progress(self) -> dict[str, tuple[int, int]]:
        """Return by label the (stage, episode count) of its slowest seat; empty once complete."""
        if self.is_complete:
            return {}
        by_lane = defaultdict(list)
        for (lane, _), progress in self._seat_progress.items():
            by_lane[lane].append(progress)
        by_label: dict[str, tuple[int, int]] = {}
        for lane, label in enumerate(self.labels):
            slowest = min(by_lane[lane], default=(0, 0))
            by_label[label] = min(by_label.get(label, slowest), slowest)
        return by_label

    def read_new_rows(self) -> None:
        run_directory = self._run_directory
        if self.is_complete:
            return
        if run_directory.is_complete():
            self._reset()
            for block in scan_table(run_directory.episodes).collect_batches():
                self._add_episodes(index_by_length_unit(block))
            for block in scan_table(run_directory.measures).collect_batches():
                self._add_measures(index_by_length_unit(block))
            self.is_complete = True
            return
        try:
            self._read_spools()
        except FileNotFoundError:  # the run has not started, or has just finished
            return

    def _read_spools(self) -> None:
        run_directory = self._run_directory
        if any(path.stat().st_size < offset for path, offset in self._spool_offsets.items()):
            self._reset()  # the run was rolled back to a checkpoint
        result_type = get_game_class(self._plan.game, self._plan.counts_steps).result_type
        for rows in self._iterate_new_blocks(run_directory.spool, result_type):
            block = _to_data_frame(rows)
            if self._step_index:
                self._step_index.add_episodes(block)
            self._add_episodes(block := index_by_length_unit(block))
            self._record_progress(block)
        for rows in self._iterate_new_blocks(run_directory.measure_spool, STORED_MEASURE):
            names = run_directory.read_status().get("measures", [])
            if rows["name"].max() >= len(names):
                return  # the next status.json will contain the new measure's name
            block = _to_data_frame(rows).with_columns(name=pl.Series(names).gather(rows["name"]))
            self._add_measures(
                self._step_index.index_measures(block) if self._step_index else block
            )

    def _iterate_new_blocks(self, spool: Path, dtype: np.dtype) -> Iterable[np.ndarray]:
        """Yield the unread rows of `spool`. The offset advances only once a block is consumed."""
        with spool.open("rb") as file:
            while True:
                file.seek(self._spool_offsets[spool])
                block = file.read(_BLOCK_ROWS * dtype.itemsize)
                if not len(rows := np.frombuffer(block, dtype, len(block) // dtype.itemsize)):
                    return
                yield rows
                self._spool_offsets[spool] += rows.nbytes

    def _record_progress(self, episodes: pl.DataFrame) -> None:
        seat = pl.col("seat") if "seat" in episodes.columns else pl.lit(0).alias("seat")
        last_episodes = episodes.select("lane", seat, "stage", "episode").unique(
            ["lane", "seat"], keep="last"
        )
        for lane, seat_index, stage, episode in last_episodes.rows():
            self._seat_progress[lane, seat_index] = stage, episode + 1

    def _add_episodes(self, episodes: pl.DataFrame) -> None:
        for score in ("success", "return"):
            tag = pl.lit(f"training/{score}")
            self._add_to_sums(episodes.with_columns(tag=tag, value=score, weight="games"))
        self._add_to_sums(episodes.with_columns(tag=pl.lit(_EPISODE_COUNT_TAG), value=0, weight=1))

    def _add_measures(self, measures: pl.DataFrame) -> None:
        tag = pl.col("name").replace_strict(_TAGS, default="measures/" + pl.col("name"))
        self._add_to_sums(measures.with_columns(tag=tag, weight=1))

    def _add_to_sums(self, rows: pl.DataFrame) -> None:
        episode, window, value = pl.col("episode"), pl.col("window"), pl.col("value")
        end = pl.min_horizontal((episode // window + 1) * window, "length")
        is_evaluation = pl.col("tag").str.starts_with("evaluation/")
        sums = (
            rows.select(
                pl.col("lane", "stage", "episode", "weight").cast(pl.Int64),
                "tag",
                value.cast(pl.Float64),
            )
            .filter(value.is_finite())
            .join(self._windows, ["lane", "stage"])
            .group_by("label", "stage", "tag", pl.when(is_evaluation).then(episode).otherwise(end))
            .agg(value.sum(), pl.sum("weight"))
        )
        for label, stage, tag, end_episode, *total_and_weight in sums.rows():
            self.sums[label, stage, Point(tag, end_episode)] += total_and_weight


def _to_data_frame(rows: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({name: rows[name].copy() for name in rows.dtype.names or ()})


def compute_mean_curves(
    runs: Sequence[RunCurveReader], pending_labels: Iterable[str] = ()
) -> dict[str, Curves]:
    """Return by label the means over seeds and seats, up to the progress of the slowest seat.

    The limit keeps a fast seed from representing the others. `pending_labels` have seeds in runs
    that have not started.
    """
    sums: Sums = defaultdict(lambda: np.zeros(2))
    limits = dict.fromkeys(pending_labels, (0, 0))
    last_stages: dict[str, int] = {}
    for run in runs:
        last_stages |= run.last_stages
        for key, total_and_weight in run.sums.items():
            sums[key] += total_and_weight
        for label, progress in run.get_progress().items():
            limits[label] = min(limits.get(label, progress), progress)
    _weight_advice_by_episodes(sums)
    curves: dict[str, Curves] = defaultdict(dict)
    for (label, stage, (tag, end_episode)), (total, weight) in sorted(sums.items()):
        # A window's measures may lag its episodes slightly; _BUFFERED_TAGS, by thousands.
        is_incomplete = label in limits and (
            tag in _BUFFERED_TAGS or (stage, end_episode + 1) >= limits[label]
        )
        if weight and tag != _EPISODE_COUNT_TAG and not is_incomplete:
            name = tag if stage == last_stages[label] else f"{tag}_stage_{stage}"
            curves[label][Point(name, end_episode)] = total / weight
    return curves


def _weight_advice_by_episodes(sums: Sums) -> None:
    """Set the weight of each advice count to the window's episode count.

    An episode without advice has no measure row, and must count as 0.
    """
    recorded_tags = {(label, point.tag) for label, _, point in sums if point.tag in _ADVICE_TAGS}
    advised_labels = {label for label, _ in recorded_tags}
    for (label, stage, (tag, end_episode)), (_, episode_count) in list(sums.items()):
        if tag != _EPISODE_COUNT_TAG or label not in advised_labels:
            continue
        for advice_tag in _ADVICE_TAGS:
            if advice_tag != _TAGS["advice_reused"] or (label, advice_tag) in recorded_tags:
                sums[label, stage, Point(advice_tag, end_episode)][1] = episode_count
