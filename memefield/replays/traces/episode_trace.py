"""The annotated trace of one episode on one board, which the text, GIF and viewer all render."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from memefield.replays.shapes import Picture
from memefield.replays.traces.tick_messages import TickMessages


class Annotation(NamedTuple):
    category: str  # a key of shapes.CATEGORY_COLOURS; "good" and "bad" are for outcomes
    text: str
    details: Sequence[str] = ()  # the lines that `text` summarises, which the viewer can expand


class TraceStep(NamedTuple):
    tick_messages: TickMessages
    picture: Picture  # the board before this tick's moves
    annotations: list[Annotation]


@dataclass
class EpisodeTrace:
    initial_state: Hashable  # equal for two traces that start from the same board
    steps: list[TraceStep] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)  # by evader seat
    is_finished: bool = False  # False if the log ends within the trace
    # The trace's location in the log. LaneLog sets these.
    stage: int = 0
    episode: int = 0  # in which it starts, numbered within the stage as in the episode table
    lane_name: str = ""
    name: str = ""  # unique within the lane
    options: dict[str, int] = field(default_factory=dict)  # of `memefield replay`, to select it

    @property
    def title(self) -> str:
        return f"{self.lane_name}, {self.name}"

    @property
    def ticks(self) -> range:
        """The ticks played. This excludes a last step that only shows the final board."""
        first, last = self.steps[0].tick_messages, self.steps[-1].tick_messages
        return range(first.tick, last.tick + bool(last.messages))

    def append_final_step(self, tick: int, picture: Picture) -> None:
        """Append the final board, with no messages, and mark the trace as finished."""
        self.steps.append(TraceStep(TickMessages(tick, [], []), picture, []))
        self.is_finished = True

    def format_options(self) -> str:
        return " ".join(f"--{name} {value}" for name, value in self.options.items())

    def has_advice(self) -> bool:
        return any(step.tick_messages.get_delivered_advice() for step in self.steps)

    def count_payload_bytes(self) -> int:
        """Return the total payload of the messages between agents."""
        return sum(
            message.rows.nbytes
            for step in self.steps
            for message in step.tick_messages.get_agent_messages()
        )

    def format_summary(self) -> str:
        clauses = [f"{seat}: {outcome}" for seat, outcome in sorted(self.outcomes.items())]
        if not self.is_finished:
            clauses.append("the log stops before the end")
        outcome_text = ", ".join(clauses) or "cut short by the stage's end"
        return f"{outcome_text}; agents sent each other {self.count_payload_bytes():,} bytes"


class TraceBuilder(Protocol):
    """Builds one episode's trace, one tick at a time."""

    trace: EpisodeTrace

    def finish_step(self, tick_messages: TickMessages) -> bool:
        """Apply the previous step's results, and return whether the episode has ended."""

    def begin_step(self, tick_messages: TickMessages) -> None:
        """Append a step for this tick."""


def build_traces_by_note(
    ticks: Iterable[TickMessages],
    note_kind: str,
    create_builder: Callable[[Any, TickMessages], TraceBuilder],
) -> Iterator[EpisodeTrace]:
    """Yield the traces of a game that logs a note of `note_kind` at the start of every episode.

    `create_builder` is called with that note's rows and the messages of its tick.
    """
    builder = None
    for tick_messages in ticks:
        if builder and builder.finish_step(tick_messages):
            yield builder.trace
            builder = None
        for note in tick_messages.get_notes(note_kind):
            builder = create_builder(note.rows, tick_messages)
        if builder:
            builder.begin_step(tick_messages)
    if builder:
        yield builder.trace
