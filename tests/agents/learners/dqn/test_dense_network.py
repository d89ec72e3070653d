"""The dense-network kernels against numpy in float64, and against finite differences."""

import math

import numpy as np
import pytest

from agents.learners.dqn import network
from agents.learners.dqn.adam import apply_adam
from agents.learners.dqn.matmul import multiply_matrices

UNIT_COUNTS = [3, 10, 27, 2]
WIDTHS = np.array([3, 16, 32, 8])


@pytest.mark.parametrize("column_count", [8, 16, 24, 40, 88])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_product_is_one_fused_chain_in_every_tile(column_count, is_transposed):
    rng = np.random.default_rng(0)
    left = rng.normal(size=(7, 5)).astype(np.float32, order="F" if is_transposed else "C")
    right = rng.normal(size=(5, column_count)).astype(np.float32)
    bias = rng.normal(size=column_count).astype(np.float32)
    expected = np.tile(bias, (7, 1))
    for inner in range(5):  # the product of two float32 is exact in float64
        expected = (np.outer(left[:, inner].astype(float), right[inner]) + expected).astype("f4")
    result = np.empty_like(expected)
    multiply_matrices(left, right, bias, -0.5, result)
    assert np.array_equal(result, np.maximum(expected, -0.5))


def compute_outputs(tensors, inputs):
    for weights, bias in zip(tensors[:-2:2], tensors[1:-2:2], strict=True):
        inputs = np.maximum(inputs @ weights + bias, 0)
    return inputs @ tensors[-2] + tensors[-1]


def test_gradient_matches_finite_differences_and_skips_padding():
    rng, row_count = np.random.default_rng(1), 6
    parameters = np.zeros(network.count_parameters(UNIT_COUNTS), np.float32)
    network.initialize_parameters(UNIT_COUNTS, parameters, 5)
    tensors = [tensor.astype(float) for tensor in network.list_tensors(UNIT_COUNTS, parameters)]
    inputs, output_weights = rng.normal(size=(row_count, 3)), rng.normal(size=(row_count, 2))
    workspace = network.create_workspace([UNIT_COUNTS], row_count)
    workspace.activations[0, : inputs.size] = inputs.ravel()
    network.forward(WIDTHS, parameters, workspace, row_count)
    outputs = workspace.activations[3, : row_count * 8].reshape(row_count, 8)
    assert outputs[:, :2] == pytest.approx(compute_outputs(tensors, inputs), abs=1e-6)

    workspace.deltas[3, : row_count * 8].reshape(row_count, 8)[:, :2] = output_weights
    network.backward(WIDTHS, parameters, workspace, row_count)
    gradients = network.list_tensors(UNIT_COUNTS, workspace.gradient)
    for tensor, gradient in zip(tensors, gradients, strict=True):
        for index in np.ndindex(tensor.shape):
            losses = []
            for change in (1e-6, -2e-6):
                tensor[index] += change
                losses.append((compute_outputs(tensors, inputs) * output_weights).sum())
            tensor[index] += 1e-6
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-5)
        gradient[...] = 0
    assert not workspace.gradient.any()


def test_initial_weights_span_the_inverse_root_of_the_fan_in():
    parameters = np.zeros(network.count_parameters([100, 50, 2]), np.float32)
    network.initialize_parameters([100, 50, 2], parameters, 0)
    first, _, second, _ = network.list_tensors([100, 50, 2], parameters)
    assert (first.min(), first.max()) == pytest.approx((-0.1, 0.1), rel=0.01)
    assert abs(second).max() == pytest.approx(1 / math.sqrt(50), rel=0.1)


def test_adam_matches_algorithm_1():
    rng = np.random.default_rng(2)
    parameters, moments = np.zeros(20, np.float32), np.zeros((2, 20), np.float32)
    expected, mean, square = np.zeros((3, 20))
    for step in range(1, 200):
        gradient = (rng.normal(size=20) * np.logspace(-9, 2, 20)).astype(np.float32)
        apply_adam(parameters, gradient, moments, 0.01, step)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    assert parameters == pytest.approx(expected, abs=1e-6)
