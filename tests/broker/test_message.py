import pytest

from broker.errors import Malformed
from broker.message import Frame, decode_frame, encode_frame


def encode_and_decode(body):
    return decode_frame(encode_frame(Frame(0, 0, -1, "finish", (), body))).body


def test_report_may_have_any_number_of_measures():
    lanes = {f"measure {index}": (index,) for index in range(70_000)}
    assert encode_and_decode({"lanes": lanes}) == {"lanes": lanes}


def test_integer_past_64_bits_is_sent_as_a_float():
    assert encode_and_decode([2**64 - 1, 10**30]) == (2**64 - 1, 1e30)


def test_error_for_a_long_array_names_the_limit():
    assert len(encode_and_decode([0] * 2**20)) == 2**20
    with pytest.raises(Malformed, match="an array of more than 1,048,576 items"):
        encode_and_decode([0] * (2**20 + 1))
