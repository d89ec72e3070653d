"""Replay memory: for each lane, a ring buffer that stores each state once.

An entry holds a state and its legal actions. Once the state has been acted in, it also holds the
action, the reward, and the distance to the next state's entry. That entry is always newer, so
overwriting the oldest breaks no link. A stream is one sequence of transitions, such as a board's.
Positions count all entries ever written; an entry's index is its position modulo the capacity.
"""

from typing import Any, NamedTuple

import numpy as np
import zstandard

from agents.steps import NONE, make_record_dtype
from broker.jit.counter_rng import draw_integer
from broker.jit.decorators import Record, inline_kernel, kernel

ENTRY = make_record_dtype({"reward": "f8", "next_distance": "i4", "action": "i4"})
CURSOR = make_record_dtype(dict.fromkeys(("capacity", "position", "draw_count"), "i8"))
_TERMINAL = 0  # as a `next_distance`


class Replay(NamedTuple):
    cursors: np.ndarray  # CURSOR [lane]
    heads: np.ndarray  # [lane, stream]: the position of its latest next state, or NONE
    entries: np.ndarray  # ENTRY [lane, index]; `action` is NONE until the state is acted in
    states: np.ndarray  # uint8 [lane, index, byte]
    legal: np.ndarray  # uint8 [lane, index, action // 8]: a bit for each action


def create_replay(
    capacities: list[int], stream_count: int, state_size: int, action_count: int
) -> Replay:
    """Return empty buffers. The operating system commits their memory only as they fill."""
    shape = len(capacities), max(capacities)
    cursors = np.zeros(len(capacities), CURSOR)
    cursors["capacity"] = capacities
    return Replay(
        cursors,
        np.full((len(capacities), stream_count), NONE),
        np.zeros(shape, ENTRY),
        np.zeros((*shape, state_size), np.uint8),
        np.zeros((*shape, -(-action_count // 8)), np.uint8),
    )


def clear_replay(replay: Replay, lane: int) -> None:
    replay.cursors["position"][lane] = replay.cursors["draw_count"][lane] = 0
    replay.heads[lane] = NONE


def _list_filled_bytes(replay: Replay) -> list[np.ndarray]:
    """Return a flat byte view of the entries in use, for each lane and array."""
    counts = np.minimum(replay.cursors["position"], replay.cursors["capacity"])
    return [
        array[lane, :count].reshape(-1).view(np.uint8)
        for lane, count in enumerate(counts)
        for array in (replay.entries, replay.states, replay.legal)
    ]


def export_replay(replay: Replay) -> dict[str, Any]:
    """Return what a checkpoint stores. It is compressed, as it is copied on its way to the file."""
    compressor = zstandard.ZstdCompressor(level=1)
    chunks = [compressor.compress(view.data) for view in _list_filled_bytes(replay)]
    return {"cursors": replay.cursors, "heads": replay.heads, "chunks": chunks}


def import_replay(replay: Replay, state: dict[str, Any]) -> None:
    replay.cursors[...], replay.heads[...] = state["cursors"], state["heads"]
    for view, chunk in zip(_list_filled_bytes(replay), state["chunks"], strict=True):
        view[:] = np.frombuffer(zstandard.decompress(chunk), np.uint8)


@kernel
def add_transition(
    replay: Replay, stream: int, transition: Record, state: np.ndarray, next_state: np.ndarray
) -> None:
    """Store `transition`, whose states are given as bytes.

    It continues `stream` if it starts in that stream's latest next state. After a truncation the
    next state is stored but never continued, so a return bootstraps from it.
    """
    lane = transition.lane
    cursor, position = replay.cursors[lane], replay.heads[lane, stream]
    is_stored = position != NONE and position > cursor.position - cursor.capacity
    if not (is_stored and _starts_with(replay.states[lane, position % cursor.capacity], state)):
        position = _append_state(replay, lane, state, transition.legal)
    entry = replay.entries[lane, position % cursor.capacity]
    entry.action, entry.reward = transition.action, transition.reward
    entry.next_distance, replay.heads[lane, stream] = _TERMINAL, NONE
    if not transition.terminated:
        next_position = _append_state(replay, lane, next_state, transition.next_legal)
        entry.next_distance = next_position - position
        replay.heads[lane, stream] = NONE if transition.truncated else next_position


@inline_kernel
def _starts_with(stored: np.ndarray, state: np.ndarray) -> bool:
    difference = 0
    for index in range(len(state)):
        difference |= stored[index] ^ state[index]
    return difference == 0


@kernel
def _append_state(replay: Replay, lane: int, state: np.ndarray, legal: np.ndarray) -> int:
    """Write a new entry, and return its position."""
    cursor = replay.cursors[lane]
    index = cursor.position % cursor.capacity
    replay.entries[lane, index].action = NONE
    for byte in range(len(state)):
        replay.states[lane, index, byte] = state[byte]
    for byte in range(replay.legal.shape[2]):
        replay.legal[lane, index, byte] = 0
    for action in range(len(legal)):
        replay.legal[lane, index, action // 8] |= legal[action] << action % 8
    cursor.position += 1
    return cursor.position - 1


@inline_kernel
def is_legal_at(replay: Replay, lane: int, index: int, action: int) -> bool:
    return replay.legal[lane, index, action // 8] >> action % 8 & 1 == 1


@inline_kernel
def draw_index(replay: Replay, lane: int, key: int) -> int:
    """Return a uniformly random index. Its entry may hold no transition."""
    cursor = replay.cursors[lane]
    cursor.draw_count += 1
    return draw_integer(min(cursor.position, cursor.capacity), key, 0, cursor.draw_count)


@inline_kernel
def compute_return(
    replay: Replay, lane: int, index: int, max_steps: int, discount: float
) -> tuple[float, float, int]:
    """Follow up to `max_steps` transitions from the entry at `index`.

    Return their discounted rewards, the discount of the state reached, and that state's index.
    After termination that discount is 0.
    """
    total, weight, capacity = 0.0, 1.0, replay.cursors[lane].capacity
    for _ in range(max_steps):
        entry = replay.entries[lane, index]
        if entry.action == NONE:
            break
        total += weight * entry.reward
        if entry.next_distance == _TERMINAL:
            return total, 0.0, index
        weight, index = weight * discount, index + entry.next_distance
        index -= capacity if index >= capacity else 0
    return total, weight, index
