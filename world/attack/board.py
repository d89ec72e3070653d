"""The state of every lane's boards, and the kernels that advance all of them by one tick.

Games continue from one batch to the next. A stage ends with one more `observe`, so that the learner
can finish its last batch; the actions in the reply are not played.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from broker.jit.counter_rng import derive_stream_key, mix_hash
from broker.jit.decorators import Record, kernel, to_int64
from world.attack import rules
from world.attack.rows import (
    ACTIONS,
    ATTACKER_ACTIONS,
    ATTACKER_OBSERVE,
    BATCH,
    CAUGHT,
    ENDING,
    EVENTS,
    FIRST,
    FORBIDDEN,
    GOAL,
    MAX_ATTACKERS,
    MIN_STAGE_CAPACITY,
    MOVE_ON,
    MOVING,
    OBSERVE,
    STAY,
    TIMEOUT,
)
from world.config.plan import Lane

STAGE = np.dtype([("attackers", "i8"), ("batches", "i8")])
# Checkpoints store these names. `first` is the index of the lane's first board, `budget` is 0
# unless self-paced, `moving_on` requests the next stage, and `trials` marks an evaluation lane.
_CONSTANT_FIELDS = "key first boards batch_ticks steps_allowed stages budget"
_VARIABLE_FIELDS = "stage attackers step batch batch_limit batches_done games moving_on trials"
_LANE_FIELDS = f"{_CONSTANT_FIELDS} {_VARIABLE_FIELDS} fingerprint agent_steps"
LANE = np.dtype([(name, "i8") for name in _LANE_FIELDS.split()])
_COUNT_FIELDS = ("steps", "games", "success", "caught", "forbidden", "timeout")
RESULT = np.dtype(
    [("lane", "u2"), ("stage", "u1"), ("episode", "u4"), ("tick", "i8")]
    + [(name, "u2") for name in _COUNT_FIELDS]
    + [("return", "f4")]
)
ROWS, ENDINGS, BATCHES, RESULTS = range(4)


class Boards(NamedTuple):
    lanes: np.ndarray  # LANE [lane]; `step`, `batch` and `games` count within the stage
    stages: np.ndarray  # STAGE [lane, stage]
    rows: np.ndarray  # OBSERVE [first + board]: the state of each board
    ages: np.ndarray  # [first + board]: steps since its game began
    tallies: np.ndarray  # [lane, event]: games in this batch that ended with the event
    episodes: np.ndarray  # [lane]: the latest batch, counted over all stages
    paused: np.ndarray  # [lane]
    step_limits: np.ndarray  # [lane, stage]: world.steps, which checkpoints need not store


class OutputBuffers(NamedTuple):
    """The rows that a tick outputs. The next tick overwrites them."""

    rows: np.ndarray  # OBSERVE
    endings: np.ndarray  # ENDING
    batches: np.ndarray  # BATCH
    results: np.ndarray  # RESULT
    counts: np.ndarray  # [ROWS | ENDINGS | BATCHES | RESULTS]
    attacker_rows: np.ndarray  # ATTACKER_OBSERVE [seat, row]
    attacker_counts: np.ndarray  # [seat]


def create_boards(lanes: Sequence[Lane], is_evaluation: bool = False) -> Boards:
    """Return the initial boards of `lanes`.

    If `is_evaluation`, a lane has one board, a batch is one game, and the lane starts as finished.
    """
    states = np.zeros(len(lanes), LANE)
    stages_by_lane = [scenario.stages() for scenario, _ in lanes]
    stages = np.zeros((len(lanes), max(MIN_STAGE_CAPACITY, *map(len, stages_by_lane))), STAGE)
    step_limits = np.zeros(stages.shape, np.int64)
    for lane, (state, tasks, (scenario, seed)) in enumerate(
        zip(states, stages, lanes, strict=True)
    ):
        stage_values = [(stage["attackers"], stage["batches"]) for stage in stages_by_lane[lane]]
        tasks[: len(stage_values)] = stage_values
        step_limits[lane, : len(stage_values)] = [stage["steps"] for stage in stages_by_lane[lane]]
        state["key"], state["budget"] = (
            derive_stream_key(seed, "attack"),
            scenario.get_batch_budget(),
        )
        state["boards"], state["batch_ticks"] = scenario.boards, scenario.samples // scenario.boards
        state["stages"] = len(stage_values)
        state["stage"] = np.flatnonzero(tasks["batches"])[0]
        if is_evaluation:
            state["boards"], state["budget"] = 1, 0
            state["trials"], state["stage"] = True, len(stage_values)
            tasks["batches"] = scenario.evaluation.episodes
    states["first"] = states["boards"].cumsum() - states["boards"]
    rows = np.zeros(states["boards"].sum(), OBSERVE)
    rows["lane"] = np.repeat(np.arange(len(lanes)), states["boards"])
    rows["board"] = np.arange(len(rows)) - states["first"][rows["lane"]]
    ages, tallies = np.zeros(len(rows), np.int32), np.zeros((len(lanes), len(EVENTS)), np.int64)
    episodes, paused = np.full(len(lanes), -1, np.int64), np.zeros(len(lanes), bool)
    return Boards(states, stages, rows, ages, tallies, episodes, paused, step_limits)


def allocate_buffers(boards: Boards) -> OutputBuffers:
    lane_count, row_count = len(boards.lanes), len(boards.rows)
    return OutputBuffers(
        np.zeros(row_count, OBSERVE),
        np.zeros(row_count, ENDING),
        np.zeros(lane_count, BATCH),
        np.zeros(lane_count, RESULT),
        np.zeros(4, np.int64),
        np.zeros((MAX_ATTACKERS, row_count), ATTACKER_OBSERVE),
        np.zeros(MAX_ATTACKERS, np.int64),
    )


@kernel
def observe_learner(boards: Boards, buffers: OutputBuffers, tick: int) -> None:
    """Count the games that have ended, begin new ones, and write an OBSERVE row per board."""
    for buffer_index in range(len(buffers.counts)):
        buffers.counts[buffer_index] = 0
    for lane, state in enumerate(boards.lanes):
        if state.stage == state.stages or boards.paused[lane]:
            continue
        if state.step == 0:
            _open_stage(boards, lane)
        _observe_lane(boards, lane, buffers)
        if state.step and not _is_between_batches(boards, state):
            continue
        if state.step:
            _close_batch(boards, lane, _append_row(buffers.results, buffers.counts, RESULTS), tick)
        if state.batch < state.batch_limit:
            batch_row = _append_row(buffers.batches, buffers.counts, BATCHES)
            batch_row.lane, batch_row.stage, batch_row.episode = lane, state.stage, state.batch
            boards.episodes[lane] = state.batches_done


@kernel
def _is_between_batches(boards: Boards, state: Record) -> bool:
    if state.trials:
        return boards.rows[state.first].event >= GOAL
    return state.step > 0 and state.step % state.batch_ticks == 0


@kernel
def _append_row(rows: np.ndarray, counts: np.ndarray, buffer_index: int) -> Record:
    """Increment `counts[buffer_index]`, and return the newly used row of `rows`."""
    counts[buffer_index] += 1
    return rows[counts[buffer_index] - 1]


@kernel
def _open_stage(boards: Boards, lane: int) -> None:
    state = boards.lanes[lane]
    task = boards.stages[lane, state.stage]
    state.attackers, state.batch_limit = task.attackers, task.batches
    state.steps_allowed = boards.step_limits[lane, state.stage]
    if state.budget:
        remaining_batches = state.budget - state.batches_done
        state.batch_limit = rules.compute_batch_limit(remaining_batches, state.stages - state.stage)
    state.batch = state.games = state.moving_on = 0
    for index in range(state.first, state.first + state.boards):
        row = boards.rows[index]
        row.stage, row.event, row.action = state.stage, FIRST, STAY
        _begin_game(state, row)
        boards.ages[index] = 0


@kernel
def _begin_game(state: Record, row: Record) -> None:
    rules.draw_start_positions(row, state.attackers, mix_hash(state.key, state.stage), state.games)
    state.games += 1


@kernel
def _observe_lane(boards: Boards, lane: int, buffers: OutputBuffers) -> None:
    """Output a lane's endings and observations, restart ended games, and update its fingerprint."""
    state, row_count = boards.lanes[lane], buffers.counts[ROWS]
    fingerprint = state.fingerprint
    for index in range(state.first, state.first + state.boards):
        row = boards.rows[index]
        if row.event >= GOAL:
            fingerprint = mix_hash(fingerprint, _pack_row(row))
            boards.tallies[lane, row.event] += 1
            buffers.endings[buffers.counts[ENDINGS]] = row
            buffers.counts[ENDINGS] += 1
            _begin_game(state, row)
            boards.ages[index] = 0
        fingerprint = mix_hash(fingerprint, _pack_row(row))
        buffers.rows[row_count] = row
        row_count += 1
    state.fingerprint, buffers.counts[ROWS] = fingerprint, row_count


@kernel
def _pack_row(row: Record) -> int:
    """Return a board's state as one integer, for the fingerprint."""
    bits = (
        to_int64(row.event) << 12
        | to_int64(row.action) << 8
        | to_int64(row.x) << 4
        | to_int64(row.y)
    )
    for index in range(MAX_ATTACKERS):
        bits = (
            bits << 16 | to_int64(row.attackers[index, 1]) << 8 | to_int64(row.attackers[index, 0])
        )
    return bits


@kernel
def _close_batch(boards: Boards, lane: int, result: Record, tick: int) -> None:
    """Write the batch's totals to the RESULT row `result`, and reset them."""
    state, event_counts = boards.lanes[lane], boards.tallies[lane]
    result.lane, result.stage, result.episode = lane, state.stage, state.batch
    result.tick, result.steps = tick - 1, state.batch_ticks * state.boards
    result.success, result.caught = event_counts[GOAL], event_counts[CAUGHT]
    result.forbidden, result.timeout = event_counts[FORBIDDEN], event_counts[TIMEOUT]
    result.games = (
        event_counts[GOAL] + event_counts[CAUGHT] + event_counts[FORBIDDEN] + event_counts[TIMEOUT]
    )
    result["return"] = 2 * event_counts[GOAL] - to_int64(result.games)
    for event in range(len(event_counts)):
        event_counts[event] = 0
    state.batch += 1
    state.batches_done += 1


@kernel
def _find_mismatched_lane(observations: np.ndarray, acts: np.ndarray) -> int:
    """Return the first lane in which `acts` do not match `observations` row by row, or -1."""
    for index in range(min(len(observations), len(acts))):
        if (
            acts[index].lane != observations[index].lane
            or acts[index].board != observations[index].board
        ):
            return min(to_int64(acts[index].lane), to_int64(observations[index].lane))
    if len(acts) == len(observations):
        return -1
    return to_int64(
        acts[len(observations)].lane
        if len(acts) > len(observations)
        else observations[len(acts)].lane
    )


@kernel
def set_learner_actions(boards: Boards, observations: np.ndarray, acts: np.ndarray) -> int:
    """Store the learner's ACT rows. Return the first lane with an invalid row, or -1."""
    lane = _find_mismatched_lane(observations, acts)
    if lane >= 0:
        return lane
    for act in acts:
        state, action = boards.lanes[act.lane], to_int64(act.action)
        if action >= MOVE_ON and state.budget:
            state.moving_on, action = state.stage + 1 < state.stages, action - MOVE_ON
        if action >= ACTIONS:
            return to_int64(act.lane)
        boards.rows[state.first + to_int64(act.board)].action = action
    return -1


@kernel
def move_learner(boards: Boards, buffers: OutputBuffers) -> None:
    """Play the learner's actions or end its stage, and write the attackers' observations."""
    for seat in range(MAX_ATTACKERS):
        buffers.attacker_counts[seat] = 0
    for lane, state in enumerate(boards.lanes):
        if state.stage == state.stages or boards.paused[lane]:
            continue
        between_batches = _is_between_batches(boards, state)
        if between_batches and (state.moving_on or state.batch == state.batch_limit):
            state.stage, state.step = state.stage + 1, 0
            continue
        rows = boards.rows[state.first : state.first + state.boards]
        attacker_count = state.attackers
        for row in rows:
            rules.move_learner(row, row.action, attacker_count)
        state.step += 1
        state.agent_steps += state.boards
        for seat in range(attacker_count):
            row_count = _observe_attacker(
                rows, seat, buffers.attacker_rows[seat, buffers.attacker_counts[seat] :]
            )
            buffers.attacker_counts[seat] += row_count
            state.agent_steps += row_count


@kernel
def _observe_attacker(rows: np.ndarray, seat: int, output_rows: np.ndarray) -> int:
    """Write to `output_rows` an observation of each unfinished game, and return their count."""
    row_count = 0
    for row in rows:
        output = output_rows[row_count]
        output.lane, output.board, output.stage = row.lane, row.board, row.stage
        output.learner_x, output.learner_y = row.x, row.y
        output.x, output.y = row.attackers[seat, 0], row.attackers[seat, 1]
        row_count += row.event == MOVING  # overwriting the row is cheaper than a branch
    return row_count


@kernel
def apply_attacker_actions(
    boards: Boards, seat: int, observations: np.ndarray, acts: np.ndarray
) -> int:
    """Play an attacker's ACT rows. Return the first lane with an invalid row, or -1."""
    lane = _find_mismatched_lane(observations, acts)
    if lane >= 0:
        return lane
    for act in acts:
        if act.action >= ATTACKER_ACTIONS:
            return to_int64(act.lane)
        row = boards.rows[boards.lanes[act.lane].first + to_int64(act.board)]
        rules.move_attacker(row, seat, act.action)
    return -1


@kernel
def resolve_steps(boards: Boards) -> None:
    """End the games in which an attacker has caught the learner, or the step limit is reached."""
    for lane, state in enumerate(boards.lanes):
        attacker_count, max_steps = state.attackers, state.steps_allowed
        if boards.paused[lane]:
            continue
        for index in range(state.first, state.first + state.boards if state.step else 0):
            boards.ages[index] += 1
            if boards.rows[index].event == MOVING:
                rules.resolve_step(
                    boards.rows[index], attacker_count, boards.ages[index] >= max_steps
                )
