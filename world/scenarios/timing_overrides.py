"""Reads and edits the timing settings of a stored scenario.

They are timeouts and intervals, which change no result, so a resumed run may override them.
"""

import tomllib
from collections.abc import Mapping
from typing import Any

import tomlkit

TIMING_KEYS = ("patience_seconds", "silence_seconds", "checkpoint_seconds", "tick_ms")


def parse_without_timing(scenario_text: str) -> dict[str, Any]:
    """Parse a stored scenario, and drop its timing settings."""
    document = tomllib.loads(scenario_text)
    for clock_table in _list_clock_tables(document):
        for key in TIMING_KEYS:
            clock_table.pop(key, None)
    return document


def set_timing(scenario_text: str, timing: Mapping[str, float]) -> str:
    """Return `scenario_text` with `timing` in each clock table, keeping its comments and format."""
    document = tomlkit.parse(scenario_text)
    for clock_table in _list_clock_tables(document):
        clock_table.update(timing)
    return document.as_string()


def _list_clock_tables(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    scenarios = document, *document.get("scenarios", ())
    return [scenario["clock"] for scenario in scenarios if "clock" in scenario]
