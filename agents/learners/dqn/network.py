"""A dense network with ReLU hidden layers and linear outputs. It knows nothing of Q-learning.

`widths` lists the input count and then each layer's unit count, padded to a multiple of
VECTOR_WIDTH. A padding unit has zero weights and gets a zero gradient, so it has no effect.
The parameters are one flat float32 vector: for each layer, weights[input, unit] and then its bias.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from agents.learners.dqn.matmul import VECTOR_WIDTH, multiply_matrices
from broker.jit.counter_rng import draw_unit_float
from broker.jit.decorators import kernel
from broker.jit.prefetch import allocate_aligned_zeros

FLOAT32 = np.dtype(np.float32)


def view_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that returns a view. Without reference counting, numba allows that only inline."""
    return kernel(function, inline="always")


class Workspace(NamedTuple):
    """Scratch space for one pass. Nothing in it outlives an update, so lanes can share it."""

    activations: np.ndarray  # [layer, row * unit]; layer 0 holds the inputs
    deltas: np.ndarray  # likewise: the loss's derivatives by the pre-activations
    gradient: np.ndarray  # [parameter]
    transposed: np.ndarray  # one layer's weights, as [unit * input]
    ones: np.ndarray  # [1, row]


def pad_widths(unit_counts: Sequence[int]) -> list[int]:
    """Return `widths` for an input count that is followed by each layer's unit count."""
    return [unit_counts[0], *(count + -count % VECTOR_WIDTH for count in unit_counts[1:])]


def count_parameters(unit_counts: Sequence[int]) -> int:
    """Return the length of the parameter vector, with its padding."""
    return sum((inputs + 1) * units for inputs, units in pairwise(pad_widths(unit_counts)))


def create_workspace(networks: Sequence[Sequence[int]], row_count: int) -> Workspace:
    """Return a workspace for `row_count` rows in any of `networks`, given by their unit counts."""
    all_widths = [pad_widths(unit_counts) for unit_counts in networks]
    max_width = max(map(max, all_widths))
    shape = max(map(len, networks)), row_count * (max_width + -max_width % VECTOR_WIDTH)
    max_layer_width = max(max(widths[1:]) for widths in all_widths)
    return Workspace(
        allocate_aligned_zeros(shape, FLOAT32),
        allocate_aligned_zeros(shape, FLOAT32),
        allocate_aligned_zeros((max(map(count_parameters, networks)),), FLOAT32),
        allocate_aligned_zeros((max_layer_width**2,), FLOAT32),
        np.ones((1, row_count), FLOAT32),
    )


def list_tensors(unit_counts: Sequence[int], parameters: np.ndarray) -> Iterator[np.ndarray]:
    """Yield views of each layer's weights[input, unit] and bias[unit], without the padding."""
    widths = np.array(pad_widths(unit_counts))
    for layer, (input_count, unit_count) in enumerate(pairwise(unit_counts)):
        weights, bias = get_layer.py_func(widths, parameters, layer)  # type: ignore[attr-defined]
        yield from (weights[:input_count, :unit_count], bias[:unit_count])


def initialize_parameters(unit_counts: Sequence[int], parameters: np.ndarray, key: int) -> None:
    """Draw weights and biases uniformly from +-1 / sqrt(fan-in), as torch.nn.Linear does."""
    parameters[:] = 0
    for index, tensor in enumerate(list_tensors(unit_counts, parameters)):
        _draw_uniform(draws := np.empty(tensor.size), key, index)
        tensor[...] = (2 * draws.reshape(tensor.shape) - 1) / math.sqrt(unit_counts[index // 2])


@kernel
def _draw_uniform(draws: np.ndarray, key: int, purpose: int) -> None:
    for index in range(len(draws)):
        draws[index] = draw_unit_float(key, purpose, index)


@kernel
def get_layer(
    widths: np.ndarray, parameters: np.ndarray, layer: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return views of weights[input, unit] and bias[unit]. Layer 0 reads the inputs."""
    start = 0
    for earlier in range(layer):
        start += (widths[earlier] + 1) * widths[earlier + 1]
    input_count, unit_count = widths[layer], widths[layer + 1]
    stop = start + input_count * unit_count
    weights = parameters[start:stop].reshape((input_count, unit_count))
    return weights, parameters[stop : stop + unit_count]


@view_kernel
def get_rows(widths: np.ndarray, buffers: np.ndarray, layer: int, row_count: int) -> np.ndarray:
    """Return [row, unit] of a workspace's `activations` or `deltas`. Layer 0 is the inputs."""
    return buffers[layer][: row_count * widths[layer]].reshape((row_count, widths[layer]))


@view_kernel
def get_outputs(widths: np.ndarray, workspace: Workspace, row_count: int) -> np.ndarray:
    """Return the view [row, output] that `forward` writes."""
    return get_rows(widths, workspace.activations, len(widths) - 1, row_count)


@kernel
def forward(
    widths: np.ndarray, parameters: np.ndarray, workspace: Workspace, row_count: int
) -> None:
    """Compute every layer's activations from the inputs in `workspace`."""
    outputs = get_rows(widths, workspace.activations, 0, row_count)
    for layer in range(len(widths) - 1):
        inputs, outputs = outputs, get_rows(widths, workspace.activations, layer + 1, row_count)
        weights, bias = get_layer(widths, parameters, layer)
        minimum = 0.0 if layer < len(widths) - 2 else -np.inf  # ReLU, except in the last layer
        multiply_matrices(inputs, weights, bias, minimum, outputs)


@view_kernel
def clear_output_deltas(widths: np.ndarray, workspace: Workspace, row_count: int) -> np.ndarray:
    """Return zeros [row, output], in which to write the loss's derivatives for `backward`."""
    deltas = get_rows(widths, workspace.deltas, len(widths) - 1, row_count)
    for row in range(row_count):
        for unit in range(deltas.shape[1]):
            deltas[row, unit] = 0
    return deltas


@kernel
def backward(
    widths: np.ndarray, parameters: np.ndarray, workspace: Workspace, row_count: int
) -> None:
    """Set `workspace.gradient` from the output deltas and the activations of the last `forward`."""
    no_bias, ones = parameters[:0], workspace.ones[0][:row_count].reshape((1, row_count))
    for layer in range(len(widths) - 2, -1, -1):
        inputs = get_rows(widths, workspace.activations, layer, row_count)
        deltas = get_rows(widths, workspace.deltas, layer + 1, row_count)
        weight_gradient, bias_gradient = get_layer(widths, workspace.gradient, layer)
        multiply_matrices(inputs.T, deltas, no_bias, -np.inf, weight_gradient)
        multiply_matrices(ones, deltas, no_bias, -np.inf, bias_gradient.reshape((1, -1)))
        if layer:
            weights = get_layer(widths, parameters, layer)[0]
            transposed = workspace.transposed[: weights.size].reshape(weights.T.shape)
            _transpose(weights, transposed)
            input_deltas = get_rows(widths, workspace.deltas, layer, row_count)
            multiply_matrices(deltas, transposed, no_bias, -np.inf, input_deltas)
            _mask_inactive(workspace.activations[layer], workspace.deltas[layer][: inputs.size])


@kernel
def _transpose(matrix: np.ndarray, transposed: np.ndarray) -> None:
    row_count, column_count = matrix.shape
    for column in range(column_count):
        for row in range(row_count):
            transposed[column, row] = matrix[row, column]


@kernel
def _mask_inactive(activations: np.ndarray, deltas: np.ndarray) -> None:
    """Multiply `deltas` by the derivative of ReLU."""
    for index in range(len(deltas)):
        delta = deltas[index]
        deltas[index] = delta if activations[index] > 0 else np.float32(0)
