"""Builds the trace of a game of attack avoidance from its logged messages."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from memefield.replays.games.attack.labels import (
    ATTACKER_MOVES,
    MOVES,
    describe_point,
    describe_row,
)
from memefield.replays.shapes import Picture
from memefield.replays.traces.annotations import (
    annotate_advice,
    annotate_move,
    annotate_other_messages,
    describe_safe_moves,
    join_words,
)
from memefield.replays.traces.episode_trace import Annotation, EpisodeTrace, TraceStep
from memefield.replays.traces.tick_messages import TickMessages
from world.attack import rules
from world.attack.rows import (
    ACTIONS,
    ATTACKER_ACTIONS,
    ATTACKER_STAY,
    CELLS,
    EVENTS,
    FIRST,
    FORBIDDEN,
    GOAL,
    MOVING,
    TIMEOUT,
)

_LEARNER = "learner-0"
_MAX_TRAJECTORY_LENGTH = 40


def build_traces(ticks: Iterable[TickMessages], scenario: Any) -> Iterator[EpisodeTrace]:
    builder = None
    for tick_messages in ticks:
        observations = tick_messages.get_sent("observe")
        row = next((m.rows[0] for m in observations if m.receiver == _LEARNER), None)
        outcome_row = next((note.rows[0] for note in tick_messages.get_notes("ending")), row)
        if builder and builder.finish_step(tick_messages, outcome_row):
            yield builder.trace
            builder = None
        if row is not None and row["event"] != MOVING:
            builder = _GameTraceBuilder(row, scenario)
        if builder:
            builder.begin_step(tick_messages, row)
    if builder:
        yield builder.trace


class _GameTraceBuilder:
    def __init__(self, row: Any, scenario: Any) -> None:
        self._attacker_count = scenario.stages()[row["stage"]]["attackers"]
        self._trajectory: list[tuple[int, int]] = []
        self._previous_row = row
        initial_state = (
            *row[["x", "y"]].item(),
            row["attackers"][: self._attacker_count].tobytes(),
        )
        self.trace = EpisodeTrace(initial_state)

    def begin_step(self, tick_messages: TickMessages, row: Any) -> None:
        advised = [int(advice.rows["action"][0]) for advice in tick_messages.get_delivered_advice()]
        picture = self._build_picture(row) | {
            "advice": [action for action in advised if action < ACTIONS]
        }
        picture["lost"] = bool(tick_messages.get_undelivered_pairs())
        annotations = [
            *annotate_advice(tick_messages, MOVES),
            *annotate_other_messages(tick_messages, ("ask", "advice"), describe_row, picture),
        ]
        self.trace.steps.append(TraceStep(tick_messages, picture, annotations))
        self._previous_row = row

    def finish_step(self, tick_messages: TickMessages, row: Any) -> bool:
        """Annotate the previous step's moves, and return whether the game has ended.

        `row` is the learner's observation after those moves, or None if there is none.
        """
        trace, (previous_messages, picture, annotations) = self.trace, self.trace.steps[-1]
        if row is None or row["event"] == FIRST:
            annotations.append(Annotation("other", "the stage ends, and the game with it"))
            trace.is_finished = True
            return True
        actions, action, cell = (
            previous_messages.get_actions(),
            int(row["action"]),
            row[["x", "y"]].item(),
        )
        move = f"{_describe_move(MOVES[action], cell != picture['learner'])} cell {cell}"
        annotations.append(
            annotate_move(
                previous_messages, _LEARNER, move, action if _LEARNER in actions else None
            )
        )
        picture["move"] = cell
        attacker_seats = [
            message.receiver
            for message in previous_messages.get_sent("observe")
            if message.receiver != _LEARNER
        ]
        points = zip(picture["attackers"], row["attackers"].tolist(), strict=False)
        for seat, (start, point) in zip(attacker_seats, points, strict=False):
            direction = ATTACKER_MOVES[actions.get(seat, ATTACKER_STAY)]
            move = f"{_describe_move(direction, point != start)} {describe_point(point)}"
            annotations.append(annotate_move(previous_messages, seat, move, actions.get(seat)))
        if (event := int(row["event"])) >= GOAL:
            text = self._describe_outcome(row, attackers_moved=bool(attacker_seats))
            annotations.append(Annotation("good" if event == GOAL else "bad", text))
            trace.outcomes[_LEARNER] = EVENTS[event]
            trace.append_final_step(
                tick_messages.tick, self._build_picture(row) | {"failed": event != GOAL}
            )
        return trace.is_finished

    def _describe_outcome(self, row: Any, attackers_moved: bool) -> str:
        if row["event"] in (GOAL, TIMEOUT):
            predicate = "reaches the goal" if row["event"] == GOAL else "runs out of time"
            return f"{_LEARNER} {predicate}"
        cell = row[["x", "y"]].item()
        captors = [
            f"attacker-{index}"
            for index in range(self._attacker_count)
            if rules.is_touching(row, index)
        ]
        if row["event"] == FORBIDDEN:
            text = f"{_LEARNER} enters the forbidden cell {cell}"
        elif attackers_moved:
            verb = "catches" if len(captors) == 1 else "catch"
            text = f"{join_words(captors)} {verb} {_LEARNER} in cell {cell}"
        else:
            text = f"{_LEARNER} walks into {join_words(captors)} in cell {cell}, and is caught"
        safe_moves = [move for action, move in enumerate(MOVES) if self._is_safe(action)]
        return f"{text}; {describe_safe_moves(safe_moves)}"

    def _is_safe(self, action: int) -> bool:
        """Return whether `action` in the previous step was safe against every attacker action."""
        after_move = np.array([self._previous_row])
        rules.move_learner(after_move[0], action, self._attacker_count)
        if after_move[0]["event"] != MOVING:
            return after_move[0]["event"] == GOAL
        for index, attacker_action in product(range(self._attacker_count), range(ATTACKER_ACTIONS)):
            after_response = after_move.copy()[0]
            rules.move_attacker(after_response, index, attacker_action)
            if rules.is_touching(after_response, index):
                return False
        return True

    def _build_picture(self, row: Any) -> Picture:
        self._trajectory.append(row[["x", "y"]].item())
        return {
            "game": "attack",
            "size": CELLS,
            "learner": self._trajectory[-1],
            "attackers": row["attackers"][: self._attacker_count].tolist(),
            "trajectory": self._trajectory[-_MAX_TRAJECTORY_LENGTH:],
        }


def _describe_move(direction: str, has_moved: bool) -> str:
    if has_moved:
        return f"goes {direction} to"
    return "stays at" if direction == "stay" else f"goes {direction} into a wall, and stays at"
