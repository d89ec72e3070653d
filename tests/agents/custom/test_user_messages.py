from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.custom.user_messages import decode_values, encode_messages, encode_value

SEATS = ("navigator-0", "navigator-1")
SENDER = SimpleNamespace(seat=SEATS[0], seats=SEATS)
values = st.recursive(
    st.none() | st.integers(-(2**63), 2**63) | st.text() | st.binary(),
    lambda inner: st.tuples(inner, inner) | st.dictionaries(st.tuples(st.booleans()), inner),
    max_leaves=8,
)


def encode_all(sent):
    encoded = [encode_value(SENDER, lane, SEATS[1], "tip", value) for lane, value in sent]
    return encode_messages(SEATS[0], encoded, ())


@given(st.lists(st.tuples(st.sampled_from([0, 1, 300]), values)))
def test_each_lane_receives_its_values_in_order(sent):
    received = [pair for message in encode_all(sent) for pair in decode_values(message)]
    assert sorted(received, key=lambda pair: pair[0]) == sorted(sent, key=lambda pair: pair[0])


def test_values_are_padded_to_powers_of_two():
    widths = {
        message.width for message in encode_all(enumerate("x" * length for length in range(200)))
    }
    assert widths == {3 + 2**power for power in range(9)}


def test_numpy_values_arrive_as_python_values():
    (message,) = encode_all([(0, {"q": np.array([0.5, 1]), "n": np.int64(2)})])
    assert list(decode_values(message)) == [(0, {"q": (0.5, 1.0), "n": 2})]


@pytest.mark.parametrize(
    ("to", "kind", "value", "pattern"),
    [
        ("navigator-0", "tip", 1, "name one of navigator-1"),
        ("navigator-1", "Tip", 1, "a letter first"),
        ("navigator-1", "advice", 1, "built-in kind"),
        ("navigator-1", "tip", {1}, "cannot send a set"),
        ("navigator-1", "tip", bytes(2**20), "over 1 MiB"),
    ],
    ids=range(5),
)
def test_invalid_message_is_refused_when_sent(to, kind, value, pattern):
    with pytest.raises((TypeError, ValueError), match=pattern):
        encode_value(SENDER, 0, to, kind, value)
