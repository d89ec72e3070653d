import numpy as np
import pytest
from scipy import stats

from broker.jit.counter_rng import derive_stream_key, draw_integer, draw_unit_float, mix_hash


def test_mix_is_splitmix64():
    # The generator's first two outputs from state 0.
    assert [mix_hash(0, counter) % 2**64 for counter in (0, 1)] == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
    ]


@pytest.mark.parametrize("seed", [0, 1])
def test_draws_are_uniform_and_purposes_independent(seed):
    key = derive_stream_key(seed, "navigator-0")
    pairs = [
        draw_integer(5, key, 0, counter) * 5 + draw_integer(5, key, 1, counter)
        for counter in range(5000)
    ]
    assert stats.chisquare(np.bincount(pairs, minlength=25)).pvalue > 0.001
    assert (
        stats.kstest(
            [draw_unit_float(key, 0, counter) for counter in range(5000)], "uniform"
        ).pvalue
        > 0.001
    )
