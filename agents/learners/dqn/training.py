"""Deep Q-learning (Mnih et al. 2015, Algorithm 1), with double Q-learning and n-step returns.

    y = r_1 + gamma r_2 + ... + gamma^(n-1) r_n + gamma^n Q_target(s_n, a*)
    loss = mean (Q_online(s_0, a_0) - y)^2

a* is the best legal action in s_n: by Q_online under double Q-learning (van Hasselt et al. 2016),
and otherwise by Q_target. The last term is 0 after termination. A time limit only shortens the sum,
and the last term stays (Pardo et al. 2018). Steps are counted as in CleanRL's dqn.py.
"""

import numpy as np

from agents.learners.dqn.adam import apply_adam
from agents.learners.dqn.model import Model, get_fields, get_widths, write_inputs
from agents.learners.dqn.network import (
    Workspace,
    backward,
    clear_output_deltas,
    forward,
    get_outputs,
    get_rows,
)
from agents.learners.dqn.normalization import refit_inputs, refit_value_unit
from agents.learners.dqn.replay import Replay, compute_return, draw_index, is_legal_at
from agents.steps import NONE, copy_elements, make_record_dtype
from broker.jit.decorators import Record, inline_kernel, kernel
from broker.jit.prefetch import prefetch

# One row of a minibatch. `target` is first the discounted rewards, and then y.
SAMPLE = make_record_dtype(
    dict.fromkeys(("index", "action", "next_index", "next_action"), "i8")
    | dict.fromkeys(("target", "next_discount"), "f8")
)


@kernel
def train_lanes(model: Model, replay: Replay, workspace: Workspace, samples: np.ndarray) -> None:
    """Run the updates that are due for the steps that each lane has stored since the last call."""
    for lane in range(len(model.lanes)):
        record, settings = model.lanes[lane], model.settings[lane]
        for step in range(record.trained_step_count, record.step_count):
            if not record.is_trained:
                _update_target_network(model, lane)
            if step <= settings.learning_starts:
                continue
            if step % settings.train_every == 0:
                batch = samples[: settings.batch_size]
                sample_batch(model, replay, lane, batch)
                compute_batch_targets(model, replay, workspace, lane, batch)
                compute_gradient(model, replay, workspace, lane, batch)
                _apply_gradient(model, workspace, lane, compute_rate(settings, step))
            if step % settings.target_every == 0:
                _update_target_network(model, lane)
        record.trained_step_count = record.step_count


@kernel
def sample_batch(model: Model, replay: Replay, lane: int, batch: np.ndarray) -> None:
    """Draw transitions uniformly with replacement, and sum the rewards of their n steps."""
    record, settings = model.lanes[lane], model.settings[lane]
    for sample in batch:  # a first pass, so that the cache misses overlap
        sample.index = draw_index(replay, lane, record.key)
        prefetch(replay.entries[lane, sample.index :])
        prefetch(replay.states[lane, sample.index])
        prefetch(replay.legal[lane, sample.index])
    for sample in batch:
        while replay.entries[lane, sample.index].action == NONE:
            sample.index = draw_index(replay, lane, record.key)
        sample.action = replay.entries[lane, sample.index].action
        rewards, sample.next_discount, sample.next_index = compute_return(
            replay, lane, sample.index, settings.return_steps, settings.discount
        )
        sample.target = rewards / record.value_unit if record.value_unit else 0.0


@kernel
def compute_batch_targets(
    model: Model, replay: Replay, workspace: Workspace, lane: int, batch: np.ndarray
) -> None:
    """Add gamma^n Q_target(s_n, a*) to each `target`."""
    settings, widths = model.settings[lane], get_widths(model, lane)
    inputs = get_rows(widths, workspace.activations, 0, len(batch))
    for row, sample in enumerate(batch):
        write_inputs(model, lane, replay.states[lane, sample.next_index], inputs[row])
    selector = model.online[lane] if settings.double else model.target[lane]
    forward(widths, selector, workspace, len(batch))
    values = get_outputs(widths, workspace, len(batch))
    for row, sample in enumerate(batch):
        best = NONE
        for action in range(settings.action_count):
            is_better = best == NONE or values[row, action] > values[row, best]
            if is_better and is_legal_at(replay, lane, sample.next_index, action):
                best = action
        sample.next_action = best
    if settings.double:
        forward(widths, model.target[lane], workspace, len(batch))
    for row, sample in enumerate(batch):
        if sample.next_action != NONE:
            sample.target += sample.next_discount * values[row, sample.next_action]


@kernel
def compute_gradient(
    model: Model, replay: Replay, workspace: Workspace, lane: int, batch: np.ndarray
) -> None:
    """Set `workspace.gradient` to that of the mean squared error, or of twice the Huber loss."""
    widths = get_widths(model, lane)
    inputs = get_rows(widths, workspace.activations, 0, len(batch))
    for row, sample in enumerate(batch):
        write_inputs(model, lane, replay.states[lane, sample.index], inputs[row])
    forward(widths, model.online[lane], workspace, len(batch))
    values = get_outputs(widths, workspace, len(batch))
    deltas = clear_output_deltas(widths, workspace, len(batch))
    max_error = model.settings[lane].huber_delta or np.inf
    for row, sample in enumerate(batch):
        error = min(max(values[row, sample.action] - sample.target, -max_error), max_error)
        deltas[row, sample.action] = 2 * error / len(batch)
    backward(widths, model.online[lane], workspace, len(batch))


@inline_kernel
def compute_rate(settings: Record, step: int) -> float:
    """Return the learning rate, which falls linearly over `anneal_steps`."""
    progress = min(step / settings.anneal_steps, 1.0)
    return settings.rate * (1 - progress * (1 - settings.anneal_to))


@inline_kernel
def _apply_gradient(model: Model, workspace: Workspace, lane: int, rate: float) -> None:
    record = model.lanes[lane]
    record.update_count, record.is_trained = record.update_count + 1, True
    parameters = model.online[lane][: record.parameter_count]
    apply_adam(parameters, workspace.gradient, model.moments[lane], rate, record.update_count)


@kernel
def _update_target_network(model: Model, lane: int) -> None:
    """Copy the online network. Units are refitted only here, so both networks share them."""
    record, settings = model.lanes[lane], model.settings[lane]
    widths, online = get_widths(model, lane), model.online[lane]
    if settings.normalize_observations:
        fields = get_fields(model, lane)
        refit_inputs(fields, model.statistics[lane], widths, online, record.is_trained)
    if settings.normalize_rewards:
        refit_value_unit(record, widths, online, record.is_trained)
    copy_elements(online, model.target[lane][: record.parameter_count])
