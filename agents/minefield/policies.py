"""The predators' scripted policies, written as FALCON categories.

A scripted predator therefore acts, demonstrates and is modelled exactly as a pretrained one is.
"""

import numpy as np

from world.minefield.rows import ACTIONS, MODEL, RAYS
from world.minefield.rules import BEARING_COUNT, SONAR_MAX

# By policy, its aim: so many steps of 45 degrees clockwise from the nearest navigator's bearing.
_AIM_OFFSETS = {"chase": 0, "flank": 1}


def build_policy_model(policy: str) -> np.ndarray:
    """Return MODEL rows in which an action's Q falls with its angle to the aim of `policy`.

    Each action has a category for each bearing. Before those it has one of no weight, which wins
    where there is no bearing, as ties go to the oldest category. All actions then have the same Q.
    """
    rows = np.zeros((ACTIONS, 1 + BEARING_COUNT), MODEL)
    actions, bearings = np.arange(ACTIONS)[:, None], np.arange(BEARING_COUNT)
    turns = (bearings + _AIM_OFFSETS[policy] - (actions - 2)) % BEARING_COUNT
    rows["action"] = actions
    rows["weights"][:, 1 + bearings, 2 * RAYS + bearings] = SONAR_MAX
    rows["reward"][:, 1:, 0] = 1 - np.minimum(turns, BEARING_COUNT - turns) / BEARING_COUNT
    rows["reward"][:, :, 1] = 1 - rows["reward"][:, :, 0]
    return rows.ravel()
