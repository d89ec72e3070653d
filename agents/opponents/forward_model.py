"""A game's interface for prediction: find nearby opponents, and simulate each move.

A move is the student's, and an action is the opponent's.
"""

from typing import Any, Protocol

import numpy as np

from agents.steps import Space, make_record_dtype

NO_ANSWER = 255  # the move is illegal, or ends on an opponent
# The visible effect of an opponent's action, its `signature`, after the student played `move`.
OBSERVED_ACTION = make_record_dtype(
    dict.fromkeys(("lane", "stage", "episode", "opponent", "move", "signature"), "i4")
)


def make_case_dtype(move_count: int, opponent_space: Space) -> np.dtype:
    """A case is one nearby opponent, with what it would observe after each of a student's moves."""
    fields = {
        **dict.fromkeys(("lane", "opponent"), "i4"),
        "legal": "i4",  # its actions, as a bit mask
        "model": "i4",  # the index of the model that predicts it, or NONE
        "signatures": ("u1", (opponent_space.actions,)),
        "is_possible": ("?", (move_count,)),
        "capturing_actions": ("i1", (move_count,)),  # NONE where no action would capture
        "situations": ("i8", (move_count,)),  # a nonzero key of all that its action depends on
        "senses": ("u1", (move_count, opponent_space.senses)),
        "states": ("u1", (move_count, opponent_space.features)),
        "answers": ("u1", (move_count,)),  # its action, NO_ANSWER, or its action count for any
    }
    return make_record_dtype(fields)


def make_opponent_step_dtype(opponent_space: Space) -> np.dtype:
    """An opponent step is what a nearby opponent observed, and the action that it then played."""
    fields = {
        **dict.fromkeys(("lane", "board", "opponent", "legal", "action"), "i8"),
        "senses": ("u1", (opponent_space.senses,)),
        "state": ("u1", (opponent_space.features,)),
    }
    return make_record_dtype(fields)


class OpponentObserver(Protocol):
    def list_opponent_steps(self, tick: int) -> np.ndarray:
        """Return the opponent steps of the previous tick. Call it in each tick of training."""


class ForwardModel(Protocol):
    opponent_space: Space
    tie_order: np.ndarray  # the opponent's actions, in the order that breaks its ties
    opponents: list[str]  # their seats
    model_sources: list[list[str]]  # [lane][opponent]: who sends its model and demonstrations
    meets_opponents: np.ndarray  # by lane

    def find_threats(self, steps: np.ndarray, first_episodes: np.ndarray) -> np.ndarray:
        """Return `opponent` rows for the steps with one nearby, from `first_episodes[lane]` on."""

    def simulate_moves(self, threats: np.ndarray) -> np.ndarray:
        """Return a case for each opponent in `threats`, which may be another student's."""

    def look_ahead(self, steps: np.ndarray, lane_models: Any, predictors: np.ndarray) -> None:
        """Set each allowed move's `trust`, by a search of depth `predictors[lane].lookahead`."""

    def list_observed_actions(self) -> np.ndarray:
        """Return OBSERVED_ACTION rows for the previous tick."""

    def create_observer(self) -> OpponentObserver: ...

    def build_policy_model(self, policy: str) -> np.ndarray:
        """Return the FALCON categories of a scripted `policy`."""

    def compute_states(self, senses: np.ndarray) -> np.ndarray:
        """Return an opponent's states [row, feature] from its `senses[row, byte]`."""
