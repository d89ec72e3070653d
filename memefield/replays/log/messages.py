"""Streams a log's messages, with their rows decoded."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack
import numpy as np

from agents.custom.user_messages import decode_value
from broker.message import KEY, Message
from broker.message_log.reader import DamagedLog
from memefield.replays.log.recording import Recording, Source, check_lane
from world.games import get_role


class LoggedMessage(NamedTuple):
    tick: int
    round: int
    event: str  # sent; note; or, for rows logged a second time, lost, over_budget, late, delayed
    kind: str
    sender: str
    receiver: str
    rows: np.ndarray  # lane, board and the kind's fields; a custom kind has one field, `data`

    def is_custom(self) -> bool:
        return (self.rows.dtype.names or ())[2:] == ("data",)

    def values(self) -> list[Any]:
        """Return every row as a dict of its fields or, for a custom kind, as the value sent."""
        if self.is_custom():
            return [_decode_custom_value(row.tobytes()[KEY.itemsize :]) for row in self.rows]
        names = self.rows.dtype.names or ()
        return [{name: row[name].tolist() for name in names} for row in self.rows]


def _decode_custom_value(padded: bytes) -> Any:
    """Return the value passed to `Agent.send`, or `padded` itself for any other row layout."""
    with suppress(ValueError, TypeError, OverflowError):
        value = decode_value(padded)
        if msgpack.packb(value).ljust(len(padded), b"\0") == padded:
            return value
    return padded


def read_messages(
    path: Source, *, kinds: Collection[str] | None = None, lane: int | None = None
) -> Iterator[LoggedMessage]:
    """Stream the messages of a run directory or a log, in order.

    `kinds` selects message kinds, and `lane` selects one lane's rows. By default all are read.
    """
    recording = Recording(path)
    check_lane(lane, len(recording.plan.lanes))
    recording.warn_if_incomplete()
    return _iter_messages(recording, [kinds] if isinstance(kinds, str) else kinds, lane)


def _iter_messages(
    recording: Recording, kinds: Collection[str] | None, lane: int | None
) -> Iterator[LoggedMessage]:
    for tick in recording.log.iter_ticks():
        for event, round_number, items in tick.decode_journal():
            for message in items:
                if isinstance(message, Message) and (kinds is None or message.kind in kinds):
                    rows = decode_rows(recording, message, lane)
                    if len(rows):
                        yield LoggedMessage(tick.number, round_number, event, *message[:3], rows)


def decode_rows(recording: Recording, message: Message, lane: int | None = None) -> np.ndarray:
    """Return the rows of `message` as a structured array: all of them, or those of `lane`."""
    dtype = recording.get_row_dtype(message.kind, get_role(message.receiver), message.width)
    if dtype.itemsize != message.width:
        raise DamagedLog(
            recording.log.path,
            f"its {message.kind} rows have {message.width} bytes; expected {dtype.itemsize}",
        )
    if lane is None:
        return message.rows(dtype)
    lanes = message.get_row_lanes()
    return message.rows(dtype)[lanes.searchsorted(lane) : lanes.searchsorted(lane, "right")]
