"""A record for each state that a lane has visited: a hash table that kernels can use.

A state's key is a 64-bit hash of its features. Among a million states in one lane, the probability
of any collision is 3 in 100 million.
"""

from typing import Any, NamedTuple

import numpy as np

from agents.steps import make_record_dtype
from broker.jit.counter_rng import mix_hash
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from broker.jit.prefetch import prefetch

UNSEEN = 0  # the entry of every state that is not in the table. It holds the defaults
_CACHED_ENTRIES = 2**14  # a larger table outgrows the CPU cache
# `name` is the state's hash. Stored minds hold these field names.
_SLOT = np.dtype([("name", "i8"), ("owner", "i4"), ("entry", "i4")])


class Entries(NamedTuple):
    records: np.ndarray  # [entry]
    slots: np.ndarray  # _SLOT [a power of two], probed linearly; at most half are occupied
    owners: np.ndarray  # [lane]: its key in `slots`, which `clear_lane` replaces
    entry_count: np.ndarray  # [1]: the allocated entries


class StateTable:
    """`table.records[table.enter(states)]` are the records of rows with a `lane` and a `state`."""

    state_keys = ("entries",)

    def __init__(self, lanes: int, **fields: Any) -> None:
        records, owners = np.zeros(2, make_record_dtype(fields)), np.arange(lanes, dtype=np.int32)
        self.entries = Entries(records, np.zeros(4, _SLOT), owners, np.ones(1, np.int64))

    @property
    def records(self) -> np.ndarray:
        return self.entries.records

    def find(self, states: np.ndarray) -> np.ndarray:
        """Return each state's entry, or UNSEEN if it has none."""
        return self._find_entries(states, False)

    def enter(self, states: np.ndarray) -> np.ndarray:
        """Return each state's entry, inserting it if it has none. This may replace `records`."""
        self.reserve(len(states))
        return self._find_entries(states, True)

    def _find_entries(self, states: np.ndarray, inserts: bool) -> np.ndarray:
        indices = np.empty(len(states), np.int64)
        _find_entries(self.entries, states, inserts, indices)
        return indices

    def reserve(self, count: int) -> Entries:
        """Return the entries, with capacity for `count` more."""
        old = self.entries
        if (required := int(old.entry_count[0]) + count) > len(old.records):
            capacity = 1 << required.bit_length()
            records = np.zeros(capacity, old.records.dtype)
            records[: len(old.records)] = old.records
            self.entries = old._replace(records=records, slots=np.zeros(2 * capacity, _SLOT))
            _rehash(old.slots, self.entries.slots)
        return self.entries

    def get_lane_entries(self, lane: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the state hashes and the records of `lane`, in insertion order."""
        slots = self.entries.slots
        slots = slots[(slots["owner"] == self.entries.owners[lane]) & (slots["entry"] != UNSEEN)]
        slots = slots[slots["entry"].argsort()]
        return slots["name"], self.records[slots["entry"]]

    def count_states(self) -> list[int]:
        """Return the number of entries of each lane."""
        slots, owners = self.entries.slots, self.entries.owners
        counts = np.bincount(slots["owner"][slots["entry"] != UNSEEN], minlength=owners.max() + 1)
        return counts[owners].tolist()

    def clear_lane(self, lane: int) -> None:
        self.entries.owners[lane] = self.entries.owners.max() + 1

    def insert_hashes(self, lane: int, hashes: np.ndarray) -> np.ndarray:
        """Return the entries of `lane` for `hashes` from `get_lane_entries`, inserting them."""
        indices = np.empty(len(hashes), np.int64)
        _insert_hashes(self.reserve(len(hashes)), lane, hashes.copy(), indices)
        return indices


@inline_kernel
def hash_state(state: np.ndarray) -> int:
    state_hash = 0
    for feature in state:
        state_hash = mix_hash(state_hash, to_int64(np.float64(feature + 0.0).view(np.int64)))
    return state_hash


@inline_kernel
def find_entry(entries: Entries, lane: int, state_hash: int, inserts: bool) -> int:
    """Return the entry of `state_hash` in `lane`. If `inserts` is true, call `reserve` first."""
    slot = _find_slot(entries.slots, entries.owners[lane], state_hash)
    if inserts and slot.entry == UNSEEN:
        slot.name, slot.owner, slot.entry = state_hash, entries.owners[lane], entries.entry_count[0]
        entries.records[slot.entry] = entries.records[UNSEEN]
        entries.entry_count[0] += 1
    return slot.entry


@inline_kernel
def prefetch_entries(entries: Entries, rows: np.ndarray, states: np.ndarray) -> None:
    """Prefetch the record of each `states[row]`, so that the cache misses overlap."""
    if len(entries.records) > _CACHED_ENTRIES:
        for index, row in enumerate(rows):
            start = _get_start_index(
                entries.slots, entries.owners[row.lane], hash_state(states[index])
            )
            prefetch(entries.slots[start:])
        for index, row in enumerate(rows):
            entry = find_entry(entries, row.lane, hash_state(states[index]), False)
            prefetch(entries.records[entry:])


@inline_kernel
def _get_start_index(slots: np.ndarray, owner: int, state_hash: int) -> int:
    return mix_hash(state_hash, owner) & len(slots) - 1


@inline_kernel
def _find_slot(slots: np.ndarray, owner: int, key: int) -> Record:
    index = _get_start_index(slots, owner, key)
    while slots[index].entry != UNSEEN and (
        slots[index].name != key or slots[index].owner != owner
    ):
        index = index + 1 & len(slots) - 1
    return slots[index]


@kernel
def _find_entries(entries: Entries, states: np.ndarray, inserts: bool, indices: np.ndarray) -> None:
    for index, row in enumerate(states):
        if not 0 <= row.lane < len(entries.owners):
            raise IndexError("a row's lane is not below the count that StateTable(lanes) was given")
        indices[index] = find_entry(entries, row.lane, hash_state(row.state), inserts)


@kernel
def _insert_hashes(entries: Entries, lane: int, hashes: np.ndarray, indices: np.ndarray) -> None:
    for index, state_hash in enumerate(hashes):
        indices[index] = find_entry(entries, lane, state_hash, True)


@kernel
def _rehash(old_slots: np.ndarray, slots: np.ndarray) -> None:
    for old_slot in old_slots:
        if old_slot.entry != UNSEEN:
            slot = _find_slot(slots, old_slot.owner, old_slot.name)
            slot.name, slot.owner, slot.entry = old_slot.name, old_slot.owner, old_slot.entry
