"""Defines one benchmark run, starts it through the command line, and measures it."""

import json
import math
import tempfile
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from memefield.benchmarks.harness.process_usage import ProcessUsage, measure_command

MINEFIELD, ATTACK = "classic-conv", "attack-e8"
PROCESSES, IN_PROCESS, CUSTOM = "processes", "in-process", "custom agent"
_RANDOM_AGENT_MODULE = "memefield.benchmarks.fixtures.random_agent"


class RunCase(NamedTuple):
    scenario: str
    lanes: int
    length: int  # missions, or batches
    driver: str = PROCESSES
    log: str = "none"
    navigators: int = 6

    def scale_length(self, scale: float) -> RunCase:
        return self._replace(length=math.ceil(self.length * scale))

    def build_arguments(self, output_directory: Path) -> list[str]:
        """Return the arguments of the `memefield` command that plays this case."""
        arguments = ["run", self.scenario, f"--seeds=0-{self.lanes - 1}", f"--log={self.log}"]
        settings, seat = {"batches": self.length}, "learner-0"
        if self.scenario == MINEFIELD:
            # The field grows with the tanks, to keep the paper's density.
            size, seat = round(12 * math.sqrt(self.navigators / 6)), "navigator-0"
            world = {"navigators": self.navigators, "mines": self.navigators, "size": size}
            settings = {"episodes": self.length} | {
                f"world.{key}": value for key, value in world.items()
            }
        arguments += [f"--set={key}={value}" for key, value in settings.items()]
        if self.driver == IN_PROCESS:
            arguments.append("--in-process")
        elif self.driver == CUSTOM:
            # Not imported, as that would load numba and inflate every child's peak memory.
            module_spec: Any = find_spec(_RANDOM_AGENT_MODULE)
            arguments.append(f"--agent={seat}={module_spec.origin}:RandomAgent")
        return [*arguments, f"--out={output_directory}"]


class RunMeasurement(NamedTuple):
    actor_count: int
    agent_steps: int
    play_seconds: float  # from the first tick to the last
    usage: ProcessUsage


def measure_run(case: RunCase) -> RunMeasurement:
    compile_kernels(case.scenario, case.driver == CUSTOM)
    return _execute_run(case)


@cache
def compile_kernels(scenario: str, has_custom_agent: bool = False) -> None:
    """Fill the kernel cache with a minimal run, so that no measurement includes compilation."""
    _execute_run(RunCase(scenario, 1, 1, CUSTOM if has_custom_agent else IN_PROCESS, "all"))


def _execute_run(case: RunCase) -> RunMeasurement:
    with tempfile.TemporaryDirectory() as temporary_directory:
        usage = measure_command(*case.build_arguments(Path(temporary_directory)))
        summary = json.loads(Path(temporary_directory, "summary.json").read_bytes())
    play_seconds = max(summary["wall_seconds"], 0.001)  # the summary rounds it to milliseconds
    return RunMeasurement(len(summary["actors"]), summary["agent_steps"], play_seconds, usage)


def measure_study_rate(scenario: Mapping[str, Any], *options: str) -> float:
    return measure_command_rate("study", {"conditions": [scenario]}, *options)


def measure_command_rate(command: str, settings: Mapping[str, Any], *options: str) -> float:
    """Run `memefield COMMAND` on a TOML file of `settings`. Return its agent-steps per second."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings_file = Path(temporary_directory, "bench.toml")
        output_directory = Path(temporary_directory, "out")
        settings_file.write_text(tomli_w.dumps(settings))
        measure_command(command, settings_file, *options, f"--out={output_directory}")
        summary = json.loads((output_directory / "summary.json").read_bytes())
    return summary["agent_steps"] / max(summary["wall_seconds"], 0.001)
