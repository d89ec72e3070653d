"""The GameReplay of the minefield. A trace is one mission."""

from typing import Any

from memefield.replays.games.minefield.labels import GUIDE, describe_row
from memefield.replays.games.minefield.step_table import build_step_table
from memefield.replays.games.minefield.trace_builder import build_traces
from world.minefield.rows import EVENTS, TARGET

__all__ = [
    "GUIDE",
    "OUTCOMES",
    "build_step_table",
    "build_traces",
    "describe_row",
    "get_board_count",
    "get_lookback_ticks",
]

OUTCOMES = EVENTS[TARGET:]


def get_board_count(scenario: Any) -> int:
    return 1


def get_lookback_ticks(scenario: Any) -> int:
    return 0
