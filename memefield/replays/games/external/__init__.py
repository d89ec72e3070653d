"""The GameReplay of an external environment: raw observations, actions, rewards and messages."""

from typing import Any

from memefield.replays.games.external.labels import GUIDE, describe_row
from memefield.replays.games.external.step_table import build_step_table
from memefield.replays.games.external.trace_builder import build_traces
from world.external.rows import OUTCOMES

__all__ = [
    "GUIDE",
    "OUTCOMES",
    "build_step_table",
    "build_traces",
    "describe_row",
    "get_board_count",
    "get_lookback_ticks",
]


def get_board_count(scenario: Any) -> int:
    return 1


def get_lookback_ticks(scenario: Any) -> int:
    return 0
