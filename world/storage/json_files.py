"""JSON files that carry their format, their release and a checksum of their content."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker.errors import BadInput, check_format
from broker.filesystem.storage import replace_atomically
from broker.version import FORMAT, RELEASE

_FIRST_CHECKED_FORMAT = 3


def write_json(path: Path, content: Mapping[str, Any], is_transient: bool = False) -> None:
    """Write `content` atomically. If `is_transient`, skip indentation, checksum and fsync."""
    document = {"format": FORMAT, "release": RELEASE, **content}
    if not is_transient:
        document["checksum"] = _compute_checksum(document)
    with replace_atomically(path, durable=not is_transient) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=None if is_transient else 1) + "\n")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """Return what `write_json` or an earlier release wrote. `kind` is for the error message."""
    try:
        content = json.loads(path.read_bytes())
        format = content["format"]
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError, KeyError, TypeError:
        raise BadInput(f"{path} is damaged, or is not a Memefield {kind}") from None
    is_checked = check_format(format, path) >= _FIRST_CHECKED_FORMAT or "checksum" in content
    if is_checked and content.get("checksum") != _compute_checksum(content):
        raise BadInput(f"{path} is damaged or was edited: its checksum does not match; restore it")
    return content


def _compute_checksum(content: Mapping[str, Any]) -> str:
    """Hash the values and not the file's bytes, so that white space and line endings may change."""
    values = {key: value for key, value in content.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
