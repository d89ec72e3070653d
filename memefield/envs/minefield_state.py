"""The whole minefield as one vector, for a learner with a central critic."""

import numpy as np

from world.minefield.board import Boards
from world.minefield.rows import MOVING
from world.minefield.rules import BEARING_COUNT


def build_global_state(boards: Boards) -> np.ndarray:
    """Return the state of lane 0 in its last stage: time, target, tank poses and mines."""
    lane = boards.lanes[0]
    task = boards.stages[0, lane["stages"] - 1]
    size = int(task["size"])
    tanks = np.concatenate(
        [boards.navigators[0, : task["navigators"]], boards.predators[0, : task["predators"]]]
    )
    cells = np.column_stack([tanks["x"], tanks["y"]]) / (size - 1)
    poses = np.column_stack([np.ones(len(tanks)), cells, np.eye(BEARING_COUNT)[tanks["heading"]]])
    poses[tanks["event"] > MOVING] = 0
    parts = (
        [lane["step"] / task["steps"]],
        np.array(lane[["target_x", "target_y"]].tolist()) / (size - 1),
        poses.ravel(),
        boards.mines[0, :size, :size].ravel(),
    )
    return np.concatenate(parts, dtype=np.float32)
