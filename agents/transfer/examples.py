"""Receives the rows of `Transfer.push`: "tuples" go to `adopt`, and "endings" to `approach`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from agents.core.outbox import join_messages
from agents.transfer.base import Delivery, Method


class ExampleReceiver(Method):
    def __init__(self) -> None:
        self.kinds = [self.outbox.kinds["tuples"], self.outbox.kinds["endings"]]

    def hear_all(self, deliveries: Sequence[Delivery], select_lanes: Any) -> None:
        learner = self.learner
        for kind, group in groupby((message for _, message in deliveries), lambda m: m.kind):
            messages, revise = [*group], learner.adopt if kind == "tuples" else learner.approach
            is_joined = learner.is_sequential and len(messages) > 1
            for message in [join_messages(messages)] if is_joined else messages:
                rows = learner.select_learnable(message.rows(self.outbox.kinds[kind].row))
                actions, values = rows["action"].astype(np.int64), rows["value"].astype(float)
                revise(self.perception.states(rows), actions, values)
