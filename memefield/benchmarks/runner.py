"""Runs the selected benchmark sections, and describes the machine that they run on."""

import math
import os
import platform
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from broker.errors import BadInput
from broker.version import RELEASE
from deploy.processes.cpu_count import count_usable_cpus

# Each section's documented name, and the function that yields its tables. A child's peak memory
# starts from its parent's, so the sections that measure it come first, before this process has
# imported numba or any peer. For the same reason, a section's module is imported on demand.
SECTIONS = {
    "commands": "memefield.benchmarks.commands:build_tables",
    "runs": "memefield.benchmarks.runs:build_tables",
    "scaling": "memefield.benchmarks.scaling:build_tables",
    "worlds": "memefield.benchmarks.external_worlds:build_tables",
    "methods": "memefield.benchmarks.methods:build_tables",
    "parts": "memefield.benchmarks.components:build_tables",
    "clock": "memefield.benchmarks.clock:build_tables",
    "falcon": "memefield.benchmarks.falcon:build_tables",
    "sarsa": "memefield.benchmarks.sarsa:build_tables",
    "envs": "memefield.benchmarks.envs:build_tables",
    "dqn": "memefield.benchmarks.dqn:build_tables",
}
MAX_SCALE = 2


def print_sections(names: Sequence[str], scale: float) -> None:
    """Print the sections `names`, or all if it is empty, at `scale` times their length."""
    if unknown := [name for name in names if name not in SECTIONS]:
        raise BadInput(f"{unknown[0]} is not a section; expected one of {', '.join(SECTIONS)}")
    if not 0 < scale <= MAX_SCALE:
        raise BadInput(f"--scale {scale:g} should be above 0 and at most {MAX_SCALE}")
    print(_describe_machine())
    if scale != 1:
        print(f"Every measurement is at {scale:g} of its usual length.")
    for name, function_path in SECTIONS.items():
        if name in names or not names:
            print(f"measuring {name}", file=sys.stderr)
            for table in resolve_name(function_path)(scale):
                print(f"\n{table}", flush=True)


def _describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    core_count = count_usable_cpus()
    memory_bytes = math.prod(map(os.sysconf, ("SC_PAGE_SIZE", "SC_PHYS_PAGES")))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "pyzmq"))
    return (
        f"{model[1] if model else platform.machine()}, {core_count} cores, "
        f"{memory_bytes / 2**30:.0f} GiB, {platform.system()}\n"
        f"Memefield {RELEASE}, Python {platform.python_version()}, {libraries}"
    )
