"""Notifies subscribed students of advice that missed its tick, with its question and its age.

The advice is charged as it was sent. The world sends the notification, so no agent pays for it: it
holds only the answer, and a question that the student could have stored itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from broker.message import KEY, WORLD, Message
from broker.protocol.kinds import Kind

STALE_SUBSCRIPTION = Kind("stale", KEY)  # a seat declares it for the lanes that subscribe
STALE_KIND_PREFIX = "stale-"  # followed by the kind of the question
_ANSWER = np.dtype([("action", "u1"), ("age", "<u4")])  # follows the question's row


class StaleAdviceNotifier:
    def __init__(self, lane_count: int) -> None:
        self._subscribed_lanes: defaultdict[str, np.ndarray] = defaultdict(
            lambda: np.zeros(lane_count, bool)
        )

    def subscribe(self, declaration: Message) -> None:
        self._subscribed_lanes[declaration.sender][declaration.get_row_lanes()] = True

    def build_notifications(
        self, advice: Message, questions: Sequence[Message], age: int
    ) -> Iterator[Message]:
        """Yield the notifications of late `advice`, if its receiver has subscribed.

        Each row of advice answers the student's first row in `questions` with the same lane and
        board.
        """
        student = advice.receiver
        if advice.kind != "advice" or student not in self._subscribed_lanes:
            return
        answers = _view_row_bytes(advice)[self._subscribed_lanes[student][advice.get_row_lanes()]]
        actions = {row[: KEY.itemsize].tobytes(): row[KEY.itemsize] for row in answers}
        for question in (message for message in questions if message.sender == student):
            rows = [
                row.tobytes() + np.array((actions.pop(key), age), _ANSWER).tobytes()
                for row in _view_row_bytes(question)
                if (key := row[: KEY.itemsize].tobytes()) in actions
            ]
            if rows:
                yield Message(
                    STALE_KIND_PREFIX + question.kind, WORLD, student, len(rows[0]), b"".join(rows)
                )


def is_stale_advice(message: Message) -> bool:
    return message.sender == WORLD and message.kind.startswith(STALE_KIND_PREFIX)


def decode_stale_advice(notification: Message) -> tuple[Message, np.ndarray, np.ndarray]:
    """Return the original question, and for each of its rows the advised action and its age."""
    width, rows = notification.width - _ANSWER.itemsize, _view_row_bytes(notification)
    kind, answers = (
        notification.kind.removeprefix(STALE_KIND_PREFIX),
        np.frombuffer(rows[:, width:].copy(), _ANSWER),
    )
    question = notification._replace(kind=kind, width=width, payload=rows[:, :width].tobytes())
    return question, answers["action"].astype(np.int64), answers["age"].astype(np.int64)


def _view_row_bytes(message: Message) -> np.ndarray:
    return np.frombuffer(message.payload, np.uint8).reshape(-1, message.width)
