"""Recovers the custom agents of format-1 runs, whose scenarios did not name them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from broker.errors import BadInput


def build_agent_settings(seats: Iterable[str]) -> dict[str, Any]:
    """Return the `agents` setting that a format-1 scenario lacks, naming each after its seat."""
    return {"agents": {seat: seat for seat in seats}}


def read_custom_seats(run_path: Path) -> list[str]:
    """Return the custom seats from the checkpoint, summary or log, whichever is readable first."""
    from broker.filesystem.storage import load_document
    from broker.message_log.reader import LogReader

    read_errors = (BadInput, OSError, ValueError, LookupError, TypeError)
    with suppress(*read_errors):
        return list(load_document(run_path / "checkpoint.msgpack", "checkpoint")["custom"])
    with suppress(*read_errors):
        if actors := json.loads((run_path / "summary.json").read_bytes())["actors"]:
            return [actor["name"] for actor in actors if actor["custom"]]
    with suppress(*read_errors):
        return list((LogReader(run_path / "messages.mcap").header or {})["custom"])
    return []
