"""Messages, the frames that carry them, and their msgpack encoding.

A message is a table of fixed-width rows. Every row starts with its lane and board, and rows
come in lane order, so the broker can count and drop them without knowing the game.
A lane is one scenario with one seed, and a board is one of a lane's parallel game instances.

Senders and receivers are WORLD or seats: named player positions, each played by one actor.
The world sends an actor one frame and gets exactly one back, with the same header.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import msgpack
import numpy as np

from broker.errors import Malformed
from broker.version import PROTOCOL

WORLD = "world"
SETUP_TICK = -1
NEVER = -2  # a sentinel tick: neither it nor its successor is a tick of play
KIND_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,31}")
MAX_FRAME_BYTES = 256 * 2**20
MAX_ARRAY_LENGTH = 2**20  # msgpack allocates an array before it reads the items; maps need no limit


@cache
def intern_dtype(dtype: np.dtype) -> np.dtype:
    """Return one object for all equal dtypes. Otherwise numba compares their fields per call."""
    return dtype


def row_type(**fields: Any) -> np.dtype:
    """Return the packed dtype of a row: lane, board, then `fields`."""
    return intern_dtype(np.dtype([("lane", "<u2"), ("board", "u1"), *fields.items()]))


KEY = row_type()
ACT = row_type(action="u1")
# World to every seat, after an evaluation: the lane's total of paused ticks.
RESUMED = row_type(paused="<u8")
_KEY_BYTES = KEY.itemsize


def _convert_large_integer(value: object) -> float:
    """Return an integer beyond msgpack's 64 bits, such as a reported 1e30, as a float."""
    if not isinstance(value, int):
        raise TypeError(f"cannot serialize a {type(value).__name__} as msgpack")
    return float(value)


# These run for every frame: packb would allocate a buffer for each call, and a named tuple's
# constructor is Python code.
pack = msgpack.Packer(default=_convert_large_integer).pack
_new_tuple = tuple.__new__


class Message(NamedTuple):
    kind: str
    sender: str
    receiver: str
    width: int  # bytes in a row
    payload: bytes

    @classmethod
    def of(cls, kind: str, sender: str, receiver: str, rows: np.ndarray) -> Message:
        """Construct a message from the record array `rows`, which gives its width and payload."""
        return _new_tuple(cls, (kind, sender, receiver, rows.itemsize, rows.tobytes()))

    def rows(self, dtype: np.dtype) -> np.ndarray:
        """Return the payload as a read-only array of `dtype`."""
        return np.frombuffer(self.payload, dtype)

    def get_row_lanes(self) -> np.ndarray:
        """Return the lane of each row, for any kind of message."""
        return np.ndarray(len(self.payload) // self.width, "<u2", self.payload, 0, (self.width,))

    def select_rows(self, selection: np.ndarray) -> Message:
        """Return a copy with only the rows in `selection`, a boolean mask or a list of indices."""
        return self._replace(payload=self.rows(np.dtype(f"V{self.width}"))[selection].tobytes())


def create_empty_rows(dtype: np.dtype) -> np.ndarray:
    """Return an empty array that is read-only like a payload, so kernels need no new signature."""
    return np.frombuffer(b"", dtype)


def allocate_rows(count: int, dtype: np.dtype) -> np.ndarray:
    """Return `count` zeroed rows. np.zeros is slower, as it visits each field of `dtype`."""
    return np.frombuffer(bytearray(count * dtype.itemsize), dtype)


class Frame(NamedTuple):
    epoch: int  # incremented at each rollback
    tick: int
    round: int
    cue: str  # the request type, such as "observe"; `world.simulation.clock` lists those of a tick
    messages: Sequence[Message] = ()
    body: Any = None  # for session control cues: hello, welcome, snapshot, finish...


def encode_frame(frame: Frame | tuple[Any, ...]) -> bytes:
    return pack((PROTOCOL, *frame))


def decode_frame(data: bytes) -> Frame:
    """Decode a frame and check its types. Raises Malformed, and nothing else."""
    try:
        fields = msgpack.unpackb(data, use_list=False, max_array_len=MAX_ARRAY_LENGTH)
    except (ValueError, TypeError) as error:
        limit = f"has an array of more than {MAX_ARRAY_LENGTH:,} items"
        raise Malformed(f"sent a frame that is not msgpack, or {limit} ({error!r})") from None
    try:
        version, epoch, tick, round_number, cue, messages, body = fields
    except ValueError, TypeError:
        raise _describe_invalid_frame(fields) from None
    if not (
        version == PROTOCOL
        and type(epoch) is type(tick) is type(round_number) is int
        and type(cue) is str
        and type(messages) is type(fields) is tuple
    ):
        raise _describe_invalid_frame(fields)
    return _new_tuple(
        Frame, (epoch, tick, round_number, cue, [*map(parse_message, messages)], body)
    )


def _describe_invalid_frame(fields: Any) -> Malformed:
    match fields:
        case (int(version), *_) if version != PROTOCOL:
            return Malformed(f"speaks protocol {version}, and its peer speaks protocol {PROTOCOL}")
    return Malformed("sent a frame that is not [protocol, epoch, tick, round, cue, messages, body]")


def parse_message(fields: Any) -> Message:
    """Return the decoded array `fields` as a Message. Raises Malformed."""
    has_five_fields = type(fields) is tuple and len(fields) == 5
    kind, sender, receiver, width, payload = fields if has_five_fields else (None,) * 5
    if not (
        type(kind) is type(sender) is type(receiver) is str
        and type(width) is int
        and type(payload) is bytes
    ):
        raise Malformed("sent a message that is not [kind, sender, receiver, width, payload]")
    if width < _KEY_BYTES or not payload or len(payload) % width:
        raise Malformed(f"sent {len(payload)} bytes of {kind[:40]!r}: not rows of {width} bytes")
    return _new_tuple(Message, fields)
