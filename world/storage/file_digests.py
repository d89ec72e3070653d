"""`files` in summary.json: the size and SHA-256 of each file that belongs to the results."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from broker.errors import BadInput
from broker.filesystem.storage import compute_sha256


def describe_files(paths: Iterable[Path]) -> dict[str, dict[str, Any]]:
    """Return the entry of each of `paths` that exists, by file name."""
    return {
        path.name: {"size": path.stat().st_size, "sha256": compute_sha256(path)}
        for path in paths
        if path.exists()
    }


def check_files(paths: Iterable[Path], summary: Mapping[str, Any]) -> None:
    """Raise BadInput if one of `paths` exists, and is not the file that `summary` records.

    A summary of an earlier release records no files, so anything passes.
    """
    for path in paths if "files" in summary else ():
        try:
            actual = describe_files([path]).get(path.name)
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        expected = summary["files"].get(path.name)
        if actual not in (None, expected):
            raise BadInput(
                f"{path} was damaged, edited or replaced: it has {_format_entry(actual)}, and "
                f"{path.with_name('summary.json')} records {_format_entry(expected)}; "
                f"{_format_remedy(path, summary)}"
            )


def _format_entry(entry: Mapping[str, Any] | None) -> str:
    if entry is None:
        return "no such file"
    return f"{entry['size']:,} bytes with SHA-256 {entry['sha256'][:12]}"


def _format_remedy(path: Path, summary: Mapping[str, Any]) -> str:
    if path.name == "scenario.toml":
        return "undo the change, and edit a copy instead"
    if summary["status"] != "complete":
        return f"to write it again: {shlex.join(['memefield', 'resume', str(path.parent)])}"
    return "restore it, or run the scenario.toml beside it again"
