"""Attack avoidance's steps and rows as views."""

from typing import Any

import numpy as np

from agents.attack.curriculum import filter_questions
from agents.attack.perception import encode_states
from agents.custom.view_builders import (
    StudentViewBuilder,
    ViewBuilder,
    create_views,
    make_view_dtype,
    repeat_last_views,
)
from world.attack.rows import (
    ATTACKER_ACTIONS,
    ATTACKER_OBSERVE,
    CELLS,
    EVENTS,
    MAX_ATTACKERS,
    POINTS_HIGH,
    POINTS_WIDE,
)

_OUTCOMES = np.array(EVENTS)
_COORDINATE_RANGES = {"learner_x": CELLS, "learner_y": CELLS, "x": POINTS_WIDE, "y": POINTS_HIGH}


class LearnerViews(StudentViewBuilder):
    """A curriculum's mentor is shown only some attackers, and a trained teacher all of them."""

    def list_sensed_fields(self) -> dict[str, Any]:
        self._is_taught = self.config.mask_mind_use("teacher")
        return {"x": "i8", "y": "i8", "attackers": ("i8", (MAX_ATTACKERS, 2))}

    def list_view_fields(self) -> dict[str, Any]:
        return {"outcome": "U9", "done": "?", "stage": "i8"} | self.list_sensed_fields()

    def _build_sensed_views(self, dtype: np.dtype, steps: np.ndarray, *copied: str) -> np.ndarray:
        counts = self.perception.attacker_counts[steps["lane"], steps["stage"]]
        if dtype is not self.view_dtype:
            # A mentor's question does not say how many attackers it shows; the rest are zeros.
            numbers = steps["attackers"].any(axis=2) * np.arange(1, MAX_ATTACKERS + 1)
            counts = np.where(self._is_taught[steps["lane"]], counts, numbers.max(axis=1))
            encode_states(steps, counts, self.perception.encodings)
        views = create_views(dtype, steps, "legal", "state", "x", "y", "attackers", *copied)
        views["attackers"][np.arange(MAX_ATTACKERS) >= counts[:, None]] = -1
        return views

    def build_views(self, rows: np.ndarray, last_views: Any) -> tuple[np.ndarray, np.ndarray]:
        views = self._build_sensed_views(self.view_dtype, rows, "stage")
        views["outcome"] = np.where(rows["first"], "first", _OUTCOMES[rows["event"]])
        views["done"] = rows["terminated"]
        repeat_last_views(views, last_views)
        return views, rows["reward"]

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        if self._is_taught[steps["lane"]].any():
            return super().encode_questions(steps)
        return filter_questions(steps, self.perception)


class AttackerViews(ViewBuilder):
    view_dtype = make_view_dtype(
        ATTACKER_ACTIONS,
        len(_COORDINATE_RANGES),
        outcome="U9",
        done="?",
        stage="i8",
        **dict.fromkeys(_COORDINATE_RANGES, "i8"),
    )
    row_dtype, has_rewards = ATTACKER_OBSERVE, False

    def build_views(self, rows: np.ndarray, last_views: Any) -> tuple[np.ndarray, np.ndarray]:
        views = create_views(self.view_dtype, rows, "stage", *_COORDINATE_RANGES)
        views["legal"], views["outcome"] = True, "moving"
        scaled = [rows[name] / (size - 1) for name, size in _COORDINATE_RANGES.items()]
        views["state"] = np.column_stack(scaled)
        return views, np.zeros(len(rows))

    def count_episodes(self, views: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """An episode is a batch."""
        batch_ticks = [
            settings["samples"] // settings["boards"] for settings in self.config.settings
        ]
        return lanes["moves"] // np.take(batch_ticks, views["lane"])
