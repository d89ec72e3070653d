"""Any tank's state, as computed from its sonars."""

import numpy as np

from agents.steps import Space
from broker.jit.decorators import kernel
from world.minefield import rules
from world.minefield.rows import ACTIONS, PREDATOR_SENSES, PREDATOR_STATE
from world.minefield.rules import SONAR_MAX


def make_sonar_space(senses: int, features: int) -> Space:
    usual = np.zeros(features, np.uint8)
    usual[senses - 1 : 2 * (senses - 1)] = SONAR_MAX  # no sonar has an echo
    return Space(ACTIONS, senses, features, np.uint8, 0, SONAR_MAX, coded=True, usual=usual)


PREDATOR_SPACE = make_sonar_space(PREDATOR_SENSES, PREDATOR_STATE)


def compute_sonar_states(senses: np.ndarray) -> np.ndarray:
    """Return uint8 [row, feature] from any tank's senses."""
    states = np.zeros((len(senses), 2 * (senses.shape[1] - 1) + rules.BEARING_COUNT), np.uint8)
    _write_states(senses.copy(), states)
    return states


@kernel
def _write_states(senses: np.ndarray, states: np.ndarray) -> None:
    for row in range(len(senses)):
        rules.encode_state(senses[row], states[row])
