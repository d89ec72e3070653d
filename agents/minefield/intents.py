"""Intents: each navigator announces its next cell. In a conflict, the lower seat index wins."""

import numpy as np

from agents.core.action_selection import YIELD, draw_uniform, select_best_action
from agents.minefield.perception import SonarPerception
from agents.steps import NONE, find_step_indices
from agents.transfer.base import Method
from broker.jit.decorators import kernel
from broker.message import allocate_rows, row_type
from broker.protocol.kinds import Kind
from broker.protocol.row_keys import find_lane_span
from world.minefield import rules
from world.minefield.rows import ACTIONS, NAVIGATOR

INTENT = Kind("intent", row_type(x="u1", y="u1"), perishable=True)


class Intents(Method):
    kinds = (INTENT,)
    prepares = True
    perception: SonarPerception

    def __init__(self) -> None:
        self.received: list[tuple[int, np.ndarray]] = []
        self.cells: np.ndarray | None = None  # [step, action, x | y], set by this tick's `talk`

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        self.received, self.cells = [], None

    def talk(self, steps: np.ndarray) -> None:
        if self.cells is None:
            self.received, self.cells = [], np.empty((len(steps), ACTIONS, 2), np.uint8)
            rows = allocate_rows(len(steps), INTENT.row)
            receivers = np.zeros((len(steps), len(self.peers)), bool)
            _write_intents(steps, self.perception.nearby, self.cells, rows, receivers)
            self.send(INTENT.name, rows, receivers)

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        self.received.append((sender, rows))

    def decide(self, steps: np.ndarray) -> None:
        if self.received and self.cells is not None:
            is_free, must_yield = steps["allowed"].copy(), np.zeros(len(steps), bool)
            for sender, rows in self.received:
                indices, has_priority = find_step_indices(steps, rows), sender < self.me
                _mark_announced_cells(
                    steps, self.cells, rows, indices, has_priority, is_free, must_yield
                )
            _yield_cells(steps, is_free, must_yield)


@kernel
def _write_intents(
    steps: np.ndarray,
    nearby: np.ndarray,
    cells: np.ndarray,
    rows: np.ndarray,
    receivers: np.ndarray,
) -> None:
    """Set each action's `cells`, the `rows` to send, and the `receivers` that could collide."""
    stop = 0
    for index, step in enumerate(steps):
        for action in range(ACTIONS):
            x, y, _ = rules.move_tank(step.x, step.y, step.heading, action)
            cells[index, action, 0], cells[index, action, 1] = x, y
        x, y, _ = rules.move_tank(step.x, step.y, step.heading, step.action)
        rows[index].lane, rows[index].x, rows[index].y = step.lane, x, y
        start, stop = find_lane_span(nearby, stop, step.lane)
        for pose in nearby[start:stop]:
            if (
                pose.role == NAVIGATOR
                and not pose.final
                and rules.compute_pose_distance(pose, x, y) <= 1
            ):
                receivers[index, pose.index] = True


@kernel
def _mark_announced_cells(
    steps: np.ndarray,
    cells: np.ndarray,
    rows: np.ndarray,
    indices: np.ndarray,
    has_priority: bool,
    is_free: np.ndarray,
    must_yield: np.ndarray,
) -> None:
    """Clear `is_free[step, action]` for announced cells, and set `must_yield[step]` on conflict."""
    for row in range(len(rows)):
        index = indices[row]
        for action in range(is_free.shape[1] * (index != NONE)):
            if cells[index, action, 0] == rows[row].x and cells[index, action, 1] == rows[row].y:
                is_free[index, action] = False
                must_yield[index] |= has_priority and action == steps[index].action


@kernel
def _yield_cells(steps: np.ndarray, is_free: np.ndarray, must_yield: np.ndarray) -> None:
    """Where a step `must_yield`, select the best action that `is_free`, if there is one."""
    for index, step in enumerate(steps):
        alternative = select_best_action(
            step.values, step.trust, is_free[index], draw_uniform(step, YIELD)
        )
        if must_yield[index] and is_free[index, alternative]:
            step.action = alternative
