"""How tanks move and sense. Both the world and the agents' forward models use these rules.

x grows to the east and y to the south. Heading 0 is north, and headings turn clockwise.
Sonar readings are bytes: SONAR_MAX // distance, or 0 if nothing is detected.
"""

import numpy as np

from broker.jit.counter_rng import draw_integer
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from world.minefield.rows import ACTIONS, PREDATOR_SENSES, RAYS

SONAR_MAX = 240
BEARING_COUNT = 8  # compass directions, numbered from 0
NO_BEARING = BEARING_COUNT  # the bearing when there is no target, or it is in the same cell
STRAIGHTEST_FIRST = (2, 1, 3, 0, 4)
PREDATOR_SENSE_RANGE = 3  # how far a predator senses
CAPTURE_RANGE = 2  # a predator this close can capture after one move each
POSE_RANGE = CAPTURE_RANGE + PREDATOR_SENSE_RANGE  # within which a navigator receives poses
MAX_TANKS = 64  # on each side
MAX_COORDINATES = 2 * MAX_TANKS

_DX = np.array([0, 1, 1, 1, 0, -1, -1, -1])
_DY = np.array([-1, -1, 0, 1, 1, 1, 0, -1])
_DIRECTION = np.array([7, 0, 1, 6, NO_BEARING, 2, 5, 4, 3])  # by the signs of dy, then dx


@kernel
def move_tank(x: int, y: int, heading: int, action: int) -> tuple[int, int, int]:
    """Return (x, y, heading) after a turn by (action - 2) x 45 degrees and a step of one cell."""
    new_heading = (heading + action - 2) & 7
    return x + _DX[new_heading], y + _DY[new_heading], new_heading


@kernel
def compute_legal_moves(x: int, y: int, heading: int, size: int) -> int:
    """Return a bit mask of the actions that stay on the field."""
    legal = 0
    for action in range(ACTIONS):
        next_x, next_y, _ = move_tank(x, y, heading, action)
        legal |= ((next_x >= 0) & (next_x < size) & (next_y >= 0) & (next_y < size)) << action
    return legal


@kernel
def reverse_if_blocked(x: int, y: int, heading: int, size: int) -> tuple[int, int]:
    """Return a tank's heading and legal moves, with the heading reversed if no move is legal."""
    legal = compute_legal_moves(x, y, heading, size)
    if legal:
        return heading, legal
    return heading ^ 4, compute_legal_moves(x, y, heading ^ 4, size)


@kernel
def select_straightest_move(move_mask: int) -> int:
    """Return the action in `move_mask` that turns least, which is a late actor's default."""
    for action in STRAIGHTEST_FIRST:
        if move_mask >> action & 1:
            return action
    return STRAIGHTEST_FIRST[0]


@kernel
def draw_random_move(move_mask: int, key: int, stream_id: int, counter: int) -> int:
    """Return a uniformly drawn action from the bit mask `move_mask`.

    `stream_id` selects an independent random stream of `key`, and `counter` a draw in that stream.
    """
    count = 0
    for action in range(ACTIONS):
        count += move_mask >> action & 1
    skip = draw_integer(count, key, stream_id, counter)
    for action in range(ACTIONS):
        skip -= move_mask >> action & 1
        if skip < 0:
            return action
    return STRAIGHTEST_FIRST[0]


@kernel
def compute_distance(dx: int, dy: int) -> int:
    """Return the Chebyshev distance: the number of moves that cover the offset."""
    return max(abs(dx), abs(dy))


@kernel
def compute_pose_distance(pose: Record, x: int, y: int) -> int:
    """Return the distance from the POSE row `pose` to the cell (x, y)."""
    return compute_distance(to_int64(pose.x) - to_int64(x), to_int64(pose.y) - to_int64(y))


@kernel
def compute_bearing(dx: int, dy: int, heading: int) -> int:
    """Return one of 8 directions, clockwise from `heading`, by the signs of the offset."""
    direction = _DIRECTION[3 * np.sign(dy) + np.sign(dx) + 4]
    return NO_BEARING if direction == NO_BEARING else (direction - heading) & 7


@inline_kernel
def sense_tank(dx: int, dy: int, heading: int, senses: np.ndarray, sonar_offset: int) -> None:
    """Add a tank at (dx, dy) to the sonar at `senses[sonar_offset:]`, if it lies on a ray."""
    if (dx == 0) != (dy == 0) or (dx != 0 and abs(dx) == abs(dy)):
        ray = (compute_bearing(dx, dy, heading) + 2) & 7
        if ray < RAYS:
            senses[sonar_offset + ray] = max(
                senses[sonar_offset + ray], SONAR_MAX // compute_distance(dx, dy)
            )


@inline_kernel
def sense_mines(
    x: int, y: int, heading: int, size: int, mines: np.ndarray, senses: np.ndarray
) -> None:
    """Fill the first sonar with the nearest mine or wall on each ray. `mines` is [x, y]."""
    for ray in range(RAYS):
        dx, dy, _ = move_tank(0, 0, heading, ray)
        ray_x, ray_y, ray_length = x + dx, y + dy, 1
        while 0 <= ray_x < size and 0 <= ray_y < size and not mines[ray_x, ray_y]:
            ray_x, ray_y, ray_length = ray_x + dx, ray_y + dy, ray_length + 1
        senses[ray] = SONAR_MAX // ray_length


@kernel
def sense_prey(
    x: int, y: int, heading: int, prey: np.ndarray, prey_count: int, senses: np.ndarray
) -> None:
    """Fill a predator's `senses`. `prey` holds x, y, x, y... of the navigators, in seat order."""
    min_distance = PREDATOR_SENSE_RANGE + 1
    for ray in range(RAYS):
        senses[ray] = 0
    senses[RAYS] = NO_BEARING
    for index in range(prey_count):
        dx, dy = prey[2 * index] - x, prey[2 * index + 1] - y
        if compute_distance(dx, dy) <= PREDATOR_SENSE_RANGE:
            sense_tank(dx, dy, heading, senses, 0)
        if compute_distance(dx, dy) < min_distance:
            min_distance, senses[RAYS] = compute_distance(dx, dy), compute_bearing(dx, dy, heading)


@inline_kernel
def pack_predator_input(senses: np.ndarray, legal: int) -> int:
    """Return a predator's `senses` and `legal` mask as one non-zero integer, for a cache key."""
    code = 256 + to_int64(legal)
    for index in range(PREDATOR_SENSES):
        code = code << 8 | to_int64(senses[index])
    return code


@inline_kernel
def encode_state(senses: np.ndarray, state: np.ndarray) -> None:
    """Fill a learner's `state`: the sonars, their complements, and the bearing one-hot.

    Values run from 0 to SONAR_MAX.
    """
    ray_count = len(senses) - 1
    for ray in range(ray_count):
        state[ray] = min(senses[ray], SONAR_MAX)
        state[ray_count + ray] = SONAR_MAX - state[ray]
    for direction in range(BEARING_COUNT):
        state[2 * ray_count + direction] = SONAR_MAX * (senses[ray_count] == direction)
