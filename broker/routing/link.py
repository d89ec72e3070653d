"""The simulated link between agents: seeded loss, delay and byte budgets for each lane.

The rows that one actor sends another for one board in one round are lost or delayed together, as a
packet would be. A budget admits either all or none of a lane's rows in a message. It charges
only their payload bytes, whereas `ledger.compute_encoded_size` also counts the header.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from broker.jit.counter_rng import derive_stream_key, draw_unit_float, mix_hash
from broker.jit.decorators import kernel
from broker.message import Message
from broker.protocol.row_keys import read_lane
from broker.routing.ledger import LOST, OVER_BUDGET

CONDITIONS = np.dtype(
    [("key", "i8"), ("loss", "f8"), ("delay", "i8"), ("delay_chance", "f8"), ("budget", "i8")]
)
SPENDING = np.dtype([("episode", "i8"), ("bytes", "i8")])
UNLIMITED = -1
_LOST, _OVER_BUDGET = -1, -2  # any other outcome is a delay in ticks
_LOSS_DRAW, _DELAY_DRAW = range(2)


class Link:
    def __init__(self, lanes: Sequence[tuple[int, dict[str, Any]]], seats: Sequence[str]) -> None:
        """`lanes` holds each lane's seed and link settings."""
        self.conditions = np.array(
            [
                (derive_stream_key(seed, "link"), *(link[name] for name in CONDITIONS.names[1:]))  # type: ignore[index]
                for seed, link in lanes
            ],
            CONDITIONS,
        )
        self.is_perfect = all(
            not link["loss"] and not link["delay"] and link["budget"] == UNLIMITED
            for _, link in lanes
        )
        self.spending = np.zeros((len(seats), len(lanes)), SPENDING)
        self.paused = np.zeros(len(lanes), np.int64)  # by lane, the total of paused ticks
        self._spending_by_seat = dict(zip(seats, self.spending, strict=True))

    def transmit_message(
        self, message: Message, tick: int, round_number: int, episodes: np.ndarray, may_delay: bool
    ) -> Iterator[tuple[str | int, Message]]:
        """Split `message` by the outcome of its rows, and yield (outcome, part) pairs.

        An outcome is the status of dropped rows, or else a delay in ticks.
        """
        outcomes = np.empty(len(message.payload) // message.width, np.int64)
        is_uniform = _compute_outcomes(
            message.payload,
            message.width,
            self.conditions,
            self._spending_by_seat[message.sender],
            episodes,
            self.paused,
            _get_route_key(message.sender, message.receiver) ^ round_number,
            tick,
            may_delay,
            outcomes,
        )
        for outcome in [int(outcomes[0])] if is_uniform else sorted(set(outcomes.tolist())):
            part = message if is_uniform else message.select_rows(outcomes == outcome)
            yield {_LOST: LOST, _OVER_BUDGET: OVER_BUDGET}.get(outcome, outcome), part


_get_route_key = cache(derive_stream_key)


@kernel
def _compute_outcomes(
    payload: bytes,
    width: int,
    conditions: np.ndarray,
    spending: np.ndarray,
    episodes: np.ndarray,
    paused_ticks: np.ndarray,
    route_key: int,
    tick: int,
    may_delay: bool,
    outcomes: np.ndarray,
) -> bool:
    """Fill `outcomes[row]`, and charge the payload bytes to the sender's `spending[lane]`.

    Return whether all rows have the same outcome.
    """
    start, is_uniform = 0, True
    while start < len(outcomes):
        lane, stop = read_lane(payload, start * width), start + 1
        while stop < len(outcomes) and read_lane(payload, stop * width) == lane:
            stop += 1
        link, spent, size = conditions[lane], spending[lane], (stop - start) * width
        if spent.episode != episodes[lane]:
            spent.episode, spent.bytes = episodes[lane], 0
        is_within_budget = link.budget == UNLIMITED or spent.bytes + size <= link.budget
        if is_within_budget:
            spent.bytes += size
        key = mix_hash(link.key, route_key ^ ((tick - paused_ticks[lane]) << 8))
        for row in range(start, stop):
            board = payload[row * width + 2]
            if not is_within_budget:
                outcomes[row] = _OVER_BUDGET
            elif draw_unit_float(key, _LOSS_DRAW, board) < link.loss:
                outcomes[row] = _LOST
            elif may_delay and draw_unit_float(key, _DELAY_DRAW, board) < link.delay_chance:
                outcomes[row] = link.delay
            else:
                outcomes[row] = 0
            is_uniform &= outcomes[row] == outcomes[0]
        start = stop
    return is_uniform
