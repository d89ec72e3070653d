"""The kernels that read the loop's steps and transitions.

Only these depend on a game's record layout, so training is compiled once for all games.
"""

import numpy as np

from agents.learners.dqn.model import Model, evaluate_state, get_fields, get_widths
from agents.learners.dqn.network import (
    Workspace,
    backward,
    clear_output_deltas,
    get_outputs,
    view_kernel,
)
from agents.learners.dqn.normalization import record_state
from agents.learners.dqn.replay import Replay, add_transition
from broker.jit.decorators import kernel


@view_kernel
def _get_bytes(model: Model, lane: int, state: np.ndarray) -> np.ndarray:
    """Return the bytes of `state` that the lane's stage uses."""
    return state[:].view(np.uint8)[: model.lanes[lane].state_size]


@kernel
def store_transitions(
    transitions: np.ndarray, model: Model, replay: Replay, is_shared: bool
) -> None:
    """Add to replay and to the statistics. A partner's transitions do not count as steps."""
    for row in transitions:
        lane, record = row.lane, model.lanes[row.lane]
        if model.settings[lane].is_frozen:
            continue
        state = _get_bytes(model, lane, row.state)
        stream = replay.heads.shape[1] - 1 if is_shared else row.board
        add_transition(replay, stream, row, state, _get_bytes(model, lane, row.next_state))
        record_state(get_fields(model, lane), model.statistics[lane], state)
        record.reward_count += 1
        record.reward_sum += row.reward
        record.reward_squares += row.reward * row.reward
        record.step_count += not is_shared


@kernel
def compute_values(
    rows: np.ndarray, model: Model, workspace: Workspace, values: np.ndarray
) -> None:
    """Set values[row, action], in the units of the rewards."""
    for index, row in enumerate(rows):
        evaluate_state(model, workspace, row.lane, _get_bytes(model, row.lane, row.state))
        outputs = get_outputs(get_widths(model, row.lane), workspace, 1)[0]
        for action in range(values.shape[1]):
            values[index, action] = model.lanes[row.lane].value_unit * outputs[action]


@kernel
def revise_values(
    rows: np.ndarray,
    model: Model,
    workspace: Workspace,
    actions: np.ndarray,
    targets: np.ndarray,
    fraction: float,
) -> None:
    """Make the least weight change that, to first order, removes `fraction` of each error."""
    for index, row in enumerate(rows):
        record, widths = model.lanes[row.lane], get_widths(model, row.lane)
        parameters = model.online[row.lane][: record.parameter_count]
        if not np.isfinite(targets[index]):
            continue
        record.value_unit = record.value_unit or abs(targets[index])
        if not record.value_unit:
            continue
        evaluate_state(model, workspace, row.lane, _get_bytes(model, row.lane, row.state))
        outputs = get_outputs(widths, workspace, 1)[0]
        error = targets[index] / record.value_unit - outputs[actions[index]]
        clear_output_deltas(widths, workspace, 1)[0, actions[index]] = 1
        backward(widths, parameters, workspace, 1)
        squared_norm = 0.0  # at least 1, from the output's bias
        for derivative in workspace.gradient[: len(parameters)]:
            squared_norm += derivative * derivative
        step_size = np.float32(fraction * error / squared_norm)
        for parameter in range(len(parameters)):
            parameters[parameter] += step_size * workspace.gradient[parameter]
