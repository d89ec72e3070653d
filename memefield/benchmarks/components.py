"""Times a training step with user-defined components, with evaluation, and with a large table."""

import math
from collections.abc import Callable, Iterator
from itertools import count, cycle
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.student.actor import Student
from broker.message import WORLD, Message
from memefield.benchmarks.fixtures.random_agent import RandomAgent
from memefield.benchmarks.fixtures.user_components import LinearLearner, UncertaintyTransfer
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.throughput import measure_rates
from memefield.benchmarks.harness.tick_timing import NOTE, measure_tick_time
from world.minefield.rows import MOVING, OBSERVE
from world.scenarios.loading import load_plan

_LANE_COUNTS = (1, 30, 600)
_CASES: dict[str, tuple[dict[str, Any], Any]] = {
    "the built-in table, alone": ({}, None),
    "the same with adhoc-td": ({"transfer.method": "adhoc-td"}, None),
    "a user's Transfer": ({"transfer.method": "custom"}, UncertaintyTransfer),
    "a user's Learner": ({"learner.kind": "custom"}, LinearLearner),
    "a user's Agent": ({"agents.agent": "custom"}, RandomAgent),
    "one episode of evaluation in ten": ({"evaluation.every": 9, "evaluation.episodes": 1}, None),
}


def build_tables(scale: float) -> Iterator[ResultTable]:
    columns = tuple(f"{lane_count} lanes" for lane_count in _LANE_COUNTS)
    table = ResultTable("Microseconds for a step of training, with three seats", ("with", *columns))
    table.notes.append(NOTE)
    for name, (settings, user_class) in _CASES.items():
        tick_count, code = math.ceil(600 * scale), user_class and {"custom": user_class}
        lane_settings = (settings | {"seeds": f"0-{lane_count - 1}"} for lane_count in _LANE_COUNTS)
        table.add_row(
            name,
            *(
                1e6 * measure_tick_time(overrides, tick_count, scale, code).seconds_per_step
                for overrides in lane_settings
            ),
        )
    yield table

    table = ResultTable(
        "Nanoseconds for one student's step, by the size of its table", ("states", *columns)
    )
    table.notes.append("The states are those of all lanes together, and are met in random order.")
    state_counts = (1000, math.ceil(1_000_000 * min(scale, 1)) + 1000)
    rates_by_lane_count = [
        measure_rates(
            {f"{size}": _build_step_workload(size, lane_count) for size in state_counts}, scale
        )
        for lane_count in _LANE_COUNTS
    ]
    for state_count in state_counts:
        table.add_row(
            state_count, *(1e9 / rates[f"{state_count}"] for rates in rates_by_lane_count)
        )
    yield table


def build_filled_student(state_count: int, lane_count: int) -> tuple[Student, np.ndarray]:
    """Return a navigator whose tables hold `state_count` states, and their rows [state, lane]."""
    plan = load_plan("conv", {"learner.kind": "table", "seeds": f"0-{lane_count - 1}"})
    student = Student(ActorConfig.from_welcome(plan.build_welcome("navigator-0")))
    rows = np.zeros((math.ceil(state_count / lane_count), lane_count), OBSERVE)
    rows["lane"], rows["event"], rows["legal"] = range(lane_count), MOVING, 31
    rows["senses"] = np.random.default_rng(0).integers(240, size=rows["senses"].shape)
    for chunk in np.array_split(rows.ravel(), math.ceil(state_count / 10_000)):
        chunk_states = student.components.perception.states(chunk)
        student.components.learner.adopt(
            chunk_states, np.zeros(len(chunk), np.int64), np.zeros(len(chunk))
        )
    return student, rows


def _build_step_workload(state_count: int, lane_count: int) -> Callable[[], int]:
    """Return a function that sends a filled student one of its known states in each lane."""
    student, rows = build_filled_student(state_count, lane_count)
    row_indices, ticks = cycle(np.random.default_rng(1).permutation(len(rows)).tolist()), count()

    def step_student() -> int:
        message = Message.of("observe", WORLD, "navigator-0", rows[next(row_indices)])
        student.handle("observe", next(ticks), [message])
        return lane_count

    return step_student
