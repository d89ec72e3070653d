"""Times whole runs of both built-in games, by driver, lane count, actor count and log level."""

from collections.abc import Iterator

from memefield.benchmarks.harness import process_usage
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.run_case import (
    ATTACK,
    CUSTOM,
    IN_PROCESS,
    MINEFIELD,
    PROCESSES,
    RunCase,
    measure_run,
)

# The number of missions or batches, by scenario and lane count.
_LENGTHS = {MINEFIELD: {1: 300, 30: 200, 600: 50}, ATTACK: {1: 200, 30: 50, 600: 5}}
_CUSTOM_BATCHES = {1: 50, 30: 5, 600: 1}  # a batch is 600 Python calls in every lane


def build_tables(scale: float) -> Iterator[ResultTable]:
    for scenario, unit in ((MINEFIELD, "missions"), (ATTACK, "batches")):
        table = ResultTable(
            f"Whole runs of {scenario}",
            (
                "lanes",
                "driver",
                "actors",
                "log",
                unit,
                "agent-steps/s",
                "ratio",
                *process_usage.COLUMNS,
            ),
            notes=[
                "agent-steps/s: from the first tick to the last. ratio: to the first row with as",
                "many lanes. The custom agent has one seat and process, and an object a lane.",
                *process_usage.NOTES,
            ],
        )
        baseline_rates: dict[int, float] = {}
        for case in _generate_cases(scenario):
            case = case.scale_length(scale)
            actor_count, agent_steps, play_seconds, usage = measure_run(case)
            rate = agent_steps / play_seconds
            ratio = rate / baseline_rates.setdefault(case.lanes, rate)
            table.add_row(
                case.lanes, case.driver, actor_count, case.log, case.length, rate, ratio, *usage
            )
        yield table


def _generate_cases(scenario: str) -> Iterator[RunCase]:
    for lane_count, length in _LENGTHS[scenario].items():
        yield RunCase(scenario, lane_count, length, PROCESSES)
        yield RunCase(scenario, lane_count, length, PROCESSES, log="all")
        yield RunCase(scenario, lane_count, length, IN_PROCESS)
        yield RunCase(
            scenario,
            lane_count,
            _CUSTOM_BATCHES[lane_count] if scenario == ATTACK else length,
            CUSTOM,
        )
        if (scenario, lane_count) == (MINEFIELD, 30):  # attack avoidance has at most five seats
            yield RunCase(scenario, lane_count, length // 4, navigators=50)
