"""A benchmark's results as a plain table, which also reads as Markdown."""

from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version

Cell = str | int | float | None


@dataclass
class ResultTable:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Cell, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_row(self, *cells: Cell) -> None:
        self.rows.append(cells)

    def check_peer(self, package: str) -> bool:
        """Return whether `package` is installed, and add a note with its version or its absence."""
        try:
            self.notes.append(f"{package} is version {version(package)}.")
        except PackageNotFoundError:
            self.notes.append(f"Skipped {package}: it is not installed. The bench extra has it.")
            return False
        return True

    def __str__(self) -> str:
        if not self.rows:
            return "\n".join([self.title, "", *self.notes])
        text_rows = [self.columns, *(tuple(map(_format_cell, row)) for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
        text_rows.insert(1, tuple("-" * width for width in widths))
        justifiers = [str.ljust if isinstance(cell, str) else str.rjust for cell in self.rows[0]]
        lines = (
            " | ".join(
                justify(text, width)
                for justify, text, width in zip(justifiers, row, widths, strict=True)
            )
            for row in text_rows
        )
        return "\n".join([self.title, "", *(f"| {line} |" for line in lines), "", *self.notes])


def _format_cell(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or "-"
    return f"{cell:,.0f}" if isinstance(cell, int) or cell >= 99.95 else f"{cell:#.3g}"
