"""Packs the viewer's content, style and script into one HTML file."""

import base64
import gzip
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from broker.filesystem.storage import replace_atomically
from memefield.replays import shapes

_SCRIPTS = ("dom.js", "pane.js", "state.js", "page.js")  # concatenated into one module


def write_viewer(content: dict[str, Any], path: Path) -> None:
    # The content is base64-encoded, so that user text cannot close its <script> element.
    compressed = gzip.compress(json.dumps(content, separators=(",", ":")).encode(), 6, mtime=0)
    script = "\n".join(map(_read_resource, _SCRIPTS))
    colours = shapes.CATEGORY_COLOURS | {"background": shapes.BACKGROUND, "board": shapes.BOARD}
    colours |= {"grid": shapes.GRID, "evader": shapes.EVADER}
    variables = "".join(f"--{name}:{colour};" for name, colour in colours.items())
    text = Template(_read_resource("page.html")).substitute(
        style=f":root{{{variables}--ring:{shapes.RING_WIDTH}px}}\n{_read_resource('page.css')}",
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content=base64.b64encode(compressed).decode(),
    )
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
