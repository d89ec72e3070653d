"""Buffers a seat's logged measures by episode, and records which `params` its code has read."""

from collections import defaultdict
from typing import Any

import numpy as np

from world.protocol.measures import EVALUATION_MEASURES, MAX_NAME_LENGTH, MEASURE

ADVICE_COUNTS = ("advice_asked", "advice_received", "advice_followed", "advice_reused")
PREDICTION_ACCURACY = "prediction_accuracy"


class MeasureBuffer:
    def __init__(self, lane_count: int) -> None:
        # An actor replaces this with its own record of the lanes, which it keeps up to date.
        self.lanes: Any = np.zeros(lane_count, [("stage", "i8"), ("episode", "i8")])
        self.params_read: set[str] = set()
        self.rows: defaultdict[str, bytearray] = defaultdict(bytearray)  # MEASURE rows, by name

    def log(self, lanes: Any, name: str, values: Any) -> None:
        """Record a value for each of `lanes`, under the episode that the lane is playing."""
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise ValueError(
                f"log needs a name of up to {MAX_NAME_LENGTH} letters, not {name!r:.80}"
            )
        if name in (*ADVICE_COUNTS, PREDICTION_ACCURACY, *EVALUATION_MEASURES.values()):
            raise ValueError(f"Memefield logs {name} itself; call yours something else")
        rows, records = np.empty(np.size(lanes), MEASURE), self.lanes[lanes]
        rows["lane"], rows["stage"], rows["episode"] = lanes, records["stage"], records["episode"]
        rows["value"] = np.asarray(values, float)
        self.rows[name] += rows.tobytes()

    def drain(self) -> dict[str, bytes]:
        rows, self.rows = self.rows, defaultdict(bytearray)
        return {name: bytes(data) for name, data in rows.items()}
