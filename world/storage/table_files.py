"""Tables on disk: Parquet, and CSV that a spreadsheet opens as data, never as formulas."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import polars.selectors as cs

from broker.errors import BadInput
from broker.filesystem.storage import replace_atomically
from broker.version import FORMAT, RELEASE

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def scan_table(path: Path) -> pl.LazyFrame:
    """Return the table in `path`. polars would read a path as a pattern or a URL, in UTF-8."""
    try:
        with path.open("rb") as file:  # polars duplicates the descriptor
            table = pl.scan_parquet(file)
        table.collect_schema()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}") from None
    except pl.exceptions.PolarsError as error:
        raise BadInput(f"{path} is damaged: {error}") from None
    return table


def write_table(path: Path, table: pl.LazyFrame) -> None:
    with _open_sink(path) as sink:
        table.sink_parquet(sink, metadata={"format": str(FORMAT), "release": RELEASE})


def write_csv(frame: pl.DataFrame | pl.LazyFrame, path: Path) -> None:
    """Stream a table to `path`. Text that a spreadsheet would run gets an apostrophe before it."""
    text = cs.string() | cs.categorical() | cs.enum()
    table = frame.lazy().with_columns(text.cast(pl.String).str.replace(_FORMULA, "'$1"))
    with _open_sink(path) as sink:
        table.rename(lambda name: re.sub(_FORMULA, r"'\1", name)).sink_csv(sink)


class _Sink:
    """A file for polars that keeps a write's OSError, of which polars passes on only the text."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise

    def flush(self) -> None:
        """Closing the file flushes it."""


@contextmanager
def _open_sink(path: Path) -> Iterator[Any]:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        sink = _Sink(file)
        try:
            yield sink
        finally:
            if sink.error:
                raise sink.error from None
