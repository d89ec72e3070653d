"""An opponent model that learns online: softmax regression from an opponent's state to its action.

The rate is constant, so that the model follows a change of policy. This is ours, not the paper's.
"""

import numpy as np

from agents.learners.falcon.pool import FEATURE_MAX
from broker.jit.decorators import kernel


@kernel
def compute_logits(weights: np.ndarray, state: np.ndarray, logits: np.ndarray) -> None:
    """Set logits[action] = weights[action, feature] . state[feature] / FEATURE_MAX."""
    for action in range(len(logits)):
        logit = 0.0
        for feature in range(len(state)):
            logit += weights[action, feature] * state[feature]
        logits[action] = logit / FEATURE_MAX


@kernel
def learn_action(
    weights: np.ndarray, state: np.ndarray, legal: int, played: int, rate: float, logits: np.ndarray
) -> None:
    """Take one gradient step on the cross-entropy, over the actions in the bit mask `legal`.

    weights[a] += rate * ((a == played) - softmax(logits)[a]) * state / FEATURE_MAX
    """
    compute_logits(weights, state, logits)
    max_logit, total = -np.inf, 0.0
    for action, logit in enumerate(logits):
        max_logit = max(max_logit, logit) if legal >> action & 1 else max_logit
    for action, logit in enumerate(logits):
        total += np.exp(logit - max_logit) if legal >> action & 1 else 0.0
    for action, logit in enumerate(logits):
        if legal >> action & 1:
            error = (action == played) - np.exp(logit - max_logit) / total
            for feature in range(len(state)):
                weights[action, feature] += rate * error * state[feature] / FEATURE_MAX
