"""Checks that a scenario's settings stay valid with the custom agents in its seats."""

from collections.abc import Mapping
from pkgutil import resolve_name

from world.config.plan import Plan
from world.games import get_game_spec


def find_seating_conflict(plan: Plan, agent_names: Mapping[str, str]) -> str:
    """Return why `plan` cannot be played with these custom agents by seat, or "" if it can."""
    if not (check := get_game_spec(plan.game).seating_check):
        return ""
    conflicts = (resolve_name(check)(scenario, agent_names) for scenario in plan.scenarios)
    return next(filter(None, conflicts), "")
