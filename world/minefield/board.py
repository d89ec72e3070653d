"""The state of every lane's minefield, and the kernels that place, move and sense its tanks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from broker.jit.counter_rng import derive_stream_key, draw_integer, mix_hash
from broker.jit.decorators import Record, allocate_on_stack, inline_kernel, kernel
from world.config.plan import Lane
from world.minefield import rules
from world.minefield.rows import (
    ACTIONS,
    CAPTURE,
    COLLISION,
    FIRST,
    MINE,
    MINE_CELL,
    MOVING,
    NAVIGATOR,
    NAVIGATOR_SENSES,
    NAVIGATOR_SONAR,
    PREDATOR,
    PREDATOR_SONAR,
    TARGET,
    TARGET_CELL,
    TIMEOUT,
)
from world.minefield.rules import MAX_COORDINATES

STAGE = np.dtype(
    [(name, "i8") for name in ("size", "mines", "navigators", "predators", "steps", "episodes")]
    + [("shaped", "i8")]
)
# Checkpoints store these field names. `playing` counts the navigators whose mission continues.
_LANE_FIELDS = "key fingerprint stages stage episode step target_x target_y playing agent_steps"
LANE = np.dtype([(name, "i8") for name in _LANE_FIELDS.split()])
# `untold` marks an ending that is not yet observed, and `earned` is the mission's return so far.
_TANK_FIELDS = "x y heading legal action event steps untold captures"
TANK = np.dtype([(name, "i4") for name in _TANK_FIELDS.split()] + [("earned", "f4")])
# A predator's totals over the run: its captures, and the missions that it was placed in.
SCORE = np.dtype([("captures", "i8"), ("missions", "i8")])


class Boards(NamedTuple):
    lanes: np.ndarray  # LANE [lane]; `episode` counts within the stage
    stages: np.ndarray  # STAGE [lane, stage]
    navigators: np.ndarray  # TANK [lane, index]
    predators: np.ndarray  # TANK [lane, index]
    mines: np.ndarray  # uint8 [lane, x, y]
    paused: np.ndarray  # [lane]
    scores: np.ndarray  # SCORE [lane, predator]


def create_boards(lanes: Sequence[Lane]) -> Boards:
    """Return boards before their first mission. Call `begin_next_mission` for each lane."""
    tasks_by_lane = [lane.scenario.stages() for lane in lanes]
    stages = np.zeros((len(lanes), max(map(len, tasks_by_lane))), STAGE)
    states = np.zeros(len(lanes), LANE)
    states["key"] = [derive_stream_key(lane.seed, "minefield") for lane in lanes]
    states["stages"], states["episode"] = list(map(len, tasks_by_lane)), -1
    for lane, tasks in enumerate(tasks_by_lane):
        for stage, task in enumerate(tasks):
            task["shaped"] = task["reward"] == "distance"
            stages[lane, stage] = tuple(task[name] for name in STAGE.names or ())
    size = stages["size"].max()
    return Boards(
        states,
        stages,
        np.zeros((len(lanes), stages["navigators"].max()), TANK),
        np.zeros((len(lanes), stages["predators"].max()), TANK),
        np.zeros((len(lanes), size, size), np.uint8),
        np.zeros(len(lanes), bool),
        np.zeros((len(lanes), stages["predators"].max()), SCORE),
    )


@inline_kernel
def is_finished(boards: Boards, lane: int) -> bool:
    return boards.lanes[lane].stage == boards.lanes[lane].stages


@inline_kernel
def get_current_task(boards: Boards, lane: int) -> Record:
    return boards.stages[lane, boards.lanes[lane].stage]


@kernel
def begin_next_mission(boards: Boards, lane: int, placements: np.ndarray, row_count: int) -> int:
    """Begin the next mission of `lane`, if it has one.

    Append its PLACEMENT rows to `placements[:row_count]`, and return the new row count.
    """
    state = boards.lanes[lane]
    state.episode += 1
    while (
        not is_finished(boards, lane) and state.episode >= get_current_task(boards, lane).episodes
    ):
        state.stage, state.episode = state.stage + 1, 0
    if is_finished(boards, lane):
        return row_count
    # The mine grid marks every occupied cell during placement, and only the mines afterwards.
    task, occupied = get_current_task(boards, lane), boards.mines[lane]
    state.step, state.playing = 0, task.navigators
    for x in range(task.size):
        for y in range(task.size):
            occupied[x, y] = 0
    key, draw_count, first_row = mix_hash(state.key, state.stage), 0, row_count
    for role, role_count in (
        (TARGET_CELL, 1),
        (MINE_CELL, task.mines),
        (NAVIGATOR, task.navigators),
        (PREDATOR, task.predators),
    ):
        for index in range(role_count):
            while True:
                pose = draw_integer(8 * task.size**2, key, state.episode, draw_count)
                x, y, draw_count = pose // 8 % task.size, pose // 8 // task.size, draw_count + 1
                if not occupied[x, y]:
                    break
            occupied[x, y] = 1
            row = placements[row_count]
            row.lane, row.stage, row.episode = lane, state.stage, state.episode
            row.role, row.index, row.x, row.y, row.heading = role, index, x, y, pose % 8
            state.fingerprint = mix_hash(state.fingerprint, pose)
            row_count += 1
    for score in boards.scores[lane, : task.predators]:
        score.missions += 1
    for row in placements[first_row:row_count]:
        occupied[row.x, row.y] = row.role == MINE_CELL
        if row.role == TARGET_CELL:
            state.target_x, state.target_y = row.x, row.y
        elif row.role != MINE_CELL:
            tanks = boards.navigators if row.role == NAVIGATOR else boards.predators
            tank = tanks[lane, row.index]
            tank.x, tank.y, tank.heading = row.x, row.y, row.heading
            tank.event, tank.action, tank.steps, tank.earned = FIRST, 0, 0, 0
    return row_count


@kernel
def is_playing(tank: Record) -> bool:
    return tank.event <= MOVING


@kernel
def _is_visible(tank: Record) -> bool:
    """Return whether sonars detect `tank`. Tanks that time out still see each other at the end."""
    return is_playing(tank) or tank.event == TIMEOUT


@inline_kernel
def update_legal_moves(tank: Record, size: int) -> None:
    """Set the legal moves of `tank`, after reversing its heading if it has none."""
    tank.heading, tank.legal = rules.reverse_if_blocked(tank.x, tank.y, tank.heading, size)


@inline_kernel
def observe_navigator(
    boards: Boards, lane: int, index: int, row: Record, nearby: np.ndarray, pose_count: int
) -> int:
    """Fill an OBSERVE `row`, and append POSE rows to `nearby[:pose_count]`.

    Return the new pose count.
    """
    state, task, tank = (
        boards.lanes[lane],
        get_current_task(boards, lane),
        boards.navigators[lane, index],
    )
    row.lane, row.stage, row.episode = lane, state.stage, state.episode
    row.event, row.action, row.legal = tank.event, tank.action, tank.legal
    row.x, row.y, row.heading = tank.x, tank.y, tank.heading
    dx, dy = state.target_x - tank.x, state.target_y - tank.y
    row.reward = tank.event == TARGET
    if task.shaped and (tank.event == MOVING or tank.event == TIMEOUT):
        row.reward = 1 / (1 + rules.compute_distance(dx, dy))

    tank.earned += row.reward

    senses = row.senses
    for ray in range(NAVIGATOR_SENSES):
        senses[ray] = 0
    rules.sense_mines(tank.x, tank.y, tank.heading, task.size, boards.mines[lane], senses)
    senses[NAVIGATOR_SENSES - 1] = rules.compute_bearing(dx, dy, tank.heading)
    for role, sonar_offset, others in (
        (NAVIGATOR, NAVIGATOR_SONAR, boards.navigators[lane, : task.navigators]),
        (PREDATOR, PREDATOR_SONAR, boards.predators[lane, : task.predators]),
    ):
        for other_index, other in enumerate(others):
            if not _is_visible(other) or (role == NAVIGATOR and other_index == index):
                continue
            dx, dy = other.x - tank.x, other.y - tank.y
            rules.sense_tank(dx, dy, tank.heading, senses, sonar_offset)
            if rules.compute_distance(dx, dy) <= rules.POSE_RANGE:
                pose = nearby[pose_count]
                pose.lane, pose.role, pose.index = lane, role, other_index
                pose.x, pose.y, pose.heading = other.x, other.y, other.heading
                pose.final = not is_playing(tank)
                pose_count += 1
    return pose_count


@inline_kernel
def observe_predator(boards: Boards, lane: int, index: int, row: Record) -> None:
    """Fill a PREDATOR_OBSERVE row."""
    task, tank = get_current_task(boards, lane), boards.predators[lane, index]
    prey, prey_count = allocate_on_stack(MAX_COORDINATES, np.int16), 0
    for navigator in boards.navigators[lane, : task.navigators]:
        if is_playing(navigator):
            prey[2 * prey_count], prey[2 * prey_count + 1] = navigator.x, navigator.y
            prey_count += 1
    update_legal_moves(tank, task.size)
    rules.sense_prey(tank.x, tank.y, tank.heading, prey, prey_count, row.senses)
    row.lane, row.event, row.captures, row.legal = lane, tank.event, tank.captures, tank.legal
    tank.captures = 0


@kernel
def is_legal(tank: Record, action: int) -> bool:
    return 0 <= action < ACTIONS and tank.legal >> action & 1 == 1


@inline_kernel
def move_navigators(boards: Boards, lane: int) -> None:
    """Play each navigator's `action`, then resolve target, mine, capture and collision."""
    state, task = boards.lanes[lane], get_current_task(boards, lane)
    navigators = boards.navigators[lane, : task.navigators]
    state.step += 1
    for tank in navigators:
        if is_playing(tank):
            _apply_action(state, tank)
    for index, tank in enumerate(navigators):
        if tank.steps != state.step:
            continue
        has_collided = False
        for other_index, other in enumerate(navigators):
            has_collided |= (
                other_index != index and other.steps == state.step and _is_same_cell(tank, other)
            )
        if tank.x == state.target_x and tank.y == state.target_y:
            _end_mission(state, tank, TARGET)
        elif boards.mines[lane, tank.x, tank.y]:
            _end_mission(state, tank, MINE)
        elif _is_captured(boards, lane, tank):
            _end_mission(state, tank, CAPTURE)
        elif has_collided:
            _end_mission(state, tank, COLLISION)


@inline_kernel
def move_predators(boards: Boards, lane: int) -> None:
    """Play each predator's `action`, then resolve captures and timeouts."""
    state, task = boards.lanes[lane], get_current_task(boards, lane)
    for tank in boards.predators[lane, : task.predators]:
        _apply_action(state, tank)
    for tank in boards.navigators[lane, : task.navigators]:
        if is_playing(tank) and _is_captured(boards, lane, tank):
            _end_mission(state, tank, CAPTURE)
        elif is_playing(tank) and state.step == task.steps:
            _end_mission(state, tank, TIMEOUT)


@kernel
def _apply_action(state: Record, tank: Record) -> None:
    tank.x, tank.y, tank.heading = rules.move_tank(tank.x, tank.y, tank.heading, tank.action)
    tank.event, tank.steps = MOVING, tank.steps + 1
    state.fingerprint = mix_hash(state.fingerprint, tank.action)
    state.agent_steps += 1


@kernel
def _is_same_cell(tank: Record, other: Record) -> bool:
    return tank.x == other.x and tank.y == other.y


@inline_kernel
def _is_captured(boards: Boards, lane: int, navigator: Record) -> bool:
    """Return whether a predator is on the navigator's cell, and count a capture for each such."""
    captured = False
    for index in range(get_current_task(boards, lane).predators):
        predator = boards.predators[lane, index]
        if _is_same_cell(navigator, predator):
            boards.scores[lane, index].captures += 1
            predator.captures += 1
            captured = True
    return captured


@kernel
def _end_mission(state: Record, tank: Record, event: int) -> None:
    tank.event, tank.untold = event, 1
    state.playing -= 1
    state.fingerprint = mix_hash(state.fingerprint, ACTIONS + event)
