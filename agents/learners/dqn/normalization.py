"""Running statistics that make learning independent of the units of observations and rewards.

The network sees each measurement as (x - mean) / deviation, and gives values in a unit that is
proportional to the size of the rewards. When either changes, the first or the last layer is
adjusted so that no action value does (Pop-Art, van Hasselt et al. 2016).
"""

import math

import numpy as np

from agents.learners.dqn.decoding import read_number
from agents.learners.dqn.network import get_layer
from broker.jit.decorators import Record, inline_kernel, kernel

# Of one field. `squares` is the sum of squared deviations. `shift` and `gain` are those in use.
STATISTICS = np.dtype(
    [(name, "<f8") for name in ("count", "mean", "squares", "low", "high", "shift", "gain")]
)
# A deviation is at least the observed range over this, so a rare event gives no huge input.
MAX_STANDARD_SCORE = 10.0
# Adam moves every weight at the same rate, so more inputs than this share this total variance.
_MAX_TOTAL_VARIANCE = 64.0
_HORIZON = 100  # steps; see `refit_value_unit`


@kernel
def record_state(fields: np.ndarray, statistics: np.ndarray, state: np.ndarray) -> None:
    """Add the finite numbers in the bytes `state` to `statistics`, by Welford's algorithm."""
    for index in range(len(fields)):
        number, record = read_number(fields[index], state), statistics[index]
        if math.isfinite(number):
            record.low = min(record.low, number) if record.count else number
            record.high = max(record.high, number) if record.count else number
            record.count += 1
            deviation = number - record.mean
            record.mean += deviation / record.count
            record.squares += deviation * (number - record.mean)


@inline_kernel
def _compute_gain(record: Record, field_count: int) -> float:
    """Return 1 / deviation, or 0 for a number that has never varied."""
    if record.low == record.high:
        return 0.0
    min_deviation = (record.high - record.low) / MAX_STANDARD_SCORE
    deviation = max(math.sqrt(record.squares / record.count), min_deviation)
    return math.sqrt(min(_MAX_TOTAL_VARIANCE / field_count, 1.0)) / deviation


@kernel
def refit_inputs(
    fields: np.ndarray,
    statistics: np.ndarray,
    widths: np.ndarray,
    parameters: np.ndarray,
    preserves_outputs: bool,
) -> None:
    """Set each `shift` and `gain` from the statistics so far."""
    weights, bias = get_layer(widths, parameters, 0)
    for index in range(len(fields)):
        field, record = fields[index], statistics[index]
        gain = _compute_gain(record, len(fields))
        if preserves_outputs and not field.category_count:
            offset = (record.mean - record.shift) * record.gain
            ratio = record.gain / gain if gain else 0.0
            for unit in range(len(bias)):
                bias[unit] += offset * weights[field.feature, unit]
                weights[field.feature, unit] *= ratio
        record.shift, record.gain = record.mean, gain


@kernel
def refit_value_unit(
    lane: Record, widths: np.ndarray, parameters: np.ndarray, preserves_outputs: bool
) -> None:
    """Set `lane.value_unit` from the rewards so far. It stays 0 until one of them is not 0.

    It is the root mean square of a sum of _HORIZON independent rewards, over sqrt(_HORIZON). So
    values span about 10 units, whether the rewards accumulate or cancel.
    """
    if not lane.reward_squares:
        return
    mean, mean_square = lane.reward_sum / lane.reward_count, lane.reward_squares / lane.reward_count
    value_unit = math.sqrt(mean_square + (_HORIZON - 1) * mean * mean)
    if preserves_outputs and lane.value_unit:
        weights, bias = get_layer(widths, parameters, len(widths) - 2)
        ratio = lane.value_unit / value_unit
        for unit in range(len(bias)):
            bias[unit] *= ratio
            for row in range(len(weights)):
                weights[row, unit] *= ratio
    lane.value_unit = value_unit
