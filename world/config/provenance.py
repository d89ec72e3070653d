"""The origin of a scenario's values, which separates the user's from those of a base or listing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from world.config.scenario import Scenario


@dataclass(frozen=True)
class Provenance:
    """Equality ignores paths, so that two copies of a study are equal."""

    source: str = field(compare=False)  # the name or path that the user gave
    overrides: Mapping[str, Any] = field(default_factory=dict)  # `--set`, by dotted key
    # A file's (source, table) pairs, lowest precedence first.
    tables: Sequence[tuple[str, Mapping[str, Any]]] = field(default=(), compare=False)
    # Loads the file without overrides. `--set` may disable a file's settings, as it may a base's.
    load_file_scenario: Callable[[], Scenario] | None = field(default=None, compare=False)
    is_listing: bool = False  # Memefield wrote the file, with every setting in it
    is_stored: bool = False  # a listing that must repeat as it is
