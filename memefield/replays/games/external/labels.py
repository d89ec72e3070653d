"""Formats the message rows of an external environment as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from broker.message import WORLD
from memefield.replays.log.messages import LoggedMessage
from memefield.replays.shapes import Picture
from memefield.replays.traces.annotations import get_label
from world.external.rows import EVENTS, FIRST
from world.protocol.observation_codec import format_observation

GUIDE = (
    "All seats move at once, and begin each episode together. Actions are numbered from 0. "
    "An episode is terminated if the environment's own rules ended it, and truncated if it was "
    "cut off, as by a limit on its steps."
)
_MAX_OBSERVATION_LENGTH = 2000


def describe_row(message: LoggedMessage, row: dict[str, Any], picture: Picture) -> dict[str, Any]:
    seat = message.receiver if message.sender == WORLD else message.sender
    fields: dict[str, Any] = {}
    for name, value in row.items():
        match name:
            case "senses" | "next_senses" if seat in picture["spaces"]:
                observation = format_observation(
                    picture["spaces"][seat], bytes(value), _MAX_OBSERVATION_LENGTH
                )
                fields[name.replace("senses", "observation")] = observation
            case "legal" if isinstance(value, list):
                fields[name] = _format_legal_actions(value, is_packed=message.sender != WORLD)
            case "event":
                fields[name] = get_label(EVENTS, value)
            case "action" | "reward" | "success" if row.get("event") == FIRST:
                pass  # undefined before the first step
            case "action" if "event" in row:
                fields["last action"] = value
            case _:
                fields[name] = value
    return fields


def _format_legal_actions(mask: Sequence[int], is_packed: bool) -> str:
    bits = np.unpackbits(np.array(mask, np.uint8), bitorder="little") if is_packed else mask
    return ", ".join(map(str, np.flatnonzero(bits)))
