"""Kernels for questions and answers between a student and its teachers, shared by all methods."""

import numpy as np

from agents.steps import NONE, find_step_index, prepare_step
from broker.jit.decorators import kernel


@kernel
def prepare_answers(
    steps: np.ndarray,
    lanes: np.ndarray,
    me: int,
    obeys_first_episode: bool,
    spent_peers: np.ndarray,
    asked: np.ndarray,
    answers: np.ndarray,
) -> bool:
    """Remove from `asked[step, peer]` what may not be asked, and return whether anything remains.

    A step may not ask if it has advice, has no budget left, or comes before the first episode.
    """
    has_questions = False
    for index, step in enumerate(steps):
        lane = lanes[step.lane]
        may_ask = step.advice == NONE and lane.taken < lane.budget
        may_ask &= step.episode >= lane.first_episode * obeys_first_episode
        for peer, answer in enumerate(answers[index]):
            may_answer = peer != me and not spent_peers[step.lane, peer]
            answer.asked = asked[index, peer] = asked[index, peer] and may_ask and may_answer
            answer.action, answer.value = NONE, 0.0
            has_questions |= answer.asked
    return has_questions


@kernel
def prepare_questions(questions: np.ndarray, lanes: np.ndarray, tick: int, boards: int) -> None:
    for question in questions:
        lane = lanes[question.lane]
        question.stage, question.episode = lane.stage, lane.episode
        prepare_step(question, lane, tick, boards)


@kernel
def write_advice(questions: np.ndarray, actions: np.ndarray, rows: np.ndarray) -> int:
    """Write the answers that are legal actions into `rows`, and return their count."""
    count = 0
    for index, question in enumerate(questions):
        row, action = rows[count], actions[index]
        if action != NONE and question.legal[action]:
            row.lane, row.board = question.lane, question.board
            row.action, row.value = action, question.values[action]
            count += 1
    return count


@kernel
def record_advice(
    steps: np.ndarray, answers: np.ndarray, teacher: int, rows: np.ndarray, lanes: np.ndarray
) -> None:
    """Copy the requested, legal advice in `rows` to `answers[step, teacher]`.

    A step is charged one piece of the budget, regardless of how many teachers answer.
    """
    start = 0
    for row in rows:
        start, index = find_step_index(steps, start, row)
        if index == NONE or not answers[index, teacher].asked:
            continue
        lane, legal, is_charged = lanes[row.lane], steps[index].legal, False
        for answer in answers[index]:
            is_charged |= answer.action != NONE
        if (
            row.action < len(legal)
            and legal[row.action]
            and (is_charged or lane.taken < lane.budget)
        ):
            lane.taken += not is_charged
            answers[index, teacher].action, answers[index, teacher].value = row.action, row.value


@kernel
def mask_answered_lanes(steps: np.ndarray, answers: np.ndarray, is_answered: np.ndarray) -> int:
    """Set `is_answered[step]` where any step of its lane has an answer, and return the count."""
    count = start = 0
    for stop in range(1, len(steps) + 1):
        if stop == len(steps) or steps[stop].lane != steps[start].lane:
            has_answer = False
            for index in range(start, stop):
                for answer in answers[index]:
                    has_answer |= answer.action != NONE
            for index in range(start, stop):
                is_answered[index] = has_answer
            count, start = count + has_answer * (stop - start), stop
    return count
