"""Finds NaN and infinity in the observations of many lanes at once."""

from collections.abc import Iterator

import numpy as np

from world.external.settings import EnvironmentInfo
from world.protocol.observation_codec import iterate_leaves


class FiniteCheck:
    """Reads the current contents of `outcomes`, a contiguous array [row, seat]."""

    def __init__(self, environment_info: EnvironmentInfo, outcomes: np.ndarray) -> None:
        self._seats = environment_info.seats
        self._views = [*_iterate_float_views(environment_info, outcomes["senses"])]

    def find_fault(self) -> tuple[int, str] | None:
        """Return the first row with a value that is not finite and a description of it, or None."""
        for first_seat, first_index, values in self._views:
            if not np.isfinite(values).all():
                row, seat, index = np.argwhere(~np.isfinite(values))[0].tolist()
                return row, (
                    f"returned {values[row, seat, index]} at index {first_index + index} of the "
                    f"flattened observation of {self._seats[first_seat + seat]}"
                )
        return None


def _iterate_float_views(
    environment_info: EnvironmentInfo, senses: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the first seat, the first element's index and a view [row, seat, element]."""
    spaces = [environment_info.get_seat_team(seat).observation for seat in environment_info.seats]
    seat_count = len(spaces) if all(space == spaces[0] for space in spaces) else 1
    for seat in range(0, len(spaces), seat_count):
        index = 0
        for leaf in iterate_leaves(spaces[seat]):
            if leaf.dtype.kind == "f":
                stop = leaf.offset + leaf.dtype.itemsize * len(leaf.low)
                leaf_bytes = senses[:, seat : seat + seat_count, leaf.offset : stop]
                yield seat, index, leaf_bytes.view(leaf.dtype)
            index += len(leaf.low)
