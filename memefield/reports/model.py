"""The tables and sections of a report, independent of the output format."""

from collections.abc import Collection, Mapping, Sequence
from math import isclose, isnan
from typing import Any, NamedTuple

import polars as pl

from memefield.analysis.statistics import Estimate
from memefield.reports.charts.chart import Chart, get_estimate_columns
from memefield.reports.claims import Claim

type Cell = str | float | Estimate | None
type Row = dict[str, Cell]


class Table(NamedTuple):
    name: str  # the file stem, so it must not contain user input
    caption: str
    rows: Sequence[Mapping[str, Cell]]
    is_collapsed: bool = False  # a reference table, which the page shows collapsed
    csv_only_columns: Collection[str] = ()  # columns omitted from the page and the terminal

    def get_visible_rows(self) -> list[Row]:
        """Return `rows` without the `csv_only_columns`."""
        return [
            {name: cell for name, cell in row.items() if name not in self.csv_only_columns}
            for row in self.rows
        ]

    def to_dataframe(self) -> pl.DataFrame:
        """Return the CSV data, with mean, low and high columns for each `Estimate` column."""
        columns: dict[str, list[Any]] = {}
        for name in self.rows[0]:
            cells = [row[name] for row in self.rows]
            if any(isinstance(cell, Estimate) for cell in cells):
                for index, heading in enumerate(get_estimate_columns(name)):
                    columns[heading] = [
                        cell[index] if isinstance(cell, Estimate) else None for cell in cells
                    ]
            else:
                columns[name] = cells
        return pl.DataFrame(columns, strict=False)


class Section(NamedTuple):
    title: str
    text: str
    items: Sequence[Table | Chart]
    claims: Sequence[Claim] = ()


class StudyContent(NamedTuple):
    """The study-specific part of a report, which precedes the common sections."""

    headline: Table
    sections: list[Section]
    terms: Mapping[str, str]  # entries for `Glossary`
    excluded_labels: Collection[str] = ()  # conditions omitted from the common sections


def format_interval_suffix(rows: Sequence[Mapping[str, Cell]]) -> str:
    """Return a caption's ", with its interval" if any of `rows` shows one, else ""."""
    has_interval = any(format_cell(cell)[1] for row in rows for cell in row.values())
    return ", with its interval" if has_interval else ""


def format_cell(cell: Cell) -> tuple[str, str]:
    """Return the value of `cell` and its interval as text. The interval may be ""."""
    if isinstance(cell, str):
        return cell, ""
    if isinstance(cell, bool):
        return str(cell).lower(), ""
    value = cell.mean if isinstance(cell, Estimate) else cell
    if value is None or isnan(value):
        return "-", ""
    if not isinstance(cell, Estimate):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}", ""
    magnitude = max(abs(number) for number in cell if not isnan(number))
    format_spec = (
        ",.0f" if magnitude >= 200 or not magnitude else ".1f" if magnitude >= 1 else ".2g"
    )
    format_spec = f"z{format_spec}"  # no -0.0
    has_width = cell.low < cell.high and not isclose(cell.low, cell.high)  # beyond rounding errors
    interval = f"{cell.low:{format_spec}} to {cell.high:{format_spec}}" if has_width else ""
    return f"{value:{format_spec}}", interval
