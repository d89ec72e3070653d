"""Evolutionary transfer, eTL (Hou et al., Algorithm 4): imitate the fittest partner.

With opponent prediction enabled, this is eTL-P. The student sends the states of nearby opponents
(lines 8 and 9). The teacher discards the actions that its own models predict to fail (lines 10 and
11), and answers with the best remaining action (line 12).
"""

import numpy as np

from agents.core.component import build_records
from agents.transfer.fitness import FitnessSharing
from broker.jit.decorators import kernel
from world.transfer import TransferSettings


class Evolutionary(FitnessSharing):
    def __init__(self) -> None:
        super().__init__()
        self.rules = build_records(
            self.settings,
            lambda settings: {
                "threshold": self.get_threshold(settings),
                "variation": settings.variation,
                "variation_fades": settings.variation_fades,
            },
        )

    def get_threshold(self, settings: TransferSettings) -> float:
        """Return the fraction of the fittest partner's fitness below which the student asks."""
        return 1.0

    def ask(self, steps: np.ndarray) -> np.ndarray:
        """Lines 5 to 7: select the fittest partner, if its fitness exceeds the student's."""
        asked = np.zeros((len(steps), len(self.peers)), bool)
        candidates = self.partners, self.outbox.spent_peers
        _select_fittest(self.known_fitness, *candidates, self.rules, self.me, steps, asked)
        return asked

    def accompany(self, steps: np.ndarray, asked: np.ndarray) -> None:
        """Lines 8 and 9: send the states of nearby opponents to the `asked` peers."""
        if self.forecaster:
            self.forecaster.send_threats(steps, asked)

    def take(self, steps: np.ndarray, answers: np.ndarray) -> None:
        _imitate(self.rules, steps, answers)


@kernel
def _select_fittest(
    known_fitness: np.ndarray,
    partners: np.ndarray,
    spent_peers: np.ndarray,
    rules: np.ndarray,
    me: int,
    steps: np.ndarray,
    asked: np.ndarray,
) -> None:
    """Set `asked[step, peer]` for the fittest partner with budget left, subject to `threshold`.

    Ties go to the lowest peer index. For a negative fitness the factor is 2 - `threshold`, so that
    a `threshold` below 1 always lowers the cutoff.
    """
    for index, step in enumerate(steps):
        fitness, threshold, fittest = known_fitness[step.lane], rules[step.lane].threshold, me
        for peer in range(len(fitness)):
            is_candidate = partners[step.lane, peer] and not spent_peers[step.lane, peer]
            fittest = peer if is_candidate and fitness[peer] > fitness[fittest] else fittest
        cutoff = fitness[fittest] * (threshold if fitness[fittest] >= 0 else 2 - threshold)
        asked[index, fittest] = fitness[me] < cutoff


@kernel
def _imitate(rules: np.ndarray, steps: np.ndarray, answers: np.ndarray) -> None:
    """Lines 13 and 14: set `advice`, and `variation`, the probability nu of a random action."""
    for index, step in enumerate(steps):
        rule = rules[step.lane]
        for answer in answers[index]:
            if answer.asked:
                step.advice = answer.action
                step.variation = min(rule.variation, step.epsilon if rule.variation_fades else 1.0)
