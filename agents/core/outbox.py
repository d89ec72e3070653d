"""The messages that a student sends in a round, and the budget on the advice given and taken."""

from collections.abc import Mapping, Sequence

import numpy as np

from broker.jit.decorators import kernel
from broker.message import Message
from broker.protocol.kinds import Kind
from broker.protocol.row_keys import read_lane

UNLIMITED = 2**62


class Outbox:
    state_keys = ("spent_peers",)

    def __init__(
        self, seat: str, peers: Sequence[str], kinds: Mapping[str, Kind], lanes: np.ndarray
    ) -> None:
        """`lanes` holds each lane's `budget`, and the pieces `given` and `taken`."""
        self._seat, self._peers, self._lanes = seat, peers, lanes
        self.has_budget = bool((lanes["budget"] < UNLIMITED).any())
        self.spent_peers = np.zeros((len(lanes), len(peers)), bool)  # peers that have sent SPENT
        self._messages: dict[int, Message] = {}  # by their rank in the order of sending
        self.set_kinds(kinds)

    def set_kinds(self, kinds: Mapping[str, Kind]) -> None:
        """Messages are sent in the order of `kinds`, and then in seat order."""
        self.kinds = kinds
        self._ranks = {name: index * len(self._peers) for index, name in enumerate(kinds)}

    def send(self, kind: str, rows: np.ndarray, to: int | np.ndarray) -> None:
        """`to` is one peer's index, or a mask [row, peer]. `rows` are in lane order."""
        width, payload, peer_count = rows.itemsize, rows.tobytes(), len(self._peers)
        is_charged = self.has_budget and self.kinds[kind].teaches
        if not isinstance(to, np.ndarray):
            if not is_charged:
                self._add_message(kind, to, width, payload)
                return
            to = np.tile(np.arange(peer_count) == to, (len(rows), 1))
        payloads = np.empty((peer_count, len(payload)), np.uint8)
        sizes = np.zeros(peer_count, np.int64)
        _distribute_rows(payload, width, to, self._lanes, is_charged, payloads, sizes)
        for peer, size in enumerate(sizes.tolist()):
            if size:
                self._add_message(kind, peer, width, payloads[peer, :size].tobytes())

    def _add_message(self, kind: str, peer: int, width: int, payload: bytes) -> None:
        if payload:
            message = tuple.__new__(Message, (kind, self._seat, self._peers[peer], width, payload))
            rank = self._ranks[kind] + peer
            earlier = self._messages.get(rank)
            self._messages[rank] = join_messages([earlier, message]) if earlier else message

    def admit(self, message: Message) -> Message:
        """Return the rows of a received `message` that fit the budget, and charge them to it."""
        is_admitted = np.empty(len(message.payload) // message.width, bool)
        is_whole = _admit_rows(message.payload, message.width, self._lanes, is_admitted)
        return message if is_whole else message.select_rows(is_admitted)

    def drain(self) -> list[Message]:
        """Remove and return one message per kind and receiver, in an order independent of lanes."""
        messages, self._messages = self._messages, {}
        return [messages[rank] for rank in sorted(messages)] if messages else []


def join_messages(messages: Sequence[Message]) -> Message:
    """Return messages of one kind as one, in which each lane's rows keep their order."""
    joined = messages[0]._replace(payload=b"".join([message.payload for message in messages]))
    return joined.select_rows(joined.get_row_lanes().argsort(kind="stable"))


@kernel
def _distribute_rows(
    payload: bytes,
    width: int,
    to: np.ndarray,
    lanes: np.ndarray,
    is_charged: bool,
    payloads: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Append each row to `payloads[peer, :sizes[peer]]` of its receivers, within the budget."""
    for row in range(len(to)):
        lane = lanes[read_lane(payload, row * width)]
        for peer in range(len(sizes)):
            if to[row, peer] and not (is_charged and lane.given >= lane.budget):
                lane.given += is_charged
                for byte in range(width):
                    payloads[peer, sizes[peer] + byte] = payload[row * width + byte]
                sizes[peer] += width


@kernel
def _admit_rows(payload: bytes, width: int, lanes: np.ndarray, is_admitted: np.ndarray) -> bool:
    is_whole = True
    for row in range(len(is_admitted)):
        lane = lanes[read_lane(payload, row * width)]
        is_admitted[row] = lane.taken < lane.budget and lane.episode >= lane.first_taught_episode
        lane.taken += is_admitted[row]
        is_whole &= is_admitted[row]
    return is_whole
