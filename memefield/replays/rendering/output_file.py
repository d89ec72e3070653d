"""Recognises the viewers and GIFs that `memefield replay` wrote, which it may overwrite."""

from pathlib import Path

from broker.errors import BadInput

SIGNATURE = "<title>Memefield replay</title>"  # in the viewer's head, and in a GIF's comment
_HEADER_BYTES = 1024  # a GIF's comment follows its palette, of up to 768 bytes


def check_replaceable(path: Path) -> None:
    """Raise BadInput if `path` exists, and is not an earlier replay."""
    if path.is_file():
        with path.open("rb") as file:
            if SIGNATURE.encode() in file.read(_HEADER_BYTES):
                return
    if path.exists(follow_symlinks=False):
        raise BadInput(f"{path} exists and is not a Memefield replay; give --out another name")
