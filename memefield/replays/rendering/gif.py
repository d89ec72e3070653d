"""Writes an episode trace as an animated GIF: the board, the annotations and a legend."""

import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from broker.filesystem.storage import replace_atomically
from memefield.console.formatting import escape_control_characters
from memefield.replays.rendering.output_file import SIGNATURE
from memefield.replays.rendering.raster import draw_scene, load_font
from memefield.replays.rendering.scene import Scene, build_legend, build_scene
from memefield.replays.shapes import (
    BACKGROUND,
    BOARD,
    CATEGORY_COLOURS,
    DIM,
    EVADER,
    FOREGROUND,
    GRID,
    LegendItem,
)
from memefield.replays.traces.episode_trace import Annotation, EpisodeTrace, TraceStep

type _Caption = list[tuple[str, str]]  # the colour and text of each row

# Sizes are in pixels.
_BOARD_SIZE, _PANEL_WIDTH, _MARGIN = 440, 480, 14
_WIDTH = _BOARD_SIZE + _PANEL_WIDTH + 2 * _MARGIN
_FONT_SIZE, _LINE_HEIGHT, _ICON_SIZE = 15, 19, 22
_MAX_LINE_LENGTH, _LEGEND_COLUMNS = 64, 5
_FRAME_MS, _LAST_FRAME_MS = 1400, 2500


def write_gif(trace: EpisodeTrace, path: Path) -> None:
    scenes = [build_scene(step.picture) for step in trace.steps]
    captions = [_build_caption(trace, step) for step in trace.steps]
    height = max(_BOARD_SIZE, _LINE_HEIGHT * max(map(len, captions)))  # fits the longest caption
    background = _draw_background(height + 2 * _MARGIN, build_legend(trace, scenes))
    frames = (
        _draw_frame(background, scene, caption)
        for scene, caption in zip(scenes, captions, strict=True)
    )
    durations = [_FRAME_MS] * (len(scenes) - 1) + [_LAST_FRAME_MS]
    with replace_atomically(path) as temporary_path:
        next(frames).save(
            temporary_path,
            "GIF",
            save_all=True,
            append_images=frames,
            duration=durations,
            loop=0,
            comment=SIGNATURE,
        )


def _build_caption(trace: EpisodeTrace, step: TraceStep) -> _Caption:
    rows = [
        (FOREGROUND, textwrap.shorten(escape_control_characters(trace.title), _MAX_LINE_LENGTH))
    ]
    rows += [(DIM, f"tick {step.tick_messages.tick:,}"), (DIM, "")]
    for category, text, _ in step.annotations or [Annotation("move", trace.format_summary())]:
        wrapped = textwrap.wrap(
            text, _MAX_LINE_LENGTH, subsequent_indent="    ", break_on_hyphens=False
        )
        rows += [(CATEGORY_COLOURS[category], part) for part in wrapped]
    return rows


def _draw_background(legend_top: int, legend: Sequence[LegendItem]) -> Image.Image:
    """Return the frame background, with `legend` drawn below the row of pixels `legend_top`."""
    row_count, row_height = -(-len(legend) // _LEGEND_COLUMNS), _ICON_SIZE + 2
    image = Image.new("RGB", (_WIDTH, legend_top + row_count * row_height + _MARGIN), BACKGROUND)
    for index, (label, shapes) in enumerate(legend):
        row, column = divmod(index, _LEGEND_COLUMNS)
        x = _MARGIN + column * (_WIDTH - _MARGIN) // _LEGEND_COLUMNS
        y = legend_top + row * row_height
        image.paste(draw_scene(Scene(-0.05, 1.1, [*shapes]), _ICON_SIZE), (x, y))
        label_position = (x + _ICON_SIZE + 6, y + _ICON_SIZE // 2)
        ImageDraw.Draw(image).text(label_position, label, DIM, load_font(13), anchor="lm")
    return image


def _draw_frame(background: Image.Image, scene: Scene, caption: _Caption) -> Image.Image:
    image = background.copy()
    image.paste(draw_scene(scene, _BOARD_SIZE), (_MARGIN, _MARGIN))
    canvas = ImageDraw.Draw(image)
    for index, (colour, text) in enumerate(caption):
        position = _BOARD_SIZE + 2 * _MARGIN, _MARGIN + index * _LINE_HEIGHT
        canvas.text(position, text, colour, load_font(_FONT_SIZE))
    # Captured frames have arbitrary colours, which the fixed palette lacks.
    if any(shape.primitive == "image" for shape in scene.shapes):
        return image.quantize(method=Image.Quantize.FASTOCTREE)
    return image.quantize(palette=_build_palette(), dither=Image.Dither.NONE)


@cache
def _build_palette() -> Image.Image:
    """Return a palette of every colour at a few opacities.

    With one palette for all frames, a frame stores only the pixels that changed.
    """
    hex_colours = (*CATEGORY_COLOURS.values(), EVADER, GRID, BACKGROUND)
    colours = np.array([ImageColor.getrgb(colour) for colour in hex_colours])
    background, opacities = np.array(ImageColor.getrgb(BOARD)), np.linspace(0, 1, 7)[:, None, None]
    palette = Image.new("P", (1, 1))
    palette.putpalette((background + opacities * (colours - background)).astype(np.uint8).tobytes())
    return palette
