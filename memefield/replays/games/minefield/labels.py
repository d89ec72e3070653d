"""Maps the numeric codes of the minefield to labels."""

from typing import Any

from memefield.replays.log.messages import LoggedMessage
from memefield.replays.shapes import Picture
from memefield.replays.traces.annotations import get_label, join_words
from world.minefield.rows import ACTIONS, EVENTS, FIRST, MINE_CELL, RAYS, TARGET_CELL
from world.minefield.rules import SONAR_MAX

GUIDE = (
    "Navigators seek the target. In each tick they move first, and then the predators. "
    "A move turns the tank, as seen from its own seat, and takes it one cell on. "
    "A move is safe if it ends on the target, or else on no mine, on no other tank and out of "
    "every predator's reach. Cells are (x, y), from the top left."
)
MOVES = ("hard left", "left", "straight", "right", "hard right")
ANY = ACTIONS  # a cautious prediction: the predator may play any move

_HEADINGS = (
    "north",
    "north-east",
    "east",
    "south-east",
    "south",
    "south-west",
    "west",
    "north-west",
)
_BEARINGS = ["ahead", "ahead right", "right", "behind right", "behind", "behind left", "left"]
_BEARINGS += ["ahead left", "none"]
_ROLES = ("navigator", "predator", "the student, navigator", "mine", "target")


def describe_row(message: LoggedMessage, row: dict[str, Any], picture: Picture) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in row.items():
        match name:
            case "role":
                number = "" if value == TARGET_CELL else f"-{row['index']}"
                fields["piece"] = get_label(_ROLES, value) + number
            case "x":
                fields["cell"] = f"({value}, {row['y']})"
            case "heading" if row.get("role", 0) < MINE_CELL:
                fields["facing"] = get_label(_HEADINGS, value)
            case "final" if value:
                fields["seen"] = "as the last mission ended"
            case "event":
                fields["state"] = get_label(EVENTS, value).replace("first", "a new mission")
            case "action" if row.get("event") != FIRST:
                fields["last move" if "event" in row else "move"] = get_label(MOVES, value)
            case "legal":
                fields["legal moves"] = _describe_legal_moves(value)
            case "senses":
                fields |= _describe_senses(value)
            case "value":
                fields["action value"] = value
            case "predator":
                fields["about"] = f"predator-{value}"
            case "answers":
                for move, response in zip(MOVES, value, strict=True):
                    fields[f"if you go {move}"] = _describe_response(response)
            case "index" | "y" | "heading" | "final" | "action":
                pass  # described with another field, or unused in this row
            case _:
                fields[name] = value
    return fields


def _describe_legal_moves(legal: int) -> str:
    moves = [move for action, move in enumerate(MOVES) if legal >> action & 1]
    return "all five" if len(moves) == ACTIONS else join_words(moves or ["none"])


def _describe_senses(senses: list[int]) -> dict[str, str]:
    *echoes, bearing = senses
    is_navigator = len(echoes) > RAYS
    sonars = ("mines or walls", "navigators", "predators") if is_navigator else ("navigators",)
    fields = {}
    for index, sonar in enumerate(sonars):
        rays = zip(MOVES, echoes[index * RAYS :], strict=False)
        readings = [f"{move} at {_describe_distance(echo)}" for move, echo in rays if echo]
        fields[f"sonar for {sonar}"] = ", ".join(readings) or "nothing"
    return fields | {
        "target" if is_navigator else "nearest navigator": get_label(_BEARINGS, bearing)
    }


def _describe_distance(echo: int) -> str:
    """Return the distance that gives `echo`. Beyond 16 cells, it is a range."""
    min_distance, max_distance = SONAR_MAX // (echo + 1) + 1, SONAR_MAX // echo
    return f"{min_distance} to {max_distance}" if min_distance < max_distance else str(max_distance)


def _describe_response(response: int) -> str:
    if response < ACTIONS:
        return f"it goes {MOVES[response]}"
    return (
        "it may go any way" if response == ANY else "you leave the field or drive into a predator"
    )
