"""The interface between a student and its game: converts the game's rows to steps, and back."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np

from agents.actor import ActorConfig
from agents.core import action_selection
from agents.core.component import Component, create_component
from agents.core.state_table import StateTable
from agents.steps import Space, copy_elements, make_step_dtype
from broker.jit.decorators import kernel
from broker.message import ACT, Message, allocate_rows, row_type
from world.games import get_game_spec


class Perception(Component):
    """A game's subclass sets `space`, and defines `read` and `perceive`. The rest has defaults."""

    config: ActorConfig
    lanes: np.ndarray  # the student's record of each lane, which has its `stage`
    needs_features: bool  # if not, the learner tells states apart by their bytes, or decodes them

    space: Space
    fields: ClassVar[dict[str, Any]] = {}  # game-specific fields of a step
    question_kind = "ask"  # the name of the standard question, which has `legal` and `senses`
    breaks_ties_at_random = True
    bridges_gaps = False  # form a transition even if a paced clock skipped ticks between steps

    def __init__(self) -> None:
        self.step_type = make_step_dtype(self.space, **self.fields)
        legal = ("u1", (-(-self.space.actions // 8),))
        self.question_row = row_type(legal=legal, senses=self.step_type["senses"])

    def read(self, messages: Sequence[Message]) -> np.ndarray:
        """Return the world's messages as new rows of `step_type`, filled in as far as `reward`.

        An episode's last state has a row too, before the next one's first.
        """
        raise NotImplementedError

    def perceive(self, states: np.ndarray) -> None:
        """Fill in each row's `state` from its `senses`."""
        raise NotImplementedError

    def decode_observations(self, senses: np.ndarray) -> np.ndarray:
        """Return [row, number]: the observations in `senses`, flattened and not rescaled."""
        return senses.astype(np.float32)

    def get_observation_bounds(self) -> tuple[Any, Any]:
        """Return the lowest and the highest of each number from `decode_observations`."""
        return 0.0, 255.0

    def create_visit_table(self, is_tabular: bool, **fields: Any) -> StateTable:
        """Return a table with a record of `fields` for each state that counts as one in visits."""
        return StateTable(len(self.lanes), **fields)

    def export_mind(self, lane: int, learner_mind: bytes) -> bytes:
        """Return the mind to save: `learner_mind`, with what is needed to compute its inputs."""
        return learner_mind

    def import_mind(self, lane: int, mind: bytes) -> bytes:
        """Compute the inputs of `lane` as for the saved `mind`, and return the learner's part."""
        return mind

    def count_features(self, lane: int, stage: int) -> int:
        """Return how many of a state's features are in use."""
        return self.space.features

    def record_tick(self, steps: np.ndarray, transitions: np.ndarray) -> None:
        """Count a tick of training, in a game whose rows do not give the episode."""

    def choose_actions(self, steps: np.ndarray) -> None:
        if self.breaks_ties_at_random:
            action_selection.choose_actions(steps)
        else:
            action_selection.choose_actions_with_one_draw(steps)

    def find_best_actions(self, steps: np.ndarray, purpose: int) -> np.ndarray:
        actions = np.empty(len(steps), np.int64)
        action_selection.find_best_actions(steps, purpose, self.breaks_ties_at_random, actions)
        return actions

    def encode_training_acts(self, steps: np.ndarray) -> np.ndarray:
        return encode_acts(steps)

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        """Return the kind and the rows that ask about `steps`."""
        rows = allocate_rows(len(steps), self.question_row)
        _write_questions(steps, rows)
        return self.question_kind, rows

    def decode_questions(self, message: Message) -> np.ndarray | None:
        """Return the steps that `message` asks about, if it is a question."""
        if message.kind != self.question_kind:
            return None
        rows = message.rows(self.question_row)
        steps = allocate_rows(len(rows), self.step_type)
        _read_questions(rows, steps)
        self.perceive(steps)
        return steps

    def states(self, rows: np.ndarray, senses: str = "senses") -> np.ndarray:
        """Return steps for any rows with a field of senses. Every action counts as legal."""
        steps = allocate_rows(len(rows), self.step_type)
        steps["lane"], steps["board"], steps["senses"] = rows["lane"], rows["board"], rows[senses]
        steps["legal"] = True
        self.perceive(steps)
        return steps


def create_perception(config: ActorConfig, lanes: np.ndarray, needs_features: bool) -> Perception:
    cls = resolve_name(get_game_spec(config.game).perception)
    return create_component(cls, config=config, lanes=lanes, needs_features=needs_features)


def encode_acts(steps: np.ndarray) -> np.ndarray:
    acts = allocate_rows(len(steps), ACT)
    _write_acts(steps, acts)
    return acts


def encode_actions(rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
    acts = allocate_rows(len(rows), ACT)
    acts["lane"], acts["board"], acts["action"] = rows["lane"], rows["board"], actions
    return acts


@kernel
def _write_acts(steps: np.ndarray, acts: np.ndarray) -> None:
    for index, step in enumerate(steps):
        act = acts[index]
        act.lane, act.board, act.action = step.lane, step.board, step.action


@kernel
def _write_questions(steps: np.ndarray, rows: np.ndarray) -> None:
    for index, step in enumerate(steps):
        row = rows[index]
        row.lane, row.board = step.lane, step.board
        copy_elements(step.senses, row.senses)
        for action in range(len(step.legal)):
            row.legal[action // 8] |= step.legal[action] << action % 8


@kernel
def _read_questions(rows: np.ndarray, steps: np.ndarray) -> None:
    for index, row in enumerate(rows):
        step = steps[index]
        step.lane, step.board = row.lane, row.board
        copy_elements(row.senses, step.senses)
        for action in range(len(step.legal)):
            step.legal[action] = row.legal[action // 8] >> action % 8 & 1
