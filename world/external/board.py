"""Per-lane state and kernels of an external game, independent of the backend that steps it.

A lane's seats begin each episode together, and the episode ends when none of them is playing. The
order in a tick is `process_outcomes`, the backend's `reset`, `write_observations`, `store_actions`
for each seat, and the backend's `step`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from broker.jit.counter_rng import derive_stream_key, mix_hash
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from world.config.plan import Lane
from world.external.rows import (
    BEGINNING,
    FIRST,
    INACTIVE,
    MOVING,
    NO_ACTION,
    TERMINATED,
    TRUNCATED,
    build_outcome_dtype,
)

NEEDS_RESET, PLAYING, FINISHED = range(3)  # a lane's phase
_INTEGER_FIELDS = (
    "key",
    "fingerprint",
    "agent_steps",
    "stage",
    "stages",
    "episode",
    "steps",
    "seed",
)
_LANE = [*((name, "i8") for name in (*_INTEGER_FIELDS, "phase")), ("success_reward", "f8")]
_STAGE = np.dtype([("episodes", "i8"), ("steps", "i8")])
_SCORE = [("steps", "i8"), ("tick", "i8"), ("outcome", "i8"), ("earned", "f8")]
RESULT = np.dtype(
    [
        *((name, "<i4") for name in ("lane", "stage", "episode", "seat")),
        ("tick", "<i8"),
        *((name, "<i4") for name in ("steps", "outcome", "games")),
        ("success", "<f4"),
        ("return", "<f8"),
    ]
)
# Kernels access fields as attributes, and `return` is a keyword.
_KERNEL_RESULT = np.dtype([(name.replace("return", "earned"), code) for name, code in RESULT.descr])


class Board(NamedTuple):
    """The state of all lanes. Checkpoints store these field names and those of the dtypes."""

    lanes: np.ndarray
    stages: np.ndarray  # [lane, stage]
    episodes: np.ndarray  # [lane]: the number of episodes begun before the current one
    outcomes: np.ndarray  # [lane, seat]: the result of the last reset or step
    actions: np.ndarray  # [lane, seat]
    scores: np.ndarray  # [lane, seat]: totals of the current episode
    success_rewards: np.ndarray  # [lane, stage]: world.success_reward or NaN; not in checkpoints


class OutputBuffers(NamedTuple):
    """Arrays that the kernels overwrite in each tick."""

    endings: np.ndarray  # [lane, seat]: the row that ends a seat's episode, or an INACTIVE row
    rows: np.ndarray  # [seat, row]
    row_counts: np.ndarray  # [seat]
    pending_action_counts: np.ndarray  # [seat]
    results: np.ndarray
    beginnings: np.ndarray
    lanes_to_reset: np.ndarray
    lanes_to_step: np.ndarray


def create_board(lanes: Sequence[Lane]) -> Board:
    environment_info = lanes[0].scenario.environment_info
    stages_by_lane = [scenario.stages() for scenario, _ in lanes]
    shape = len(lanes), len(environment_info.seats)
    stage_shape = len(lanes), max(map(len, stages_by_lane))
    board = Board(
        np.zeros(len(lanes), _LANE),
        np.zeros(stage_shape, _STAGE),
        np.full(len(lanes), -1),
        np.zeros(shape, build_outcome_dtype(*environment_info.get_row_widths())),
        np.full(shape, NO_ACTION, np.uint8),
        np.zeros(shape, _SCORE),
        np.zeros(stage_shape),
    )
    for lane, ((scenario, seed), stages) in enumerate(zip(lanes, stages_by_lane, strict=True)):
        record = board.lanes[lane]
        record["key"], record["stages"] = derive_stream_key(seed, "world"), len(stages)
        record["stage"] = len(stages) - 1 if scenario.minds.use == "mentor" else 0
        board.stages[lane, : len(stages)] = [(s["episodes"], s["steps"]) for s in stages]
        success_rewards = [world.success_reward for world in scenario.list_stage_worlds()]
        board.success_rewards[lane, : len(stages)] = np.array(success_rewards, float)
    return board


def create_output_buffers(board: Board, row_dtype: np.dtype) -> OutputBuffers:
    lane_count, seat_count = board.outcomes.shape
    return OutputBuffers(
        np.zeros((lane_count, seat_count), row_dtype),
        np.zeros((seat_count, 2 * lane_count), row_dtype),
        np.zeros(seat_count, np.int64),
        np.zeros(seat_count, np.int64),
        np.zeros(lane_count * seat_count, _KERNEL_RESULT),
        np.zeros(lane_count, BEGINNING),
        np.zeros(lane_count, np.int64),
        np.zeros(lane_count, np.int64),
    )


@kernel
def process_outcomes(
    board: Board, buffers: OutputBuffers, paused: np.ndarray, tick: int, has_success: bool
) -> tuple[int, int]:
    """Score the last step, write the results of ended episodes, and begin new episodes.

    Returns the number of rows written to `buffers.results` and to `buffers.lanes_to_reset`.
    """
    result_count = reset_count = 0
    for lane, lane_state in enumerate(board.lanes):
        for ending in buffers.endings[lane]:
            ending.event = INACTIVE
        if paused[lane]:
            continue
        if lane_state.phase == PLAYING and not _score_step(board, buffers, lane, tick):
            for seat, score in enumerate(board.scores[lane]):
                if score.steps:
                    _write_result(
                        lane_state, lane, seat, score, has_success, buffers.results[result_count]
                    )
                    result_count += 1
            lane_state.episode, lane_state.phase = lane_state.episode + 1, NEEDS_RESET
            if lane_state.episode == board.stages[lane, lane_state.stage].episodes:
                if lane_state.stage + 1 == lane_state.stages:
                    lane_state.phase = FINISHED
                else:
                    lane_state.stage, lane_state.episode = lane_state.stage + 1, 0
        if lane_state.phase == NEEDS_RESET:
            _begin_episode(board, lane, buffers.beginnings[reset_count])
            buffers.lanes_to_reset[reset_count] = lane
            reset_count += 1
    return result_count, reset_count


@inline_kernel
def _score_step(board: Board, buffers: OutputBuffers, lane: int, tick: int) -> bool:
    """Add the lane's last step to its scores, and return whether its episode continues."""
    lane_state, is_playing = board.lanes[lane], False
    lane_state.steps += 1
    is_at_step_limit = lane_state.steps >= board.stages[lane, lane_state.stage].steps
    for seat, outcome in enumerate(board.outcomes[lane]):
        if is_at_step_limit and outcome.event <= MOVING:
            outcome.event = TRUNCATED if outcome.event == MOVING else INACTIVE
        is_playing |= outcome.event <= MOVING
        if outcome.event in (FIRST, INACTIVE):
            continue
        score = board.scores[lane, seat]
        score.steps, score.earned = score.steps + 1, score.earned + outcome.reward
        lane_state.agent_steps += 1
        if not np.isnan(lane_state.success_reward):
            outcome.success = (
                outcome.event == TERMINATED and outcome.reward >= lane_state.success_reward
            )
        if outcome.event == MOVING:
            outcome.success = False
            continue
        score.tick, score.outcome = tick, 0 if outcome.success else outcome.event - MOVING
        _write_row(
            lane_state, lane, outcome, board.actions[lane, seat], buffers.endings[lane, seat]
        )
    return is_playing


@inline_kernel
def _begin_episode(board: Board, lane: int, beginning: Record) -> None:
    """Derive the episode's seed, clear the scores, and fill the BEGINNING row `beginning`.

    The seed counts stages from the last, so a curriculum does not change the target task's seeds.
    """
    lane_state = board.lanes[lane]
    lane_state.seed = (
        mix_hash(mix_hash(lane_state.key, lane_state.stages - lane_state.stage), lane_state.episode)
        & 2**30 - 1
    )
    lane_state.phase, lane_state.steps = PLAYING, 0
    lane_state.success_reward = board.success_rewards[lane, lane_state.stage]
    board.episodes[lane] += 1
    for score in board.scores[lane]:
        score.steps, score.earned = 0, 0.0
    beginning.lane = lane
    beginning.stage = lane_state.stage
    beginning.episode = lane_state.episode
    beginning.seed = lane_state.seed


@inline_kernel
def _write_result(
    lane_state: Record, lane: int, seat: int, score: Record, has_success: bool, result: Record
) -> None:
    result.lane = lane
    result.stage = lane_state.stage
    result.episode = lane_state.episode
    result.seat = seat
    result.tick, result.steps, result.outcome = score.tick, score.steps, score.outcome
    result.games, result.earned = 1, score.earned
    result.success = 1.0 * (score.outcome == 0) if has_success else np.nan


@inline_kernel
def _write_row(lane_state: Record, lane: int, outcome: Record, action: int, row: Record) -> None:
    """Fill the `observe` row `row` from `outcome`, and hash it into the lane's fingerprint."""
    row.lane, row.stage, row.episode = lane, lane_state.stage, lane_state.episode
    row.event, row.action = outcome.event, 0 if outcome.event == FIRST else action
    row.reward, row.success = outcome.reward, outcome.success and outcome.event > MOVING
    row_hash = 256 * to_int64(row.action) + to_int64(row.event)
    for index in range(len(row.legal)):
        row.legal[index] = outcome.legal[index]
        row_hash = row_hash * 3 + outcome.legal[index]
    for index in range(len(row.senses)):
        row.senses[index] = outcome.senses[index]
        row_hash = row_hash * 1_000_003 + to_int64(outcome.senses[index])
    lane_state.fingerprint = mix_hash(
        mix_hash(lane_state.fingerprint, row_hash), to_int64(np.float64(row.reward).view(np.int64))
    )


@kernel
def write_observations(board: Board, buffers: OutputBuffers, paused: np.ndarray) -> int:
    """Write each seat's `observe` rows, and return the number of lanes to step."""
    step_count = 0
    for seat in range(len(buffers.row_counts)):
        buffers.row_counts[seat] = buffers.pending_action_counts[seat] = 0
    for lane, lane_state in enumerate(board.lanes):
        if paused[lane]:
            continue
        for seat, outcome in enumerate(board.outcomes[lane]):
            rows, row_count = buffers.rows[seat], buffers.row_counts[seat]
            if buffers.endings[lane, seat].event != INACTIVE:
                rows[row_count] = buffers.endings[lane, seat]
                row_count += 1
            if lane_state.phase == PLAYING and outcome.event <= MOVING:
                _write_row(lane_state, lane, outcome, board.actions[lane, seat], rows[row_count])
                row_count += 1
                buffers.pending_action_counts[seat] += 1
            buffers.row_counts[seat], board.actions[lane, seat] = row_count, NO_ACTION
        if lane_state.phase == PLAYING:
            buffers.lanes_to_step[step_count] = lane
            step_count += 1
    return step_count


@kernel
def store_actions(board: Board, seat: int, observe_rows: np.ndarray, act_rows: np.ndarray) -> int:
    """Copy a seat's actions from `act_rows`, its reply to `observe_rows`, to the board.

    Returns the first lane whose action is illegal, missing or not requested, or -1 if there is
    none.
    """
    stored_count = 0
    for row in observe_rows:
        if row.event <= MOVING:
            if stored_count == len(act_rows):
                return to_int64(row.lane)
            act_row, stored_count = act_rows[stored_count], stored_count + 1
            if (
                act_row.lane != row.lane
                or act_row.action >= len(row.legal)
                or not row.legal[act_row.action]
            ):
                return to_int64(row.lane)
            board.actions[row.lane, seat] = act_row.action
    return to_int64(act_rows[stored_count].lane) if stored_count < len(act_rows) else -1
