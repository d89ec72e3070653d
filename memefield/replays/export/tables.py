"""Reads a run's tables into memory, or streams them to Parquet or CSV files."""

import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import polars as pl
from polars.io.plugins import register_io_source

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from broker.filesystem.storage import replace_files
from memefield.analysis.latency import read_latency
from memefield.replays.export.advice_table import iter_advice_frames
from memefield.replays.export.chunk_frames import (
    ColumnSource,
    iter_message_frames,
    iter_step_frames,
)
from memefield.replays.export.mechanisms import iter_mechanism_frames
from memefield.replays.export.result_rebuild import open_results
from memefield.replays.games.interface import has_replay
from memefield.replays.log.recording import Recording, Source, check_lane
from world.storage.json_files import write_json
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table, write_csv, write_table
from world.user_code.bindings import CodeOption

type TableName = Literal[
    "episodes", "costs", "steps", "messages", "mechanisms", "advice", "predictions", "latency"
]
TABLES: tuple[TableName, ...] = get_args(TableName.__value__)
_STORED_TABLES = ("episodes", "costs", "latency")  # the others come from the log


class _OptionalColumns(NamedTuple):
    """Which of the expensive `steps` columns to compute, and the user code that they need."""

    state: bool
    intended: bool
    code: CodeOption

    def create_sources(self, recording: Recording) -> list[ColumnSource]:
        if not (self.state or self.intended):
            return []
        from memefield.replays.export.derived_columns import IntendedColumn, StateColumn

        sources: list[ColumnSource] = [StateColumn(recording)] if self.state else []
        return [*sources, IntendedColumn(recording, self.code)] if self.intended else sources


def read_table(
    path: Source,
    name: TableName,
    *,
    lane: int | None = None,
    code: CodeOption = None,
    state: bool = False,
    intended: bool = False,
) -> pl.DataFrame:
    """Return table `name` of a run directory or a log. For a long run, pass `lane` to save memory.

    `state` and `intended` add those columns to `steps`. `intended` and the `predictions` table
    simulate the run again, with `code` bound to the run's names. `latency` covers all lanes.
    """
    if (state or intended) and name != "steps":
        raise BadInput(f"state and intended are columns of steps, not of {name}")
    if name not in TABLES:
        raise BadInput(f"there is no table {name!r}; the tables are {', '.join(TABLES)}")
    if name in _STORED_TABLES:
        with open_results(expand_user_path(path), code) as results:
            check_lane(lane, len(results.read_summary()["lanes"]))
            return _scan_stored_table(results, name, lane).collect()
    recording = Recording(path)
    check_lane(lane, len(recording.plan.lanes))
    recording.warn_if_incomplete()
    return pl.concat(_iter_frames(recording, name, lane, _OptionalColumns(state, intended, code)))


def export_tables(
    path: Source,
    out: Source | None = None,
    *,
    csv: bool = False,
    lane: int | None = None,
    code: CodeOption = None,
    state: bool = False,
    intended: bool = False,
) -> list[Path]:
    """Write every table to the directory `out`, and return their paths.

    `out` defaults to `tables` beside the log, and must be new or empty. The files are Parquet
    unless `csv` is set. The other parameters are those of `read_table`.
    """
    recording = Recording(path)
    check_lane(lane, len(recording.plan.lanes))
    recording.warn_if_incomplete()
    output_directory = expand_user_path(out) if out else recording.log.path.with_name("tables")
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise BadInput(f"{output_directory} already exists; give --out a new directory")
    file_names = {name: f"{name}.{'csv' if csv else 'parquet'}" for name in TABLES}
    if not has_replay(game := recording.plan.game):
        del file_names["steps"]
        warnings.warn(f"the {game} game has no replay, so there is no steps table", stacklevel=2)
    # The files are written atomically as a set, so an interrupted export can be run again.
    with (
        open_results(expand_user_path(path), code) as results,
        replace_files(output_directory) as staging_directory,
    ):
        for name, file_name in file_names.items():
            if name in _STORED_TABLES:
                table = _scan_stored_table(results, name, lane)
            else:
                optional_columns = _OptionalColumns(state, intended, code)
                table = _stream_frames(_iter_frames(recording, name, lane, optional_columns))
            if csv:
                write_csv(_encode_lists_as_json(table), staging_directory / file_name)
            else:
                write_table(staging_directory / file_name, table)
        write_json(
            staging_directory / "tables.json", {"status": recording.log.status, "lane": lane}
        )
    return [output_directory / file_name for file_name in file_names.values()]


def _encode_lists_as_json(table: pl.LazyFrame) -> pl.LazyFrame:
    """Return `table` with each list column as JSON text, because CSV has no nested values."""
    columns = []
    for name, dtype in table.collect_schema().items():
        if isinstance(dtype, pl.List):
            is_struct = isinstance(dtype.inner, pl.Struct)
            text = pl.element().struct.json_encode() if is_struct else pl.element().cast(pl.String)
            columns.append(
                pl.format("[{}]", pl.col(name).list.eval(text).list.join(", ")).alias(name)
            )
    return table.with_columns(columns)


def _scan_stored_table(run: RunDirectory, name: str, lane: int | None) -> pl.LazyFrame:
    if name == "latency":  # a round trip carries the rows of every lane
        return read_latency(run, run.read_summary()).lazy()
    table = scan_table(getattr(run, name))
    return table if lane is None else table.filter(lane=lane)


def _stream_frames(frames: Iterator[pl.DataFrame]) -> pl.LazyFrame:
    """Return a LazyFrame that streams `frames`. It can be executed only once.

    The first frame is computed here, so that invalid input raises its own error, not one of polars.
    """
    first_frame = next(frames)
    return register_io_source(lambda *_: chain([first_frame], frames), schema=first_frame.schema)


def _iter_frames(
    recording: Recording, name: str, lane: int | None, optional_columns: _OptionalColumns
) -> Iterator[pl.DataFrame]:
    match name:
        case "steps":
            frames = iter_step_frames(recording, optional_columns.create_sources(recording))
        case "mechanisms":
            frames = iter_mechanism_frames(iter_message_frames(recording))
        case "advice":
            frames = iter_advice_frames(recording)
        case "predictions":
            # Imported here because it loads the kernels, which the other tables do not need.
            from memefield.replays.export.prediction_table import iter_prediction_frames

            frames = iter_prediction_frames(recording, optional_columns.code)
        case _:
            frames = iter_message_frames(recording)
    return (frame if lane is None else frame.filter(lane=lane) for frame in frames)
