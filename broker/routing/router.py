"""Routes messages between actors through the simulated link, and records what happens to them.

Every message is recorded once as SENT, in both the ledger and the journal. Rows that are dropped or
delayed are recorded again under that status. All other rows are delivered.

Loss applies to both a question and its answer. Delay applies only to the answer, because urgent
messages are never delayed. So at equal probabilities, fewer answers survive loss than delay.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from broker.message import KEY, SETUP_TICK, Message
from broker.protocol.kinds import Kind
from broker.routing.ledger import DELAYED, LATE, Ledger
from broker.routing.link import Link

_DEFAULT_KIND = Kind("", KEY)  # applies to undeclared kinds


class Router:
    """Holds two queues for each receiver, which the clock drains.

    `urgent` messages trigger an `answer` round. `waiting` messages trigger no round: they are sent
    with the receiver's next `observe`, `talk` or `decide` frame.
    """

    def __init__(
        self,
        link: Link,
        kinds: Mapping[str, Kind],
        episodes: np.ndarray,
        non_playing_seats: Collection[str],
    ) -> None:
        """A change of `episodes[lane]` renews the lane's budgets.

        `non_playing_seats`, such as a mentor's, never act, so all messages to them are urgent.
        """
        self.link = link
        self.ledger = Ledger(len(episodes))
        self.journal: list[tuple[str, int, Sequence[Any]]] = []  # (event, round, messages)
        self.urgent: defaultdict[str, list[Message]] = defaultdict(list)
        self.waiting: defaultdict[str, list[Message]] = defaultdict(list)
        # (delay, message) for perishable messages that were late. The clock clears it.
        self.expired: list[tuple[int, Message]] = []
        self._scheduled: defaultdict[int, list[Message]] = defaultdict(list)  # by due tick
        # By paused lane: the tick of the pause, and (remaining delay, message) for its messages.
        self._paused_lanes: dict[int, tuple[int, list[tuple[int, Message]]]] = {}
        self._kinds = kinds
        self._episodes = episodes
        self._non_playing_seats = non_playing_seats

    def record_messages(self, status: str, round_number: int, messages: Sequence[Message]) -> None:
        """Add `messages` to the ledger and the journal under `status`."""
        if messages:
            self.ledger.count_messages(status, messages)
            self.journal.append((status, round_number, messages))

    def forward_message(
        self, message: Message, tick: int, round_number: int, this_tick: bool, overdue: bool = False
    ) -> None:
        """Send `message` over the link, for the next round if `this_tick`, or else the next tick.

        It is `overdue` if its sender wrote it for an earlier tick.
        """
        kind = self._kinds.get(message.kind, _DEFAULT_KIND)
        delay = 0 if this_tick or kind.urgent else 1
        if overdue and kind.urgent and not kind.spared:  # the answer would be for a past step
            self.record_messages(LATE, round_number, [message])
            return
        if self.link.is_perfect or tick == SETUP_TICK or kind.spared:
            self._enqueue_message(message, kind, tick, round_number, delay, overdue)
            return
        for outcome, part in self.link.transmit_message(
            message, tick, round_number, self._episodes, not kind.urgent
        ):
            if isinstance(outcome, str):
                self.record_messages(outcome, round_number, [part])
                continue
            if outcome and not kind.perishable:
                self.record_messages(DELAYED, round_number, [part])
            self._enqueue_message(part, kind, tick, round_number, delay + outcome, overdue)

    def _enqueue_message(
        self, message: Message, kind: Kind, tick: int, round_number: int, delay: int, overdue: bool
    ) -> None:
        if kind.perishable and (delay or overdue):
            self.record_messages(LATE, round_number, [message])
            self.expired.append((delay, message))
        elif overdue:
            self.deliver_after(message, tick, delay)
        else:
            self._schedule_message(message, tick, delay)

    def _schedule_message(self, message: Message, tick: int, delay: int) -> None:
        if delay:
            self._scheduled[tick + delay].append(message)
        else:
            self.deliver_message(message)

    def deliver_after(self, message: Message, tick: int, delay: int) -> None:
        """Deliver each row after `delay` ticks of its lane. A paused lane's ticks do not count."""
        for lane, (_, held_messages) in self._paused_lanes.items():
            if (in_lane := message.get_row_lanes() == lane).any():
                held_messages.append((delay, message.select_rows(in_lane)))
                if in_lane.all():
                    return
                message = message.select_rows(~in_lane)
        self._schedule_message(message, tick, delay)

    def deliver_message(self, message: Message, at_front: bool = False) -> None:
        """Add `message` to the end of its receiver's queue, or to the front if `at_front`."""
        is_urgent = (
            self._kinds.get(message.kind, _DEFAULT_KIND).urgent
            or message.receiver in self._non_playing_seats
        )
        queue = (self.urgent if is_urgent else self.waiting)[message.receiver]
        if at_front:
            queue.insert(0, message)
        else:
            queue.append(message)

    def open_tick(self, tick: int) -> None:
        """Start a new journal, and deliver the messages that are due at `tick`."""
        self.journal = []
        for message in self._scheduled.pop(tick, ()):
            self.deliver_message(message)

    def pause_lane(self, lane: int, tick: int) -> None:
        """Hold the messages of `lane` from the end of `tick` until `resume_lane`."""
        self._paused_lanes[lane] = tick, self._remove_lane_messages(lane, tick)

    def close_lane(self, lane: int, tick: int, round_number: int) -> None:
        """Record a finished lane's undelivered rows as LATE, even if other lanes continue."""
        self.record_messages(
            LATE, round_number, [message for _, message in self._remove_lane_messages(lane, tick)]
        )

    def _remove_lane_messages(self, lane: int, tick: int) -> list[tuple[int, Message]]:
        """Remove the rows of `lane` from every queue. Return (remaining delay, message) pairs."""
        removed: list[tuple[int, Message]] = []
        queues = [(tick, queue) for queue in (*self.urgent.values(), *self.waiting.values())]
        for due_tick, queue in queues + list(self._scheduled.items()):
            masked_messages = [(message, message.get_row_lanes() == lane) for message in queue]
            removed += [
                (due_tick - tick, message.select_rows(in_lane))
                for message, in_lane in masked_messages
                if in_lane.any()
            ]
            queue[:] = [
                message.select_rows(~in_lane) if in_lane.any() else message
                for message, in_lane in masked_messages
                if not in_lane.all()
            ]
        for queues_by_seat in (self.urgent, self.waiting):
            for seat in [seat for seat, queue in queues_by_seat.items() if not queue]:
                del queues_by_seat[seat]
        return removed

    def resume_lane(self, lane: int, tick: int) -> None:
        """Resume `lane` at the end of `tick`, and schedule its held messages again."""
        pause_tick, held_messages = self._paused_lanes.pop(lane)
        self.link.paused[lane] += tick - pause_tick
        for delay, message in held_messages:
            self._schedule_message(message, tick, delay)

    def list_pending_messages(self) -> list[Message]:
        """Return all messages that are queued, scheduled or held."""
        queues = (*self.urgent.values(), *self.waiting.values(), *self._scheduled.values())
        held_messages = [
            message
            for _, lane_messages in self._paused_lanes.values()
            for _, message in lane_messages
        ]
        return [message for queue in queues for message in queue] + held_messages

    def close(self, round_number: int) -> None:
        """Record all undelivered messages as LATE, at the end of the run."""
        self.record_messages(LATE, round_number, self.list_pending_messages())
        for queues in (self.urgent, self.waiting, self._scheduled):
            queues.clear()

    def snapshot(self) -> dict[str, Any]:
        return {
            "ledger": self.ledger.snapshot(),
            "spending": self.link.spending.tobytes(),
            "paused": self.link.paused.tobytes(),
            "held": list(self._paused_lanes.items()),
            "mail": [
                list(queues.items()) for queues in (self.urgent, self.waiting, self._scheduled)
            ],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger.restore(state["ledger"])
        spending = self.link.spending
        spending[:] = np.frombuffer(state["spending"], spending.dtype).reshape(spending.shape)
        self.link.paused[:] = np.frombuffer(state["paused"], np.int64)
        for lane, (pause_tick, held_messages) in state["held"]:
            self._paused_lanes[lane] = (
                pause_tick,
                [(delay, Message._make(fields)) for delay, fields in held_messages],
            )
        queue_maps: tuple[Any, ...] = (self.urgent, self.waiting, self._scheduled)
        for queues, saved_queues in zip(queue_maps, state["mail"], strict=True):
            queues.update({key: [*map(Message._make, queue)] for key, queue in saved_queues})
