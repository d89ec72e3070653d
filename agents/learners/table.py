"""A table of action values, learned by Q-learning or SARSA with eligibility traces.

    delta = r + gamma Q(s', a') - Q(s, a)      a' is the best action, or under SARSA the one taken
    Q += alpha delta (gamma lambda)^k          for the step played k steps before

Q(s', a') is 0 after termination, but not after truncation. Under Q-learning a trace ends at a
non-greedy action (Watkins).
"""

from typing import Any, NamedTuple

import numpy as np

from agents.core.action_selection import find_best_value
from agents.core.component import build_records
from agents.core.state_table import Entries, StateTable, find_entry, hash_state, prefetch_entries
from agents.learners.base import StudentLearner
from broker.jit.decorators import Record, inline_kernel, kernel, specialize_kernel
from world.learners import TableSettings

MAX_TRACE_LENGTH = 128  # steps
_STEP = np.dtype([("entry", "i4"), ("action", "i4")])
# `is_pending`: a SARSA update is waiting for the next action.
_TRACE = np.dtype([("length", "i8"), ("reward", "f8"), ("is_pending", "?")])


class Traces(NamedTuple):
    boards: np.ndarray  # _TRACE [lane, board]
    steps: np.ndarray  # _STEP [lane, board, index]: a ring buffer


class Table(StudentLearner):
    tabular = is_sequential = True
    state_keys = ("table", "traces")
    _compiled_observe: Any = None

    def __init__(self) -> None:
        settings = self.config.parse_settings(TableSettings, "table")
        self.rules = build_records(
            range(len(settings)),
            lambda lane: {
                "is_sarsa": settings[lane].rule == "sarsa",
                "rate": settings[lane].rate,
                "discount": settings[lane].discount,
                "trace_decay": settings[lane].discount * settings[lane].trace,
                "initial_q": settings[lane].initial_q,
                "is_frozen": self.frozen[lane],
            },
        )
        self.has_sarsa_lanes = bool(self.rules["is_sarsa"].any())
        # It stores Q minus the lane's initial Q, so that all lanes share one default record.
        self.table = StateTable(len(settings), offsets=("f8", (self.space.actions,)))
        shape = len(settings), self.config.boards
        length = MAX_TRACE_LENGTH if self.rules["trace_decay"].any() else 1
        self.traces = Traces(np.zeros(shape, _TRACE), np.zeros((*shape, length), _STEP))
        self._mind_dtype = np.dtype([("state", "<i8"), ("values", "<f8", (self.space.actions,))])

    def values(self, states: np.ndarray) -> np.ndarray:
        values = np.empty((len(states), self.space.actions))
        _compute_values(self.table.entries, self.rules, states, values)
        return values

    def update(self, transitions: np.ndarray) -> None:
        _update(self.table.reserve(len(transitions)), self.rules, self.traces, transitions)

    def observe(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        table = self.table.reserve(len(transitions))
        arguments = table, self.rules, self.traces, transitions, steps
        self._compiled_observe = self._compiled_observe or specialize_kernel(_observe, *arguments)
        self._compiled_observe(*arguments)

    def played(self, steps: np.ndarray) -> None:
        if self.has_sarsa_lanes:
            _finish_updates(self.table.entries, self.rules, self.traces, steps)

    def replay(self, transitions: np.ndarray) -> None:
        _replay(self.table.reserve(len(transitions)), self.rules, transitions)

    def adopt(self, states: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        _revise(self.table.reserve(len(states)), self.rules, states, actions, values, True)

    def approach(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        _revise(self.table.reserve(len(states)), self.rules, states, actions, targets, False)

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        self.table.clear_lane(lane)
        self.traces.boards[lane] = 0
        if mind:
            rows = np.frombuffer(mind, self._mind_dtype)
            entries = self.table.insert_hashes(lane, rows["state"])
            self.table.records["offsets"][entries] = rows["values"] - self.rules["initial_q"][lane]

    def mind(self, lane: int) -> bytes:
        hashes, records = self.table.get_lane_entries(lane)
        rows = np.zeros(len(hashes), self._mind_dtype)
        rows["state"], rows["values"] = hashes, records["offsets"] + self.rules["initial_q"][lane]
        return rows.tobytes()

    def report(self) -> dict[str, list[int]]:
        return {"states": self.table.count_states()}


@inline_kernel
def _get_record(table: Entries, lane: int, state: np.ndarray, inserts: bool) -> Record:
    return table.records[find_entry(table, lane, hash_state(state), inserts)]


@inline_kernel
def _compute_target(table: Entries, rule: Record, transition: Record) -> float:
    """Return r + gamma max Q(s', .)."""
    if transition.terminated:
        return transition.reward
    offsets = _get_record(table, transition.lane, transition.next_state, False).offsets
    next_value = rule.initial_q + find_best_value(offsets, transition.next_legal)
    return transition.reward + rule.discount * next_value


@kernel
def _observe(
    table: Entries, rules: np.ndarray, traces: Traces, transitions: np.ndarray, steps: np.ndarray
) -> None:
    prefetch_entries(table, transitions, transitions["next_state"])
    _update(table, rules, traces, transitions)
    _compute_values(table, rules, steps, steps["values"])


@kernel
def _update(table: Entries, rules: np.ndarray, traces: Traces, transitions: np.ndarray) -> None:
    for row in transitions:
        rule, trace = rules[row.lane], traces.boards[row.lane, row.board]
        entry = find_entry(table, row.lane, hash_state(row.state), not rule.is_frozen)
        offsets, ring = table.records[entry].offsets, traces.steps[row.lane, row.board]
        row.value = value = rule.initial_q + offsets[row.action]
        row.target = target = _compute_target(table, rule, row)
        row.learned = value + rule.rate * (target - value) * (not rule.is_frozen)
        if rule.is_frozen:
            continue
        if not rule.is_sarsa and offsets[row.action] < find_best_value(offsets, row.legal):
            trace.length = 0
        newest = ring[trace.length % len(ring)]
        newest.entry, newest.action = entry, row.action
        trace.length += 1
        is_done = row.terminated or row.truncated
        trace.reward, trace.is_pending = row.reward, rule.is_sarsa and not is_done
        if not trace.is_pending:
            _apply_trace(table, rule, ring, trace.length, target - value)
        if is_done:
            trace.length = 0


@kernel
def _finish_updates(table: Entries, rules: np.ndarray, traces: Traces, steps: np.ndarray) -> None:
    """Apply the pending SARSA updates, now that `steps` hold the next actions."""
    for step in steps:
        rule, trace = rules[step.lane], traces.boards[step.lane, step.board]
        if trace.is_pending:
            ring, trace.is_pending = traces.steps[step.lane, step.board], False
            last = ring[(trace.length - 1) % len(ring)]
            value = rule.initial_q + table.records[last.entry].offsets[last.action]
            target = trace.reward + rule.discount * step.values[step.action]
            _apply_trace(table, rule, ring, trace.length, target - value)


@inline_kernel
def _apply_trace(table: Entries, rule: Record, ring: np.ndarray, length: int, delta: float) -> None:
    """Add alpha `delta` (gamma lambda)^age to each of the trace's last `length` steps."""
    change = rule.rate * delta
    for age in range(min(length, len(ring)) if rule.trace_decay else 1):
        earlier = ring[(length - 1 - age) % len(ring)]
        table.records[earlier.entry].offsets[earlier.action] += change
        change *= rule.trace_decay


@kernel
def _replay(table: Entries, rules: np.ndarray, transitions: np.ndarray) -> None:
    for row in transitions:
        rule = rules[row.lane]
        _move_value(table, rule, row, row.action, _compute_target(table, rule, row), rule.rate)


@kernel
def _revise(
    table: Entries,
    rules: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    replaces: bool,
) -> None:
    for index, row in enumerate(states):
        rule = rules[row.lane]
        rate = 1.0 if replaces else rule.rate
        _move_value(table, rule, row, actions[index], targets[index], rate)


@inline_kernel
def _move_value(
    table: Entries, rule: Record, row: Record, action: int, target: float, rate: float
) -> None:
    offsets = _get_record(table, row.lane, row.state, True).offsets
    offsets[action] = (1 - rate) * offsets[action] + rate * (target - rule.initial_q)


@kernel
def _compute_values(
    table: Entries, rules: np.ndarray, states: np.ndarray, values: np.ndarray
) -> None:
    for index, row in enumerate(states):
        offsets = _get_record(table, row.lane, row.state, False).offsets
        for action in range(len(offsets)):
            values[index, action] = rules[row.lane].initial_q + offsets[action]
