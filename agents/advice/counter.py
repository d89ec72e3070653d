"""Counting, by episode, the advice that a student asks for, receives, follows and reuses."""

import numpy as np

from agents.core.measure_buffer import ADVICE_COUNTS, MeasureBuffer
from broker.jit.decorators import kernel
from world.protocol.measures import MEASURE

ASKED, RECEIVED, FOLLOWED, REUSED = range(len(ADVICE_COUNTS))
# `taken` is how many of the lane's pieces have been counted.
_EPISODE = np.dtype(
    [*((name, "i8") for name in ("lane", "stage", "episode", "taken")), ("counts", "i8", 4)]
)
_FLUSH_EPISODES = 2000  # the number of finished episodes that triggers a flush to the measures


class AdviceCounter:
    state_keys = ("current", "finished", "finished_count")

    def __init__(self, lanes: np.ndarray, measures: MeasureBuffer) -> None:
        """`lanes` holds each lane's `stage`, `episode` and count of advice pieces `taken`."""
        self._lanes, self._measures = lanes, measures
        self.current, self.finished_count = np.zeros(len(lanes), _EPISODE), 0
        self.current["lane"] = range(len(lanes))
        self.finished = np.zeros(_FLUSH_EPISODES + len(lanes), _EPISODE)

    def count(self, steps: np.ndarray, answers: np.ndarray, counts_reuse: bool = False) -> None:
        """Count played `steps`, their ANSWER [step, peer], and pieces taken since the last call."""
        self.finished_count = _count_advice(
            self.current,
            self.finished,
            self.finished_count,
            self._lanes,
            steps,
            answers,
            counts_reuse,
        )
        if self.finished_count >= _FLUSH_EPISODES:
            self._flush(self.finished[: self.finished_count])

    def finish(self) -> None:
        self._flush(np.concatenate([self.finished[: self.finished_count], self.current]))
        self.current["counts"] = 0

    def _flush(self, episodes: np.ndarray) -> None:
        self.finished_count, rows = 0, np.empty(len(episodes), MEASURE)
        for field in ("lane", "stage", "episode"):
            rows[field] = episodes[field]
        for name, counts in zip(ADVICE_COUNTS, episodes["counts"].T, strict=True):
            rows["value"] = counts
            if counts.any():
                self._measures.rows[name] += rows.compress(counts > 0).tobytes()


@kernel
def _count_advice(
    current: np.ndarray,
    finished: np.ndarray,
    finished_count: int,
    lanes: np.ndarray,
    steps: np.ndarray,
    answers: np.ndarray,
    counts_reuse: bool,
) -> int:
    """Return the new `finished_count`. An episode with nothing to count is not kept."""
    for index, lane in enumerate(lanes):
        episode, counts = current[index], current[index].counts
        if episode.stage != lane.stage or episode.episode != lane.episode:
            finished[finished_count] = episode
            finished_count += counts[ASKED] + counts[RECEIVED] + counts[REUSED] > 0
            episode.stage, episode.episode = lane.stage, lane.episode
            counts[ASKED] = counts[RECEIVED] = counts[FOLLOWED] = counts[REUSED] = 0
        counts[RECEIVED], episode.taken = counts[RECEIVED] + lane.taken - episode.taken, lane.taken
    for index, step in enumerate(steps):
        counts, is_asked, is_followed = current[step.lane].counts, False, False
        for answer in answers[index]:
            is_asked |= answer.asked
            is_followed |= answer.action == step.action
        counts[ASKED] += is_asked
        counts[FOLLOWED] += is_followed
        counts[REUSED] += counts_reuse and step.is_reused and step.action == step.advice
    return finished_count
