"""Row dtypes of an external environment's messages. Their widths depend on its spaces."""

import numpy as np

from broker.message import row_type

# The result of a seat's last step. INACTIVE marks a seat that is not playing, and is never sent.
FIRST, MOVING, TERMINATED, TRUNCATED, INACTIVE = range(5)
EVENTS = ("first", "moving", "terminated", "truncated")
OUTCOMES = ("success", "terminated", "truncated")  # in the episode table

MAX_ACTIONS = 255
NO_ACTION = 255
MAX_SENSES = 2**17  # limits both the bytes of an observation and the features derived from it

# Only logged, in the tick of an episode's first actions. `seed` is the argument of `reset`.
BEGINNING = row_type(stage="u1", episode="<u4", seed="<u4")


def build_outcome_dtype(action_count: int, observation_size: int) -> np.dtype:
    """Return the dtype of one seat's reset or step result. `observation_size` is in bytes."""
    fields = [("event", "u1"), ("success", "?"), ("reward", "<f8")]
    return np.dtype(
        [*fields, ("legal", "?", (action_count,)), ("senses", "u1", (observation_size,))]
    )


def build_observe_dtype(action_count: int, observation_size: int) -> np.dtype:
    """Return the dtype of an `observe` row, which the world sends to a seat.

    An episode's last row precedes the next episode's first row.
    """
    outcome = build_outcome_dtype(action_count, observation_size)
    fields = {name: outcome[name] for name in outcome.names or ()}
    return row_type(stage="u1", episode="<u4", action="u1", **fields)
