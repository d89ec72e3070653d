"""Heat maps of the share of advice that each teacher delivered to each student."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from memefield.reports.charts.chart import Canvas, Chart, shorten_text
from world.games import get_role, get_seat_index


@dataclass
class MatrixChart(Chart):
    counts: Mapping[str, Mapping[tuple[str, str], float]]  # by label, then teacher and student
    max_panels: int = 12  # further labels appear only in the CSV file

    def draw(self, canvas: Canvas) -> None:
        shares_by_label = {
            label: self._compute_shares(label) for label in list(self.counts)[: self.max_panels]
        }
        max_share = max(max(shares.values()) for shares in shares_by_label.values())
        panels = canvas.add_axes_grid(
            len(shares_by_label), 4, 2.1 if canvas.is_narrow and len(shares_by_label) > 1 else 2.7
        )
        for (label, shares), axes in zip(shares_by_label.items(), panels, strict=True):
            teachers, students = (
                sorted(set(seats), key=lambda seat: (len(seat), seat))
                for seats in zip(*shares, strict=True)
            )
            cells = np.array(
                [
                    [shares.get((teacher, student), 0.0) for student in students]
                    for teacher in teachers
                ]
            )
            axes.pcolormesh(cells, cmap="Blues", vmin=0, vmax=max_share, edgecolors="w", lw=0.5)
            for set_ticks, seats in ((axes.set_xticks, students), (axes.set_yticks, teachers)):
                step, roles = len(seats) // 9 + 1, {get_role(seat) for seat in seats}
                names = [str(get_seat_index(seat)) if len(roles) == 1 else seat for seat in seats]
                set_ticks(np.arange(0, len(seats), step) + 0.5, names[::step])
            for (row, column), share in np.ndenumerate(cells if cells.size <= 36 else []):
                colour, text = "w" if share > 0.6 * max_share else "k", f"{share:.0f}" * bool(share)
                axes.text(column + 0.5, row + 0.5, text, c=colour, ha="center", va="center")
            axes.set_title(shorten_text(label, 17 if canvas.is_narrow else 24), size=9)
            axes.set(
                xlabel=_format_axis_label("student", students),
                ylabel=_format_axis_label("teacher", teachers),
            )
            axes.set_box_aspect(1)
            axes.invert_yaxis()

    def to_dataframe(self) -> pl.DataFrame:
        rows = [
            (label, *pair, self.counts[label][pair], share)
            for label in self.counts
            for pair, share in self._compute_shares(label).items()
        ]
        columns = ["condition", "teacher", "student", "rows, mean of seeds", "share, %"]
        return pl.DataFrame(rows, columns, orient="row")

    def _compute_shares(self, label: str) -> dict[tuple[str, str], float]:
        total = sum(self.counts[label].values())
        return {pair: 100 * rows / total for pair, rows in self.counts[label].items()}


def _format_axis_label(heading: str, seats: list[str]) -> str:
    roles = {get_role(seat) for seat in seats}
    return f"{heading}: {roles.pop()}" if len(roles) == 1 else heading
