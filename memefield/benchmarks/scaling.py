"""Measures how time and memory grow with ten times the lanes, actors or missions."""

from collections.abc import Iterator

from memefield.benchmarks.harness import process_usage
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.run_case import MINEFIELD, RunCase, measure_run

_BASE_CASE = RunCase(MINEFIELD, lanes=30, length=100, log="all", navigators=5)
_LABELS_BY_FIELD = {"lanes": "lanes", "navigators": "actors", "length": "missions"}


def build_tables(scale: float) -> Iterator[ResultTable]:
    base_case = _BASE_CASE.scale_length(scale)
    table = ResultTable(
        f"Scaling: {MINEFIELD} over processes, with the log",
        ("run", "agent-steps", "seconds playing", *process_usage.COLUMNS),
        notes=[
            "Later rows are multiples of the first. More actors get a larger field, as crowded.",
            *process_usage.NOTES,
        ],
    )
    base_metrics = _measure_metrics(base_case)
    table.add_row(
        ", ".join(
            f"{getattr(base_case, field)} {label}" for field, label in _LABELS_BY_FIELD.items()
        ),
        *base_metrics,
    )
    for field, label in _LABELS_BY_FIELD.items():
        metrics = _measure_metrics(base_case._replace(**{field: 10 * getattr(base_case, field)}))
        pairs = zip(metrics, base_metrics, strict=True)
        table.add_row(
            f"ten times the {label}",
            *(
                f"x {value / base_value:.1f}" if value and base_value else None
                for value, base_value in pairs
            ),
        )
    yield table


def _measure_metrics(case: RunCase) -> tuple[float | None, ...]:
    _, agent_steps, play_seconds, usage = measure_run(case)
    return agent_steps, play_seconds, *usage
