"""A predator's training before the run: chasing random walkers on an empty field."""

import numpy as np

from agents.core.action_selection import select_best_action
from agents.learners.falcon.art import compute_values, learn_example, select_greedy_action
from agents.learners.falcon.pool import Falcon
from agents.steps import compute_epsilon, copy_elements, make_record_dtype
from broker.jit.counter_rng import draw_integer, draw_unit_float
from broker.jit.decorators import Record, allocate_on_stack, kernel, to_int64
from world.minefield import rules
from world.minefield.rows import ACTIONS, PREDATOR_SENSES, PREDATOR_STATE

FIELD_SIZE, EPISODE_STEPS, WALKER_COUNT = 12, 30, 3
_EPSILON = (0.5, 0.0005, 0.005)  # start, decay and floor
_START_POSE, _WALK, _EXPLORE, _RANDOM_MOVE, _TIE = range(5)
_PREDATOR, _TANK_COUNT = WALKER_COUNT, WALKER_COUNT + 1  # the predator is the last tank
# The field of the drill. `target` is the walker that was nearest before the predator's move.
ARENA = make_record_dtype(
    {"cells": ("i2", (2 * _TANK_COUNT,)), "headings": ("i8", (_TANK_COUNT,)), "target": "i8"}
)


@kernel
def select_predator_action(falcon: Falcon, network: int, state: np.ndarray, legal: int) -> int:
    """Return the action of highest Q in the bit mask `legal`. Ties go to the straightest."""
    return select_greedy_action(
        falcon, network, state, to_int64(legal), rules.STRAIGHTEST_FIRST, True
    )


@kernel
def pretrain_predator(
    falcon: Falcon, network: int, arena: Record, key: int, episodes: int, demonstrations: np.ndarray
) -> None:
    """Learn for `episodes`, and then fill `demonstrations` with rows of greedy play."""
    senses, state = (
        allocate_on_stack(PREDATOR_SENSES, np.uint8),
        allocate_on_stack(PREDATOR_STATE, np.uint8),
    )
    values, trust = allocate_on_stack(ACTIONS, np.float64), allocate_on_stack(ACTIONS, np.float64)
    action_mask, training_steps = allocate_on_stack(ACTIONS, np.uint8), episodes * EPISODE_STEPS
    for step in range(training_steps + len(demonstrations)):
        legal = begin_step(arena, key, step, senses)
        rules.encode_state(senses, state)
        if step >= training_steps:
            action = select_predator_action(falcon, network, state, legal)
        elif draw_unit_float(key, _EXPLORE, step) < compute_epsilon(
            step // EPISODE_STEPS, *_EPSILON
        ):
            action = rules.draw_random_move(legal, key, _RANDOM_MOVE, step)
        else:
            for action in range(ACTIONS):
                action_mask[action], trust[action] = legal >> action & 1, 1.0
            compute_values(falcon, network, state, action_mask, values)
            action = select_best_action(
                values, trust, action_mask, draw_unit_float(key, _TIE, step)
            )
        reward = finish_step(arena, action)
        if step < training_steps:
            learn_example(falcon, network, state, action, reward)
        else:
            row = demonstrations[step - training_steps]
            row.legal, row.action, row.reward = legal, action, reward
            copy_elements(senses, row.senses)


@kernel
def begin_step(arena: Record, key: int, step: int, senses: np.ndarray) -> int:
    """Move the walkers, fill the predator's `senses`, and return its legal actions."""
    cells, headings = arena.cells, arena.headings
    if step % EPISODE_STEPS == 0:
        _place_tanks(cells, headings, key, step)
    for walker in range(WALKER_COUNT):
        legal = _reverse_if_blocked(cells, headings, walker)
        move = rules.draw_random_move(legal, key, _WALK, _TANK_COUNT * step + walker)
        _move_tank(cells, headings, walker, move)
    legal, arena.target = _reverse_if_blocked(cells, headings, _PREDATOR), 0
    rules.sense_prey(cells[-2], cells[-1], headings[-1], cells, WALKER_COUNT, senses)
    for walker in range(WALKER_COUNT):
        if _get_distance(cells, walker, _PREDATOR) < _get_distance(cells, arena.target, _PREDATOR):
            arena.target = walker
    return legal


@kernel
def finish_step(arena: Record, action: int) -> float:
    """Move the predator, and return its reward: 1 / (1 + d), for its distance d to `target`."""
    _move_tank(arena.cells, arena.headings, _PREDATOR, action)
    return 1 / (1 + _get_distance(arena.cells, arena.target, _PREDATOR))


@kernel
def _place_tanks(cells: np.ndarray, headings: np.ndarray, key: int, step: int) -> None:
    tank = draw_count = 0
    while tank < _TANK_COUNT:
        pose = draw_integer(
            8 * FIELD_SIZE * FIELD_SIZE, key, _START_POSE, (step << 16) + draw_count
        )
        cells[2 * tank], cells[2 * tank + 1] = divmod(pose // 8, FIELD_SIZE)
        headings[tank], draw_count, is_free = pose % 8, draw_count + 1, True
        for other in range(tank):
            is_free &= _get_distance(cells, tank, other) > 0
        tank += is_free


@kernel
def _reverse_if_blocked(cells: np.ndarray, headings: np.ndarray, tank: int) -> int:
    x, y = cells[2 * tank], cells[2 * tank + 1]
    headings[tank], legal = rules.reverse_if_blocked(x, y, headings[tank], FIELD_SIZE)
    return legal


@kernel
def _move_tank(cells: np.ndarray, headings: np.ndarray, tank: int, action: int) -> None:
    x, y = cells[2 * tank], cells[2 * tank + 1]
    cells[2 * tank], cells[2 * tank + 1], headings[tank] = rules.move_tank(
        x, y, headings[tank], action
    )


@kernel
def _get_distance(cells: np.ndarray, tank: int, other: int) -> int:
    return rules.compute_distance(
        cells[2 * tank] - cells[2 * other], cells[2 * tank + 1] - cells[2 * other + 1]
    )
