"""Finds the first entry at which a simulated tick's journal differs from the logged one."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from broker.message import WORLD, Message
from broker.routing.ledger import SENT
from world.simulation.clock import NOTE


class Difference(NamedTuple):
    tick: int
    lane: int | None  # None if it is not specific to a lane, as when a whole tick is missing
    actor: str  # a seat, or "world"
    what: str  # a description of the difference

    def __str__(self) -> str:
        lane = "" if self.lane is None else f", lane {self.lane}"
        return f"tick {self.tick}{lane}, {self.actor}: {self.what}"


class _Entry(NamedTuple):
    event: str
    round: int
    item: Message | str  # or the name of a seat that did not reply in time

    @property
    def header(self) -> tuple[Any, ...]:
        """Everything except a message's payload."""
        return (self.event, self.round, self.item if isinstance(self.item, str) else self.item[:4])


def flatten_journal(journal: Iterable[tuple[str, int, Sequence[Any]]]) -> list[_Entry]:
    return [_Entry(event, round_, item) for event, round_, items in journal for item in items]


def compare_journals(
    tick: int, simulated_entries: list[_Entry], logged_entries: list[_Entry]
) -> Difference | None:
    """Return the first difference between two flattened journals of `tick`, or None."""
    for index, (simulated, logged) in enumerate(zip_longest(simulated_entries, logged_entries)):
        if simulated == logged:
            continue
        if simulated and logged and simulated.header == logged.header:
            lane = _find_first_differing_lane(simulated.item, logged.item)
            return _make_difference(tick, simulated, lane, "differs from the log")
        if logged is None or logged.header in (entry.header for entry in simulated_entries[index:]):
            return _make_difference(tick, simulated, None, "is not in the log")
        return _make_difference(tick, logged, None, "is in the log, but does not happen")
    return None


def _find_first_differing_lane(simulated: Any, logged: Any) -> int:
    """Return the lowest lane whose rows differ between two messages of equal width."""
    dtype = np.dtype(f"V{simulated.width}")
    row_pairs = zip_longest(simulated.rows(dtype).tolist(), logged.rows(dtype).tolist())
    index = next(index for index, (left, right) in enumerate(row_pairs) if left != right)
    return min(
        lane
        for message in (simulated, logged)
        for lane in message.get_row_lanes()[index : index + 1].tolist()
    )


def _make_difference(tick: int, entry: _Entry, lane: int | None, reason: str) -> Difference:
    """Attribute `entry` to the actor that produced it. `lane` defaults to its first row's."""
    event, _, item = entry
    if isinstance(item, str):
        return Difference(tick, None, item, f"that it was {event} {reason}")
    lane = int(item.get_row_lanes()[0]) if lane is None else lane
    if event == SENT:
        actor, subject = item.sender, f"its {item.kind} to {item.receiver}"
    elif event == NOTE:
        actor, subject = WORLD, f"its {item.kind}"
    else:
        actor = WORLD
        subject = f"the fate ({event}) of {item.sender}'s {item.kind} to {item.receiver}"
    return Difference(tick, lane, actor, f"{subject} {reason}")
