"""A transfer method, the lanes that use it, and the hooks that the advising loop calls."""

from collections.abc import Collection

import numpy as np

from agents.transfer.base import Method

STUDENT_HOOKS = frozenset(
    ("hear", "take_stale", "share", "ask", "reuse_advice", "talk", "decide", "played")
)


class MethodBinding:
    def __init__(self, method: Method, lanes: np.ndarray, hooks: Collection[str]) -> None:
        """`lanes` is a mask. Keep the `hooks` that `method` overrides, plus `answer` and `hear`."""
        self.method, self.lanes, self._has_all_lanes = method, lanes, bool(lanes.all())
        self.hooks = {
            hook for hook in hooks if hook in ("answer", "hear") or method.implements(hook)
        }
        # A condition's lanes are adjacent, and rows come in lane order, so a slice often suffices.
        edges = np.flatnonzero(np.diff(lanes, prepend=False, append=False))
        self._lane_range = edges if len(edges) == 2 else None

    def find_indices(self, rows: np.ndarray) -> np.ndarray | slice:
        if self._has_all_lanes:
            return slice(None)
        if self._lane_range is None:
            return self.lanes.take(rows["lane"]).nonzero()[0]
        return slice(*rows["lane"].searchsorted(self._lane_range).tolist())

    def select(self, rows: np.ndarray) -> np.ndarray:
        """Return the `rows` in `self.lanes`. This may be a copy, so `write_back` any change."""
        if self._has_all_lanes:
            return rows
        indices = self.find_indices(rows)
        return rows[indices] if isinstance(indices, slice) else rows.take(indices, 0)

    def write_back(self, rows: np.ndarray, selected: np.ndarray) -> None:
        if self._lane_range is None:
            rows.put(self.find_indices(rows), selected)  # type: ignore[arg-type]
