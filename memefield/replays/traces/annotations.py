"""Builds the annotations that all games share: for messages, moves and message rows."""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from memefield.replays.log.messages import LoggedMessage
from memefield.replays.shapes import Picture
from memefield.replays.traces.episode_trace import Annotation
from memefield.replays.traces.tick_messages import TickMessages, get_delivery_status

# The signature of GameReplay.describe_row.
type RowDescriber = Callable[[LoggedMessage, dict[str, Any], Picture], dict[str, Any]]

_MAX_ANNOTATED_ROWS = 4
_MAX_HEX_BYTES = 48


class _ShortRepr(reprlib.Repr):
    """Abbreviates long values."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = self.maxdict = 16
        self.maxstring = self.maxother = 120
        self.maxlevel = 2

    def repr_float(self, value: float, level: int) -> str:
        return f"{value:.4g}"

    def repr_bytes(self, value: bytes, level: int) -> str:
        return "0x" + value[:_MAX_HEX_BYTES].hex() + ("..." if len(value) > _MAX_HEX_BYTES else "")


_SHORT_REPR = _ShortRepr()


def get_label(names: Sequence[str], code: int) -> str:
    """Return `names[code]`, or a fallback, since a custom agent can send any code."""
    return names[code] if code < len(names) else f"code {code}"


def join_words(words: Iterable[str], conjunction: str = "and") -> str:
    """Return `words` as an English list, such as "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def annotate_advice(tick_messages: TickMessages, moves: Sequence[str]) -> Iterator[Annotation]:
    for ask in tick_messages.get_sent("ask"):
        yield append_delivery_status(ask, Annotation("advice", f"{ask.sender} asks {ask.receiver}"))
    for advice in tick_messages.get_sent("advice"):
        move = get_label(moves, advice.rows["action"][0])
        text = f"{advice.sender} advises {advice.receiver}: {move}"
        yield append_delivery_status(advice, Annotation("advice", text))


def annotate_other_messages(
    tick_messages: TickMessages,
    excluded_kinds: Sequence[str],
    describe_row: RowDescriber,
    picture: Picture,
) -> Iterator[Annotation]:
    """Yield annotations for the messages between agents, except those of `excluded_kinds`.

    Several messages of one built-in kind are summarised in one annotation.
    """
    by_kind = defaultdict(list)
    for message in tick_messages.get_agent_messages():
        if message.kind not in excluded_kinds:
            by_kind[message.kind].append(message)
    for kind, messages in by_kind.items():
        texts = [_describe_message(message, describe_row, picture) for message in messages]
        if len(messages) == 1 or messages[0].is_custom():
            yield from (Annotation("other", text) for text in texts)
            continue
        status_counts = Counter(filter(None, map(get_delivery_status, messages)))
        status_text = ", ".join(f"{count} {name}" for name, count in status_counts.items())
        text = f"agents send {len(messages)} {kind} messages"
        yield Annotation("other", f"{text} ({status_text})" if status_counts else text, texts)


def _describe_message(message: LoggedMessage, describe_row: RowDescriber, picture: Picture) -> str:
    rows = format_rows(message, describe_row, picture, _MAX_ANNOTATED_ROWS)
    contents = "; ".join(", ".join(fields) for fields in rows).removeprefix(f"{message.kind}: ")
    text = f"{message.sender} sends {message.receiver} {message.kind}: {contents}"
    return append_delivery_status(message, Annotation("other", text)).text


def append_delivery_status(message: LoggedMessage, annotation: Annotation) -> Annotation:
    status = get_delivery_status(message)
    return Annotation("lost", f"{annotation.text} ({status})") if status else annotation


def annotate_move(
    tick_messages: TickMessages, seat: str, move: str, action: int | None
) -> Annotation:
    """Return the annotation of `seat`'s move, with whether it followed advice.

    `action` is None if the seat missed the deadline, and the world played the default action.
    """
    if action is None:
        return Annotation("lost", f"{seat} is late, and by default {move}")
    received = (
        message for message in tick_messages.get_delivered_advice() if message.receiver == seat
    )
    answers = {message.sender: int(message.rows["action"][0]) for message in received}
    followed = [teacher for teacher, advised in answers.items() if advised == action]
    if not answers:
        suffix = ""
    elif not followed:
        suffix = ", against advice"
    elif len(followed) == len(answers):
        suffix = ", as advised"
    else:
        suffix = f", as advised by {join_words(followed)}"
    return Annotation("move", f"{seat} {move}{suffix}")


def describe_safe_moves(moves: Sequence[str]) -> str:
    if len(moves) > 1:
        return f"the safe moves were {join_words(moves)}"
    return f"the only safe move was {moves[0]}" if moves else "no move was safe"


def format_rows(
    message: LoggedMessage, describe_row: RowDescriber, picture: Picture, max_rows: int
) -> list[list[str]]:
    """Return one string per field, for the first `max_rows` rows of `message`."""
    values = message._replace(rows=message.rows[:max_rows]).values()
    if message.is_custom():
        rows = [[_SHORT_REPR.repr(value)] for value in values]
    else:
        records = (dict(list(row.items())[2:]) for row in values)  # without `lane` and `board`
        rows = [_format_fields(describe_row(message, row, picture)) for row in records]
    omitted_count = len(message.rows) - max_rows
    return [*rows, [f"and {omitted_count:,} more"]] if omitted_count > 0 else rows


def _format_fields(row: dict[str, Any]) -> list[str]:
    return [
        f"{name}: {value if isinstance(value, str) else _SHORT_REPR.repr(value)}"
        for name, value in row.items()
    ]
