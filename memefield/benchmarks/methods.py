"""Times a tick of every transfer method with every learner, relative to eTL."""

import math
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from deploy.local.in_process import run_in_process
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.tick_timing import LAKE_SETTINGS, NOTE, measure_tick_time
from world.learners import LEARNERS
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory
from world.transfer import METHODS

SIZES = [*product((3, 30), (1, 30, 600))]  # (seat count, lane count)


def build_tables(scale: float) -> Iterator[ResultTable]:
    for learner in LEARNERS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield _build_learner_table(
                learner, _train_teacher(learner, Path(temporary_directory)), scale
            )


def _train_teacher(learner: str, run_directory: Path) -> dict[str, Any]:
    """Train and save a mind in `run_directory`. Return the settings that load it as a teacher."""
    settings = {"learner.kind": learner, "episodes": 100, "world.copies": 1, "minds.save": True}
    run_in_process(
        RunDirectory.create(load_plan("lake", LAKE_SETTINGS | settings), run_directory, "none")
    )
    return {"minds.load": str(run_directory), "minds.use": "teacher"}


def _build_learner_table(
    learner: str, teacher_settings: dict[str, Any], scale: float
) -> ResultTable:
    def measure_method(method: str, seat_count: int, lane_count: int) -> float:
        settings = {"learner.kind": learner, "transfer.method": method, "world.copies": seat_count}
        settings |= {"seeds": f"0-{lane_count - 1}"} | (
            teacher_settings if METHODS[method].requirement == "a teacher" else {}
        )
        tick_count = 150 if seat_count == 3 or lane_count == 1 else 15
        return measure_tick_time(
            settings, math.ceil(tick_count * scale), 0.3 * scale
        ).seconds_per_tick

    table = ResultTable(
        f"A tick of each method over eTL's, with the learner {learner}",
        ("method", *(f"{seat_count} seats x {lane_count}" for seat_count, lane_count in SIZES)),
        notes=["The second number of a heading is the lanes. No method has a budget.", NOTE],
    )
    etl_times = [measure_method("etl", *size) for size in SIZES]
    table.add_row("etl, ms", *(1000 * seconds for seconds in etl_times))
    for method in (name for name in METHODS if name != "etl"):
        table.add_row(
            method,
            *(
                measure_method(method, *size) / etl_time
                for size, etl_time in zip(SIZES, etl_times, strict=True)
            ),
        )
    return table
