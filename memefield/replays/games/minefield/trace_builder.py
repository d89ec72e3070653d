"""Builds the trace of a minefield mission from its logged messages.

Navigators' poses are in their observations. Predators' poses are computed from their actions.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from memefield.replays.games.minefield.labels import MOVES, describe_row
from memefield.replays.games.minefield.move_geometry import Cell, Pose, Terrain
from memefield.replays.games.minefield.prediction_text import describe_prediction
from memefield.replays.shapes import Picture
from memefield.replays.traces.annotations import (
    annotate_advice,
    annotate_move,
    annotate_other_messages,
    append_delivery_status,
    describe_safe_moves,
    join_words,
)
from memefield.replays.traces.episode_trace import (
    Annotation,
    EpisodeTrace,
    TraceStep,
    build_traces_by_note,
)
from memefield.replays.traces.tick_messages import TickMessages, get_delivery_status
from world.games import get_seat_index
from world.minefield import rows as codes
from world.minefield.rows import CAPTURE, COLLISION, EVENTS, MINE, TARGET, TIMEOUT

type _Poses = dict[str, Pose]  # by seat

_SEPARATELY_ANNOTATED_KINDS = ("ask", "advice", "opponent", "prediction")
_MAX_TRAJECTORY_LENGTH = 40


def build_traces(ticks: Iterable[TickMessages], scenario: Any) -> Iterator[EpisodeTrace]:
    def create_builder(placements: np.ndarray, tick_messages: TickMessages) -> _MissionTraceBuilder:
        builder = _MissionTraceBuilder(placements, scenario)
        builder.finish_step(tick_messages)
        return builder

    return build_traces_by_note(ticks, "placement", create_builder)


class _MissionTraceBuilder:
    def __init__(self, placements: np.ndarray, scenario: Any) -> None:
        def get_positions(role: int, *fields: str) -> list[Any]:
            return placements[placements["role"] == role][["x", "y", *fields]].tolist()

        self._episode_key = placements[["stage", "episode"]][0].item()
        size = scenario.stages()[self._episode_key[0]]["size"]
        self.trace = EpisodeTrace((size, *placements[["role", "x", "y", "heading"]].tolist()))
        self._terrain = Terrain(
            size, get_positions(codes.TARGET_CELL)[0], get_positions(codes.MINE_CELL)
        )
        predator_poses = enumerate(get_positions(codes.PREDATOR, "heading"))
        self._predators: _Poses = {f"predator-{index}": pose for index, pose in predator_poses}
        self._navigators: _Poses = {}
        self._senses: dict[str, list[int]] = {}
        self._trajectories: dict[str, list[Cell]] = {}
        self._outcomes: list[Any] = []  # (tick, cell, seat, is_success, captors)
        # From the previous step, whose outcomes are known only from the next tick's observations.
        self._previous_poses: tuple[_Poses, _Poses] = ({}, {})  # navigators, predators
        self._predator_annotation_count = 0  # annotations from the predators' first move on

    def finish_step(self, tick_messages: TickMessages) -> bool:
        """Apply the previous step's results, and return whether the mission has ended."""
        outcomes = {}
        for message in tick_messages.get_sent("observe"):
            seat = message.receiver
            for row in message.rows if seat.startswith("navigator") else ():
                if row[["stage", "episode"]].item() != self._episode_key:
                    continue
                pose = row[["x", "y", "heading"]].item()
                self._navigators[seat], self._senses[seat] = pose, row["senses"].tolist()
                self._trajectories.setdefault(seat, []).append(pose[:2])
                if row["event"] >= TARGET:
                    outcomes[seat] = int(row["event"])
        for seat, event in outcomes.items():
            self._record_outcome(seat, event, tick_messages.tick)
        for seat in outcomes:
            del self._navigators[seat]
        if not self._navigators:
            self.trace.append_final_step(
                tick_messages.tick, self._build_picture(tick_messages.tick)
            )
        return self.trace.is_finished

    def _record_outcome(self, seat: str, event: int, tick: int) -> None:
        """Record `seat`'s outcome `event`, and annotate the previous step with it."""
        navigators, predators = self._previous_poses
        cell = self._navigators[seat][:2]
        collided_predators = _find_seats_at(cell, predators) if event == CAPTURE else []
        captors = collided_predators or (
            _find_seats_at(cell, self._predators) if event == CAPTURE else []
        )
        others = {name: pose for name, pose in self._navigators.items() if name != seat}
        if event == TARGET:
            text = f"{seat} reaches the target"
        elif event == TIMEOUT:
            text = f"{seat} runs out of time"
        elif event == MINE:
            text = f"{seat} hits the mine at {cell}"
        elif event == COLLISION:
            text = f"{seat} collides with {join_words(_find_seats_at(cell, others))} at {cell}"
        elif collided_predators:
            text = f"{seat} drives into {join_words(collided_predators)} at {cell}, and is captured"
        else:
            verb = "captures" if len(captors) == 1 else "capture"
            text = f"{join_words(captors)} {verb} {seat} at {cell}"
        if event not in (TARGET, TIMEOUT):
            occupied = [pose[:2] for pose in others.values()]
            safe_actions = self._terrain.find_safe_actions(
                navigators[seat], predators.values(), occupied
            )
            text += f"; {describe_safe_moves([MOVES[action] for action in safe_actions])}"

        annotations = self.trace.steps[-1].annotations
        annotation = Annotation("good" if event == TARGET else "bad", text)
        if event == TIMEOUT or (captors and not collided_predators):
            annotations.append(annotation)
            self._predator_annotation_count += 1
        else:
            annotations.insert(len(annotations) - self._predator_annotation_count, annotation)
        self.trace.outcomes[seat] = EVENTS[event]
        self._outcomes.append((tick, cell, seat, event == TARGET, captors))

    def begin_step(self, tick_messages: TickMessages) -> None:
        picture = self._build_picture(tick_messages.tick)
        annotations = [
            *annotate_advice(tick_messages, MOVES),
            *self._annotate_predictions(tick_messages, picture),
            *annotate_other_messages(
                tick_messages, _SEPARATELY_ANNOTATED_KINDS, describe_row, picture
            ),
        ]
        self._add_advice_to_picture(tick_messages, picture)
        self._previous_poses = dict(self._navigators), dict(self._predators)
        predator_seats = [
            message.receiver
            for message in tick_messages.get_sent("observe")
            if message.receiver in self._predators
        ]
        self._predator_annotation_count, actions = len(predator_seats), tick_messages.get_actions()
        for seat in (*self._navigators, *predator_seats):
            pose = self._navigators.get(seat) or self._predators[seat]
            action = actions.get(seat, self._terrain.get_default_action(pose))
            if (next_pose := self._terrain.get_next_poses(pose).get(action)) is None:
                annotations.append(Annotation("lost", f"{seat} plays {action}, which is not legal"))
                continue
            move = f"goes {MOVES[action]} to {next_pose[:2]}"
            annotations.append(annotate_move(tick_messages, seat, move, actions.get(seat)))
            picture["moves"].append((pose[:2], next_pose[:2], seat in self._navigators))
            if seat in self._predators:
                self._predators[seat] = next_pose
        self.trace.steps.append(TraceStep(tick_messages, picture, annotations))

    def _add_advice_to_picture(self, tick_messages: TickMessages, picture: Picture) -> None:
        def get_teacher_cell(teacher: str) -> Cell | None:
            return self._trajectories[teacher][-1] if teacher in self._trajectories else None

        for advice in tick_messages.get_delivered_advice():
            if (pose := self._navigators.get(advice.receiver)) is None:
                continue
            if cell := self._terrain.get_destinations(pose).get(int(advice.rows["action"][0])):
                picture["advice"].append((get_teacher_cell(advice.sender), pose[:2], cell))
        for teacher, student in tick_messages.get_undelivered_pairs():
            if student in self._navigators:
                picture["lost"].append((get_teacher_cell(teacher), self._navigators[student][:2]))

    def _annotate_predictions(
        self, tick_messages: TickMessages, picture: Picture
    ) -> Iterator[Annotation]:
        """Yield annotations for the teachers' predictions, and add delivered ones to `picture`."""
        for message in tick_messages.get_sent("prediction"):
            if (student := self._navigators.get(message.receiver)) is None:
                continue
            played_action = tick_messages.get_actions().get(message.receiver)
            summary = describe_prediction(
                self._terrain, message.values(), student, played_action, self._predators
            )
            if not get_delivery_status(message):
                picture["fatal"] += summary.fatal_cells
                picture["predictions"] += summary.predator_moves
            text = f"{message.sender} predicts for {message.receiver}: {summary.text}"
            yield append_delivery_status(message, Annotation("prediction", text))

    def _build_picture(self, tick: int) -> Picture:
        return {
            "game": "minefield",
            **self._terrain._asdict(),
            "navigators": list(self._navigators.values()),
            "predators": list(self._predators.values()),
            "numbers": [*map(_get_seat_number, (*self._navigators, *self._predators))],
            "senses": [self._senses[seat] for seat in self._navigators],
            "trajectories": [
                trajectory[-_MAX_TRAJECTORY_LENGTH:] for trajectory in self._trajectories.values()
            ],
            "ended": [
                (cell, _get_seat_number(seat), is_success, [*map(_get_seat_number, captors)])
                for _, cell, seat, is_success, captors in self._outcomes
            ],
            # A predator that a navigator drove into has left that cell by the next picture.
            "departed_captors": [
                (cell, self._predators[captor][:2])
                for end_tick, cell, *_, captors in self._outcomes
                for captor in captors
                if end_tick == tick and self._predators[captor][:2] != cell
            ],
        } | {name: [] for name in ("moves", "advice", "lost", "predictions", "fatal")}


def _find_seats_at(cell: Cell, poses: _Poses) -> list[str]:
    return [seat for seat, pose in poses.items() if pose[:2] == cell]


def _get_seat_number(seat: str) -> str:
    return str(get_seat_index(seat))
