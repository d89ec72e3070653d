"""Kernels for one side's turn in all lanes: observe, validate the actions, and move."""

from typing import NamedTuple

import numpy as np

from broker.jit.decorators import inline_kernel, kernel
from world.games import EVADERS
from world.minefield import board, rules
from world.minefield.board import Boards, get_current_task, is_playing
from world.minefield.rows import OBSERVE, PLACEMENT, POSE, PREDATOR_OBSERVE, TARGET

RESULT = np.dtype(
    [
        ("lane", "u2"),
        ("stage", "u1"),
        ("episode", "u4"),
        ("seat", "u1"),
        ("tick", "i8"),
        ("steps", "u2"),
        ("outcome", "u1"),
        ("games", "u1"),
        ("success", "u1"),
        ("return", "f4"),
    ]
)
ROWS, POSES, ACTS = range(3)


class OutputBuffers(NamedTuple):
    """The rows that the navigators' turn outputs. Each tick overwrites them."""

    rows: np.ndarray  # OBSERVE [index, row]
    poses: np.ndarray  # POSE [index, row]
    counts: np.ndarray  # [index, ROWS | POSES | ACTS]
    placements: np.ndarray  # PLACEMENT [row]
    results: np.ndarray  # RESULT [row]
    episodes: np.ndarray  # [lane], counted over all stages


def allocate_buffers(boards: Boards) -> OutputBuffers:
    lane_count, navigator_count = boards.navigators.shape
    tank_count = navigator_count + boards.predators.shape[1]
    return OutputBuffers(
        np.zeros((navigator_count, 2 * lane_count), OBSERVE),
        np.zeros((navigator_count, 2 * lane_count * tank_count), POSE),
        np.zeros((navigator_count, 3), np.int64),
        np.zeros(lane_count * (tank_count + 1 + boards.stages["mines"].max()), PLACEMENT),
        np.zeros(lane_count * navigator_count, RESULT),
        np.full(lane_count, -1, np.int64),
    )


def allocate_predator_rows(boards: Boards) -> np.ndarray:
    return np.zeros(boards.predators.shape[::-1], PREDATOR_OBSERVE)


@kernel
def observe_navigators(boards: Boards, buffers: OutputBuffers, tick: int) -> tuple[int, int]:
    """Output endings, begin new missions, and write each navigator's observation.

    Return the number of PLACEMENT rows and of RESULT rows.
    """
    placement_count = result_count = 0
    for counts in buffers.counts:
        counts[ROWS] = counts[POSES] = counts[ACTS] = 0
    for lane, state in enumerate(boards.lanes):
        if board.is_finished(boards, lane) or boards.paused[lane]:
            continue
        for index in range(get_current_task(boards, lane).navigators):
            tank = boards.navigators[lane, index]
            if tank.untold:
                tank.untold = 0
                board.update_legal_moves(tank, get_current_task(boards, lane).size)
                _append_observation(boards, lane, index, buffers)
                result = buffers.results[result_count]
                result.lane, result.stage, result.episode = lane, state.stage, state.episode
                result.seat, result.tick, result.steps = index, tick - 1, tank.steps
                result.outcome, result.games, result.success = tank.event, 1, tank.event == TARGET
                result["return"] = tank.earned
                result_count += 1
        if not state.playing:
            placement_count = board.begin_next_mission(
                boards, lane, buffers.placements, placement_count
            )
            if not state.playing:
                continue
            buffers.episodes[lane] += 1
        task = get_current_task(boards, lane)
        for tank in boards.navigators[lane, : task.navigators]:
            if is_playing(tank):
                board.update_legal_moves(tank, task.size)
        for index in range(task.navigators):
            if is_playing(boards.navigators[lane, index]):
                _append_observation(boards, lane, index, buffers)
                buffers.counts[index, ACTS] += 1
    return placement_count, result_count


@inline_kernel
def _append_observation(boards: Boards, lane: int, index: int, buffers: OutputBuffers) -> None:
    counts = buffers.counts[index]
    row, poses = buffers.rows[index, counts[ROWS]], buffers.poses[index]
    counts[POSES] = board.observe_navigator(boards, lane, index, row, poses, counts[POSES])
    counts[ROWS] += 1


@inline_kernel
def _is_lane_active(boards: Boards, lane: int) -> bool:
    return boards.lanes[lane].playing > 0 and not boards.paused[lane]


@kernel
def observe_predators(boards: Boards, rows: np.ndarray, counts: np.ndarray) -> None:
    """Fill `rows[index, :counts[index]]` for every lane that still has a navigator."""
    for index in range(len(counts)):
        counts[index] = 0
    for lane in range(len(boards.lanes)):
        for index in range(
            get_current_task(boards, lane).predators if _is_lane_active(boards, lane) else 0
        ):
            board.observe_predator(boards, lane, index, rows[index, counts[index]])
            counts[index] += 1


@kernel
def take_actions(boards: Boards, side: int, index: int, acts: np.ndarray, use_default: bool) -> int:
    """Store the ACT rows of seat `index` on `side`, or its default actions if `use_default`.

    Return the first lane with an illegal, missing or unexpected action, or -1.
    """
    act_index = 0
    for lane in range(len(boards.lanes)):
        if not _is_lane_active(boards, lane):
            continue
        task = get_current_task(boards, lane)
        tank = (boards.navigators if side == EVADERS else boards.predators)[lane, index]
        seat_count = task.navigators if side == EVADERS else task.predators
        if index >= seat_count or not is_playing(tank):
            continue
        if use_default:
            tank.action = rules.select_straightest_move(tank.legal)
            continue
        if act_index == len(acts) or acts[act_index].lane != lane:
            return lane if act_index == len(acts) else min(lane, acts[act_index].lane)
        if not board.is_legal(tank, acts[act_index].action):
            return lane
        tank.action = acts[act_index].action
        act_index += 1
    return -1 if act_index == len(acts) else acts[act_index].lane


@kernel
def move_side(boards: Boards, side: int) -> None:
    for lane in range(len(boards.lanes)):
        if _is_lane_active(boards, lane) and side == EVADERS:
            board.move_navigators(boards, lane)
        elif _is_lane_active(boards, lane):
            board.move_predators(boards, lane)
