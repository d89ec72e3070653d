"""Converts an external environment's `observe` rows to steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.core.state_table import StateTable
from agents.external.features import FeatureEncoder
from agents.external.state_codes import CoarseStateTable
from agents.perception import Perception
from agents.steps import Space, copy_elements
from broker.jit.decorators import kernel
from broker.message import Message, allocate_rows, create_empty_rows
from world.external.rows import FIRST, MAX_SENSES, TERMINATED, TRUNCATED, build_observe_dtype
from world.protocol.observation_codec import count_features, iterate_leaves
from world.protocol.observation_ranges import (
    CoarseCoder,
    ObservationReader,
    attach_scaling,
    detach_scaling,
)

_NO_RANGES: dict[str, Any] = {"unbounded": [], "coordinates": []}


class ObservationPerception(Perception):
    """The senses are an observation's bytes, which are also a table's state."""

    def __init__(self) -> None:
        settings, team = self.config.settings[0], self.config.get_team()
        (actions, senses), lane_count = settings["widths"], len(self.lanes)
        self._row_dtype, self._action_count = build_observe_dtype(actions, senses), team["actions"]
        self._leaves = [*iterate_leaves(team["observation"])]
        has_features = self.needs_features and count_features(team["observation"]) <= MAX_SENSES
        self._encoder = FeatureEncoder(team["observation"], lane_count) if has_features else None
        self._reader = ObservationReader(team["observation"])
        team_index = settings["teams"].index(team)
        self._ranges = [
            lane_settings["ranges"][team_index] if lane_settings["ranges"] else _NO_RANGES
            for lane_settings in self.config.settings
        ]
        space = Space(actions, senses, senses, np.uint8, 0, 255)
        if self._encoder:
            for lane, ranges in enumerate(self._ranges):
                self._encoder.set_range(lane, ranges["unbounded"])
            low, high = self._encoder.rules["low"].copy(), self._encoder.rules["high"].copy()
            space = Space(actions, senses, len(low), np.float32, low, high)
        value_range = {name: settings[name] for name in ("returns", "returns_bind", "has_success")}
        self.space = space._replace(**value_range, has_estimated_returns=True)
        super().__init__()

    def read(self, messages: Sequence[Message]) -> np.ndarray:
        rows = (
            messages[-1].rows(self._row_dtype) if messages else create_empty_rows(self._row_dtype)
        )
        steps = allocate_rows(len(rows), self.step_type)
        _read_rows(rows, steps)
        self.perceive(steps)
        return steps

    def perceive(self, states: np.ndarray) -> None:
        if self._encoder:
            self._encoder.write_states(states)
        else:
            _copy_senses(states)

    def states(self, rows: np.ndarray, senses: str = "senses") -> np.ndarray:
        steps = super().states(rows, senses)
        steps["legal"][:, self._action_count :] = False  # padding, for seats that have more actions
        return steps

    def create_visit_table(self, is_tabular: bool, **fields: Any) -> StateTable:
        if is_tabular or not self._ranges[0]["coordinates"]:  # the lanes of a run agree on this
            return super().create_visit_table(is_tabular, **fields)
        coder = CoarseCoder(self._reader)
        unbounded = np.array([ranges["unbounded"] or [[], []] for ranges in self._ranges])
        coordinates = np.array([ranges["coordinates"] for ranges in self._ranges])

        def encode(rows: np.ndarray) -> np.ndarray:
            return coder.encode(rows["senses"], unbounded[rows["lane"]], coordinates[rows["lane"]])

        return CoarseStateTable(len(self.lanes), encode, **fields)

    def export_mind(self, lane: int, learner_mind: bytes) -> bytes:
        return attach_scaling(self._encoder.get_range(lane) if self._encoder else [], learner_mind)

    def import_mind(self, lane: int, mind: bytes) -> bytes:
        unbounded_range, learner_mind = detach_scaling(mind)
        if self._encoder:
            self._encoder.set_range(lane, unbounded_range)
        return learner_mind

    def decode_observations(self, senses: np.ndarray) -> np.ndarray:
        """Return the observations as float32, or as a wider type if float32 would round them."""
        dtype = np.result_type(np.float32, *(leaf.dtype for leaf in self._leaves))
        return np.concatenate(
            [leaf.read_values(senses) for leaf in self._leaves], axis=1, dtype=dtype
        )

    def get_observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.concatenate([(leaf.low, leaf.high) for leaf in self._leaves], axis=1)
        is_unbounded = (low == 0) & (high == 0)
        return np.where(is_unbounded, -np.inf, low), np.where(is_unbounded, np.inf, high)


@kernel
def _read_rows(rows: np.ndarray, steps: np.ndarray) -> None:
    for index, row in enumerate(rows):
        step = steps[index]
        step.lane, step.stage, step.episode = row.lane, row.stage, row.episode
        step.first, step.success = row.event == FIRST, row.success
        step.terminated, step.truncated = row.event == TERMINATED, row.event == TRUNCATED
        step.last_action, step.reward = row.action, row.reward
        copy_elements(row.legal, step.legal)
        copy_elements(row.senses, step.senses)


@kernel
def _copy_senses(states: np.ndarray) -> None:
    for row in states:
        copy_elements(row.senses, row.state)
