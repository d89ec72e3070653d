"""Validates the messages that actors send, and registers the kinds that they declare."""

from broker.errors import Malformed, SeatFault
from broker.message import ACT, KIND_PATTERN, SETUP_TICK, WORLD, Message
from broker.protocol.kinds import DECLARE, Kind, decode_declaration
from broker.protocol.row_keys import has_valid_keys
from world.config.plan import Plan
from world.games import get_game_spec
from world.protocol.stale_advice import STALE_SUBSCRIPTION, StaleAdviceNotifier

MAX_CUSTOM_KINDS = 256  # each costs the ledger an account for every pair of seats
_ACT_BYTES = ACT.itemsize


class MessageValidator:
    def __init__(
        self, plan: Plan, kinds: dict[str, Kind], board_count: int, notifier: StaleAdviceNotifier
    ) -> None:
        """Declared kinds are added to `kinds` in place, as the router shares that dict."""
        self.declarations: list[Message] = []  # a checkpoint stores them, to be declared again
        self._kinds = kinds
        self._notifier = notifier
        self._seats = frozenset(plan.seats)
        self._lane_count, self._board_count = len(plan.lanes), board_count
        self._reserved_kinds = get_game_spec(plan.game).get_reserved_kinds() | {"resumed"}
        self._custom_kinds: set[tuple[str, int]] = set()  # (name, row width)

    def check_message(self, seat: str, message: Message, tick: int) -> None:
        """Raise SeatFault unless `seat` may send `message` in `tick`."""
        kind, sender, receiver, width, payload = message
        if sender != seat:
            raise SeatFault(seat, f"sent a message in the name of {sender[:40]!r}")
        if receiver == WORLD:
            is_declaration = kind == DECLARE and tick == SETUP_TICK
            if not is_declaration and (kind != "act" or width != _ACT_BYTES):
                raise SeatFault(
                    seat,
                    f"sent the world something other than act rows of {_ACT_BYTES} bytes: "
                    f"{kind[:40]!r} rows of {width} bytes",
                )
        elif receiver not in self._seats or receiver == seat:
            raise SeatFault(seat, f"wrote to {receiver[:40]!r}, which is not another seat")
        elif kind in self._kinds:
            if width != (expected_width := self._kinds[kind].row.itemsize):
                raise SeatFault(seat, f"sent {kind} rows of {width} bytes, not {expected_width}")
        elif kind in self._reserved_kinds or not KIND_PATTERN.fullmatch(kind):
            raise SeatFault(seat, f"may not send a message of kind {kind[:40]!r}")
        elif (kind, width) not in self._custom_kinds:
            self._add_custom_kind(seat, kind, width)
        if not has_valid_keys(payload, width, self._lane_count, self._board_count):
            raise SeatFault(seat, f"sent {kind} rows with unknown or unordered lanes or boards")

    def declare_kind(self, declaration: Message) -> None:
        """Register the kind in `declaration`. Raise SeatFault if it is malformed or conflicts."""
        seat = declaration.sender
        try:
            kind = decode_declaration(declaration)
        except Malformed as error:
            raise SeatFault(seat, str(error)) from None
        if kind.name in self._reserved_kinds or self._kinds.get(kind.name, kind) != kind:
            raise SeatFault(seat, f"declared {kind.name}, which is another kind's name")
        if kind == STALE_SUBSCRIPTION:
            self._notifier.subscribe(declaration)
            self.declarations.append(declaration)
        elif kind.name not in self._kinds:
            self._add_custom_kind(seat, kind.name, kind.row.itemsize)
            self._kinds[kind.name] = kind
            self.declarations.append(declaration)

    def _add_custom_kind(self, seat: str, name: str, width: int) -> None:
        if len(self._custom_kinds) == MAX_CUSTOM_KINDS:
            raise SeatFault(
                seat, f"exceeded the limit of {MAX_CUSTOM_KINDS} custom kinds and widths of message"
            )
        self._custom_kinds.add((name, width))
