"""The minefield's curricula: a state is similar if it has no more predators than the last stage."""

from collections.abc import Iterator

import numpy as np

from agents.minefield.perception import SonarPerception
from agents.transfer.curriculum import Curriculum
from broker.jit.decorators import kernel
from broker.protocol.row_keys import find_lane_span
from world.minefield import rules
from world.minefield.rows import MODEL, PREDATOR, PREDATOR_SONAR, RAYS


class MinefieldCurriculum(Curriculum):
    model_format = "falcon categories"
    perception: SonarPerception

    def __init__(self) -> None:
        super().__init__()
        self.predator_counts = self.config.get_stage_values("predators")

    def mask_similar(self, steps: np.ndarray) -> np.ndarray:
        is_similar = np.empty(len(steps), bool)
        _mask_similar(steps, self.perception.nearby, self.predator_counts, is_similar)
        return is_similar

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        """Line 3: filter the state."""
        kind, rows = super().encode_questions(steps)
        _remove_farthest(steps, self.predator_counts, rows)
        return kind, rows

    def encode_model(self, lane: int, stage: int, mind: bytes) -> np.ndarray:
        rows = np.frombuffer(mind, MODEL).copy()
        rows["lane"] = lane
        return rows

    def decode_model(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        yield 0, rows.tobytes()  # every stage has the same states


@kernel
def _mask_similar(
    steps: np.ndarray, nearby: np.ndarray, predator_counts: np.ndarray, is_similar: np.ndarray
) -> None:
    """A step `is_similar` if no more predators are in range than the previous stage had."""
    stop = 0
    for index, step in enumerate(steps):
        start, stop = find_lane_span(nearby, stop, step.lane)
        close_count = 0
        for pose in nearby[start:stop]:
            distance = rules.compute_pose_distance(pose, step.x, step.y)
            close_count += (
                pose.role == PREDATOR and not pose.final and distance <= rules.PREDATOR_SENSE_RANGE
            )
        is_similar[index] = close_count <= predator_counts[step.lane, step.stage - 1]


@kernel
def _remove_farthest(steps: np.ndarray, predator_counts: np.ndarray, rows: np.ndarray) -> None:
    """Remove the farthest predators from the sonar, down to the previous stage's count."""
    for index, step in enumerate(steps):
        sonar = rows[index].senses[PREDATOR_SONAR : PREDATOR_SONAR + RAYS]
        for _ in range(RAYS):
            echo_count, farthest = 0, 0
            for ray in range(RAYS):
                if sonar[ray]:
                    farthest = ray if not echo_count or sonar[ray] < sonar[farthest] else farthest
                    echo_count += 1
            if echo_count > predator_counts[step.lane, step.stage - 1]:
                sonar[farthest] = 0
