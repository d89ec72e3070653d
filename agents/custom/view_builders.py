"""Builds the views that a custom Agent receives from a role's rows. Each role has a builder."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.perception import Perception, create_perception
from agents.steps import NONE
from broker.message import Message
from world.games import get_game_spec

_OUTCOMES = ("terminated", "truncated", "first")


def make_view_dtype(action_count: int, feature_count: int, **fields: Any) -> np.dtype:
    """Return a dtype with the fields of every view, and a role's own `fields`."""
    head = {"lane": "i8", "board": "i8", "legal": ("?", (action_count,)), "advice": "i8"}
    tail = {"evaluating": "?", "state": ("f4", (feature_count,))}
    return np.dtype([*(head | fields | tail).items()])


def create_views(dtype: np.dtype, rows: np.ndarray, *copied: str) -> np.ndarray:
    """Return a view for each row, with its lane, its board and the `copied` fields."""
    views = np.zeros(len(rows), dtype)
    views["advice"] = NONE
    for name in ("lane", "board", *copied):
        views[name] = rows[name]
    return views


def repeat_last_views(views: np.ndarray, last_views: np.ndarray) -> None:
    """Fill the done `views` from `last_views`, for a role that gets no terminal observation."""
    ends = views[views["done"]]
    repeated = last_views[ends["lane"], ends["board"]]
    for name in ("lane", "board", "outcome", "done"):
        repeated[name] = ends[name]
    views[views["done"]] = repeated


class ViewBuilder:
    view_dtype: np.dtype
    row_dtype: np.dtype  # of a pursuer's `observe` message
    has_rewards = True
    bridges_gaps = False  # if not, a gap means that a paced clock has skipped this seat

    def __init__(self, config: ActorConfig) -> None:
        self.config = config

    def read(self, messages: Sequence[Message]) -> np.ndarray:
        return messages[-1].rows(self.row_dtype)

    def build_views(self, rows: np.ndarray, last_views: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the views of a round's `rows`, and the reward that led to each.

        An episode's last view comes before the next one's first, whose outcome is "first".
        `last_views[lane, board]` is the view that was last acted on.
        """
        raise NotImplementedError

    def count_episodes(self, views: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """Return the episode index of each of `views`, from `lanes`' `moves` and `episode`."""
        return lanes["episode"] + ((views["outcome"] == "first") & (lanes["moves"] > 0))


class StudentViewBuilder(ViewBuilder):
    """The views of a student or a mentor in any game, made from the game's steps."""

    def __init__(self, config: ActorConfig, perception: Perception | None = None) -> None:
        super().__init__(config)
        lanes = np.zeros(len(config.seeds), [("stage", "i8")])
        self.perception: Any = perception or create_perception(config, lanes, True)
        sizes = self.perception.space.actions, self.perception.space.features
        self.view_dtype = make_view_dtype(*sizes, **self.list_view_fields())
        self._question_dtype = make_view_dtype(*sizes, student="U16", **self.list_sensed_fields())

    def list_sensed_fields(self) -> dict[str, Any]:
        """Return the fields that a question carries, which `_build_sensed_views` fills in."""
        return {"senses": self.perception.step_type["senses"]}

    def list_view_fields(self) -> dict[str, Any]:
        fields = {"outcome": "U10", "done": "?", "stage": "i8", "episode": "i8"}
        return fields | self.list_sensed_fields()

    def _build_sensed_views(self, dtype: np.dtype, steps: np.ndarray, *copied: str) -> np.ndarray:
        return create_views(dtype, steps, "legal", "senses", "state", *copied)

    def read(self, messages: Sequence[Message]) -> np.ndarray:
        return self.perception.read(messages)

    def build_views(self, rows: np.ndarray, last_views: Any) -> tuple[np.ndarray, np.ndarray]:
        views = self._build_sensed_views(self.view_dtype, rows, "stage", "episode")
        views["done"] = rows["terminated"] | rows["truncated"]
        cases = [rows["success"] & views["done"], *(rows[name] for name in _OUTCOMES)]
        views["outcome"] = np.select(cases, ["success", *_OUTCOMES], "moving")
        return views, rows["reward"]

    def build_question_views(self, questions: np.ndarray, student: str) -> np.ndarray:
        views = self._build_sensed_views(self._question_dtype, questions)
        views["student"] = student
        return views

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        return self.perception.encode_questions(steps)


def create_view_builder(config: ActorConfig, *perception: Perception) -> Any:
    """A student's builder shares its `perception`, if one is given."""
    return resolve_name(get_game_spec(config.game).get_role_spec(config.role).views)(
        config, *perception
    )
