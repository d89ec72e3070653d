"""Times external environments over processes, against the bare environment and a Python loop."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium

from memefield.benchmarks.envs import build_parallel_workload, build_single_agent_workload
from memefield.benchmarks.fixtures.python_baseline import PythonBaseline
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.run_case import measure_command_rate, measure_study_rate
from memefield.benchmarks.harness.throughput import measure_rates

_BARE_LABEL, _BASELINE_LABEL = "the bare environment", "a plain loop with eTL"
_SPREAD_ENV = "mpe2.simple_spread_v4:parallel_env"
# (lane count, world.compiled, transfer method, episode count)
_RUNS = (
    (30, False, "none", 16),
    (120, False, "none", 4),
    (600, True, "none", 25),
    (600, True, "etl", 15),
)
# (lane count, episode count, label, command-line options)
_STUDIES: tuple[tuple[int, int, str, list[str]], ...] = (
    (30, 40, "a study", []),
    (300, 20, "a study", []),
    (300, 20, "a study, --in-process", ["--in-process"]),
)
_NOTES = [
    "Steps are one agent's, in training, with no evaluation and no log. Bare play is random, with",
    "resets. A run is timed from its first tick to its last. A study's time includes starting its",
    "processes and writing their results, but not its report.",
]


def build_tables(scale: float) -> Iterator[ResultTable]:
    yield _build_taxi_table(scale)
    yield _build_spread_table(scale)


def _build_taxi_table(scale: float) -> ResultTable:
    columns = ("played by", "lanes", "method", "agent-steps/s", "times bare", "times the loop")
    table = ResultTable("Three copies of Taxi, with the table learner", columns, notes=[*_NOTES])
    table.check_peer("gymnasium")
    make_env = partial(gymnasium.make, "Taxi-v4", disable_env_checker=True)
    baseline = PythonBaseline([make_env() for _ in range(3)])
    peer_rates = measure_rates(
        {
            _BARE_LABEL: build_single_agent_workload(make_env()),
            _BASELINE_LABEL: baseline.play_episode,
        },
        2 * scale,
    )

    def add_row(name: str, lane_count: int, method: str, rate: float) -> None:
        ratios = rate / peer_rates[_BARE_LABEL], rate / peer_rates[_BASELINE_LABEL]
        table.add_row(name, lane_count, method, rate, *ratios)

    add_row(_BARE_LABEL, 1, "none", peer_rates[_BARE_LABEL])
    add_row(_BASELINE_LABEL, 1, "etl", peer_rates[_BASELINE_LABEL])
    taxi_settings = {"base": "taxi", "evaluation": {"every": 0}}
    warm_up_settings = taxi_settings | {"episodes": 1, "transfer": {"method": "etl"}}
    measure_command_rate("run", warm_up_settings, "--in-process")  # compiles the kernels
    for lane_count, compiled, method, episode_count in _RUNS:
        settings = {"world": {"compiled": compiled}, "transfer": {"method": method}}
        settings = (
            taxi_settings | settings | _build_size_settings(lane_count, episode_count * scale)
        )
        rate = measure_command_rate("run", settings, "--log=none")
        add_row("a run, compiled" if compiled else "a run", lane_count, method, rate)
    settings = taxi_settings | {"world": {"compiled": False}, "transfer": {"method": "etl"}}
    for lane_count, episode_count, name, options in _STUDIES:
        size_settings = _build_size_settings(lane_count, episode_count * scale)
        add_row(name, lane_count, "etl", measure_study_rate(settings | size_settings, *options))
    return table


def _build_spread_table(scale: float) -> ResultTable:
    columns = ("played by", "lanes", "agent-steps/s", "times bare")
    table = ResultTable("A slow world: simple_spread, with the MLP", columns, notes=[*_NOTES])
    if table.check_peer("mpe2"):
        from mpe2.simple_spread_v4 import parallel_env

        bare_rate = measure_rates(
            {_BARE_LABEL: build_parallel_workload(parallel_env())}, 3 * scale
        )[_BARE_LABEL]
        settings = {"base": "external", "learner": {"kind": "mlp"}}
        world_option = f"--world={_SPREAD_ENV}"
        warm_up_settings = settings | {"episodes": 1}
        measure_command_rate("run", warm_up_settings, world_option, "--in-process")  # compiles
        rate = measure_study_rate(settings | _build_size_settings(60, 100 * scale), world_option)
        table.add_row(_BARE_LABEL, 1, bare_rate, 1.0)
        table.add_row("a study", 60, rate, rate / bare_rate)
    return table


def _build_size_settings(lane_count: int, episode_count: float) -> dict[str, Any]:
    return {"seeds": f"0-{lane_count - 1}", "episodes": math.ceil(episode_count)}
