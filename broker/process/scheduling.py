"""Thread pool limits and the scheduling policy for many small processes that share the cores."""

import os
from contextlib import suppress


def use_one_thread() -> None:
    """Limit numpy and polars to one thread, unless the user set a limit. Call before import."""
    for library in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "POLARS_MAX"):
        os.environ.setdefault(f"{library}_THREADS", "1")


def set_batch_scheduling() -> None:
    """Set SCHED_BATCH, so that a woken thread preempts no other. Call before any thread starts.

    Otherwise every send switches to ZeroMQ's I/O thread and back, which costs a tenth of a tick.
    """
    with suppress(AttributeError, OSError):  # only Linux has it, and a sandbox may refuse
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
