"""A multi-move search that avoids positions with no escape. It is our extension of the paper.

The search is minimax with alpha-beta pruning. A predator plays the model's prediction, or with
`cautious` its worst action for the navigator. Partners stand still. A path's value is multiplied by
1 - doubt each time that a predator could capture and does not, and by CAPTURE_DISCOUNT for each
move that a capture cuts off. A move's `trust` is its minimax value.
"""

from typing import NamedTuple

import numpy as np

from agents.opponents.models import LaneModels, Models, predict_cached
from agents.steps import make_record_dtype
from broker.jit.decorators import (
    Record,
    allocate_on_stack,
    count_trailing_zeros,
    inline_kernel,
    kernel,
    to_int64,
)
from broker.protocol.row_keys import find_lane_span
from world.minefield import rules
from world.minefield.rows import ACTIONS, PREDATOR, PREDATOR_SENSES, PREDATOR_STATE
from world.prediction import MAX_LOOKAHEAD

CAPTURE_DISCOUNT = 0.5
_MAX_PREDATORS = 3  # the nearest are simulated; under `cautious` each one multiplies the cost
# A node of the search: one tank's pose before its turn, and its `untried` actions as a bit mask.
_TURN = make_record_dtype(
    dict.fromkeys(("x", "y", "heading", "untried", "opponent"), "i8")
    | dict.fromkeys(("value", "alpha", "beta"), "f8")
)


class SearchState(NamedTuple):
    """The path from the root to the current node."""

    turns: np.ndarray  # _TURN: the navigator's, each predator's, the navigator's again...
    tanks: np.ndarray  # _TURN, for its pose and `opponent`: the navigator, then the predators
    prey: np.ndarray  # x, y, x, y... of the navigator and its partners
    counts: np.ndarray  # of tanks, and of prey


def create_search_state() -> SearchState:
    return SearchState(
        np.zeros(MAX_LOOKAHEAD * (1 + _MAX_PREDATORS), _TURN),
        np.zeros(1 + _MAX_PREDATORS, _TURN),
        np.zeros(rules.MAX_COORDINATES, np.int16),
        np.zeros(2, np.int64),
    )


@kernel
def look_ahead(
    search: SearchState,
    lane_models: LaneModels,
    predictors: np.ndarray,
    sizes: np.ndarray,
    nearby: np.ndarray,
    steps: np.ndarray,
) -> None:
    """`predictors[lane]` has the `lookahead`, the `doubt` and the `first_episode`."""
    stop = 0
    for step in steps:
        start, stop = find_lane_span(nearby, stop, step.lane)
        predictor, slots = predictors[step.lane], lane_models.slots[step.lane]
        size = sizes[step.lane, step.stage]
        is_enabled = (
            predictor.lookahead > 1
            and lane_models.counts[step.lane]
            and step.episode >= predictor.first_episode
        )
        if is_enabled and _load_poses(search, step, nearby[start:stop]):
            for move in range(ACTIONS):
                if step.allowed[move]:
                    step.trust[move] = _search_move(
                        search, lane_models.models, slots, predictor, size, move
                    )


@inline_kernel
def _load_poses(search: SearchState, step: Record, poses: np.ndarray) -> bool:
    """Copy `poses` into `search`, nearest first, and return whether any is a predator's."""
    tank_count = prey_count = 1
    _copy_pose(search.tanks[0], step)
    for distance in range(rules.POSE_RANGE + 1):
        for pose in poses:
            if pose.final or rules.compute_pose_distance(pose, step.x, step.y) != distance:
                continue
            if pose.role != PREDATOR:
                search.prey[2 * prey_count], search.prey[2 * prey_count + 1] = pose.x, pose.y
                prey_count += 1
            elif tank_count < len(search.tanks):
                _copy_pose(search.tanks[tank_count], pose)
                search.tanks[tank_count].opponent = pose.index
                tank_count += 1
    search.counts[0], search.counts[1] = tank_count, prey_count
    return tank_count > 1


@kernel
def _search_move(
    search: SearchState, models: Models, slots: np.ndarray, predictor: Record, size: int, move: int
) -> float:
    """Return the value of `move`. It is iterative, as numba cannot cache a recursive kernel."""
    tank_count, me, depth = search.counts[0], search.tanks[0], 0
    _begin_turn(search, models, slots, size, depth, 1.0, 0.0, 1.0)
    search.turns[0].untried = 1 << move
    while True:
        turn, tank = search.turns[depth], search.tanks[depth % tank_count]
        if turn.untried and turn.alpha < turn.beta:
            action, turn.untried = (
                to_int64(count_trailing_zeros(turn.untried)),
                turn.untried & turn.untried - 1,
            )
            heading, _ = rules.reverse_if_blocked(turn.x, turn.y, turn.heading, size)
            tank.x, tank.y, tank.heading = rules.move_tank(turn.x, turn.y, heading, action)
            value, remaining_moves = turn.value, predictor.lookahead - depth // tank_count
            if (
                depth % tank_count
                and rules.compute_pose_distance(turn, me.x, me.y) >= 2 * remaining_moves
            ):
                turn.untried = 0  # it is out of range, so its other actions have the same value
            if depth % tank_count and (_is_same_cell(turn, me) or _is_same_cell(tank, me)):
                value *= CAPTURE_DISCOUNT**remaining_moves
            else:
                value *= 1 - predictor.doubt * (
                    depth % tank_count > 0 and _can_reach(turn, heading, me)
                )
                if depth + 1 < predictor.lookahead * tank_count:
                    depth += 1
                    _begin_turn(search, models, slots, size, depth, value, turn.alpha, turn.beta)
                    continue
        else:
            _copy_pose(tank, turn)
            value = turn.beta if depth % tank_count else turn.alpha
            if not depth:
                return value
            depth -= 1
        turn = search.turns[depth]
        if depth % tank_count:
            turn.beta = min(turn.beta, value)
        else:
            turn.alpha = max(turn.alpha, min(value, turn.beta))


@kernel
def _begin_turn(
    search: SearchState,
    models: Models,
    slots: np.ndarray,
    size: int,
    depth: int,
    value: float,
    alpha: float,
    beta: float,
) -> None:
    """Initialise the node at `depth`. `value` bounds that of every path through it."""
    turn, mover = search.turns[depth], depth % search.counts[0]
    _copy_pose(turn, search.tanks[mover])
    turn.value, turn.alpha, turn.beta = value, alpha, min(beta, value)
    heading, turn.untried = rules.reverse_if_blocked(turn.x, turn.y, turn.heading, size)
    if mover:
        senses, state = (
            allocate_on_stack(PREDATOR_SENSES, np.uint8),
            allocate_on_stack(PREDATOR_STATE, np.uint8),
        )
        search.prey[0], search.prey[1] = search.tanks[0].x, search.tanks[0].y
        rules.sense_prey(turn.x, turn.y, heading, search.prey, search.counts[1], senses)
        rules.encode_state(senses, state)
        slot = slots[search.tanks[mover].opponent]
        answer = predict_cached(
            models, slot, rules.pack_predator_input(senses, turn.untried), state, turn.untried
        )
        turn.untried = 1 << answer if answer < ACTIONS else turn.untried


@inline_kernel
def _can_reach(pose: Record, heading: int, other: Record) -> bool:
    can_reach = False
    for action in range(ACTIONS):
        x, y, _ = rules.move_tank(pose.x, pose.y, heading, action)
        can_reach |= x == other.x and y == other.y
    return can_reach


@inline_kernel
def _is_same_cell(pose: Record, other: Record) -> bool:
    return pose.x == other.x and pose.y == other.y


@inline_kernel
def _copy_pose(pose: Record, source: Record) -> None:
    pose.x, pose.y, pose.heading = source.x, source.y, source.heading
