"""Adapts the user's Learner to the StudentLearner interface."""

from typing import Any

import numpy as np

from agents.checkpoint.global_state import list_strings
from agents.core.component import create_component, has_method
from agents.core.errors import AgentFault
from agents.custom.return_values import check_actions, check_numbers, collect_reports
from agents.learners.base import Learner, StudentLearner
from agents.steps import make_record_dtype


class LearnerAdapter(StudentLearner):
    """A subclass sets `user_class` and `seat`. The user's object receives copies of all rows."""

    user_class: type[Learner]
    seat: Any

    @classmethod
    def implements(cls, method_name: str) -> bool:
        return has_method(cls.user_class, method_name)

    @staticmethod
    def get_flags(learner: Any) -> dict[str, bool]:
        return {name: getattr(learner, name) for name in ("tabular", "uses_raw_observations")}

    def __init__(self) -> None:
        space, self._name = self.space, self.user_class.__name__
        if self.uses_raw_observations:
            raw = self.perception.decode_observations(np.zeros((0, space.senses), np.uint8))
            low, high = self.perception.get_observation_bounds()
            space = space._replace(
                features=raw.shape[1],
                dtype=raw.dtype.type,
                low=low,
                high=high,
                coded=False,
                usual=0,
            )
        names = ("seeds", "params", "config", "frozen", "_measures")
        injected = {name: self._injected[name] for name in names} | {"space": space}
        rngs = self.config.make_generators("learner")
        self.user_object = create_component(self.user_class, **injected, rngs=rngs)
        self._guard = self.seat.register([self.user_object])
        if self.get_flags(self.user_object) != self.get_flags(self):
            raise AgentFault(
                f"set {' and '.join(self.get_flags(self))} on the class, not in __init__"
            )
        reads_targets = not list_strings(self.user_class).isdisjoint(("value", "target"))
        self._always_watched = reads_targets or self.implements("compute_targets")
        self._selects_actions = self.implements("select_actions")

    def _call(self, method: str, rows: np.ndarray, *arguments: Any) -> Any:
        return getattr(self.user_object, method)(self._convert_rows(rows), *arguments)

    def _convert_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return a copy whose states are in the learner's input format."""
        if not self.uses_raw_observations:
            return rows.copy()
        columns = {name: rows[name] for name in rows.dtype.names or ()}
        for prefix in ("", "next_") if "next_state" in columns else ("",):
            columns[f"{prefix}state"] = self.perception.decode_observations(rows[f"{prefix}senses"])
        layout = {name: (column.dtype, column.shape[1:]) for name, column in columns.items()}
        converted = np.empty(len(rows), make_record_dtype(layout))
        for name, column in columns.items():
            converted[name] = column
        return converted

    def _get_numbers(self, method: str, rows: np.ndarray, is_needed: np.ndarray) -> np.ndarray:
        result = self._call(method, rows) if len(rows) else is_needed
        return check_numbers(f"{self._name}.{method}", result, is_needed)

    def values(self, states: np.ndarray) -> np.ndarray:
        return self._get_numbers("values", states, states["legal"])

    def estimate_uncertainty(self, states: np.ndarray) -> np.ndarray:
        return self._get_numbers("estimate_uncertainty", states, np.ones(len(states), bool))

    def compute_targets(self, transitions: np.ndarray) -> np.ndarray:
        if not self.implements("compute_targets"):
            return super().compute_targets(transitions)
        return self._get_numbers("compute_targets", transitions, np.ones(len(transitions), bool))

    def update(self, transitions: np.ndarray) -> None:
        """`value`, `target` and `learned` cost extra calls, so they are NaN where none is read."""
        transitions["value"] = transitions["target"] = transitions["learned"] = np.nan
        is_watched = self.watched_lanes.take(transitions["lane"])
        self._fill_targets(transitions, (is_watched | self._always_watched).nonzero()[0])
        self._call_if_learnable("learn", transitions)
        if len(watched := transitions.compress(is_watched)):
            played = np.arange(len(watched)), watched["action"]
            transitions["learned"][is_watched] = self.values(watched)[played]

    def _fill_targets(self, transitions: np.ndarray, indices: np.ndarray) -> None:
        if len(rows := transitions.take(indices)):
            transitions["value"][indices] = self.values(rows)[np.arange(len(rows)), rows["action"]]
            transitions["target"][indices] = self.compute_targets(rows)

    def _call_if_learnable(self, method: str, rows: np.ndarray, *columns: np.ndarray) -> None:
        if (is_learnable := ~self.frozen.take(rows["lane"])).any():
            self._call(method, rows.compress(is_learnable), *(c[is_learnable] for c in columns))

    def replay(self, transitions: np.ndarray) -> None:
        if self._always_watched:
            self._fill_targets(transitions, np.arange(len(transitions)))
        self._call_if_learnable("replay", transitions)

    def adopt(self, states: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        self._call_if_learnable("adopt", states, actions, values)

    def approach(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        self._call_if_learnable("approach", states, actions, targets)

    def propose_actions(self, steps: np.ndarray) -> None:
        if self._selects_actions and (is_training := ~self.frozen.take(steps["lane"])).any():
            actions = self._call("select_actions", selected := steps.compress(is_training))
            name = f"{self._name}.select_actions"
            steps["proposal"][is_training] = check_actions(name, actions, selected, False)

    def played(self, steps: np.ndarray) -> None:
        if len(steps) and self.implements("played"):
            self._call("played", steps)

    def value_evaluation_steps(self, steps: np.ndarray) -> np.ndarray:
        def get_values(rows: np.ndarray) -> np.ndarray:
            self.user_object.evaluating = True  # in the evaluation's copy
            return self.values(rows)

        return self._guard.call(get_values, steps, np.zeros(steps["values"].shape))

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        self.user_object.begin(lane, stage, mind)

    def mind(self, lane: int) -> bytes:
        if isinstance(mind := self.user_object.mind(lane), bytes | bytearray) and mind:
            return bytes(mind)
        raise AgentFault(f"{self._name}.mind returned {mind!r:.60}; expected one or more bytes")

    def report(self) -> dict[str, list[float]]:
        return collect_reports([self.user_object], len(self.seeds))
