"""Parallel Transfer (Taylor et al.), as we interpret its description in Hou et al.

After each episode, a student sends the `ptl_tuples` steps whose Q-value changed most. All partners
adopt those values.
"""

import numpy as np

from agents.core.component import build_records
from agents.steps import copy_elements, make_record_dtype
from agents.transfer.base import Method
from broker.jit.decorators import kernel
from broker.message import allocate_rows


class Parallel(Method):
    reads_changes = revises = prepares = True
    state_keys = ("largest_changes",)

    def __init__(self) -> None:
        self.rules = build_records(
            self.settings,
            lambda settings: {
                "tuple_count": settings.ptl_tuples,
                "first_episode": settings.first_episode,
            },
        )
        senses = ("u1", (self.learner.space.senses,))
        dtype = make_record_dtype({"change": "f8", "value": "f8", "action": "i8", "senses": senses})
        # [lane, index]. An unused record has a change of 0.
        self.largest_changes = np.zeros((len(self.rules), self.rules["tuple_count"].max()), dtype)

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        rows = allocate_rows(
            len(steps) * self.largest_changes.shape[1], self.outbox.kinds["tuples"].row
        )
        if count := _collect_largest_changes(
            self.rules, self.largest_changes, transitions, steps, rows
        ):
            self.send("tuples", rows[:count])


@kernel
def _collect_largest_changes(
    rules: np.ndarray,
    largest_changes: np.ndarray,
    transitions: np.ndarray,
    steps: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Keep each episode's largest changes. At its end, write them to zeroed `rows`.

    Return the count of `rows` written.
    """
    for step in transitions:
        smallest, change = largest_changes[step.lane, 0], abs(step.learned - step.value)
        for example in largest_changes[step.lane, : rules[step.lane].tuple_count]:
            smallest = example if example.change < smallest.change else smallest
        if change > smallest.change:
            smallest.change, smallest.value, smallest.action = change, step.learned, step.action
            copy_elements(step.senses, smallest.senses)
    count = 0
    for step in steps:
        for example in largest_changes[step.lane, : rules[step.lane].tuple_count * step.first]:
            if example.change and step.episode >= rules[step.lane].first_episode:
                row, count = rows[count], count + 1
                row.lane, row.action, row.value = step.lane, example.action, example.value
                copy_elements(example.senses, row.senses)
            example.change = 0.0
    return count
