"""Training on a finished batch (Torres and Lozano, Algorithm 1, line 10).

The paper's trainer is `compute_sarsa_target` with Rprop. The rest is our optional tuning.
"""

from typing import NamedTuple

import numpy as np

from agents.learners.mlp.network import (
    Adam,
    Rprop,
    apply_adam_step,
    apply_rprop_step,
    compute_loss_gradient,
)
from broker.jit.counter_rng import draw_integer
from broker.jit.decorators import Record, allocating_kernel, inline_kernel, kernel, to_int64

_SHUFFLE_PURPOSE = 3  # the id of the random stream for shuffling
_OPTIMISM_END = 0.8  # as a fraction of the stage


class Batches(NamedTuple):
    """A batch has a column for each tick and board, in that order, and ends with the next state."""

    lanes: np.ndarray  # [lane]; `column` is the first column of the current tick
    hyperparameters: np.ndarray  # [lane]: of its stage's network and trainer
    parameters: np.ndarray  # [lane, parameter]
    moments: np.ndarray  # [lane, 2, parameter]: Adam's
    states: np.ndarray  # [lane, feature, column]
    values: np.ndarray  # [lane, action, column]: as played, and -inf for an illegal action
    actions: np.ndarray  # [lane, column]
    rewards: np.ndarray  # [lane, column]
    is_done: np.ndarray  # [lane, column]


@inline_kernel
def compute_sarsa_target(
    reward: float, is_done: bool, discount: float, next_value: float, bound: float = 1.0
) -> float:
    """Return r + gamma Q(s', a'). No return is outside [-bound, bound], in the network's units."""
    return reward + (not is_done) * min(max(discount * next_value, -bound), bound)


@kernel
def fill_targets(batches: Batches, lane: int, progress: float, targets: np.ndarray) -> None:
    """Set `targets[column]`. Q is the network that played the batch, and v' = Q(s', a').

        v = (1 - hurry) * (v' + trace * (G' - v')) - hurry
        G = compute_sarsa_target(r, is_done, discount, v)
        target = G - gap * (max Q(s, .) - Q(s, a)),  plus optimism * |target - Q(s, a)|

    Past the batch's end G' is v'. With no trace, hurry, gap or optimism this is one-step SARSA.
    """
    record, config = batches.lanes[lane], batches.hyperparameters[lane]
    values, actions = batches.values[lane], batches.actions[lane]
    rewards, is_done = batches.rewards[lane], batches.is_done[lane]
    samples, boards = record.samples, record.boards
    discount, trace, hurry = config.discount, config.trace, config.hurry
    for column in range(samples - 1, -1, -1):
        next_column = column + boards
        next_values = values[:, next_column]
        value = max(next_values) if config.uses_max else next_values[actions[next_column]]
        next_target = targets[next_column] if next_column < samples else value
        next_value = (1 - hurry) * (value + trace * (next_target - value)) - hurry
        targets[column] = compute_sarsa_target(
            rewards[column], is_done[column], discount, next_value, record.bound
        )
    gap, optimism = (config.gap, config.optimism * max(0.0, 1 - progress / _OPTIMISM_END))
    for column in range(samples):
        played_value = values[actions[column], column]
        target = targets[column] - gap * (max(values[:, column]) - played_value)
        targets[column] = target + optimism * abs(target - played_value)


@allocating_kernel
def train_network(batches: Batches, lane: int, progress: float) -> None:
    record, config = batches.lanes[lane], batches.hyperparameters[lane]
    targets = np.empty(record.samples, np.float32)
    fill_targets(batches, lane, progress, targets)

    count = min(-(-record.samples // config.minibatch), config.updates)
    inputs = np.zeros((count, config.input_count, config.minibatch), np.float32)
    outputs = np.empty((count, config.minibatch), np.float32)
    order = np.arange(record.samples)
    _shuffle(order, record.key, record.batch * record.samples)
    _fill_minibatches(
        batches.states[lane, : config.feature_count],
        batches.actions[lane],
        targets,
        order,
        inputs,
        outputs,
    )

    parameters = batches.parameters[lane, : config.parameter_count]
    gradient = np.empty_like(parameters)
    if config.uses_rprop:
        rprop = Rprop(np.full_like(gradient, config.rate), np.zeros_like(gradient))
        for _ in range(config.updates):
            compute_loss_gradient(parameters, inputs[0], outputs[0], gradient)
            apply_rprop_step(parameters, gradient, rprop)
        return
    adam = Adam(
        batches.moments[lane, 0, : len(gradient)], batches.moments[lane, 1, : len(gradient)]
    )
    rate = _compute_eased_rate(record, config) * (1 - progress * config.anneal)
    decay_factor = np.float32(1 - config.weight_decay * rate)
    for update in range(config.updates):
        compute_loss_gradient(parameters, inputs[update % count], outputs[update % count], gradient)
        apply_adam_step(
            parameters, gradient, adam, rate, record.batch * config.updates + update + 1
        )
        for index in range(len(parameters)):
            parameters[index] *= decay_factor


@kernel
def _compute_eased_rate(record: Record, config: Record) -> float:
    """Return `config.rate` times the recent fraction of lost games, if `config.ease` is set."""
    record.recent_losses = record.recent_losses * (1 - config.ease) + record.batch_losses
    record.recent_games = record.recent_games * (1 - config.ease) + record.batch_games
    is_eased = config.ease and record.recent_games
    return config.rate * record.recent_losses / record.recent_games if is_eased else config.rate


@kernel
def _shuffle(order: np.ndarray, key: int, first_draw: int) -> None:
    for index in range(1, len(order)):
        other = draw_integer(index + 1, key, _SHUFFLE_PURPOSE, first_draw + index)
        order[index], order[other] = order[other], order[index]


@kernel
def _fill_minibatches(
    states: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill zeroed `inputs[minibatch, input, sample]` and their `outputs`, cycling over `order`."""
    feature_count, position = len(states), 0
    for minibatch in range(len(outputs)):
        for sample in range(outputs.shape[1]):
            column = order[position]
            position = position + 1 if position + 1 < len(order) else 0
            for feature in range(feature_count):
                inputs[minibatch, feature, sample] = states[feature, column]
            inputs[minibatch, feature_count + to_int64(actions[column]), sample] = 1
            outputs[minibatch, sample] = targets[column]
