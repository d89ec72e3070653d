"""Displays the progress of a run or a study on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextmanager
def open_progress_bar(plain: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yield `update_progress(fraction, description)`, which draws a progress bar.

    If `plain`, or if stderr is not a terminal, it prints a line per 10% instead.
    """
    console, printed_tenths = Console(stderr=True), -1
    plain = plain or not console.is_terminal
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=plain,
    ) as progress:
        task = progress.add_task("", total=1)

        def update_progress(fraction: float, description: str) -> None:
            nonlocal printed_tenths
            progress.update(task, completed=fraction, description=description)
            if plain and int(fraction * 10) > printed_tenths:
                printed_tenths = int(fraction * 10)
                print(f"{fraction:4.0%} {description}", file=sys.stderr)

        yield update_progress
