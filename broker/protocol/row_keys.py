"""Kernels that read only the (lane, board) keys of rows, and so work for any kind of message."""

import numpy as np

from broker.jit.decorators import Record, inline_kernel, kernel, to_int64


@kernel
def read_lane(payload: bytes, offset: int) -> int:
    """Return the lane of the row that starts at byte `offset`."""
    return to_int64(payload[offset]) + 256 * to_int64(payload[offset + 1])


@kernel
def has_valid_keys(payload: bytes, width: int, lane_count: int, board_count: int) -> bool:
    """Return whether every row's lane and board are in range, and the rows are in lane order."""
    previous_lane = 0
    for offset in range(0, len(payload), width):
        lane = read_lane(payload, offset)
        if not previous_lane <= lane < lane_count or payload[offset + 2] >= board_count:
            return False
        previous_lane = lane
    return True


@kernel
def count_rows(payload: bytes, width: int, row_counts: np.ndarray) -> None:
    """Add the number of each lane's rows in `payload` to `row_counts[lane]`."""
    for offset in range(0, len(payload), width):
        row_counts[read_lane(payload, offset)] += 1


@inline_kernel
def get_next_row(rows: np.ndarray, index: int) -> Record:
    """Return the row after `index`, or the last row if there is none."""
    return rows[min(index + 1, len(rows) - 1)]


@kernel
def find_lane_span(rows: np.ndarray, start: int, lane: int) -> tuple[int, int]:
    """Return the (start, stop) indices of the rows of `lane`, searching from `start`."""
    while start < len(rows) and rows[start].lane < lane:
        start += 1
    stop = start
    while stop < len(rows) and rows[stop].lane == lane:
        stop += 1
    return start, stop
