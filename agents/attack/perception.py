"""Converts the attack avoidance learner's `observe` rows to steps."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from agents.attack.schedule import create_schedules, finish_tick, update_schedules
from agents.perception import Perception
from agents.steps import Space
from broker.jit.decorators import Record, inline_kernel, kernel
from broker.message import Message, create_empty_rows
from world.attack import rules
from world.attack.rows import ACTIONS, ASK, GOAL, MAX_ATTACKERS, MOVING, OBSERVE

_BOUNDS = np.array([1.0, 1.0] + [4.0] * 2 * MAX_ATTACKERS)


class PositionPerception(Perception):
    """The senses are x, y and the attackers' points. An `ask` row holds only two attackers."""

    space = Space(ACTIONS, 2 + 2 * MAX_ATTACKERS, rules.MAX_FEATURES, np.float32, -_BOUNDS, _BOUNDS)
    space = space._replace(returns=(-1.0, 1.0))
    fields: ClassVar[dict[str, Any]] = {
        name: OBSERVE[name] for name in ("x", "y", "attackers", "event")
    }
    question_kind = "question"
    breaks_ties_at_random, bridges_gaps = False, True
    state_keys = ("schedules",)

    def __init__(self) -> None:
        super().__init__()
        self.attacker_counts = self.config.get_stage_values("attackers")
        self.encodings = rules.build_encodings(
            [settings["state"] for settings in self.config.settings]
        )
        self.schedules = create_schedules(self.config)

    def read(self, messages: Sequence[Message]) -> np.ndarray:
        rows = messages[-1].rows(OBSERVE) if messages else create_empty_rows(OBSERVE)
        steps = np.empty(2 * len(rows), self.step_type)
        return steps[: _read_rows(rows, self.attacker_counts, self.encodings, steps)]

    def perceive(self, states: np.ndarray) -> None:
        lanes = states["lane"]
        encode_states(
            states, self.attacker_counts[lanes, self.lanes["stage"][lanes]], self.encodings
        )

    def count_features(self, lane: int, stage: int) -> int:
        return 2 + 2 * int(self.attacker_counts[lane, stage])

    def record_tick(self, steps: np.ndarray, transitions: np.ndarray) -> None:
        update_schedules(self.schedules, self.lanes, steps, transitions)

    def encode_training_acts(self, steps: np.ndarray) -> np.ndarray:
        finish_tick(self.schedules, acts := super().encode_training_acts(steps))
        return acts

    def decode_questions(self, message: Message) -> np.ndarray | None:
        if message.kind != "ask":
            return super().decode_questions(message)
        rows = np.frombuffer(message.payload, np.uint8).reshape(-1, ASK.itemsize)
        steps = np.zeros(len(rows), self.step_type)
        steps["lane"], steps["board"], steps["legal"] = message.get_row_lanes(), rows[:, 2], True
        steps["senses"][:, :-2] = rows[:, 3:]
        self.perceive(steps)
        return steps


@kernel
def _read_rows(
    rows: np.ndarray, attacker_counts: np.ndarray, encodings: np.ndarray, steps: np.ndarray
) -> int:
    """A row that ends a game also starts the next, so it gives two steps. Return their count."""
    count = 0
    for row in rows:
        for is_terminal in range(row.event >= GOAL, -1, -1):
            step, count = steps[count], count + 1
            step.lane, step.board, step.stage, step.episode = row.lane, row.board, row.stage, 0
            step.first = row.event != MOVING and not is_terminal
            step.terminated, step.truncated, step.success = is_terminal, False, row.event == GOAL
            step.last_action, step.event = row.action, row.event
            step.reward = rules.compute_reward(row.event)
            for action in range(ACTIONS):
                step.legal[action] = True
            step.senses[0], step.senses[1] = row.x, row.y
            for index in range(2 * MAX_ATTACKERS):
                step.senses[2 + index] = row.attackers[index // 2, index % 2]
            _compute_state(step, attacker_counts[row.lane, row.stage], encodings[row.lane])
    return count


@inline_kernel
def _compute_state(step: Record, attacker_count: int, encoding: Record) -> None:
    step.x, step.y = step.senses[0], step.senses[1]
    for index in range(2 * MAX_ATTACKERS):
        step.attackers[index // 2, index % 2] = step.senses[2 + index]
    rules.encode_state(step, attacker_count, encoding, step.state)


@kernel
def encode_states(steps: np.ndarray, attacker_counts: np.ndarray, encodings: np.ndarray) -> None:
    """Set each step's `state` from the first `attacker_counts[step]` of its attackers."""
    for index, step in enumerate(steps):
        _compute_state(step, attacker_counts[index], encodings[step.lane])
