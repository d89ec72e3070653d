"""Attack avoidance's curricula: the mentor is shown only as many attackers as it trained with."""

from collections.abc import Iterator

import numpy as np

from agents.attack.perception import PositionPerception
from agents.learners.mlp.network import count_parameters
from agents.steps import copy_elements
from agents.transfer.curriculum import Curriculum
from broker.jit.decorators import kernel
from broker.message import row_type
from world.attack import rules
from world.attack.rows import ACTIONS, ASK, MAX_ATTACKERS, MODEL

# The standard question, with the senses named as in ASK.
_FULL_QUESTION = row_type(legal="u1", x="u1", y="u1", attackers=("u1", (MAX_ATTACKERS, 2)))


class AttackCurriculum(Curriculum):
    model_format, draw_purpose = "mlp weights", 2
    perception: PositionPerception

    def __init__(self) -> None:
        super().__init__()
        self.phi = self.perception.schedules["phi"]  # a self-paced lane changes it

    def mask_similar(self, steps: np.ndarray) -> np.ndarray:
        is_similar = np.empty(len(steps), bool)
        _mask_similar(steps, self.perception.attacker_counts, self.perception.schedules, is_similar)
        return is_similar

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        return filter_questions(steps, self.perception)

    def encode_model(self, lane: int, stage: int, mind: bytes) -> np.ndarray:
        rows = np.zeros(len(mind) // 4, MODEL)
        rows["lane"], rows["attackers"] = lane, self.perception.attacker_counts[lane, stage]
        rows["weight"] = np.frombuffer(mind, "<f4")
        return rows

    def decode_model(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        lane = int(rows["lane"][0])
        for index, stage in enumerate(self.config.settings[lane]["stages"][:-1]):
            inputs = self.perception.count_features(lane, index) + ACTIONS
            size = count_parameters(inputs, stage["hidden"])
            if (stage["attackers"], size) == (rows["attackers"][0], len(rows)):
                yield index, rows["weight"].tobytes()
                return


def filter_questions(steps: np.ndarray, perception: PositionPerception) -> tuple[str, np.ndarray]:
    """Line 3: return `ask` rows with only as many attackers as the previous stage had."""
    is_full = perception.config.settings[0]["full_questions"]
    rows = np.zeros(len(steps), _FULL_QUESTION if is_full else ASK)
    _write_nearest(steps, perception.attacker_counts, rows)
    if not is_full:
        return "ask", rows
    rows["legal"] = 2**ACTIONS - 1
    return perception.question_kind, rows.view(perception.question_row)


@kernel
def _mask_similar(
    steps: np.ndarray, attacker_counts: np.ndarray, schedules: np.ndarray, is_similar: np.ndarray
) -> None:
    """A step `is_similar` if the attackers beyond the previous stage's count are all far away.

    Equation 6 rises with that distance, so a threshold on one is a threshold on the other.
    """
    for index, step in enumerate(steps):
        count = attacker_counts[step.lane, step.stage]
        previous_count = attacker_counts[step.lane, step.stage - 1]
        squared_distance = rules.find_nth_nearest(step, count, previous_count)[1]
        is_far = squared_distance > schedules[step.lane].similar_beyond
        is_similar[index] = is_far or previous_count == count


@kernel
def _write_nearest(steps: np.ndarray, attacker_counts: np.ndarray, rows: np.ndarray) -> None:
    """Write as many attackers as the previous stage had into `rows`, nearest first."""
    for index, step in enumerate(steps):
        row, count = rows[index], attacker_counts[step.lane, step.stage]
        row.lane, row.board, row.x, row.y = step.lane, step.board, step.x, step.y
        previous_count = attacker_counts[step.lane, step.stage - 1] if step.stage else 0
        for rank in range(previous_count):
            nearest = rules.find_nth_nearest(step, count, rank)[0]
            copy_elements(step.attackers[nearest], row.attackers[rank])
