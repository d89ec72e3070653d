"""A table of records by the coarse code of a state, for observations that seldom recur."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.core.state_table import StateTable
from agents.steps import make_record_dtype


class CoarseStateTable(StateTable):
    """`encode(rows)` returns [row, number]. Rows with equal numbers share a record."""

    def __init__(
        self, lanes: int, encode: Callable[[np.ndarray], np.ndarray], **fields: Any
    ) -> None:
        super().__init__(lanes, **fields)
        self._encode = encode

    def _find_entries(self, states: np.ndarray, inserts: bool) -> np.ndarray:
        codes = self._encode(states)
        dtype = make_record_dtype({"lane": "i4", "state": ("f8", codes.shape[1:])})
        rows = np.empty(len(states), dtype)
        rows["lane"], rows["state"] = states["lane"], codes
        return super()._find_entries(rows, inserts)
