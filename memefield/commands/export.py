import sys
import warnings
from pathlib import Path

from broker.process.cli import CodeSpecsOption


def export(
    directory: Path,
    /,
    *,
    out: Path | None = None,
    csv: bool = False,
    lane: int | None = None,
    state: bool = False,
    intended: bool = False,
    code: CodeSpecsOption = (),
) -> None:
    """Write a run as tidy tables: episodes, costs, latency, steps, messages, advice and more.

    Parameters
    ----------
    directory
        A run directory, or a log on its own.
    out
        A new directory for the tables. The default is tables, beside the log.
    csv
        Write CSV instead of Parquet.
    lane
        Keep only this lane.
    state
        Add each student's state to steps.
    intended
        Add the move that each student would have played unadvised. This plays the run again.
    """
    from memefield.replays.export.tables import export_tables

    with warnings.catch_warnings(record=True) as caveats:
        paths = export_tables(
            directory, out, csv=csv, lane=lane, code=code, state=state, intended=intended
        )
    for caveat in caveats:
        print(caveat.message, file=sys.stderr)
    print(*paths, sep="\n")
