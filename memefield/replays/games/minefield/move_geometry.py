"""Computes the destinations and safety of moves on a mission's field, by the world's rules."""

from collections.abc import Collection
from typing import NamedTuple

from world.minefield import rules
from world.minefield.rows import ACTIONS

type Cell = tuple[int, int]
type Pose = tuple[int, int, int]  # x, y, heading


class Terrain(NamedTuple):
    size: int
    target: Cell
    mines: list[Cell]

    def get_next_poses(self, pose: Pose) -> dict[int, Pose]:
        """Return {legal action: the resulting pose}."""
        heading, legal = rules.reverse_if_blocked(*pose, self.size)
        actions = (action for action in range(ACTIONS) if legal >> action & 1)
        return {action: rules.move_tank(*pose[:2], heading, action) for action in actions}

    def get_destinations(self, pose: Pose) -> dict[int, Cell]:
        return {action: next_pose[:2] for action, next_pose in self.get_next_poses(pose).items()}

    def get_default_action(self, pose: Pose) -> int:
        return rules.select_straightest_move(rules.reverse_if_blocked(*pose, self.size)[1])

    def find_safe_actions(
        self, pose: Pose, predators: Collection[Pose], occupied: Collection[Cell]
    ) -> list[int]:
        """Return the actions that end on the target, or on a free cell that no predator can reach.

        `occupied` holds the destinations of the other navigators.
        """
        unsafe_cells = {*self.mines, *occupied, *(predator[:2] for predator in predators)}
        unsafe_cells.update(*(self.get_destinations(predator).values() for predator in predators))
        destinations = self.get_destinations(pose).items()
        return [
            action
            for action, cell in destinations
            if cell == self.target or cell not in unsafe_cells
        ]
