"""The GameReplay of attack avoidance. A trace is one game; an episode of the table is a batch."""

from typing import Any

from memefield.replays.games.attack.labels import GUIDE, describe_row
from memefield.replays.games.attack.step_table import build_step_table
from memefield.replays.games.attack.trace_builder import build_traces
from world.attack.rows import EVENTS, GOAL

__all__ = [
    "GUIDE",
    "OUTCOMES",
    "build_step_table",
    "build_traces",
    "describe_row",
    "get_board_count",
    "get_lookback_ticks",
]

OUTCOMES = EVENTS[GOAL:]


def get_board_count(scenario: Any) -> int:
    return scenario.boards


def get_lookback_ticks(scenario: Any) -> int:
    return max(stage["steps"] for stage in scenario.stages())
