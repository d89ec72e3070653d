"""Message kinds. Games and methods declare them, so the broker defines none."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from broker.errors import Malformed
from broker.message import KEY, KIND_PATTERN, WORLD, Message, row_type

DECLARE = "declare"  # the message that registers an actor's kind with the world, during setup
_FLAG_COUNT = 4  # the boolean fields of Kind


class Kind(NamedTuple):
    name: str
    row: np.dtype  # from `row_type`
    urgent: bool = False  # delivered at once, so that it can be answered within the tick
    perishable: bool = False  # dropped unless delivered in the tick in which it was sent
    spared: bool = False  # sets up a stage, so it is exempt from the link's loss, delay and budget
    teaches: bool = False  # carries knowledge, unlike a question or a fitness value
    mechanism: str = ""  # the name under which the analysis of a log sums its costs


def encode_declaration(kind: Kind, sender: str, lanes: Iterable[int]) -> Message:
    """Return the message that declares `kind`, with a row for each of `lanes`.

    After its key, each row holds the msgpack of [name, fields, urgent, perishable, ...]. An empty
    `mechanism` is omitted, as it is in the logs of earlier releases.
    """
    options = kind[2:] if kind.mechanism else kind[2:-1]
    packed = msgpack.packb([kind.name, dtype_to_descr(kind.row)[2:], *options])
    rows = [(lane, 0, packed) for lane in lanes]
    return Message.of(DECLARE, sender, WORLD, np.array(rows, row_type(kind=f"V{len(packed)}")))


def decode_declaration(message: Message) -> Kind:
    """Return the kind that `message` declares. Raises Malformed."""
    try:
        packed = message.payload[KEY.itemsize : message.width]
        name, fields, *options = msgpack.unpackb(packed)
        row = descr_to_dtype([*dtype_to_descr(KEY), *map(_parse_field, fields)])
        flags, mechanism = options[:_FLAG_COUNT], options[_FLAG_COUNT:]
        if all(map(KIND_PATTERN.fullmatch, [name, *filter(None, mechanism)])) and not row.hasobject:
            kind_fields: list[Any] = [*map(bool, flags), *mechanism]
            return Kind(name, row, *kind_fields)
    except ValueError, TypeError:
        pass
    raise Malformed(
        "declared a kind that is not [name, fields, urgent, perishable, spared, teaches, "
        f"mechanism], with a name and any mechanism that match {KIND_PATTERN.pattern}"
    )


def _parse_field(field: list[Any]) -> tuple[Any, ...]:
    """Convert a decoded field description back to the tuple that numpy expects."""
    name, layout, *shape = field
    layout = layout if isinstance(layout, str) else [*map(_parse_field, layout)]
    return (name, layout, *map(tuple, shape))
