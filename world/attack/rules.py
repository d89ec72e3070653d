"""The rules of attack avoidance. A `row` is one board, as an OBSERVE record.

A step is `move_learner`, then, if the game goes on, `move_attacker` for each attacker, and
`resolve_step`.
"""

import math

import numpy as np

from broker.jit.counter_rng import draw_integer, draw_unit_float
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from world.attack.rows import (
    ATTACKER_ACTIONS,
    CAUGHT,
    CELLS,
    DOWN,
    FORBIDDEN,
    GOAL,
    GOAL_START,
    GOAL_STOP,
    LEFT,
    MAX_ATTACKERS,
    MOVING,
    POINTS_HIGH,
    POINTS_PER_CELL,
    POINTS_WIDE,
    RIGHT,
    TIMEOUT,
    TOP_ROW,
    UP,
)

# How positions become a network's inputs: the `state` settings, with `offsets` for their kind.
ENCODING = np.dtype(
    [(name, "f4") for name in ("near_gain", "near_centre", "goal_gain", "goal_centre", "offsets")]
)
MAX_FEATURES = 2 + 2 * MAX_ATTACKERS

_GOAL_X = np.float32((GOAL_START + GOAL_STOP) * POINTS_PER_CELL / 2 - 0.5)
_GOAL_Y = np.float32(TOP_ROW * POINTS_PER_CELL + 1)
_CELL, _ONE, _POSITION_GAIN = (np.float32(n) for n in (POINTS_PER_CELL, 1, 2 / (CELLS - 1)))
_INDEX_RADIX = MAX_ATTACKERS + 1
_ABSENT_SORT_KEY = 2**20


@kernel
def get_cell_centre(cell: int) -> int:
    """Return the point at the centre of `cell`, along either axis."""
    return to_int64(cell) * POINTS_PER_CELL + 1


@kernel
def is_touching(row: Record, index: int) -> bool:
    """Return whether attacker `index` is inside the learner's cell."""
    x, y = to_int64(row.attackers[index, 0]), to_int64(row.attackers[index, 1])
    return (abs(x - get_cell_centre(row.x)) <= 1) & (abs(y - get_cell_centre(row.y)) <= 1)


@kernel
def is_caught(row: Record, attacker_count: int) -> bool:
    caught = False
    for index in range(attacker_count):
        caught |= is_touching(row, index)
    return caught


@kernel
def draw_start_positions(row: Record, attacker_count: int, key: int, game_number: int) -> None:
    """Draw the start of game `game_number` in stream `key`: below the top row, with no contact."""
    cell, draw_count = draw_integer(CELLS * TOP_ROW, key, game_number, 0), 0
    row.x, row.y = cell % CELLS, cell // CELLS
    for index in range(MAX_ATTACKERS):
        row.attackers[index, 0] = row.attackers[index, 1] = 0
    for index in range(attacker_count):
        while True:
            draw_count += 1
            point = draw_integer(POINTS_WIDE * POINTS_HIGH, key, game_number, draw_count)
            row.attackers[index, 0] = point % POINTS_WIDE
            row.attackers[index, 1] = point // POINTS_WIDE
            if not is_touching(row, index):
                break


@kernel
def move_learner(row: Record, action: int, attacker_count: int) -> None:
    """Play an action, and set `event`."""
    x = min(max(to_int64(row.x) + (action == RIGHT) - (action == LEFT), 0), CELLS - 1)
    y = max(to_int64(row.y) + (action == UP) - (action == DOWN), 0)
    row.action, row.x, row.y = action, x, y
    if y == TOP_ROW:
        row.event = GOAL if GOAL_START <= x < GOAL_STOP else FORBIDDEN
    else:
        row.event = CAUGHT if is_caught(row, attacker_count) else MOVING


@kernel
def select_attacker_action(
    x: int, y: int, learner_x: int, learner_y: int, wander: float, draw: float
) -> int:
    """Return an attacker's action: random with probability `wander`, or else towards the learner.

    `draw` is uniform in [0, 1).
    """
    if draw < wander:
        return min(int(draw / wander * ATTACKER_ACTIONS), ATTACKER_ACTIONS - 1)
    dx = min(max(get_cell_centre(learner_x) - to_int64(x), -1), 1)
    dy = min(max(get_cell_centre(learner_y) - to_int64(y), -1), 1)
    return 3 * (dy + 1) + dx + 1


@kernel
def move_attacker(row: Record, index: int, action: int) -> None:
    x = to_int64(row.attackers[index, 0]) + to_int64(action) % 3 - 1
    y = to_int64(row.attackers[index, 1]) + to_int64(action) // 3 - 1
    row.attackers[index, 0] = min(max(x, 0), POINTS_WIDE - 1)
    row.attackers[index, 1] = min(max(y, 0), POINTS_HIGH - 1)


@kernel
def resolve_step(row: Record, attacker_count: int, is_timed_out: bool) -> None:
    """Set `event` once the attackers have moved."""
    row.event = CAUGHT if is_caught(row, attacker_count) else TIMEOUT if is_timed_out else MOVING


@kernel
def move_built_in_attackers(
    row: Record, attacker_count: int, wander: float, key: int, step: int
) -> None:
    """Move every attacker by the built-in policy, for a game that has no attacker seats."""
    for index in range(attacker_count):
        x, y = row.attackers[index, 0], row.attackers[index, 1]
        move_attacker(
            row,
            index,
            select_attacker_action(x, y, row.x, row.y, wander, draw_unit_float(key, index, step)),
        )


@kernel
def compute_reward(event: int) -> int:
    """Return 1 for GOAL, -1 for any other ending, and otherwise 0."""
    return to_int64(event == GOAL) - to_int64(event > GOAL)


@kernel
def compute_batch_limit(batches_left: int, stages_left: int) -> int:
    """Return a self-paced stage's maximum of batches: an equal share of `batches_left`."""
    return batches_left // stages_left


@kernel
def _compute_sort_key(row: Record, index: int, attacker_count: int) -> int:
    """Return a key that orders attackers by squared distance to the learner, then by `index`."""
    if index >= attacker_count:
        return _ABSENT_SORT_KEY
    dx = to_int64(row.attackers[index, 0]) - get_cell_centre(row.x)
    dy = to_int64(row.attackers[index, 1]) - get_cell_centre(row.y)
    return (dx * dx + dy * dy) * _INDEX_RADIX + index


@kernel
def find_nth_nearest(row: Record, attacker_count: int, rank: int) -> tuple[int, int]:
    """Return an attacker's index and squared distance in points. `rank` 0 is the nearest."""
    key_0 = _compute_sort_key(row, 0, attacker_count)
    key_1 = _compute_sort_key(row, 1, attacker_count)
    key_2 = _compute_sort_key(row, 2, attacker_count)
    min_key, max_key = min(key_0, key_1, key_2), max(key_0, key_1, key_2)
    median_key = key_0 + key_1 + key_2 - min_key - max_key
    key = min_key if rank == 0 else median_key if rank == 1 else max_key
    return key % _INDEX_RADIX, key // _INDEX_RADIX


@kernel
def encode_state_columns(
    rows: np.ndarray, attacker_count: int, encoding: Record, states: np.ndarray
) -> None:
    """Encode each of `rows` into `states[feature, row]`."""
    for column in range(len(rows)):
        encode_state(rows[column], attacker_count, encoding, states[:, column])


@inline_kernel
def encode_state(row: Record, attacker_count: int, encoding: Record, state: np.ndarray) -> None:
    """Fill a float32 state. Any features past 2 + 2 * attacker_count are 0.

    x and y run from -1 to 1. Each attacker, nearest first, adds two inputs; in cells, with d its
    distance to the learner and g to the goal:

        paper     near_gain * (1 / d - near_centre),  goal_gain * (1 / g - goal_centre)
        offsets   near_gain * its offset from the learner / d^2,  along x and y
    """
    state[0] = np.float32(row.x) * _POSITION_GAIN - _ONE
    state[1] = np.float32(row.y) * _POSITION_GAIN - _ONE
    for rank in range(min(len(state) // 2 - 1, MAX_ATTACKERS)):
        if rank < attacker_count:
            state[2 + 2 * rank], state[3 + 2 * rank] = _encode_attacker(
                row, attacker_count, rank, encoding
            )
        else:
            state[2 + 2 * rank] = state[3 + 2 * rank] = 0


@kernel
def _encode_attacker(
    row: Record, attacker_count: int, rank: int, encoding: Record
) -> tuple[float, float]:
    index, squared_distance = find_nth_nearest(row, attacker_count, rank)
    x, y = np.float32(row.attackers[index, 0]), np.float32(row.attackers[index, 1])
    divisor = np.float32(max(squared_distance, 1))
    if encoding.offsets:
        gain = encoding.near_gain * _CELL / divisor
        return gain * (x - np.float32(get_cell_centre(row.x))), gain * (
            y - np.float32(get_cell_centre(row.y))
        )
    goal_distance = math.sqrt((x - _GOAL_X) * (x - _GOAL_X) + (y - _GOAL_Y) * (y - _GOAL_Y))
    return (
        encoding.near_gain * (_CELL / math.sqrt(divisor) - encoding.near_centre),
        encoding.goal_gain * (_CELL / goal_distance - encoding.goal_centre),
    )


def build_encodings(state_settings: list[dict]) -> np.ndarray:
    """Return an ENCODING record for each scenario's `state` settings."""
    tables = [settings | {"offsets": settings["kind"] == "offsets"} for settings in state_settings]
    return np.array(
        [tuple(table[name] for name in ENCODING.names or ()) for table in tables], ENCODING
    )
