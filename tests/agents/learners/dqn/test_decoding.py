"""Observations' bytes as the network's inputs."""

import numpy as np
import pytest

from agents.learners.dqn.decoding import count_features, encode_state, list_fields
from agents.learners.dqn.normalization import STATISTICS
from broker.errors import BadInput
from world.protocol.observation_codec import Leaf


def make_leaf(dtype, count, offset=0, low=0, high=0, is_categorical=False):
    return Leaf(offset, np.dtype(dtype), np.full(count, low), np.full(count, high), is_categorical)


def encode(leaves, data, shift=0.0):
    fields = list_fields(leaves)
    statistics = np.zeros(len(fields), STATISTICS)
    statistics["gain"], statistics["shift"] = 1, shift
    inputs = np.full(count_features(fields), np.nan, np.float32)
    encode_state(fields, statistics, np.frombuffer(bytearray(data), np.uint8), 1e20, inputs)
    return inputs.tolist()


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_integers_keep_their_values(dtype):
    limits = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    numbers = np.array([*limits, 1], dtype)
    assert encode([make_leaf(dtype, 3)], numbers.tobytes()) == numbers.astype("f4").tolist()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_floats_keep_their_values_and_become_finite(dtype):
    numbers = np.array([-1.5, 2**-20, 1000, np.nan, -np.inf], dtype)
    expected = [-1.5, 2**-20, 1000, 0, float(np.float32(-1e20))]
    assert encode([make_leaf(dtype, 5)], numbers.tobytes()) == expected


def test_shift_is_subtracted_in_double_precision():
    assert encode([make_leaf("f8", 1)], np.float64(1e12 + 0.25).tobytes(), 1e12) == [0.25]


def test_category_is_one_hot_beside_an_unaligned_float():
    leaves = [make_leaf("i1", 1, 0, -1, 2, True), make_leaf("f4", 1, 1)]
    assert encode(leaves, b"\1" + np.float32(2.5).tobytes()) == [0, 0, 1, 0, 2.5]


def test_unsupported_dtype_is_refused():
    with pytest.raises(BadInput, match="dtype >f4"):
        list_fields([make_leaf(">f4", 1)])
