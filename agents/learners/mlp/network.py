"""A network with one hidden tanh layer and one linear output, and two ways to train it.

    value(x) = output_bias + sum_u output_weight[u] * tanh(bias[u] + sum_i weight[u, i] * x[i])

The input x is a state followed by a one-hot action. The parameters are one flat float32
vector: for each hidden unit its input weights, its bias and its output weight, and last
the output's bias. Arrays hold samples on their last axis, so the inner loops use SIMD.

Each call uses one network and its samples, and keeps no state, so no lane can affect another.
The order of every sum is fixed, so results are bitwise reproducible.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agents.learners.mlp.dot import dot
from broker.jit.counter_rng import draw_unit_float
from broker.jit.decorators import allocating_kernel, inline_kernel, kernel

Floats = NDArray[np.float32]

# A bare literal is float64, and would widen the whole loop that it appears in.
ZERO, ONE, THREE, NINE, TWENTY_SEVEN = (np.float32(n) for n in (0, 1, 3, 9, 27))

ADAM_MEAN_DECAY, ADAM_SQUARE_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-8
RPROP_INCREASE, RPROP_DECREASE, RPROP_MIN_STEP, RPROP_MAX_STEP = 1.2, 0.5, 1e-6, 1.0


class Adam(NamedTuple):
    """Running means of the gradient and of its square, each (parameters,), zero at first."""

    mean: Floats
    square: Floats


class Rprop(NamedTuple):
    """Each parameter's step size and last gradient, each (parameters,)."""

    step: Floats
    last_gradient: Floats


def count_parameters(input_count: int, hidden_count: int) -> int:
    """Return the length of the parameter vector. `input_count` includes the one-hot action."""
    return hidden_count * (input_count + 2) + 1


@kernel
def initialize_weights(key: int, parameters: Floats) -> None:
    """Fill `parameters` uniformly from (-0.5, 0.5)."""
    for index in range(len(parameters)):
        parameters[index] = draw_unit_float(key, 0, index) - 0.5


@inline_kernel
def tanh(x: np.float32) -> np.float32:
    """x (27 + x^2) / (27 + 9 x^2), within 0.024 of tanh; it meets +-1 at +-3 with slope 0."""
    x = min(max(x, -THREE), THREE)
    return x * (TWENTY_SEVEN + x * x) / (TWENTY_SEVEN + NINE * x * x)


@inline_kernel
def tanh_derivative(x: np.float32) -> np.float32:
    """The exact derivative of `tanh` above: ((9 - x^2) / (9 + 3 x^2))^2."""
    square = min(x * x, NINE)
    root = (NINE - square) / (NINE + THREE * square)
    return root * root


@inline_kernel
def compute_weighted_sums(
    parameters: Floats, offset: int, bias: float, inputs: Floats, sums: Floats
) -> None:
    """Set sums[s] = bias + sum_i parameters[offset + i] * inputs[i, s], unrolled by four."""
    for sample in range(len(sums)):
        sums[sample] = bias
    unrolled_count = len(inputs) // 4 * 4
    for row in range(0, unrolled_count, 4):
        i = offset + row
        a, b, c, d = parameters[i], parameters[i + 1], parameters[i + 2], parameters[i + 3]
        for sample in range(len(sums)):
            partial_sum = a * inputs[row, sample] + b * inputs[row + 1, sample]
            sums[sample] += partial_sum + c * inputs[row + 2, sample] + d * inputs[row + 3, sample]
    for row in range(unrolled_count, len(inputs)):
        weight = parameters[offset + row]
        for sample in range(len(sums)):
            sums[sample] += weight * inputs[row, sample]


@allocating_kernel
def compute_action_values(parameters: Floats, states: Floats, values: Floats) -> None:
    """Fill values (actions, samples) for every action in states (features, samples).

    A one-hot action adds a single weight to a unit, so all actions share the state's sum.
    """
    feature_count, sample_count = states.shape
    action_count = len(values)
    input_count = feature_count + action_count
    sums = np.empty(sample_count, np.float32)
    for action in range(action_count):
        for sample in range(sample_count):
            values[action, sample] = parameters[-1]
    for offset in range(0, len(parameters) - 1, input_count + 2):
        compute_weighted_sums(parameters, offset, parameters[offset + input_count], states, sums)
        output_weight = parameters[offset + input_count + 1]
        for action in range(action_count):
            action_weight = parameters[offset + feature_count + action]
            for sample in range(sample_count):
                values[action, sample] += output_weight * tanh(sums[sample] + action_weight)


@allocating_kernel
def compute_loss_gradient(
    parameters: Floats, inputs: Floats, targets: Floats, gradient: Floats
) -> None:
    """Fill gradient (parameters,) for the loss mean((value - target)^2) / 2.

    inputs is (features + actions, samples) and targets is (samples,).
    """
    input_count, sample_count = inputs.shape
    hidden_count = len(parameters) // (input_count + 2)
    outputs = np.empty((hidden_count, sample_count), np.float32)
    derivatives = np.empty((hidden_count, sample_count), np.float32)
    sums, errors = np.empty(sample_count, np.float32), np.empty(sample_count, np.float32)
    for sample in range(sample_count):
        errors[sample] = parameters[-1] - targets[sample]
    for unit in range(hidden_count):
        offset = unit * (input_count + 2)
        compute_weighted_sums(parameters, offset, parameters[offset + input_count], inputs, sums)
        output_weight = parameters[offset + input_count + 1]
        for sample in range(sample_count):
            output = tanh(sums[sample])
            outputs[unit, sample], derivatives[unit, sample] = output, tanh_derivative(sums[sample])
            errors[sample] += output_weight * output

    sample_weight = ONE / np.float32(sample_count)
    deltas, ones = np.empty(sample_count, np.float32), np.ones(sample_count, np.float32)
    for unit in range(hidden_count):
        offset = unit * (input_count + 2)
        scale = sample_weight * parameters[offset + input_count + 1]
        for sample in range(sample_count):
            deltas[sample] = errors[sample] * derivatives[unit, sample]
        for row in range(input_count):
            gradient[offset + row] = scale * dot(deltas, inputs[row])
        gradient[offset + input_count] = scale * dot(deltas, ones)
        gradient[offset + input_count + 1] = sample_weight * dot(errors, outputs[unit])
    gradient[-1] = sample_weight * dot(errors, ones)


@kernel
def apply_adam_step(
    parameters: Floats, gradient: Floats, adam: Adam, rate: float, step: int
) -> None:
    """Take Adam's step number `step`, counted from 1 (Kingma and Ba, 2015)."""
    mean_gain, square_gain = np.float32(1 - ADAM_MEAN_DECAY), np.float32(1 - ADAM_SQUARE_DECAY)
    bias_correction = math.sqrt(1 - ADAM_SQUARE_DECAY ** float(step)) / (
        1 - ADAM_MEAN_DECAY ** float(step)
    )
    step_size, epsilon = np.float32(rate * bias_correction), np.float32(ADAM_EPSILON)
    mean, square = adam
    for index in range(len(parameters)):
        mean[index] += mean_gain * (gradient[index] - mean[index])
        square[index] += square_gain * (gradient[index] * gradient[index] - square[index])
        parameters[index] -= step_size * mean[index] / (math.sqrt(square[index]) + epsilon)


@kernel
def apply_rprop_step(parameters: Floats, gradient: Floats, rprop: Rprop) -> None:
    """Take one iRprop- step: a step grows while its gradient keeps its sign, else shrinks."""
    step, last_gradient = rprop
    for index in range(len(parameters)):
        derivative = gradient[index]
        agreement = derivative * last_gradient[index]
        if agreement > 0:
            step[index] = min(step[index] * RPROP_INCREASE, RPROP_MAX_STEP)
        elif agreement < 0:
            step[index] = max(step[index] * RPROP_DECREASE, RPROP_MIN_STEP)
            derivative = ZERO  # it overshot, so skip this update
        if derivative > 0:
            parameters[index] -= step[index]
        elif derivative < 0:
            parameters[index] += step[index]
        last_gradient[index] = derivative
