"""Wrappers of the learner and the outbox that validate the arguments from the user's Transfer."""

from functools import partial
from typing import Any

import numpy as np

from agents.core.errors import AgentFault
from agents.core.outbox import Outbox
from agents.learners.base import StudentLearner, check_examples

_ROW_METHODS = (
    "values",
    "visits",
    "estimate_uncertainty",
    "compute_targets",
    "fill_values",
    "replay",
)


def _check_rows(caller: str, rows: Any, field: str, lane_count: int) -> None:
    fields = getattr(getattr(rows, "dtype", None), "names", None) or ()
    if not {"lane", field} <= set(fields) or not isinstance(rows, np.ndarray) or rows.ndim != 1:
        raise AgentFault(
            f"{caller} was given {rows!r:.60}; expected an array of rows with a {field}"
        )
    if (is_invalid := (rows["lane"] < 0) | (rows["lane"] >= lane_count)).any():
        raise AgentFault(
            f"{caller} was given the lane {rows['lane'][is_invalid][0]}; "
            f"expected 0 to {lane_count - 1}"
        )


class CheckedLearner:
    def __init__(self, learner: StudentLearner, class_name: str) -> None:
        self._learner, self._class_name = learner, class_name

    def __getattr__(self, name: str) -> Any:
        """Wrap methods that take rows. Forward other names, also to the user's learner object."""
        if name in (*_ROW_METHODS, "adopt", "approach"):
            return partial(self._call, name)
        user_learner = getattr(self._learner, "user_object", None)
        is_user_attribute = name not in dir(StudentLearner) and hasattr(user_learner, name)
        return getattr(user_learner if is_user_attribute else self._learner, name)

    def _call(self, method: str, rows: Any, *examples: Any) -> Any:
        learner, caller = self._learner, f"learner.{method}, called by {self._class_name},"
        if not learner.has_values and method != "visits":
            raise AgentFault(f"{caller} needs action values, and an Agent that teaches has none")
        if method in ("estimate_uncertainty", "adopt") and not learner.implements(method):
            raise AgentFault(f"{caller} is no method of {type(learner).__name__}")
        _check_rows(
            caller, rows, "next_state" if method == "replay" else "state", len(learner.seeds)
        )
        if method in _ROW_METHODS and method != "replay":
            return getattr(learner, method)(rows.view(np.ndarray))
        actions, values = examples or (rows["action"], rows["reward"])
        checked = check_examples(caller, rows, actions, values, learner.space, 0)[: len(examples)]
        is_learnable = ~learner.frozen.take(rows["lane"])
        return getattr(learner, method)(*(array[is_learnable] for array in (rows, *checked)))


class CheckedOutbox:
    def __init__(self, outbox: Outbox, class_name: str, me: int, shape: tuple[int, ...]) -> None:
        """`shape` is the count of lanes and of peers."""
        self._outbox, self._caller, self._me, self._shape = outbox, f"{class_name}.send", me, shape

    def __getattr__(self, name: str) -> Any:
        return getattr(self._outbox, name)

    def send(self, kind: str, rows: Any, to: Any) -> None:
        (lane_count, peer_count), caller, to = self._shape, self._caller, np.asarray(to)
        if kind not in self.kinds or getattr(rows, "dtype", None) != self.kinds[kind].row:
            raise AgentFault(
                f"{caller} was given {rows!r:.60} for the kind {kind!r}; expected one of its "
                "`kinds`, and rows from self.rows(kind, steps)"
            )
        _check_rows(caller, rows, "board", lane_count)
        if to.dtype.kind in "iu" and not to.ndim and 0 <= to < peer_count:
            to = np.tile(np.arange(peer_count) == to, (len(rows), 1))
        if to.dtype != bool or to.shape != (len(rows), peer_count) or to[:, self._me].any():
            raise AgentFault(
                f"{caller} was given `to` as {to.dtype} values of shape {to.shape}; expected a "
                f"peer's index below {peer_count}, or a bool mask of shape "
                f"{(len(rows), peer_count)}, without the sender's own index {self._me}"
            )
        order = rows["lane"].argsort(kind="stable")
        self._outbox.send(kind, rows.take(order), to.take(order, 0))
