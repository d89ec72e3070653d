"""Maps the numeric codes of attack avoidance to labels."""

from collections.abc import Sequence
from typing import Any

from memefield.replays.log.messages import LoggedMessage
from memefield.replays.shapes import Picture
from memefield.replays.traces.annotations import get_label
from world.attack.rows import EVENTS, FIRST, MOVE_ON, POINTS_PER_CELL
from world.games import get_role

GUIDE = (
    "The learner seeks the goal in the top row, and moves first, a whole cell at a time. "
    "Attackers move on a finer grid of points, three to a cell each way, and catch the learner "
    "by being anywhere in its cell. A move is safe if it ends in the goal, or else below the top "
    "row and out of every attacker's reach. Cells and points are (x, y), from the bottom left."
)
MOVES = ("stay", "up", "down", "left", "right")
ATTACKER_MOVES = ["down left", "down", "down right", "left", "stay", "right"]
ATTACKER_MOVES += ["up left", "up", "up right"]


def describe_point(point: Sequence[int]) -> str:
    x, y = point
    return f"point ({x}, {y}) in cell ({x // POINTS_PER_CELL}, {y // POINTS_PER_CELL})"


def describe_row(message: LoggedMessage, row: dict[str, Any], picture: Picture) -> dict[str, Any]:
    is_attacker = "attacker" in (get_role(message.sender), get_role(message.receiver))
    fields: dict[str, Any] = {}
    for name, value in row.items():
        match name:
            case "episode":
                fields["batch"] = value
            case "event":
                fields["last step"] = get_label(EVENTS, value).replace(
                    "first", "none in this stage"
                )
            case "action" if is_attacker:
                fields["move"] = get_label(ATTACKER_MOVES, value)
            case "action" if row.get("event") != FIRST:
                move = get_label(MOVES, value % MOVE_ON)
                if value >= MOVE_ON:
                    move += ", and end the stage"
                fields["last move" if "event" in row else "move"] = move
            case "x" if is_attacker:
                fields["attacker"] = describe_point((value, row["y"]))
            case "x" | "learner_x":
                fields["learner"] = f"cell ({value}, {row[name.replace('x', 'y')]})"
            case "attackers" if isinstance(value, list):  # an absent attacker is (0, 0)
                present = [point for point in value if any(point) or point in picture["attackers"]]
                fields[name] = ", ".join(map(describe_point, present)) or "none"
            case "y" | "learner_y" | "action":
                pass  # described with another field, or unused in this row
            case _:
                fields[name] = value
    return fields
