"""Batch SARSA (Torres and Lozano, Algorithm 1): play a batch with a frozen network, then train."""

from typing import Any

import numpy as np

from agents.core.component import build_records
from agents.core.errors import AgentFault
from agents.learners.base import StudentLearner
from agents.learners.mlp.network import (
    compute_action_values,
    compute_loss_gradient,
    count_parameters,
    initialize_weights,
)
from agents.learners.mlp.training import Batches, train_network
from broker.jit.counter_rng import mix_hash
from broker.jit.decorators import allocating_kernel, inline_kernel, kernel
from broker.protocol.row_keys import find_lane_span
from world.learners import MlpSettings

_SIMD_ROWS = 32  # per iteration of a vectorised loop
_MIN_PADDED_ROWS = 4
_APPROACH_FRACTION = 0.1  # of the error, which one step towards a target removes
_COUNTS = dict.fromkeys(("column", "batch", "batch_games", "batch_losses", "key"), 0)
# These two decay from batch to batch, for `learner.adam.ease`.
_INITIAL_COUNTS = _COUNTS | {"recent_losses": 1.0, "recent_games": 1.0}


class BatchSarsa(StudentLearner):
    is_sequential, mind_format = True, "mlp weights"
    state_keys = ("batches",)

    def __init__(self) -> None:
        space, lane_count = self.space, len(self.seeds)
        settings = self.config.parse_stage_settings(MlpSettings, "mlp_stages")
        self.stages = [
            [self._get_hyperparameters(lane, stage, mlp) for stage, mlp in enumerate(stages)]
            for lane, stages in enumerate(settings)
        ]
        scales = {
            "output_scale": float(max(map(abs, space.returns))),
            "bound": 1.0 if space.returns_bind else 1e30,  # of the unscaled output
            "input_scale": np.float32(1 / space.high if np.dtype(space.dtype).kind in "iu" else 1),
        }
        records = build_records(
            range(lane_count),
            lambda lane: {
                "samples": self.config.settings[lane]["samples"],
                "boards": self.config.settings[lane].get("boards", 1),
                "is_frozen": self.frozen[lane],
                **scales,
                **_INITIAL_COUNTS,
            },
        )
        size = max(stage["parameter_count"] for stages in self.stages for stage in stages)
        column_count = (records["samples"] + records["boards"]).max()
        self.batches = Batches(
            records,
            build_records(self.stages, lambda stages: stages[0]),
            np.zeros((lane_count, size), np.float32),
            np.zeros((lane_count, 2, size), np.float32),
            np.zeros((lane_count, space.features, column_count), np.float32),
            np.zeros((lane_count, space.actions, column_count), np.float32),
            np.zeros((lane_count, column_count), np.uint8),
            np.zeros((lane_count, column_count), np.float32),
            np.zeros((lane_count, column_count), bool),
        )
        self.keys = np.array(self.config.make_stream_keys())
        for lane in range(lane_count):
            self.begin(lane, 0, None)

    def _get_hyperparameters(self, lane: int, stage: int, mlp: MlpSettings) -> dict[str, Any]:
        feature_count = self.perception.count_features(lane, stage)
        samples = self.config.settings[lane]["samples"]
        input_count = feature_count + self.space.actions
        adam, uses_adam = mlp.adam, mlp.trainer == "adam"
        return {
            "feature_count": feature_count,
            "input_count": input_count,
            "parameter_count": count_parameters(input_count, mlp.hidden),
            "discount": mlp.discount,
            "uses_rprop": not uses_adam,
            "rate": adam.rate if uses_adam else mlp.rprop.first_step,
            "updates": adam.updates if uses_adam else mlp.rprop.epochs,
            "minibatch": min(adam.minibatch, samples) if uses_adam else samples,
            "uses_max": uses_adam and adam.bootstrap == "max",
            "trace": uses_adam * adam.trace,
            "gap": uses_adam * adam.gap,
            "hurry": uses_adam * adam.hurry,
            "optimism": uses_adam * adam.optimism,
            "anneal": adam.anneal,
            "ease": adam.ease if self.config.settings[lane]["trains_on_success"] else 0.0,
            "weight_decay": adam.weight_decay,
        }

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        """Reset all draws and counts, so that no stage depends on earlier ones."""
        batches = self.batches
        batches.hyperparameters[lane] = tuple(self.stages[lane][stage].values())
        batches.moments[lane] = 0
        for name, value in (_INITIAL_COUNTS | {"key": mix_hash(self.keys[lane], stage)}).items():
            batches.lanes[name][lane] = value
        parameters = batches.parameters[lane, : batches.hyperparameters["parameter_count"][lane]]
        initialize_weights(batches.lanes["key"][lane], parameters)  # line 1
        if not mind:
            return
        if len(mind) != parameters.nbytes:
            raise AgentFault(
                f"the mind for lane {lane} has {len(mind)} bytes; expected {parameters.nbytes} for "
                f"a network of {len(parameters)} parameters. Load one with the same learner.hidden"
            )
        parameters[:] = np.frombuffer(mind, "<f4")

    def mind(self, lane: int) -> bytes:
        size = self.batches.hyperparameters["parameter_count"][lane]
        return self.batches.parameters[lane, :size].astype("<f4").tobytes()

    def values(self, states: np.ndarray) -> np.ndarray:
        values = np.empty((len(states), self.space.actions))
        _compute_values(self.batches, states, values)
        return values

    def update(self, transitions: np.ndarray) -> None:
        _record_outcomes(self.batches, transitions, bool(self.watched_lanes.any()))

    def fill_values(self, steps: np.ndarray) -> None:
        _record_states(self.batches, steps)

    def played(self, steps: np.ndarray) -> None:
        _record_actions(self.batches, steps)

    def replay(self, transitions: np.ndarray) -> None:
        _compute_targets(self.batches, transitions)
        actions = transitions["action"].astype(np.int64)
        self.approach(transitions, actions, transitions["target"].copy())

    def adopt(self, states: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        _revise(self.batches, states, actions, values, 1.0)

    def approach(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        _revise(self.batches, states, actions, targets, _APPROACH_FRACTION)

    def report(self) -> dict[str, list[int]]:
        return {"parameters": self.batches.hyperparameters["parameter_count"].tolist()}


@allocating_kernel
def _evaluate_network(batches: Batches, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return states[feature, row] and values[action, row] of one lane's `rows`, padded for SIMD."""
    lane, count = rows[0].lane, len(rows)
    config, input_scale = batches.hyperparameters[lane], batches.lanes[lane].input_scale
    column_count = count if count < _MIN_PADDED_ROWS else -(-count // _SIMD_ROWS) * _SIMD_ROWS
    states = np.zeros((config.feature_count, column_count), np.float32)
    values = np.empty((batches.values.shape[1], column_count), np.float32)
    for column, row in enumerate(rows):
        for feature in range(len(states)):
            states[feature, column] = row.state[feature] * input_scale
    compute_action_values(batches.parameters[lane, : config.parameter_count], states, values)
    return states, values


@allocating_kernel
def _compute_values(batches: Batches, rows: np.ndarray, results: np.ndarray) -> None:
    stop = 0
    while stop < len(rows):
        start, stop = find_lane_span(rows, stop, rows[stop].lane)
        values = _evaluate_network(batches, rows[start:stop])[1]
        scale = batches.lanes[rows[start].lane].output_scale
        for column in range(stop - start):
            for action in range(len(values)):
                results[start + column, action] = scale * values[action, column]


@allocating_kernel
def _record_states(batches: Batches, steps: np.ndarray) -> None:
    stop = 0
    while stop < len(steps):
        start, stop = find_lane_span(steps, stop, steps[stop].lane)
        _store_states(batches, steps[start:stop], *_evaluate_network(batches, steps[start:stop]))


@kernel
def _store_states(
    batches: Batches, steps: np.ndarray, states: np.ndarray, values: np.ndarray
) -> None:
    lane = steps[0].lane
    start, scale = batches.lanes[lane].column, batches.lanes[lane].output_scale
    _copy_columns(states, batches.states[lane], start, start + len(steps))
    for column, step in enumerate(steps):
        for action in range(len(step.legal)):
            value = values[action, column]
            step.values[action] = scale * value
            batches.values[lane, action, start + column] = value if step.legal[action] else -np.inf


@allocating_kernel
def _record_actions(batches: Batches, steps: np.ndarray) -> None:
    """Line 6: store the actions. Train a lane whose batch is now complete (line 10)."""
    stop = 0
    while stop < len(steps):
        lane = steps[stop].lane
        start, stop = find_lane_span(steps, stop, lane)
        record = batches.lanes[lane]
        _store_actions(batches, lane, steps[start:stop])
        if record.column == record.samples:
            if not record.is_frozen:
                train_network(batches, lane, steps[start].progress)
            record.batch, record.batch_games, record.batch_losses = record.batch + 1, 0, 0
            # A batch's last step is also the first of the next batch.
            for stored in (batches.states[lane], batches.values[lane]):
                _copy_columns(stored[:, record.column :], stored, 0, record.boards)
            record.column = 0
            _store_actions(batches, lane, steps[start:stop])
        record.column += record.boards


@kernel
def _store_actions(batches: Batches, lane: int, steps: np.ndarray) -> None:
    """Until its outcome arrives, a step's target is its own value."""
    for column, step in enumerate(steps, batches.lanes[lane].column):
        batches.actions[lane, column], batches.is_done[lane, column] = step.action, True
        batches.rewards[lane, column] = batches.values[lane, step.action, column]


@allocating_kernel
def _record_outcomes(batches: Batches, transitions: np.ndarray, is_watched: bool) -> None:
    """Line 7. After truncation the next column is of another game, so bootstrap now."""
    for index in range(len(transitions)):
        if is_watched or transitions[index].truncated:
            _compute_targets(batches, transitions[index : index + 1])
    _store_outcomes(batches, transitions)


@kernel
def _store_outcomes(batches: Batches, transitions: np.ndarray) -> None:
    for row in transitions:
        record, is_done = (batches.lanes[row.lane], row.terminated or row.truncated)
        if record.column:
            cell = row.lane, record.column - record.boards + row.board
            batches.actions[cell], batches.is_done[cell] = row.action, is_done
            batches.rewards[cell] = (
                row.target if row.truncated else row.reward
            ) / record.output_scale
            record.batch_games += is_done
            record.batch_losses += is_done and not row.success


@allocating_kernel
def _compute_targets(batches: Batches, transitions: np.ndarray) -> None:
    """Set each `value`, and set `target` and `learned` to r + gamma max Q(s', .)."""
    for index, row in enumerate(transitions):
        pair = np.empty(2, transitions.dtype)
        pair[0] = pair[1] = transitions[index]
        pair[1].state[:] = row.next_state
        values, scale = (_evaluate_network(batches, pair)[1], batches.lanes[row.lane].output_scale)
        next_value = -batches.lanes[row.lane].bound
        for action in range(len(values)):
            next_value = (
                max(next_value, values[action, 1]) if row.next_legal[action] else next_value
            )
        next_value *= scale * batches.hyperparameters[row.lane].discount * (not row.terminated)
        row.value = scale * values[row.action, 0]
        row.target = row.learned = row.reward + next_value


@allocating_kernel
def _revise(
    batches: Batches, rows: np.ndarray, actions: np.ndarray, targets: np.ndarray, fraction: float
) -> None:
    """Make the least weight change that, to first order, removes `fraction` of each error."""
    for index, row in enumerate(rows):
        config, action = batches.hyperparameters[row.lane], actions[index]
        states, values = _evaluate_network(batches, rows[index : index + 1])
        inputs = np.zeros((config.input_count, 1), np.float32)
        _copy_columns(states, inputs, 0, 1)
        inputs[config.feature_count + action, 0] = 1
        parameters = batches.parameters[row.lane, : config.parameter_count]
        gradient = np.empty_like(parameters)  # at an error of 1, the loss has the value's gradient
        compute_loss_gradient(
            parameters, inputs, np.full(1, values[action, 0] - 1, np.float32), gradient
        )
        error = targets[index] / batches.lanes[row.lane].output_scale - values[action, 0]
        squared_norm = 0.0
        for derivative in gradient:
            squared_norm += derivative * derivative
        for parameter in range(len(gradient) if np.isfinite(error) else 0):
            parameters[parameter] += fraction * error * gradient[parameter] / squared_norm


@inline_kernel
def _copy_columns(source: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
    for row in range(len(source)):
        part = target[row, start:stop]
        for column in range(len(part)):
            part[column] = source[row, column]
