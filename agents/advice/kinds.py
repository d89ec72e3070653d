"""The kinds of message that a student may send, and which of them it must declare to the world."""

from collections.abc import Sequence

import numpy as np

from agents.actor import ActorConfig
from agents.advice.binding import MethodBinding
from agents.core.errors import AgentFault
from agents.perception import Perception
from broker.message import ACT, KEY, Message, row_type
from broker.protocol.kinds import Kind, encode_declaration
from world.games import get_game_spec
from world.protocol.stale_advice import STALE_SUBSCRIPTION

ADVICE = Kind("advice", row_type(action="u1", value="<f4"), perishable=True, teaches=True)
SPENT = Kind("spent", KEY)  # a teacher's answer, once it has given all of its budget
_INTENDED = Kind("intended", ACT, urgent=True)


def list_standard_kinds(config: ActorConfig, perception: Perception) -> dict[str, Kind]:
    """Return the game's kinds, and then those that any method may use and the game lacks."""
    example = row_type(senses=perception.step_type["senses"], action="u1", value="<f4")
    question = Kind(perception.question_kind, perception.question_row, urgent=True)
    examples = (Kind(name, example, teaches=True) for name in ("tuples", "endings"))
    kinds = {kind.name: kind for kind in get_game_spec(config.game).kinds}
    for kind in (question, _INTENDED, ADVICE, SPENT, *examples):
        kinds.setdefault(kind.name, kind)
    return kinds


def add_method_kinds(kinds: dict[str, Kind], bindings: Sequence[MethodBinding]) -> None:
    method_kinds = (kind for binding in bindings for kind in binding.method.kinds)
    for kind in sorted(method_kinds, key=lambda kind: kind.name):
        if kinds.setdefault(kind.name, kind) != kind:
            raise AgentFault(f"there is another kind called {kind.name}; rename yours")


def make_declarations(
    config: ActorConfig,
    standard_kinds: dict[str, Kind],
    bindings: Sequence[MethodBinding],
    is_seated: np.ndarray,
) -> list[Message]:
    """Declare each kind that the game lacks, for the lanes that use it and have this seat."""
    game_kinds = {kind.name for kind in get_game_spec(config.game).kinds}
    transfers = config.mask_lanes(lambda settings: settings["transfer"]["method"] != "none")
    transfers |= config.mask_lanes(lambda settings: settings.get("full_questions"))
    transfers |= config.mask_mind_use("teacher") | (ADVICE.name not in game_kinds)
    lanes = {kind: transfers for name, kind in standard_kinds.items() if name not in game_kinds}
    lanes[SPENT] = config.mask_lanes(lambda settings: settings["transfer"]["budget"] >= 0)
    lanes[_INTENDED] = subscribes_to_stale = np.zeros_like(transfers)
    for binding in bindings:
        method = binding.method
        lanes[_INTENDED] = lanes[_INTENDED] | binding.lanes & method.announces
        subscribes_to_stale = subscribes_to_stale | binding.lanes & ("take_stale" in binding.hooks)
        for kind in (kind for kind in method.kinds if kind.name not in standard_kinds):
            lanes[kind] = lanes.get(kind, False) | binding.lanes & method.mask_kind_lanes(kind)
    return [
        encode_declaration(kind, config.seat, np.flatnonzero(mask & is_seated).tolist())
        for kind, mask in [
            *sorted(lanes.items(), key=lambda item: item[0].name),
            (STALE_SUBSCRIPTION, subscribes_to_stale),
        ]
        if (mask & is_seated).any()
    ]
