"""Curriculum transfer (Torres and Lozano, Algorithm 2): the previous stage's learner advises.

When a stage ends, a student sends its mind to the mentor and resets its learner. In a state that is
similar to those of the previous stage, it asks with probability phi, and plays the answer. Each
game's subclass defines `mask_similar`, and filters the state in `encode_questions`.
"""

from collections.abc import Iterator

import numpy as np

from agents.core.action_selection import CONSULT, METHOD_PURPOSES
from agents.learners.base import StudentLearner
from agents.steps import NONE
from agents.transfer.base import Method
from broker.message import row_type
from broker.protocol.kinds import Kind

_CHUNK_BYTES = 251  # so that a row has 256
# A mind in chunks, where the game has no `model` rows for the learner's format.
MIND = Kind(
    "mind", row_type(stage="u1", size="u1", piece=f"V{_CHUNK_BYTES}"), urgent=True, spared=True
)


class Curriculum(Method):
    obeys_first_episode = False
    state_keys = ("has_mind",)
    model_format: str | None = None  # the `mind_format` that the game's `model` rows can hold
    draw_purpose = CONSULT  # the random stream that `ask` uses

    def __init__(self) -> None:
        has_model_rows = self.learner.mind_format == self.model_format
        self.kinds = (self.outbox.kinds["model"] if has_model_rows else MIND,)
        self.phi = np.array([settings["curriculum"]["phi"] for settings in self.config.settings])
        self.has_mind = np.zeros((len(self.peers), len(self.lanes)), bool)  # mentor: [peer, lane]

    def end_stage(self, lane: int, stage: int) -> None:
        """Send the mentor the mind that `lane` has learned in `stage`."""
        mind = self.learner.mind(lane)
        if self.kinds[0] == MIND:
            chunks = [mind[i : i + _CHUNK_BYTES] for i in range(0, len(mind), _CHUNK_BYTES)]
            padded = [(lane, 0, stage, len(c), c.ljust(_CHUNK_BYTES, b"\0")) for c in chunks]
            rows = np.array(padded, MIND.row)
        else:
            rows = self.encode_model(lane, stage, mind)
        self.send(self.kinds[0].name, rows, len(self.peers) - 1)

    def ask(self, steps: np.ndarray) -> np.ndarray:
        """Line 2. The listing's beta > phi is inverted: phi is the probability of asking."""
        beta = self.chance(steps, self.draw_purpose - METHOD_PURPOSES - 1)
        phi = (self.phi * (self.lanes["stage"] > 0)).take(steps["lane"])
        asked = np.zeros((len(steps), len(self.peers)), bool)
        asked[:, -1] = self.mask_similar(steps) & (beta < phi)
        return asked

    def mask_similar(self, steps: np.ndarray) -> np.ndarray | bool:
        """Return a mask of the `steps` that are similar to states of the previous stage."""
        return True

    def encode_model(self, lane: int, stage: int, mind: bytes) -> np.ndarray:
        raise NotImplementedError

    def decode_model(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        """Yield (stage, mind) from one lane's `model` rows, or nothing if they match no stage."""
        raise NotImplementedError

    # The mentor's side

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        if self.me < len(self.peers) - 1:
            return
        for lane_rows in np.split(rows, np.flatnonzero(np.diff(rows["lane"])) + 1):
            lane = int(lane_rows["lane"][0])
            for stage, mind in (_join_chunks if kind == MIND.name else self.decode_model)(
                lane_rows
            ):
                self.lanes["stage"][lane], self.has_mind[sender, lane] = stage, True
                self.learners[sender].begin(lane, stage, mind)

    def get_teacher(self, student: int) -> StudentLearner:
        return self.learners[student]

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        """Line 4: return the greedy action of the mind that `student` sent, or NONE without one."""
        return np.where(self.has_mind[student].take(questions["lane"]), self.best(questions), NONE)


def _join_chunks(rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
    yield int(rows["stage"][0]), b"".join(chunk[:size] for *_, size, chunk in rows.tolist())
