"""The minefield's steps and rows as views."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.errors import AgentFault
from agents.custom.view_builders import (
    StudentViewBuilder,
    ViewBuilder,
    create_views,
    make_view_dtype,
    repeat_last_views,
)
from agents.minefield.sonar import compute_sonar_states
from broker.message import create_empty_rows
from world.minefield.rows import (
    ACTIONS,
    EVENTS,
    FIRST,
    MOVING,
    PREDATOR,
    PREDATOR_OBSERVE,
    PREDATOR_STATE,
    RAYS,
)
from world.minefield.rules import SONAR_MAX

_ACTION_BITS = 1 << np.arange(ACTIONS)
_OUTCOMES = np.array(EVENTS)
_SONARS = ("mines", "navigators", "predators")
_POSITION = ("stage", "episode", "x", "y", "heading")
_PREDATOR_VIEW = make_view_dtype(
    ACTIONS, PREDATOR_STATE, outcome="U9", done="?", navigators=("f8", RAYS), bearing="i8"
)
_OPPONENT_VIEW = np.dtype([*_PREDATOR_VIEW.descr, ("opponent", "U12")])


class NavigatorViews(StudentViewBuilder):
    def list_sensed_fields(self) -> dict[str, Any]:
        return dict.fromkeys(_SONARS, ("f8", RAYS)) | {"bearing": "i8"}

    def list_view_fields(self) -> dict[str, Any]:
        navigators = self.config.list_seats("navigator")
        nearby = [(seat, "i2", 3) for seat in navigators + self.config.list_seats("predator")]
        self._predator_seats = np.array(self.config.list_seats("predator"), str)
        self._navigator_count, self._tank_count = len(navigators), len(nearby)
        fields = {"outcome": "U9", "done": "?", **self.list_sensed_fields()}
        return fields | dict.fromkeys(_POSITION, "i8") | {"nearby": np.dtype(nearby)}

    def _build_sensed_views(self, dtype: np.dtype, steps: np.ndarray, *copied: str) -> np.ndarray:
        return _decode_sonars(
            create_views(dtype, steps, "legal", *copied), steps["senses"], _SONARS
        )

    def build_views(self, rows: np.ndarray, last_views: Any) -> tuple[np.ndarray, np.ndarray]:
        views, poses = (
            self._build_sensed_views(self.view_dtype, rows, *_POSITION),
            self.perception.nearby,
        )
        views["outcome"], views["done"] = _OUTCOMES[rows["event"]], rows["event"] > MOVING
        # [lane, is final, tank, x | y | heading]
        shape = len(self.config.seeds), 2, self._tank_count, 3
        nearby = np.full(shape, -1, "i2")
        tanks = poses["index"] + self._navigator_count * (poses["role"] == PREDATOR)
        for axis, name in enumerate(("x", "y", "heading")):
            nearby[poses["lane"], np.sign(poses["final"]), tanks, axis] = poses[name]
        views["nearby"] = np.frombuffer(
            nearby[rows["lane"], 1 * views["done"]], self.view_dtype["nearby"]
        )
        return views, rows["reward"]

    def build_opponent_views(self, rows: np.ndarray) -> np.ndarray:
        """Return the views of any rows with a predator's `legal`, `senses` and index `opponent`."""
        views = build_predator_views(rows, _OPPONENT_VIEW)
        views["opponent"] = self._predator_seats[rows["opponent"]]
        return views


class PredatorViews(ViewBuilder):
    view_dtype, row_dtype = _PREDATOR_VIEW, PREDATOR_OBSERVE
    bridges_gaps = True  # a predator does not act in the tick in which the last navigator finishes

    def __init__(self, config: ActorConfig) -> None:
        super().__init__(config)
        if any(settings["grants"]["model"] for settings in config.settings):
            raise AgentFault(
                'only a built-in predator has a network to send as the "true" model; have '
                "navigators learn one from its demonstrations, as in --set "
                "prediction.candidates=[0.5]"
            )
        build_predator_views(create_empty_rows(PREDATOR_OBSERVE))  # loads its kernel

    def build_views(self, rows: np.ndarray, last_views: Any) -> tuple[np.ndarray, np.ndarray]:
        """An episode's first row also ends the episode before."""
        rows = rows.repeat(1 + (rows["event"] == FIRST))
        views, first_indices = build_predator_views(rows), np.flatnonzero(rows["event"] == FIRST)
        views["outcome"][first_indices] = np.resize(["over", "first"], len(first_indices))
        views["done"][first_indices[::2]] = True
        repeat_last_views(views, last_views)
        return views, rows["captures"]


def build_predator_views(rows: np.ndarray, dtype: np.dtype = _PREDATOR_VIEW) -> np.ndarray:
    """Return the views of any rows with a predator's `legal` and `senses`."""
    views = _decode_sonars(create_views(dtype, rows), rows["senses"], ("navigators",))
    views["outcome"], views["legal"] = "moving", rows["legal"][:, None] & _ACTION_BITS
    return views


def _decode_sonars(views: np.ndarray, senses: np.ndarray, sonars: Sequence[str]) -> np.ndarray:
    for index, name in enumerate(sonars):
        views[name] = senses[:, index * RAYS : (index + 1) * RAYS] / SONAR_MAX
    views["bearing"], views["state"] = senses[:, -1], compute_sonar_states(senses) / SONAR_MAX
    return views
