"""Adam (Kingma and Ba 2015, Algorithm 1), with the defaults of torch.optim.Adam."""

import math

import numpy as np

from broker.jit.decorators import inline_kernel, kernel

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
# The moments of an inactive unit decay into subnormal numbers, on which some CPUs are very slow.
_MIN_MOMENT = np.float32(1e-30)


@kernel
def apply_adam(
    parameters: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float, step: int
) -> None:
    """Take step number `step`, counted from 1. moments[2, parameter] is zero before the first."""
    gain_1, gain_2 = np.float32(1 - BETA_1), np.float32(1 - BETA_2)
    step_size = np.float32(rate / (1 - _compute_power(BETA_1, step)))
    correction = np.float32(1 / math.sqrt(1 - _compute_power(BETA_2, step)))
    means, squares = moments[0], moments[1]
    for index in range(len(parameters)):
        derivative = gradient[index]
        mean = means[index] + gain_1 * (derivative - means[index])
        square = squares[index] + gain_2 * (derivative * derivative - squares[index])
        means[index] = mean if abs(mean) > _MIN_MOMENT else np.float32(0)
        squares[index] = square if square > _MIN_MOMENT else np.float32(0)
        denominator = np.sqrt(square) * correction + np.float32(EPSILON)
        parameters[index] -= step_size * mean / denominator


@inline_kernel
def _compute_power(base: float, exponent: int) -> float:
    """Exponentiation by squaring, as the rounding of `pow` depends on the C library."""
    power = 1.0
    while exponent:
        power *= base if exponent & 1 else 1.0
        base, exponent = base * base, exponent >> 1
    return power
