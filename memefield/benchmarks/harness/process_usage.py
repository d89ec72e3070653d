"""Runs a `memefield` command as a child process, and measures its time and memory."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from time import perf_counter, thread_time
from typing import NamedTuple

from broker.errors import RunFailed
from deploy.processes.child_process import build_module_command

COLUMNS = ("seconds", "largest MB", "all MB")
NOTES = [
    "seconds: the whole command. largest MB: the peak resident memory of its largest process.",
    "all MB: the proportional set size of all its processes. It is sampled, so it can miss a brief",
    "peak, and it needs psutil and Linux.",
]
_SAMPLING_CPU_FRACTION = 0.02  # of one core
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ProcessUsage(NamedTuple):
    seconds: float
    max_rss_mb: float
    total_pss_mb: float | None


def measure_command(*arguments: str | Path) -> ProcessUsage:
    """Run `memefield` with `arguments`, and return its usage. Raise RunFailed if it fails."""
    command, has_exited = build_module_command("memefield", *map(str, arguments)), Event()
    print(" ", *command[3:], file=sys.stderr)
    with tempfile.TemporaryFile("w+") as stderr_file, ThreadPoolExecutor(1) as pool:
        start_time = perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr_file) as child:
            peak_pss = pool.submit(_sample_peak_pss, child.pid, has_exited)
            try:
                _, status, usage = os.wait4(child.pid, 0)
                seconds = perf_counter() - start_time
                child.returncode = os.waitstatus_to_exitcode(status)
            finally:
                has_exited.set()
                child.terminate()
        if child.returncode:
            stderr_file.seek(0)
            raise RunFailed(
                f"{' '.join(command[3:])} exited with status {child.returncode}; expected 0:\n"
                f"{stderr_file.read()[-2000:]}"
            )
        return ProcessUsage(seconds, usage.ru_maxrss * _MAXRSS_UNIT / 1e6, peak_pss.result())


def _sample_peak_pss(pid: int, has_exited: Event) -> float | None:
    """Return the peak proportional set size of `pid` and its descendants, in MB, or None."""
    if sys.platform != "linux" or not find_spec("psutil"):
        return None
    import psutil

    peak_bytes, interval = 0, 0.05
    while not has_exited.wait(interval):
        start_time = thread_time()
        with suppress(psutil.Error):  # a process has just exited
            child = psutil.Process(pid)
            processes = (child, *child.children(recursive=True))
            peak_bytes = max(
                peak_bytes, sum(process.memory_full_info().pss for process in processes)
            )
        interval = max(0.05, (thread_time() - start_time) / _SAMPLING_CPU_FRACTION)
    return peak_bytes / 1e6 or None
