"""Adapts the user's Transfer to the Method interface, and validates the results of its hooks."""

from functools import partialmethod
from typing import Any

import numpy as np

from agents.checkpoint.global_state import list_strings
from agents.core.component import create_component, has_method
from agents.core.errors import AgentFault
from agents.custom.checked_collaborators import CheckedLearner, CheckedOutbox
from agents.custom.return_values import check_array, collect_reports
from agents.steps import NONE
from agents.transfer.base import Method, Transfer
from broker.jit.decorators import kernel

_STEP_FAULTS = (
    "changed the lane, board, stage or legal actions of steps[{row}]; expected them unchanged",
    'set steps["advice"][{row}] to {advice}; expected -1 or an action from 0 to {last}',
    'set steps["action"][{row}] to {action}; expected one of the legal actions {legal}',
)
_OUTPUT_FIELDS = {"take": "advice", "reuse_advice": "advice", "talk": "action", "decide": "action"}


class _ValuelessQuestions(np.ndarray):
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key == "values":
            raise AgentFault('answer reads questions["values"], and an Agent that teaches has none')
        return super().__getitem__(key)


class TransferAdapter(Method):
    """A subclass sets `user_class` and `seat`, and copies the flags of `user_class`."""

    user_class: type[Transfer]
    seat: Any

    @classmethod
    def implements(cls, hook: str) -> bool:
        return has_method(cls.user_class, hook)

    @staticmethod
    def get_flags(method: Any) -> dict[str, bool]:
        """Return the flags that are checked before the run.

        `requires_values` is inferred from the bytecode of `answer`. `_ValuelessQuestions` detects
        at run time the reads that this misses.
        """
        code = method.answer.__code__
        reads_values = "values" in code.co_consts or "importance" in code.co_names
        flags = {
            name: getattr(method, name) for name in ("revises", "requires_uncertainty", "announces")
        }
        return flags | {"requires_values": reads_values}

    def __init__(self) -> None:
        lanes, self._name = self.lanes.view(), self.user_class.__name__
        lanes.flags.writeable = False
        self.user_object = create_component(
            self.user_class,
            **self._injected
            | {
                "lanes": lanes,
                "rngs": self.config.make_generators("transfer"),
                "learner": CheckedLearner(self.learner, self._name),
                "outbox": CheckedOutbox(self.outbox, self._name, self.me, self.partners.shape),
            },
        )
        self.seat.register([self.user_object])
        for flag in ("kinds", "counts_visits", "reads_changes", "prepares", "announces"):
            setattr(self, flag, getattr(self.user_object, flag))  # its __init__ may have set them
        fields = list_strings(self.user_class) & {"value", "target", "learned"}
        self.reads_changes |= self.implements("share") and bool(fields)

    def _call(self, hook: str, steps: np.ndarray, *arguments: Any) -> Any:
        """Call a hook that may change `steps`, and check them afterwards."""
        before = steps.copy()
        result = getattr(self.user_object, hook)(steps, *arguments) if len(steps) else None
        self._check_steps(hook, before, steps)
        if result is not None and hook in _OUTPUT_FIELDS:
            raise AgentFault(
                f"{self._name}.{hook} returned {result!r:.60}; expected None. "
                f'Set steps["{_OUTPUT_FIELDS[hook]}"] instead'
            )
        return result

    def _check_steps(self, hook: str, before: np.ndarray, steps: np.ndarray) -> None:
        row, fault = _find_fault(before, steps)
        if row != NONE:
            step, legal = steps[row], before["legal"][row]
            values = {"advice": step["advice"], "action": step["action"], "last": len(legal) - 1}
            text = _STEP_FAULTS[fault].format(row=row, legal=legal.nonzero()[0].tolist(), **values)
            raise AgentFault(f"{self._name}.{hook} {text}")

    accompany = partialmethod(_call, "accompany")
    take = partialmethod(_call, "take")
    take_stale = partialmethod(_call, "take_stale")
    talk = partialmethod(_call, "talk")
    decide = partialmethod(_call, "decide")
    played = partialmethod(_call, "played")

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        if len(rows):
            self.user_object.hear(sender, kind, rows)

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        before = steps.copy()
        if len(transitions) or len(steps):
            self.user_object.share(transitions.copy(), steps)
        self._check_steps("share", before, steps)

    def ask(self, steps: np.ndarray) -> np.ndarray | None:
        if (asked := self._call("ask", steps)) is None:
            return None
        shapes = steps.shape, (len(steps), len(self.peers))
        return check_array(f"{self._name}.ask", asked, "bool", *shapes)

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        if not len(questions):
            return np.zeros(0, np.int64)
        copy = questions.copy().view(np.ndarray if self.learner.has_values else _ValuelessQuestions)
        name, last = f"{self._name}.answer", self.learner.space.actions - 1
        actions = check_array(name, self.user_object.answer(student, copy), "int", questions.shape)
        if (is_invalid := (actions < NONE) | (actions > last)).any():
            raise AgentFault(
                f"{name} returned {actions[is_invalid][0]}; "
                f"expected -1 or an action from 0 to {last}"
            )
        # `answer` may have changed the value that is sent with the advice.
        questions["values"] = copy.view(np.ndarray)["values"]
        return actions

    def reuse_advice(self, steps: np.ndarray) -> None:
        advice = steps["advice"].copy()
        self._call("reuse_advice", steps)
        steps["is_reused"] |= (steps["advice"] != advice) & (steps["advice"] != NONE)

    def report(self) -> dict[str, list[float]]:
        return collect_reports([self.user_object], len(self.seeds))


@kernel
def _find_fault(before: np.ndarray, steps: np.ndarray) -> tuple[int, int]:
    """Return the first invalid row of `steps` or NONE, and an index into _STEP_FAULTS."""
    for row, step in enumerate(steps):
        old, action_count = before[row], len(step.legal)
        is_changed = (step.lane, step.board, step.stage) != (old.lane, old.board, old.stage)
        for action in range(action_count):
            is_changed |= step.legal[action] != old.legal[action]
        if is_changed:
            return row, 0
        if not NONE <= step.advice < action_count:
            return row, 1
        if step.action != old.action and not (
            0 <= step.action < action_count and step.legal[step.action]
        ):
            return row, 2
    return NONE, 0
