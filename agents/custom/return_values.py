"""Validates the return values of the user's code before they are passed to a kernel."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.core.errors import AgentFault
from agents.core.view import View
from agents.steps import NONE, is_legal
from world.protocol.measures import SCORE_NAMES

_BUILT_IN_NAMES = (
    *SCORE_NAMES,
    "advice_used",
    "moves",
    "missed_moves",
    "captures",
    "captures_per_mission",
    "predictions_checked",
    "predictions_correct",
)  # of a seat in summary.json
_DTYPE_KINDS = {"bool": "b", "int": "iu", "float": "biuf"}


def check_array(method: str, result: Any, kind: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """Return a copy of `result` as an array of `kind` (bool, int or float) in one of `shapes`."""
    try:
        array = np.asarray(result)
        if array.dtype.kind in _DTYPE_KINDS[kind] and array.shape in shapes:
            return np.array(array, kind, order="C")
        actual = "None" if result is None else f"{array.dtype} values of shape {array.shape}"
    except (TypeError, ValueError, RuntimeError) as error:
        actual = f"a {type(result).__name__} that is no array ({error})"
    expected = " or ".join(map(str, shapes))
    raise AgentFault(f"{method} returned {actual}; expected {kind} values of shape {expected}")


def check_numbers(method: str, result: Any, is_needed: np.ndarray) -> np.ndarray:
    """Return floats in the shape of the mask `is_needed`, which are finite where it is true."""
    numbers = check_array(method, result, "float", is_needed.shape)
    if (is_invalid := is_needed & ~np.isfinite(numbers)).any():
        raise AgentFault(
            f"{method} returned {numbers[is_invalid][0]} at index "
            f"{np.argwhere(is_invalid)[0].tolist()}; expected a finite number"
        )
    return numbers


def check_actions(method: str, result: Any, rows: np.ndarray, is_optional: bool) -> np.ndarray:
    """Return a legal action for each of `rows`, or NONE if an action `is_optional`."""
    actions = check_array(method, result, "int", rows.shape)
    if not (is_valid := is_legal(actions, rows) | (actions == NONE) & is_optional).all():
        row = is_valid.argmin()
        raise AgentFault(
            f"{method} returned {actions[row]} for row {row}, where only "
            f"{View(rows[row]).legal} are legal; mask the others, as in "
            'np.where(rows["legal"], scores, -np.inf).argmax(axis=1)'
        )
    return actions


def check_action(method: str, action: Any, view: View) -> int:
    legal = view._row["legal"]
    is_integer = isinstance(action, int | np.integer) and not isinstance(action, bool)
    if is_integer and 0 <= action < len(legal) and legal[action]:
        return int(action)
    remedy = "choose among view.legal" if is_integer else "return an int from view.legal"
    actual = " ".join(f"{action!r:.60}".split())
    raise AgentFault(f"{method} returned {actual} where only {view.legal} are legal; {remedy}")


def check_teachers(result: Any, views: Any, peers: Sequence[str], choices: Any) -> np.ndarray:
    """Convert `result`, a seat from `choices` or None for each view, to a mask [view, peer]."""
    if not isinstance(result, list | tuple | np.ndarray) or len(result) != len(views):
        raise AgentFault("choose_teacher must return a seat or None for each of the views")
    asked = np.zeros((len(views), len(peers)), bool)
    for index, (teacher, seats) in enumerate(zip(result, choices, strict=False)):
        if isinstance(teacher, str) and teacher in seats:
            asked[index, peers.index(teacher)] = True
        elif teacher is not None:
            expected = " or ".join(["None", *map(repr, seats)])
            raise AgentFault(f"choose_teacher returned {teacher!r:.60}; return {expected}")
    return asked


def collect_reports(objects: Sequence[Any], lane_count: int) -> dict[str, list[float]]:
    """Return the `report` of one object for all lanes, or of one for each, as lists by lane."""
    reports, table = [user_object.report() for user_object in objects], {}
    try:
        for name in dict.fromkeys(name for report in reports for name, _ in report.items()):
            values = np.array([report.get(name, np.nan) for report in reports], float)
            numbers = values.reshape(lane_count).tolist()
            key = f"reported_{name}" if name in _BUILT_IN_NAMES else str(name)
            table[key] = [int(n) if n.is_integer() else n for n in numbers]
            if not np.isfinite(values[[name in report for report in reports]]).all():
                print(
                    f"warning: report gave no finite number for {name}; stored as null",
                    file=sys.stderr,
                )
    except AttributeError, TypeError, ValueError:
        is_per_lane = hasattr(objects[0], "_lane")
        example = '{"states": 120}' if is_per_lane else '{"states": [120, 98]}, one for each lane'
        raise AgentFault(f"report must return a dict of numbers, as in {example}") from None
    return table
