"""Steps and transitions: the record types shared by games, learners and transfer methods.

Arrays of these records are in lane order, with at most one row for each lane and board.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from broker.jit.decorators import Record, inline_kernel, kernel
from broker.message import intern_dtype

NONE = -1  # no action, no peer


class Space(NamedTuple):
    """The sizes and ranges of a game's actions, observations, states and returns."""

    actions: int  # the number of actions
    senses: int  # the size in bytes of an observation, as the world sends it
    features: int  # the length of a state: the learner's input, computed from the senses
    dtype: Any = np.float32  # of a feature
    # The nominal range of the features, for scaling: a scalar, or an array with one bound per
    # feature. Values may exceed it.
    low: Any = 0.0
    high: Any = 1.0
    coded: bool = False  # all states have the same sum, so FALCON needs no complement coding
    usual: Any = 0  # a typical state; FALCON scans only the features that differ from it
    returns: tuple[float, float] = (0.0, 1.0)  # the range of an action's value
    has_success: bool = True  # the game reports whether an episode succeeded
    returns_bind: bool = True  # `returns` is a strict bound; if False, it is only a scale
    has_estimated_returns: bool = False  # the range was found by sampling, and may be too narrow


def make_record_dtype(fields: Mapping[str, Any]) -> np.dtype:
    return intern_dtype(np.dtype([*fields.items()], align=True))


def make_step_dtype(space: Space, **game_fields: Any) -> np.dtype:
    """Return the dtype of a step: a state that needs an action, or a student's question."""
    actions = space.actions
    observed = {
        **dict.fromkeys(("lane", "board", "stage", "episode", "last_action"), "i4"),
        **dict.fromkeys(("first", "terminated", "truncated", "success"), "?"),
        "legal": ("?", (actions,)),
        "senses": ("u1", (space.senses,)),
        "state": (space.dtype, (space.features,)),
        "reward": "f8",  # for the last action
    }
    derived = {
        "tick": "i8",  # the clock's tick, minus the ticks that the lane spent in evaluation
        "key": "i8",  # `key` and the counter `draw` determine this step's random numbers
        "draw": "i8",
        "score": "f8",  # on a first step, the previous episode's success or else its return
        "progress": "f8",  # the completed fraction of the stage, from 0 to 1
    }
    selection = {
        "values": ("f8", (actions,)),  # the learner's Q-values, valid for legal actions
        # A factor from 0 to 1 on each action's value in greedy selection. Opponent prediction
        # lowers it for an action that risks capture; see `prediction.doubt`.
        "trust": ("f8", (actions,)),
        "epsilon": "f8",
        "variation": "f8",  # the probability of a random action in place of the advice
        "advice": "i4",  # the action to play in place of the learner's choice, or NONE
        "proposal": "i4",  # the action of a learner that has its own policy, or NONE
        "action": "i4",  # the selected action or NONE; in a question, the student's intended one
        "allowed": ("?", (actions,)),  # the legal actions that prediction has not ruled out
        "is_reused": "?",  # `advice` is from an earlier step
    }
    return make_record_dtype(observed | derived | selection | game_fields)


def make_transition_dtype(space: Space) -> np.dtype:
    """Return the dtype of a transition: a state, its action, the reward and the next state."""
    step = make_step_dtype(space)
    fields = {
        **dict.fromkeys(("lane", "board", "action"), "i4"),
        **dict.fromkeys(("terminated", "truncated", "success"), "?"),
        **{name: step[name] for name in ("legal", "senses", "state", "reward")},
        **{f"next_{name}": step[name] for name in ("legal", "senses", "state")},
        # Q(s, a) before the update, the TD target, and Q(s, a) after the update.
        **dict.fromkeys(("value", "target", "learned"), "f8"),
    }
    return make_record_dtype(fields)


def make_previous_step_dtype(space: Space) -> np.dtype:
    """Return the dtype that stores a board's last step until its transition is complete."""
    step = make_step_dtype(space)
    fields = {name: step[name] for name in ("tick", "score", "legal", "senses", "state")}
    return make_record_dtype(fields | {"episode_return": "f8"})


def is_legal(actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    legal = rows["legal"]
    return (legal & (np.arange(legal.shape[1]) == actions[:, None])).any(axis=1)


@inline_kernel
def copy_elements(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@inline_kernel
def prepare_step(step: Record, lane: Record, tick: int, board_count: int) -> None:
    """Prepare `step` for action selection, with nothing yet ruled out or advised."""
    step.tick = tick - lane.paused
    step.key, step.draw = lane.key, step.tick * board_count + step.board
    step.advice = step.proposal = step.action = NONE
    step.variation, step.is_reused = 0.0, False
    for action in range(len(step.legal)):
        step.allowed[action], step.trust[action] = step.legal[action], 1.0


@kernel
def pair_steps(
    steps: np.ndarray,
    previous_steps: np.ndarray,
    lanes: np.ndarray,
    tick: int,
    transitions: np.ndarray,
) -> tuple[int, int, int]:
    """Write `transitions` from `previous_steps` and `steps`, and compact `steps` in place.

    The rows that need an action move to the front of `steps`. Return the number of those rows, the
    number of transitions, and the number of rows that start a new stage.
    """
    step_count = transition_count = new_stage_count = 0
    for index in range(len(steps)):
        step = steps[index]
        lane, previous = lanes[step.lane], previous_steps[step.lane, step.board]
        # A paced clock may have skipped this seat.
        if not step.first and (previous.tick == tick - lane.paused - 1 or lane.bridges_gaps):
            _write_transition(previous, step, transitions[transition_count])
            transition_count += 1
        previous.episode_return = 0.0 if step.first else previous.episode_return + step.reward
        if step.terminated or step.truncated:
            previous.score = 1.0 * step.success if lane.has_success else previous.episode_return
            continue
        prepare_step(step, lane, tick, previous_steps.shape[1])
        step.score, step.progress = previous.score, step.episode / lane.stage_length
        if step.stage != lane.stage:
            lane.stage_start_tick = step.tick
        step.epsilon = _compute_step_epsilon(step, lane)
        previous.tick, lane.tick, lane.episode = step.tick, step.tick, step.episode
        copy_elements(step.legal, previous.legal)
        copy_elements(step.senses, previous.senses)
        copy_elements(step.state, previous.state)
        if step_count < index:
            steps[step_count] = step
        step_count, new_stage_count = step_count + 1, new_stage_count + (step.stage != lane.stage)
    return step_count, transition_count, new_stage_count


@kernel
def prepare_evaluation_steps(rows: np.ndarray, lanes: np.ndarray) -> int:
    """Move the evaluation `rows` that need an action to the front, and return their count."""
    count = 0
    for index in range(len(rows)):
        step, lane = rows[index], lanes[rows[index].lane]
        if not (step.terminated or step.truncated):
            prepare_step(step, lane, 0, 1)
            lane.evaluation_steps += 1
            step.episode, step.draw = lane.episode, -lane.evaluation_steps  # training's are >= 0
            rows[count], count = step, count + 1
    return count


@kernel
def compute_epsilon(count: int, start: float, decay: float, floor: float) -> float:
    return max(start - decay * count, floor)


@inline_kernel
def _compute_step_epsilon(step: Record, lane: Record) -> float:
    """Epsilon falls with the stage's steps if `exploration.steps` is set, else its episodes."""
    if not lane.decay_steps:
        return compute_epsilon(step.episode, lane.epsilon, lane.decay, lane.floor)
    decay = max(lane.epsilon - lane.floor, 0.0) / lane.decay_steps
    return compute_epsilon(step.tick - lane.stage_start_tick, lane.epsilon, decay, lane.floor)


@inline_kernel
def _write_transition(previous: Record, step: Record, transition: Record) -> None:
    transition.lane, transition.board = step.lane, step.board
    transition.action, transition.reward = step.last_action, step.reward
    transition.terminated, transition.truncated = step.terminated, step.truncated
    transition.success = step.success
    copy_elements(previous.legal, transition.legal)
    copy_elements(previous.senses, transition.senses)
    copy_elements(previous.state, transition.state)
    copy_elements(step.legal, transition.next_legal)
    copy_elements(step.senses, transition.next_senses)
    copy_elements(step.state, transition.next_state)


@inline_kernel
def find_step_index(steps: np.ndarray, start: int, row: Record) -> tuple[int, int]:
    """Return where `row`'s lane starts in `steps[start:]`, and the index of its step or NONE."""
    while start < len(steps) and steps[start].lane < row.lane:
        start += 1
    for index in range(min(start + row.board, len(steps) - 1), start - 1, -1):  # often the first
        if steps[index].lane == row.lane and steps[index].board == row.board:
            return start, index
    return start, NONE


def find_step_indices(steps: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return, for each of `rows`, the index in `steps` with the same (lane, board), or NONE."""
    indices = np.empty(len(rows), np.int64)
    _find_step_indices(steps, rows, indices)
    return indices


@kernel
def _find_step_indices(steps: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
    start = 0
    for index, row in enumerate(rows):
        start, indices[index] = find_step_index(steps, start, row)
