"""Sharing experience (Tan 1993): send transitions to all partners, who replay them in order."""

import numpy as np

from agents.steps import make_transition_dtype
from agents.transfer.base import Method
from broker.message import allocate_rows, row_type
from broker.protocol.kinds import Kind

_SENT_FIELDS = ("senses", "action", "reward", "terminated", "next_senses")
_SUCCESS = 2  # the value of a row's `terminated` field after a success
_INITIAL_CAPACITY = 16  # steps of an episode; it doubles when full


class Everything(Method):
    """Sends every transition at once: the upper bound for methods that share experience."""

    def __init__(self) -> None:
        space = self.learner.space
        senses, legal = ("u1", (space.senses,)), ("u1", (-(-space.actions // 8),))
        step = {"senses": senses, "action": "u1", "reward": "<f4", "terminated": "u1"}
        row = row_type(**step, next_senses=senses, next_legal=legal)
        self.kinds = (Kind("experience", row, teaches=True),)
        self.transition_dtype = make_transition_dtype(space)

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        self.send("experience", self.encode_experience(transitions))

    def encode_experience(self, transitions: np.ndarray) -> np.ndarray:
        fields = {name: transitions[name] for name in _SENT_FIELDS}
        legal = np.packbits(transitions["next_legal"], axis=1, bitorder="little")
        fields["terminated"] = fields["terminated"] * np.where(transitions["success"], _SUCCESS, 1)
        return self.rows("experience", transitions, **fields, next_legal=legal)

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        space = self.learner.space
        rows = self.learner.select_learnable(rows)
        transitions = allocate_rows(len(rows), self.transition_dtype)
        for name in ("lane", "board", *_SENT_FIELDS):
            transitions[name] = rows[name]
        transitions["legal"], transitions["state"] = True, self.perception.states(rows)["state"]
        transitions["next_state"] = self.perception.states(rows, "next_senses")["state"]
        transitions["next_legal"] = np.unpackbits(rows["next_legal"], 1, space.actions, "little")
        transitions["success"] = rows["terminated"] == _SUCCESS
        self.learner.replay(transitions)


class Episodes(Everything):
    """Sends all transitions of a successful episode when it ends, as in Da Silva et al.

    If the game defines no success, an episode is sent if its return exceeds the sender's mean
    return.
    """

    state_keys = ("episode_rows", "lengths", "returns", "episode_counts", "total_returns")

    def __init__(self) -> None:
        super().__init__()
        lane_count = len(self.settings)
        # By lane: the current episode's rows, length and return, then totals of earlier episodes.
        self.episode_rows = np.zeros((lane_count, _INITIAL_CAPACITY), self.kinds[0].row)
        self.lengths, self.returns = np.zeros(lane_count, np.int64), np.zeros(lane_count)
        self.episode_counts, self.total_returns = np.zeros(lane_count), np.zeros(lane_count)

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        lanes = transitions["lane"]
        if self.lengths.max() == self.episode_rows.shape[1]:
            self.episode_rows = np.hstack([self.episode_rows, self.episode_rows])
        self.episode_rows[lanes, self.lengths[lanes]] = self.encode_experience(transitions)
        self.lengths[lanes] += 1
        self.returns[lanes] += transitions["reward"]
        is_ended = transitions["terminated"] | transitions["truncated"]
        if len(ended_lanes := lanes[is_ended]):
            is_sent = (
                self.returns[ended_lanes] * self.episode_counts[ended_lanes]
                > self.total_returns[ended_lanes]
            )
            if self.learner.space.has_success:
                is_sent = transitions["success"][is_ended]
            if sent_lanes := ended_lanes[is_sent].tolist():
                payload = b"".join(
                    self.episode_rows[lane, : self.lengths[lane]].tobytes() for lane in sent_lanes
                )
                self.send("experience", np.frombuffer(payload, self.episode_rows.dtype))
            self.episode_counts[ended_lanes] += 1
            self.total_returns[ended_lanes] += self.returns[ended_lanes]
            self.lengths[ended_lanes] = self.returns[ended_lanes] = 0
