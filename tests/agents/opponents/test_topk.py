import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from agents.opponents import topk

MODELS = 7
similarity = arrays(np.uint8, (MODELS, 12), elements=st.integers(0, 4)).map(
    topk.compute_similarities
)
clusters = arrays(np.int64, MODELS, elements=st.integers(0, 2))


def make_objective(sigma, labels):
    if labels is None:
        return lambda selected: topk.compute_coverage(sigma, selected)
    return lambda selected: topk.compute_diverse_coverage(sigma, labels, selected)


def test_similarity_is_the_fraction_of_equal_predictions():
    assert topk.compute_similarities(
        np.array([[0, 1, 2, 3], [0, 1, 2, 4], [4, 4, 4, 4]])
    ).tolist() == [[1, 0.75, 0], [0.75, 1, 0.25], [0, 0.25, 1]]


def test_coverage_follows_equations_3_and_4():
    sigma = np.array([[1, 0.2, 0.5], [0.2, 1, 0.4], [0.5, 0.4, 1]])
    assert topk.compute_coverage(sigma, [0, 1]) == pytest.approx(1 + 1 + (1 - 0.5 * 0.6))


@given(
    similarity,
    st.none() | clusters,
    st.permutations(range(MODELS)),
    st.integers(0, 6),
    st.integers(0, 6),
)
def test_objective_is_monotone_and_submodular(sigma, labels, order, first_size, second_size):
    objective, (*rest, added) = make_objective(sigma, labels), order
    small, large = rest[: min(first_size, second_size)], rest[: max(first_size, second_size)]
    gain_small, gain_large = (
        objective([*selected, added]) - objective(selected) for selected in (small, large)
    )
    assert gain_large >= -1e-12
    assert gain_small >= gain_large - 1e-12


@given(similarity, st.none() | clusters, st.integers(1, 4))
def test_greedy_reaches_1_minus_1_over_e_of_brute_force(sigma, labels, count):
    objective, selected = make_objective(sigma, labels), topk.select_top_k(sigma, count, labels)
    best = max(map(objective, itertools.combinations(range(MODELS), count)))
    assert len(set(selected)) == count
    assert objective(selected) >= (1 - 1 / math.e) * best


def test_square_root_example_of_the_paper_prefers_the_other_cluster():
    # m1 covers 3; m2, from its cluster, would add 2.5; m3, from another, adds 2.
    sigma = np.zeros((3, 8))
    sigma[0, :3], sigma[1, 3:6], sigma[2, 6:] = 1, (1, 1, 0.5), 1
    assert topk.select_top_k(sigma, 2, np.array([0, 0, 1])) == [0, 2]
    assert topk.select_top_k(sigma, 2, None) == [0, 1]


def test_models_with_similar_predictions_share_a_cluster():
    predictions = np.array([[0, 0, 0, 0], [3, 3, 3, 3], [0, 0, 0, 1], [3, 3, 2, 3]])
    labels = topk.cluster_models(topk.compute_similarities(predictions), 2)
    assert labels[0] == labels[2] != labels[1] == labels[3]
