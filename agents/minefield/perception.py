"""Converts a navigator's `observe` rows to steps."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from agents.core.component import build_records
from agents.minefield.sonar import make_sonar_space
from agents.perception import Perception
from agents.steps import copy_elements
from broker.jit.decorators import Record, inline_kernel, kernel
from broker.message import Message, allocate_rows, create_empty_rows
from world.minefield import rules
from world.minefield.rows import (
    ACTIONS,
    FIRST,
    MOVING,
    NAVIGATOR_SENSES,
    NAVIGATOR_STATE,
    OBSERVE,
    POSE,
    RAYS,
    TARGET,
    TIMEOUT,
)
from world.minefield.settings import SensingFalconSettings

_NO_ROWS, _NO_POSES = create_empty_rows(OBSERVE), create_empty_rows(POSE)


class SonarPerception(Perception):
    space = make_sonar_space(NAVIGATOR_SENSES, NAVIGATOR_STATE)
    fields: ClassVar[dict[str, Any]] = dict.fromkeys(("x", "y", "heading", "event"), "i4")

    def __init__(self) -> None:
        super().__init__()
        self.sensing = build_records(
            self.config.parse_settings(SensingFalconSettings, "falcon"),
            lambda falcon: {"mine_reach": falcon.mine_reach, "tank_sonars": falcon.tank_sonars},
        )

    def read(self, messages: Sequence[Message]) -> np.ndarray:
        self.observed, self.nearby = _NO_ROWS, _NO_POSES
        for message in messages:
            if message.kind == "observe":
                self.observed = message.rows(OBSERVE)
            elif message.kind == "nearby":
                self.nearby = message.rows(POSE)
        return self.build_observed_steps()

    def build_observed_steps(self) -> np.ndarray:
        """Return new steps for the rows that were last read, the missions' endings included."""
        steps = allocate_rows(len(self.observed), self.step_type)
        _read_rows(self.sensing, self.observed, steps)
        return steps

    def perceive(self, states: np.ndarray) -> None:
        _compute_states(self.sensing, states)


@kernel
def _read_rows(sensing: np.ndarray, rows: np.ndarray, steps: np.ndarray) -> None:
    for index, row in enumerate(rows):
        step = steps[index]
        step.lane, step.board, step.stage, step.episode = row.lane, 0, row.stage, row.episode
        step.first, step.success = row.event == FIRST, row.event == TARGET
        step.terminated, step.truncated = MOVING < row.event < TIMEOUT, row.event == TIMEOUT
        step.last_action, step.reward = row.action, row.reward
        step.x, step.y, step.heading, step.event = row.x, row.y, row.heading, row.event
        for action in range(ACTIONS):
            step.legal[action] = row.legal >> action & 1
        copy_elements(row.senses, step.senses)
        _compute_state(sensing[row.lane], step)


@inline_kernel
def _compute_state(sensing: Record, step: Record) -> None:
    """Set `step.state` from its senses, without what `sensing` leaves out."""
    state = step.state
    rules.encode_state(step.senses, state)
    for ray in range(RAYS):
        if state[ray] < rules.SONAR_MAX // sensing.mine_reach:
            state[ray], state[3 * RAYS + ray] = 0, rules.SONAR_MAX
    if not sensing.tank_sonars:
        for ray in range(RAYS, 3 * RAYS):
            state[ray] = state[3 * RAYS + ray] = 0


@kernel
def _compute_states(sensing: np.ndarray, steps: np.ndarray) -> None:
    for step in steps:
        _compute_state(sensing[step.lane], step)
