"""Measures the throughput of workloads: functions that return how many operations they did."""

from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter

REPEAT_COUNT = 5


def measure_rates(workloads: Mapping[str, Callable[[], int]], seconds: float) -> dict[str, float]:
    """Return each workload's median operations per second, measured for `seconds` in total.

    Workloads are interleaved, so that a change in the machine's load affects all of them. Each is
    called once beforehand, so that no measurement includes compiling or connecting.
    """
    for workload in workloads.values():
        workload()
    samples = [
        [measure_rate(workload, seconds / REPEAT_COUNT) for workload in workloads.values()]
        for _ in range(REPEAT_COUNT)
    ]
    return dict(zip(workloads, map(median, zip(*samples, strict=True)), strict=True))


def measure_rate(workload: Callable[[], int], seconds: float) -> float:
    """Call `workload` repeatedly for at least `seconds`, and return its operations per second."""
    start_time, operation_count = perf_counter(), 0
    while True:
        operation_count += workload()
        if (elapsed := perf_counter() - start_time) >= seconds:
            return operation_count / elapsed
