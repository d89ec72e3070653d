"""Describes a teacher's `prediction` rows, with the meaning that they have for the student."""

from typing import Any, NamedTuple

from memefield.replays.games.minefield.labels import ANY, MOVES
from memefield.replays.games.minefield.move_geometry import Cell, Pose, Terrain
from memefield.replays.traces.annotations import join_words


class PredictionSummary(NamedTuple):
    text: str
    fatal_cells: list[Cell]  # the destinations of the moves that are predicted to end in capture
    predator_moves: list[tuple[Cell, Cell]]  # (from, to), in response to the move played


def describe_prediction(
    terrain: Terrain,
    rows: list[dict[str, Any]],
    student: Pose,
    played_action: int | None,
    predators: dict[str, Pose],
) -> PredictionSummary:
    """Describe `rows` for a student at the pose `student` that then plays `played_action`."""
    cells, clauses, predator_moves = terrain.get_destinations(student), [], []
    actions_by_consequence: dict[str, dict[int, None]] = {}  # consequence -> ordered set of actions
    for row in rows:
        if (predator := predators.get(seat := f"predator-{row['predator']}")) is None:
            continue
        next_cells = terrain.get_destinations(predator)
        for action, cell in cells.items():
            response = row["answers"][action]
            if action == played_action and response in next_cells:
                clauses.append(f"{seat} goes {MOVES[response]} if you go {MOVES[action]}")
                predator_moves.append((predator[:2], next_cells[response]))
            if response > ANY:  # a legal move has no response only if it ends on a predator
                occupants = [name for name, pose in predators.items() if pose[:2] == cell]
                consequence = f"you drive into {join_words(occupants or ['a predator'])}"
                actions_by_consequence.setdefault(consequence, {})[action] = None
            elif cell in (next_cells.values() if response == ANY else [next_cells.get(response)]):
                verb = "can capture" if response == ANY else "captures"
                actions_by_consequence.setdefault(f"{seat} {verb}", {})[action] = None
    for consequence, actions in actions_by_consequence.items():
        clauses.append(
            f"{consequence} if you go {join_words((MOVES[action] for action in actions), 'or')}"
        )
    fatal_actions = sorted(
        {action for actions in actions_by_consequence.values() for action in actions}
    )
    if len(fatal_actions) in (0, len(cells)):
        clauses.append(f"{'every' if fatal_actions else 'no'} move ends in capture")
    return PredictionSummary(
        "; ".join(clauses), [cells[action] for action in fatal_actions], predator_moves
    )
