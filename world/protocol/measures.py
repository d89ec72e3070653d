"""Validates and buffers measures by episode: evaluations, advice counts and values that users log.

They are not part of the game. An actor sends its measures in the body of a reply, at no cost.
"""

from typing import Any

import numpy as np

from broker.errors import SeatFault

# The rows that an actor sends under each name, and those of the spool.
MEASURE = np.dtype([("lane", "<u2"), ("stage", "u1"), ("episode", "<u4"), ("value", "<f8")])
STORED_MEASURE = np.dtype([*MEASURE.descr[:-1], ("seat", "<u2"), ("name", "<u2"), ("value", "<f8")])
EVALUATION_MEASURES = {"success": "evaluation_success", "return": "evaluation_return"}
SCORE_NAMES = (
    "success_rate",
    "early_success_rate",
    "mean_return",
    "evaluation_area",
    "evaluation_final",
)
MAX_NAMES, MAX_NAME_LENGTH = 256, 64


class Measures:
    def __init__(self, seats: list[str], lane_count: int) -> None:
        self.names: list[str] = []
        self._seats, self._lane_count = seats, lane_count
        self._rows = bytearray()

    def add(self, seat: str, name: str, rows: np.ndarray) -> None:
        if name not in self.names:
            if len(self.names) == MAX_NAMES:
                raise SeatFault(seat, f"logged under more than {MAX_NAMES} names")
            self.names.append(name)
        stored_rows = np.empty(len(rows), STORED_MEASURE)
        stored_rows[[*MEASURE.names]] = rows  # type: ignore[misc]
        stored_rows["seat"], stored_rows["name"] = self._seats.index(seat), self.names.index(name)
        self._rows += stored_rows.tobytes()

    def record_reply(self, seat: str, body: Any) -> None:
        """Validate and add the `measures` in the `body` of a reply, if it has any."""
        measures = body.get("measures") if isinstance(body, dict) else None
        for name, payload in measures.items() if isinstance(measures, dict) else ():
            is_valid_name = isinstance(name, str) and len(name) <= MAX_NAME_LENGTH
            has_whole_rows = isinstance(payload, bytes) and not len(payload) % MEASURE.itemsize
            if not (is_valid_name and has_whole_rows) or name in EVALUATION_MEASURES.values():
                raise SeatFault(
                    seat,
                    "sent invalid measures; expected rows of "
                    f"{MEASURE.itemsize} bytes, under an unreserved name of at most "
                    f"{MAX_NAME_LENGTH} characters",
                )
            rows = np.frombuffer(payload, MEASURE)
            if rows["lane"].max(initial=0) >= self._lane_count:
                raise SeatFault(
                    seat,
                    f"sent measures of a lane that the run does not have: {rows['lane'].max()}; "
                    f"expected less than {self._lane_count}",
                )
            self.add(seat, name, rows)

    def drain_rows(self) -> bytes:
        """Return and clear the buffered rows, as bytes of STORED_MEASURE."""
        rows, self._rows = bytes(self._rows), bytearray()
        return rows
