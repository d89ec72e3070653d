"""The BoardRenderer of an external environment, which tiles the captured frames in a grid."""

import math
from collections.abc import Iterator, Sequence

from memefield.replays.shapes import FOREGROUND, Glyphs, LegendItem, Picture, Shape

GLYPH_LEGEND = ""
SHAPE_LEGEND: Sequence[LegendItem] = ()
SIZE = 12


def count_columns(frame_count: int) -> int:
    return math.ceil(math.sqrt(frame_count))


def get_axis_labels(picture: Picture) -> tuple[Sequence[int], Sequence[int]]:
    return (), ()


def build_shapes(picture: Picture) -> Iterator[Shape]:
    column_count = count_columns(len(picture["frames"]))
    tile_size = SIZE / column_count
    for index, (seat, url, aspect_ratio) in enumerate(picture["frames"]):
        max_size, title_height = (0.9 * tile_size, 0.08 * tile_size) if seat else (tile_size, 0.0)
        width, height = max_size * min(aspect_ratio, 1), max_size / max(aspect_ratio, 1)
        centre_x, top = (index % column_count + 0.5) * tile_size, index // column_count * tile_size
        corners = [
            (centre_x - width / 2, top + title_height),
            (centre_x + width / 2, top + title_height + height),
        ]
        yield Shape("board", "image", FOREGROUND, corners, text=url)
        if seat:
            title_centre = centre_x, top + title_height / 2
            yield Shape("board", "text", FOREGROUND, [title_centre], 0.75 * title_height, seat)


def build_glyphs(picture: Picture) -> Glyphs:
    return {}
