"""Builds the trace of an external environment's episode from its logged messages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from memefield.replays.games.external.labels import describe_row
from memefield.replays.shapes import Picture
from memefield.replays.traces.annotations import (
    annotate_advice,
    annotate_move,
    annotate_other_messages,
)
from memefield.replays.traces.episode_trace import (
    Annotation,
    EpisodeTrace,
    TraceStep,
    build_traces_by_note,
)
from memefield.replays.traces.tick_messages import TickMessages
from world.external.rows import EVENTS, FIRST, MAX_ACTIONS, MOVING, TERMINATED
from world.protocol.observation_codec import format_observation

_MOVES = [f"action {number}" for number in range(MAX_ACTIONS)]
_MAX_OBSERVATION_LENGTH = 48  # in characters, within an annotation


def build_traces(ticks: Iterable[TickMessages], scenario: Any) -> Iterator[EpisodeTrace]:
    return build_traces_by_note(
        ticks, "beginning", lambda rows, _: _EpisodeTraceBuilder(rows[0], scenario)
    )


class _EpisodeTraceBuilder:
    """Builds one episode's trace.

    For frame capture, a picture has every seat's latest observation in `rows`, and its next action
    in `actions`.
    """

    def __init__(self, start_note: Any, scenario: Any) -> None:
        facts, seed = scenario.environment_info, int(start_note["seed"])
        self._episode_key = start_note[["stage", "episode"]].item()
        spaces = {seat: facts.get_seat_team(seat).observation for seat in facts.seats}
        self._constant_fields = {"spaces": spaces, "seed": seed}
        self._rows: dict[str, Any] = {}
        self._returns: Counter[str] = Counter()
        self.trace = EpisodeTrace((seed, repr(scenario.stages()[self._episode_key[0]]["args"])))

    def _read_observations(self, tick_messages: TickMessages) -> dict[str, Any]:
        """Return the observation of every seat that is in this episode."""
        rows = (
            (message.receiver, row)
            for message in tick_messages.get_sent("observe")
            for row in message.rows
        )
        return {
            seat: row for seat, row in rows if row[["stage", "episode"]].item() == self._episode_key
        }

    def _build_picture(self) -> Picture:
        return self._constant_fields | {"rows": dict(self._rows), "actions": {}}

    def begin_step(self, tick_messages: TickMessages) -> None:
        self._rows |= self._read_observations(tick_messages)
        picture = self._build_picture()
        annotations = [
            *annotate_advice(tick_messages, _MOVES),
            *annotate_other_messages(tick_messages, ("ask", "advice"), describe_row, picture),
        ]
        self.trace.steps.append(TraceStep(tick_messages, picture, annotations))

    def finish_step(self, tick_messages: TickMessages) -> bool:
        """Annotate the previous step's moves, and return whether the episode has ended."""
        (previous_messages, picture, annotations), rows = (
            self.trace.steps[-1],
            self._read_observations(tick_messages),
        )
        actions = previous_messages.get_actions()
        for seat, row in rows.items():
            if row["event"] == FIRST:
                continue
            action = picture["actions"][seat] = int(row["action"])
            observation = format_observation(
                picture["spaces"][seat],
                self._rows[seat]["senses"].tobytes(),
                _MAX_OBSERVATION_LENGTH,
            )
            move = f"sees {observation}, plays {action} and gets {row['reward']:.4g}"
            annotations.append(
                annotate_move(previous_messages, seat, move, action if seat in actions else None)
            )
            self._returns[seat] += row["reward"]
        annotations += (
            self._record_outcome(seat, row) for seat, row in rows.items() if row["event"] > MOVING
        )
        if all(row["event"] > MOVING for row in rows.values()):
            self._rows |= rows
            self.trace.append_final_step(tick_messages.tick, self._build_picture())
        return self.trace.is_finished

    def _record_outcome(self, seat: str, row: Any) -> Annotation:
        self.trace.outcomes[seat] = "success" if row["success"] else EVENTS[row["event"]]
        return_text = f"with a return of {self._returns[seat]:.4g}"
        if row["success"]:
            return Annotation("good", f"{seat} succeeds, {return_text}")
        verb = "terminates" if row["event"] == TERMINATED else "is truncated"
        return Annotation("other", f"{seat}'s episode {verb}, {return_text}")
