"""Rasterizes shapes with Pillow."""

import base64
import io
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from memefield.replays.games.interface import BoardRenderer
from memefield.replays.rendering.scene import Scene
from memefield.replays.shapes import BACKGROUND, RING_WIDTH, Picture, Shape

_OVERSAMPLING = 2  # Pillow does not antialias shapes


def draw_board(renderer: BoardRenderer, picture: Picture, pixels: int = 384) -> Image.Image:
    """Return an image of the board without axes, `pixels` wide and high."""
    return draw_scene(Scene(0, picture["size"], [*renderer.build_shapes(picture)]), pixels)


def draw_scene(scene: Scene, pixels: int) -> Image.Image:
    """Return a square RGB image of `scene`, `pixels` wide and high."""
    canvas_pixels = pixels * _OVERSAMPLING
    image = Image.new("RGB", (canvas_pixels, canvas_pixels), BACKGROUND)
    canvas = ImageDraw.Draw(image, "RGBA")
    for shape in scene.shapes:
        _draw_shape(image, canvas, shape, scene.origin, canvas_pixels / scene.size)
    return image.reduce(_OVERSAMPLING)


@cache
def load_font(pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(pixels, 1))


def _draw_shape(
    image: Image.Image, canvas: ImageDraw.ImageDraw, shape: Shape, origin: float, scale: float
) -> None:
    points = [((x - origin) * scale, (y - origin) * scale) for x, y in shape.points]
    size = shape.size * scale
    match shape.primitive:
        case "polygon":
            canvas.polygon(points, shape.colour)
        case "line":
            canvas.line(points, shape.colour, max(round(size), 1))
        case "disc":
            canvas.circle(points[0], size, shape.colour)
        case "ring":
            width = max(round(RING_WIDTH * scale), 1)
            canvas.circle(points[0], size + width / 2, outline=shape.colour, width=width)
        case "image":
            left, top, right, bottom = (round(value) for point in points for value in point)
            frame = Image.open(io.BytesIO(base64.b64decode(shape.text.partition(",")[2])))
            image.paste(frame.resize((max(right - left, 1), max(bottom - top, 1))), (left, top))
        case "text":
            canvas.text(points[0], shape.text, shape.colour, load_font(round(size)), anchor="mm")
