"""A lane's saved mind: all that it needs to value actions, and no replay or optimizer state.

It holds float64 _HEADER_FIELDS; STATISTICS for each number of a state; and then, for each layer,
float32 weights[input, unit] and bias[unit].
"""

from collections.abc import Sequence

import numpy as np

from agents.core.errors import AgentFault
from agents.learners.dqn.model import Model
from agents.learners.dqn.network import list_tensors

_HEADER_FIELDS = ("reward_count", "reward_sum", "reward_squares", "value_unit", "input_limit")


def _list_arrays(model: Model, lane: int, unit_counts: Sequence[int]) -> list[np.ndarray]:
    """Return views of what a mind stores, in its order."""
    return [
        *(model.lanes[name][lane : lane + 1] for name in _HEADER_FIELDS),
        model.statistics[lane, : model.lanes["field_count"][lane]],
        *list_tensors(unit_counts, model.online[lane]),
    ]


def export_mind(model: Model, lane: int, unit_counts: Sequence[int]) -> bytes:
    return b"".join(array.tobytes() for array in _list_arrays(model, lane, unit_counts))


def import_mind(model: Model, lane: int, unit_counts: Sequence[int], mind: bytes) -> None:
    arrays, offset = _list_arrays(model, lane, unit_counts), 0
    if len(mind) != (expected_size := sum(array.nbytes for array in arrays)):
        raise AgentFault(
            f"the mind for lane {lane} has {len(mind)} bytes; expected {expected_size} for a "
            f"{'-'.join(map(str, unit_counts))} network. Load one with the same dqn.hidden"
        )
    for array in arrays:
        array[...] = np.frombuffer(mind, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes
    model.lanes["is_trained"][lane] = True
