"""Renders boards and episode traces as terminal text."""

from typing import TYPE_CHECKING

from rich.text import Text

from memefield.console.formatting import escape_control_characters
from memefield.replays.games.interface import BoardRenderer, get_renderer
from memefield.replays.shapes import DIM, Picture

if TYPE_CHECKING:
    from memefield.replays.traces.episode_trace import EpisodeTrace

_STYLES = {"advice": "yellow", "prediction": "magenta", "good": "green", "bad": "red"}


def format_board(renderer: BoardRenderer, picture: Picture) -> Text:
    cells, (columns, rows) = renderer.build_glyphs(picture), renderer.get_axis_labels(picture)
    lines = [Text("   " + "".join(f"{number:<4}" for number in columns[::2]), DIM)]
    for y, number in enumerate(rows):
        row = (cells.get((x, y), ("· ", DIM)) for x in range(len(columns)))
        lines.append(Text.assemble((f"{number:>2} ", DIM), *row))
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def format_trace(trace: EpisodeTrace) -> Text:
    """Return the initial board of `trace`, followed by its annotations for every tick."""
    first_picture = trace.steps[0].picture
    text = Text.assemble(
        (escape_control_characters(trace.title), "bold"), (f"\n{trace.format_options()}\n", "dim")
    )
    if renderer := get_renderer(first_picture):
        text += Text.assemble(
            "\n", format_board(renderer, first_picture), (f"\n{renderer.GLYPH_LEGEND}\n", "dim")
        )
    for step in trace.steps:
        if step.annotations:
            text.append(f"\ntick {step.tick_messages.tick}\n", "bold")
        for category, annotation_text, _ in step.annotations:
            text.append(f"  {escape_control_characters(annotation_text)}\n", _STYLES.get(category))
    return text.append(f"\n{trace.format_summary()}", "bold")
