"""Expansion and decoding of paths that users supply."""

import os
from pathlib import Path
from stat import S_ISDIR


def decode_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as valid Unicode. Under an ASCII locale its `str` has surrogate escapes."""
    return os.fsencode(path).decode(errors="replace")


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading ~ expanded to the home directory, and nothing else changed."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for "~name")


def is_private_directory(path: Path) -> bool:
    """Return whether only this user can enter `path`. A symbolic link does not count."""
    status = path.lstat()
    return S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
