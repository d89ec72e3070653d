"""The user's own kinds of message. A row is its lane and board, one msgpack value, and zeros.

Values are padded to a power of two, because the ledger keeps an account for every width.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import msgpack
import numpy as np

from agents.core.errors import AgentFault
from broker.message import KEY, KIND_PATTERN, Message
from world.games import GAMES
from world.transfer import METHODS

if TYPE_CHECKING:
    from agents.actor import ActorConfig

BUILT_IN_KINDS = frozenset(
    name
    for spec in GAMES.values()
    for name in (*spec.get_reserved_kinds(), *(kind.name for kind in spec.kinds), "resumed")
)
MAX_VALUE_BYTES = 2**20
type EncodedValue = tuple[int, str, str, bytes]  # with its lane, its receiver and its kind


def encode_value(agent: Any, lane: int, to: str, kind: str, value: Any) -> EncodedValue:
    """Validate and encode `value` at once, so that an error is raised in the user's `send` call."""
    if not isinstance(to, str) or to == agent.seat or to not in agent.seats:
        others = ", ".join(seat for seat in agent.seats if seat != agent.seat)
        raise ValueError(f"cannot send to {to!r}; name one of {others}")
    if not isinstance(kind, str) or not KIND_PATTERN.fullmatch(kind):
        raise ValueError(f"a kind is up to 32 of a-z, 0-9, _ and -, a letter first; not {kind!r}")
    if kind in BUILT_IN_KINDS:
        raise ValueError(f"{kind!r} is a built-in kind; call yours something else")
    data = msgpack.packb(value, default=_convert_array)
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"a value of {len(data):,} bytes is over 1 MiB; send it in parts")
    return int(lane), to, kind, data


def _convert_array(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(
        f"cannot send a {type(value).__name__}; "
        "send numbers, text, bytes or None, or lists and dicts of them"
    )


def encode_messages(
    sender: str, values: Iterable[EncodedValue], reserved_kinds: Collection[str]
) -> list[Message]:
    """Group `values` into messages. A lane's row widths and order depend on no other lane."""
    by_lane = defaultdict(list)
    for lane, receiver, kind, data in values:
        if kind in reserved_kinds:
            raise AgentFault(
                f"this run's transfer method sends {kind!r}; call your kind something else"
            )
        by_lane[lane, receiver, kind].append(data)
    payloads: defaultdict[tuple[str, str, int], bytearray] = defaultdict(bytearray)
    for (lane, receiver, kind), lane_values in sorted(by_lane.items()):
        size = 1 << (max(map(len, lane_values)) - 1).bit_length()
        key = lane.to_bytes(KEY.itemsize, "little")
        for data in lane_values:
            payloads[receiver, kind, KEY.itemsize + size] += key + data.ljust(size, b"\0")
    return [
        Message(kind, sender, receiver, width, bytes(payload))
        for (receiver, kind, width), payload in sorted(payloads.items())
    ]


def list_reserved_kinds(config: ActorConfig) -> set[str]:
    """Return the kinds that the games and this run's built-in transfer methods send."""
    kinds = {*BUILT_IN_KINDS, *["mind"] * (config.role == "mentor")}
    for settings in (settings for settings in config.settings if "transfer" in settings):
        transfer = settings["transfer"]
        if transfer["budget"] >= 0 or "method_group" in settings:  # another seat may have a budget
            kinds |= {"spent", "unsubscribe"}
        name = transfer["method"]
        kinds.update(METHODS[name].extra_kinds if name in METHODS else ["intended"])
    return kinds


def decode_values(message: Message) -> Iterator[tuple[int, Any]]:
    """Yield the lane and value of each row. Raises ValueError if a row holds no msgpack value."""
    for row, lane in enumerate(message.get_row_lanes().tolist()):
        start = row * message.width
        yield lane, decode_value(message.payload[start + KEY.itemsize : start + message.width])


def decode_value(padded: bytes) -> Any:
    try:
        return msgpack.unpackb(padded, use_list=False, strict_map_key=False)
    except msgpack.ExtraData as padding:
        return padding.unpacked
