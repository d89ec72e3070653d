"""Fitness: a running mean of each student's success, or else of its return, sent to partners."""

from typing import Any

import numpy as np

from agents.core.outbox import UNLIMITED
from agents.transfer.base import Method
from broker.jit.decorators import kernel
from broker.message import KEY, allocate_rows, row_type
from broker.protocol.kinds import Kind

FITNESS = Kind("fitness", row_type(fitness="<f8"))
UNSUBSCRIBE = Kind("unsubscribe", KEY)  # the reply to FITNESS once the receiver's budget is spent


class FitnessSharing(Method):
    """Sends fitness while the sender has budget to give advice, and the receiver to take it."""

    kinds = (FITNESS, UNSUBSCRIBE)
    prepares = True
    state_keys = ("fitness", "known_fitness", "subscribers")

    def __init__(self) -> None:
        self.rates = np.array([settings.fitness_rate for settings in self.settings])
        self.fitness = np.zeros(len(self.rates))
        # [lane, peer]. An update takes effect one tick after it is sent, for the sender too.
        self.known_fitness = np.zeros(self.partners.shape)
        self.subscribers = self.partners.copy()

    def mask_kind_lanes(self, kind: Kind) -> Any:
        return kind == FITNESS or self.lanes["budget"] < UNLIMITED

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        if kind == UNSUBSCRIBE.name:
            self.subscribers[rows["lane"], sender] = False
            return
        _store_fitness(self.known_fitness, sender, rows)
        if self.outbox.has_budget:
            is_budget_spent = (self.lanes["taken"] >= self.lanes["budget"]).take(rows["lane"])
            self.send(
                UNSUBSCRIBE.name,
                self.rows(UNSUBSCRIBE.name, rows.compress(is_budget_spent)),
                sender,
            )

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        rows = allocate_rows(len(steps), FITNESS.row)
        arguments = self.fitness, self.known_fitness, self.rates, self.me, self.lanes
        if count := _update_fitness(*arguments, steps, rows):
            self.send(FITNESS.name, rows[:count], self.subscribers.take(rows["lane"][:count], 0))


@kernel
def _store_fitness(known_fitness: np.ndarray, partner: int, rows: np.ndarray) -> None:
    for row in rows:
        known_fitness[row.lane, partner] = row.fitness


@kernel
def _update_fitness(
    fitness: np.ndarray,
    known_fitness: np.ndarray,
    rates: np.ndarray,
    me: int,
    lanes: np.ndarray,
    steps: np.ndarray,
    rows: np.ndarray,
) -> int:
    """At each episode's first step, update `fitness` with the previous episode's `score`.

    Write the new values to `rows`, and return the number of rows to send.
    """
    count = 0
    for step in steps:
        known_fitness[step.lane, me] = fitness[step.lane]
        if step.first and step.tick > 0:
            fitness[step.lane] += rates[step.lane] * (step.score - fitness[step.lane])
            rows[count].lane, rows[count].fitness = step.lane, fitness[step.lane]
            count += lanes[step.lane].given < lanes[step.lane].budget
    return count
