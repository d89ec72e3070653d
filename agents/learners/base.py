"""The base classes of learners, which estimate action values for many lanes at once."""

from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import Component, has_method
from agents.core.errors import AgentFault
from agents.core.state_table import StateTable
from agents.perception import Perception
from agents.steps import NONE, Space


class Learner(Component):
    """One object for each seat. Only `values` and `learn` are needed.

    Rows are numpy records with a `lane`. Lanes are independent: train each only on its own rows.
    """

    space: Space
    seeds: list[int]
    """By lane."""
    rngs: list[np.random.Generator]
    """By lane, seeded by the seed and the seat."""
    params: dict[str, Any]
    config: ActorConfig
    frozen: np.ndarray
    """By lane. `learn` and `adopt` are never given the rows of frozen lanes."""
    evaluating = False
    """True during an evaluation. State changes and random draws made then are discarded."""

    # The input format. With neither flag, `state` holds features.
    tabular = False
    """True if the learner only compares states for equality, so the game need not encode them."""
    uses_raw_observations = False
    """True if `state` should hold the observation's values, flattened and not rescaled."""

    def values(self, states: np.ndarray) -> np.ndarray:
        """Return [row, action]: the value of each `legal` action in each row's `state`."""
        raise NotImplementedError

    def learn(self, transitions: np.ndarray) -> None:
        """Learn from the steps that were just played."""
        raise NotImplementedError

    def select_actions(self, steps: np.ndarray) -> np.ndarray:
        """Return the action to train with in each step, in place of epsilon-greedy."""
        raise NotImplementedError

    def compute_targets(self, transitions: np.ndarray) -> np.ndarray:
        """Return each transition's TD target. By default, r + learner.discount * max Q(s', .)."""
        raise NotImplementedError

    def estimate_uncertainty(self, states: np.ndarray) -> np.ndarray:
        """Return the uncertainty of each of `states`, for methods with `requires_uncertainty`."""
        raise NotImplementedError

    def adopt(self, states: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        """Set Q(states[i], actions[i]) to values[i]."""
        raise NotImplementedError

    def approach(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        """Move Q(states[i], actions[i]) one learning step towards targets[i]."""
        values = np.asarray(self.values(states))[np.arange(len(states)), actions]
        self.adopt(states, actions, (values + targets) / 2)

    def replay(self, transitions: np.ndarray) -> None:
        """Learn from steps that another agent played. A lane may have many, in order."""
        self.learn(transitions)

    def played(self, steps: np.ndarray) -> None:
        """Observe each step's final `action`, after all of the tick's questions are answered."""

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        """Reset `lane` for `stage`. If `mind` is given, load it; it is a result of `mind()`."""
        raise NotImplementedError

    def mind(self, lane: int) -> bytes:
        """Return the serialized parameters of `lane`, for a mentor or for `minds.save`."""
        raise NotImplementedError


class StudentLearner(Learner):
    """The interface that `Student` calls: a built-in learner, or the adapter of a user's."""

    perception: Perception
    visit_counts: StateTable | None = None  # only if a method reads them
    watched_lanes: np.ndarray  # where a method reads `value`, `target` or `learned`

    is_sequential = False
    """True if `adopt` and `approach` take rows one after another, so that calls can be joined."""
    mind_format = ""
    """The name of the format of `mind`, which a game's `model` rows may support."""
    has_values = True

    @classmethod
    def implements(cls, method_name: str) -> bool:
        return has_method(cls, method_name)

    def observe(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        """`update` and then `fill_values`. A learner may do both in one compiled call."""
        self.update(transitions)
        self.fill_values(steps)

    def update(self, transitions: np.ndarray) -> None:
        """Learn where a lane is not frozen, and set `value`, `target` and `learned`."""

    def compute_targets(self, transitions: np.ndarray) -> np.ndarray:
        next_states = transitions.copy()
        for name in ("state", "senses", "legal"):
            next_states[name] = transitions[f"next_{name}"]
        is_continued = ~transitions["terminated"] & next_states["legal"].any(axis=1)
        values = np.where(next_states["legal"], self.values(next_states), -np.inf).max(axis=1)
        discounts = self.get_discounts(transitions["lane"])
        return transitions["reward"] + discounts * np.where(is_continued, values, 0)

    def get_discounts(self, lanes: np.ndarray) -> np.ndarray:
        settings = map(self.config.settings.__getitem__, lanes.tolist())
        return np.array([lane_settings["learner"]["discount"] for lane_settings in settings])

    def fill_values(self, steps: np.ndarray) -> None:
        """Set the `values` of steps that are about to be played. It may be called again."""
        steps["values"] = self.values(steps)

    def propose_actions(self, steps: np.ndarray) -> None:
        """Set each step's `proposal`, if the learner has its own training policy."""

    def value_questions(self, student: int, questions: np.ndarray) -> np.ndarray:
        """Return the `questions` that the learner can answer, with their `values` set."""
        questions["values"] = self.values(questions)
        return questions

    def value_evaluation_steps(self, steps: np.ndarray) -> np.ndarray:
        return self.values(steps)

    def select_learnable(self, rows: np.ndarray) -> np.ndarray:
        """Return the received `rows` whose action is in range and whose lane is not frozen."""
        return rows.compress((rows["action"] < self.space.actions) & ~self.frozen[rows["lane"]])

    def visits(self, states: np.ndarray) -> np.ndarray:
        """Return [row, action]: how often each action has been played in each of `states`."""
        if not (table := self.visit_counts):
            raise AgentFault("learner.visits needs `counts_visits = True` on the method's class")
        return table.records["visits"].take(table.find(states), 0)


def check_examples(
    caller: str, rows: np.ndarray, actions: Any, values: Any, space: Space, min_action: int
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `actions` and `values`, and return them as arrays with one item per row."""
    actions, values = np.asarray(actions), np.asarray(values, float)
    if {actions.shape, values.shape} - {rows.shape, ()} or actions.dtype.kind not in "iu":
        raise AgentFault(
            f"{caller} was given {actions.dtype} actions of shape {actions.shape} and values of "
            f"shape {values.shape}; expected an integer and a number for each of {len(rows)} rows"
        )
    actions, values = np.full(len(rows), actions, np.int64), np.full(len(rows), values)
    is_valid = (actions >= min_action) & (actions < space.actions)
    if not (is_valid := is_valid & (np.isfinite(values) | (actions == NONE))).all():
        raise AgentFault(
            f"{caller} was given the action {actions[~is_valid][0]} with the value "
            f"{values[~is_valid][0]}; expected {min_action} to {space.actions - 1}, "
            "and a finite value"
        )
    return actions, values
