"""The arrays of a seat's deep Q-networks, for all its lanes, and a lane's views of them."""

from typing import NamedTuple

import numpy as np

from agents.learners.dqn.decoding import encode_state
from agents.learners.dqn.network import Workspace, forward, get_rows, view_kernel
from agents.steps import make_record_dtype
from broker.jit.decorators import inline_kernel, kernel

LANE = make_record_dtype(
    # Of the stage: the key of its draws, and the lengths in use of the lane's arrays.
    dict.fromkeys(("key", "field_count", "state_size", "width_count", "parameter_count"), "i8")
    # The lane's own transitions; those for which it has trained; and Adam's steps.
    | dict.fromkeys(("step_count", "trained_step_count", "update_count"), "i8")
    # An action value is the network's output times `value_unit`.
    | dict.fromkeys(("reward_count", "reward_sum", "reward_squares", "value_unit"), "f8")
    | {"input_limit": "f8", "is_trained": "?"}
)


class Model(NamedTuple):
    settings: np.ndarray  # [lane]: the numbers of DqnSettings, `action_count` and `is_frozen`
    fields: np.ndarray  # FIELD [field]
    lanes: np.ndarray  # LANE [lane]
    widths: np.ndarray  # [lane, layer]
    statistics: np.ndarray  # STATISTICS [lane, field]
    online: np.ndarray  # float32 [lane, parameter]
    target: np.ndarray  # likewise
    moments: np.ndarray  # float32 [lane, 2, parameter]: Adam's


@view_kernel
def get_widths(model: Model, lane: int) -> np.ndarray:
    return model.widths[lane][: model.lanes[lane].width_count]


@view_kernel
def get_fields(model: Model, lane: int) -> np.ndarray:
    return model.fields[: model.lanes[lane].field_count]


@inline_kernel
def write_inputs(model: Model, lane: int, state: np.ndarray, inputs: np.ndarray) -> None:
    """Set inputs[feature] from the bytes `state`."""
    limit = model.lanes[lane].input_limit
    encode_state(get_fields(model, lane), model.statistics[lane], state, limit, inputs)


@kernel
def evaluate_state(model: Model, workspace: Workspace, lane: int, state: np.ndarray) -> None:
    """Run the online network on the bytes `state`, as row 0 of `workspace`."""
    widths = get_widths(model, lane)
    write_inputs(model, lane, state, get_rows(widths, workspace.activations, 0, 1)[0])
    forward(widths, model.online[lane], workspace, 1)
