"""Terminal tables and text. User-supplied text is never interpreted as markup or escape codes."""

from collections.abc import Iterable
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table


def create_plain_console() -> Console:
    """Return a console for stdout with markup disabled. Lines sent to a pipe are not wrapped."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    return console


def escape_control_characters(text: object) -> str:
    """Return `text` with its control characters escaped, so that a terminal does not run them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def build_terminal_table(
    text_columns: Iterable[str], number_columns: Iterable[str], rows: Iterable[Iterable[Any]]
) -> Table:
    """Return a table with left-aligned `text_columns`, then right-aligned `number_columns`."""
    columns = [Column(name, overflow="fold") for name in text_columns]
    columns += [Column(name, justify="right", overflow="fold") for name in number_columns]
    result = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        result.add_row(
            *(f"{cell:,}" if type(cell) is int else escape_control_characters(cell) for cell in row)
        )
    return result
