"""Top-K model selection (Hou et al., equations 2 to 5 and Algorithm 3)."""

from collections.abc import Sequence

import kmedoids
import numpy as np


def compute_similarities(predictions: np.ndarray) -> np.ndarray:
    """Equation 5: the fraction of states in which two models agree, from [model, state]."""
    return np.array([(predictions == row).mean(axis=1) for row in predictions])


def compute_coverage(similarity: np.ndarray, selected: Sequence[int]) -> float:
    """Equations 3 and 4: how much of the set of all models the `selected` ones represent."""
    return float((1 - (1 - similarity[list(selected)]).prod(axis=0)).sum())


def compute_diverse_coverage(
    similarity: np.ndarray, clusters: np.ndarray, selected: Sequence[int]
) -> float:
    """Equation 2: the square root makes a cluster's second model add less than its first."""
    return sum(
        compute_coverage(similarity, [model for model in selected if clusters[model] == cluster])
        ** 0.5
        for cluster in sorted({clusters[model] for model in selected})
    )


def cluster_models(similarity: np.ndarray, count: int) -> np.ndarray:
    """Return each model's cluster, by k-medoids with a deterministic initialisation."""
    return kmedoids.pam(1 - similarity, count, init="build").labels


def select_top_k(similarity: np.ndarray, count: int, clusters: np.ndarray | None) -> list[int]:
    """Select `count` models greedily: MS-CD with `clusters`, else MS-C. Ties go to the first."""

    def score_model(model: int) -> float:
        if clusters is None:
            # Coverage soon rounds to its limit, so compare the uncovered remainder.
            return -float((1 - similarity[[*selected, model]]).prod(axis=0).sum())
        return compute_diverse_coverage(similarity, clusters, [*selected, model])

    selected: list[int] = []
    for _ in range(count):
        selected.append(
            max(
                (model for model in range(len(similarity)) if model not in selected),
                key=score_model,
            )
        )
    return selected
