"""Validates the arguments of every environment: scenario, render mode, seeds and actions."""

from collections.abc import Mapping
from operator import index as as_integer
from pathlib import Path
from typing import Any

import numpy as np

from broker.errors import BadInput
from world.config.plan import Plan
from world.scenarios.loading import load_plan

METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}


def load_single_lane_plan(
    game: str, scenario: str | Path, settings: Mapping[str, Any] | None
) -> Plan:
    """Return a plan with only the first lane of `scenario`, which must be one of `game`."""
    plan = load_plan(scenario, settings)
    if plan.game != game:
        raise BadInput(
            f"{scenario} is a scenario of the {plan.game} game; expected the {game} game"
        )
    first_scenario, seed = plan.lanes[0]
    return Plan([first_scenario.model_copy(update={"seeds": str(seed)})])


def validate_render_mode(mode: str | None) -> str | None:
    if mode not in (None, "rgb_array"):
        raise BadInput(f'render_mode = {mode!r} should be "rgb_array" or None')
    return mode


def validate_seeds(seed: Any, game_count: int) -> list[int] | None:
    """Return `game_count` seeds as Python ints, or None if `seed` is None.

    `seed` is a sequence with one seed for each game, or the first of consecutive seeds.
    """
    if seed is None:
        return None
    try:
        if np.ndim(seed):
            seeds = [as_integer(value) for value in seed]
        else:
            seeds = [as_integer(seed) + index for index in range(game_count)]
        if len(seeds) == game_count and min(seeds) >= 0:
            return seeds
    except TypeError, ValueError:
        pass
    alternative = f", or {game_count} of them" if game_count > 1 else ""
    raise BadInput(f"seed = {seed!r:.200} should be a non-negative integer{alternative}")


def validate_action(action: Any, action_count: int, agent_name: str) -> int:
    """Return `action` as an int below `action_count`. Kernels do not check bounds."""
    try:
        if 0 <= (index := as_integer(action)) < action_count:
            return index
    except TypeError:
        pass
    raise BadInput(f"{agent_name} has the action {action!r}; expected 0 to {action_count - 1}")
