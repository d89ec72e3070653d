"""The deep Q-learner as a component of the student's loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.core.action_selection import EXPLORE, RANDOM_ACTION
from agents.core.component import build_records
from agents.learners.base import StudentLearner
from agents.learners.dqn.decoding import count_features, list_fields
from agents.learners.dqn.exploration import REPEAT, propose_repeats
from agents.learners.dqn.mind import export_mind, import_mind
from agents.learners.dqn.model import LANE, Model
from agents.learners.dqn.network import (
    FLOAT32,
    count_parameters,
    create_workspace,
    initialize_parameters,
    pad_widths,
)
from agents.learners.dqn.normalization import MAX_STANDARD_SCORE, STATISTICS
from agents.learners.dqn.replay import clear_replay, create_replay, export_replay, import_replay
from agents.learners.dqn.rows import compute_values, revise_values, store_transitions
from agents.learners.dqn.training import SAMPLE, train_lanes
from broker.jit.counter_rng import mix_hash
from broker.jit.decorators import specialize_kernel
from broker.jit.prefetch import allocate_aligned_zeros
from world.dqn_memory import get_replay_size
from world.learners import DqnSettings
from world.protocol.observation_codec import Leaf, iterate_leaves

_APPROACH_FRACTION = 0.1  # of the error, which one step towards a target removes
_MAX_RAW_INPUT = 1e9  # without normalization; it keeps an infinite observation finite


class Dqn(StudentLearner):
    uses_raw_observations = is_sequential = True
    state_keys = ("model_state", "replay_state", "repeats")

    def __init__(self) -> None:
        space, lane_count = self.space, len(self.seeds)
        self.settings = settings = self.config.parse_settings(DqnSettings, "dqn")
        self.keys = self.config.make_stream_keys("dqn")
        fields = list_fields(self._list_state_leaves())
        networks = [[count_features(fields), *lane.hidden, space.actions] for lane in settings]
        size = max(map(count_parameters, networks))
        self.model = Model(
            build_records(range(lane_count), self._get_kernel_settings),
            fields,
            np.zeros(lane_count, LANE),
            np.zeros((lane_count, max(map(len, networks))), np.int64),
            np.zeros((lane_count, len(fields)), STATISTICS),
            allocate_aligned_zeros((lane_count, size), FLOAT32),
            allocate_aligned_zeros((lane_count, size), FLOAT32),
            allocate_aligned_zeros((lane_count, 2, size), FLOAT32),
        )
        state_size = space.features * np.dtype(space.dtype).itemsize
        self.buffers = create_replay(
            [get_replay_size(lane, state_size, space.actions) for lane in settings],
            self.config.boards + 1,  # the last stream is for partners' transitions
            state_size,
            space.actions,
        )
        self.repeats = np.zeros((lane_count, self.config.boards), REPEAT)
        self.max_repeats = np.where(self.frozen, 1, self.model.settings["max_repeat"])
        self.samples = np.zeros(max(lane.batch_size for lane in settings), SAMPLE)
        self.workspace = create_workspace(networks, len(self.samples))
        self._compiled: dict[tuple[Any, np.dtype], Callable[..., None]] = {}
        self._train = specialize_kernel(
            train_lanes, self.model, self.buffers, self.workspace, self.samples
        )
        for lane in range(lane_count):
            self.begin(lane, 0, None)

    def _list_state_leaves(self) -> list[Leaf]:
        """Return the layout of a `state`: a packed observation, or else an array of features."""
        if observation := self.config.get_team().get("observation"):
            return [*iterate_leaves(observation)]
        low, high = (np.full(self.space.features, x) for x in (self.space.low, self.space.high))
        return [Leaf(0, np.dtype(self.space.dtype), low, high, False)]

    def _get_kernel_settings(self, lane: int) -> dict[str, Any]:
        return self.settings[lane].model_dump(exclude={"hidden", "replay_size"}) | {
            "action_count": self.space.actions,
            "is_frozen": self.frozen[lane],
        }

    def _get_unit_counts(self, lane: int) -> list[int]:
        return [int(self.model.widths[lane, 0]), *self.settings[lane].hidden, self.space.actions]

    def _call_kernel(self, function: Any, rows: np.ndarray, *arguments: Any) -> None:
        """Call `function` without numba's type check. Only the dtype of `rows` may vary."""
        rows, key = np.ascontiguousarray(rows), (function, rows.dtype)
        if key not in self._compiled:
            self._compiled[key] = specialize_kernel(function, rows.copy(), *arguments)
        self._compiled[key](rows, *arguments)

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        """Reset all draws and counts, so that no stage depends on earlier ones."""
        model, settings = self.model, self.settings[lane]
        feature_size = np.dtype(self.space.dtype).itemsize
        state_size = self.perception.count_features(lane, stage) * feature_size
        fields = model.fields[model.fields["offset"] < state_size]
        unit_counts = [count_features(fields), *settings.hidden, self.space.actions]
        key = mix_hash(self.keys[lane], stage)
        initial_values = {
            "key": mix_hash(key, -1),
            "field_count": len(fields),
            "state_size": state_size,
            "width_count": len(unit_counts),
            "parameter_count": count_parameters(unit_counts),
            "value_unit": 0.0 if settings.normalize_rewards else 1.0,
            "input_limit": MAX_STANDARD_SCORE
            if settings.normalize_observations
            else _MAX_RAW_INPUT,
        }
        model.lanes[lane] = model.statistics[lane] = model.moments[lane] = self.repeats[lane] = 0
        for name, value in initial_values.items():
            model.lanes[name][lane] = value
        model.widths[lane, : len(unit_counts)] = pad_widths(unit_counts)
        model.statistics["gain"][lane] = not settings.normalize_observations
        initialize_parameters(unit_counts, model.online[lane], key)
        if mind:
            import_mind(model, lane, unit_counts, mind)
        model.target[lane] = model.online[lane]
        clear_replay(self.buffers, lane)

    def mind(self, lane: int) -> bytes:
        return export_mind(self.model, lane, self._get_unit_counts(lane))

    def values(self, states: np.ndarray) -> np.ndarray:
        values = np.empty((len(states), self.space.actions))
        self._call_kernel(compute_values, states, self.model, self.workspace, values)
        return values

    def get_discounts(self, lanes: np.ndarray) -> np.ndarray:
        return self.model.settings["discount"][lanes]

    def update(self, transitions: np.ndarray) -> None:
        if self.watched_lanes.any():
            self._fill_targets(transitions)
        self._call_kernel(store_transitions, transitions, self.model, self.buffers, False)
        self._train(self.model, self.buffers, self.workspace, self.samples)

    def _fill_targets(self, transitions: np.ndarray) -> None:
        """A transition is learned later, from replay, so its `learned` is its one-step `target`."""
        is_watched = self.watched_lanes[transitions["lane"]]
        rows = transitions.compress(is_watched)
        targets = self.compute_targets(rows)
        transitions["value"][is_watched] = self.values(rows)[np.arange(len(rows)), rows["action"]]
        transitions["target"][is_watched] = transitions["learned"][is_watched] = targets

    def propose_actions(self, steps: np.ndarray) -> None:
        purpose = EXPLORE if self.perception.breaks_ties_at_random else RANDOM_ACTION
        propose_repeats(steps, self.repeats, self.max_repeats, purpose)

    def replay(self, transitions: np.ndarray) -> None:
        self._call_kernel(store_transitions, transitions, self.model, self.buffers, True)

    def adopt(self, states: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        self._revise_values(states, actions, values, 1.0)

    def approach(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        self._revise_values(states, actions, targets, _APPROACH_FRACTION)

    def _revise_values(self, states: np.ndarray, actions: Any, targets: Any, rate: float) -> None:
        examples = np.array(actions, np.int64), np.array(targets, float)
        self._call_kernel(revise_values, states, self.model, self.workspace, *examples, rate)

    def report(self) -> dict[str, list[int]]:
        return {"updates": self.model.lanes["update_count"].tolist()}

    @property
    def model_state(self) -> dict[str, np.ndarray]:
        """What a checkpoint stores of `model`. The rest follows from the settings."""
        arrays = self.model._asdict()
        return {name: arrays[name] for name in arrays if name not in ("settings", "fields")}

    @model_state.setter
    def model_state(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            getattr(self.model, name)[...] = array

    @property
    def replay_state(self) -> dict[str, Any]:
        return export_replay(self.buffers)

    @replay_state.setter
    def replay_state(self, state: dict[str, Any]) -> None:
        import_replay(self.buffers, state)
