"""Numbers an environment's actions from 0, and reads its action masks.

The combinations of a MultiDiscrete or MultiBinary space are numbered in row-major order.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import signature
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from broker.errors import BadInput
from world.external.rows import MAX_ACTIONS
from world.external.settings import ActionArray, Team

_MASK_METHOD = "action_masks"  # the convention of sb3-contrib


def describe_action_space(space: Any) -> dict[str, Any]:
    """Return the fields of a Team that describe the action `space`."""
    match space:
        case spaces.Discrete():
            count, fields = int(space.n), {"first_action": int(space.start)}
        case spaces.MultiDiscrete() | spaces.MultiBinary():
            sizes = getattr(space, "nvec", np.full(space.shape, 2))
            starts = getattr(space, "start", np.zeros(space.shape, int))
            array = {"sizes": sizes.ravel().tolist(), "starts": starts.ravel().tolist()}
            array |= {"shape": [*map(int, space.shape)], "dtype": np.dtype(space.dtype).name}
            count, fields = prod(array["sizes"]), {"first_action": 0, "action_array": array}  # type: ignore[dict-item]
        case _:
            label = "continuous actions" if isinstance(space, spaces.Box) else "the actions"
            raise BadInput(
                f"has {label} {space!r:.80}; expected Discrete, MultiDiscrete or MultiBinary"
            )
    if count > MAX_ACTIONS:
        raise BadInput(f"has {count:,} actions in {space!r:.80}; expected at most {MAX_ACTIONS}")
    return {"actions": count, **fields}


class _ArrayActions:
    """Maps an action's number to a new array, which the environment may keep or modify."""

    def __init__(self, array: ActionArray) -> None:
        combinations = np.array([*np.ndindex(*array.sizes)]) + array.starts
        self._actions = combinations.astype(array.dtype).reshape(-1, *array.shape)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._actions[index].copy()


def list_env_actions(team: Team) -> Any:
    """Return the environment's value of each action, indexed by its number."""
    if team.action_array:
        return _ArrayActions(team.action_array)
    return [*range(team.first_action, team.first_action + team.actions)]


def read_mask_flags(mask: Any) -> np.ndarray:
    """Return `mask` as booleans. Refuse an additive mask, in which 0 marks the legal actions."""
    values = np.asarray(mask)
    if values.dtype.kind == "f" and not values.min(initial=0) >= 0:
        raise BadInput(
            f"returned an action mask with the entry {values.min()}; "
            "expected 1 or True for a legal action, and 0 or False for an illegal one"
        )
    return values.astype(bool, copy=False)


def combine_masks(mask: Any, sizes: Sequence[int]) -> np.ndarray:
    """Return a flag for each combination, given a `mask` with flags for each element's values.

    sb3-contrib concatenates the elements' flags, and Gymnasium has a tuple of them. A `mask` of any
    other length is returned flattened.
    """
    flags = read_mask_flags(np.concatenate([np.ravel(part) for part in mask]))
    if len(flags) != sum(sizes):
        return flags
    combined = np.ones((), bool)
    for element_flags in np.split(flags, np.cumsum(sizes)[:-1]):
        combined = np.logical_and.outer(combined, element_flags)
    return combined


def find_mask_owner(layers: Sequence[Any]) -> Any:
    """Return the outermost of an environment's `layers` that has `action_masks`, or None."""
    return next((layer for layer in layers if hasattr(layer, _MASK_METHOD)), None)


def create_mask_reader(owner: Any, agent: Any) -> Callable[[Any], Any]:
    """Return a function from `truncated` to the mask of `agent`, which is None for a single agent.

    With several agents, `action_masks` either takes the agent or returns an entry for each.
    """
    method = getattr(owner, _MASK_METHOD)
    takes_agent = agent is not None and callable(method) and bool(signature(method).parameters)

    def read_current_mask() -> Any:
        masks = getattr(owner, _MASK_METHOD)
        if takes_agent:
            return masks(agent)
        masks = masks() if callable(masks) else masks
        return masks if agent is None else masks[agent]

    def read_mask(truncated: Any) -> Any:
        if not truncated:
            return read_current_mask()
        with suppress(Exception):  # sb3-contrib never asks after the last step, so it may fail
            return read_current_mask()
        return None

    return read_mask
