"""The mechanism that a kind of message declares."""

import polars as pl
import pytest

from broker.errors import Malformed
from broker.message import KEY
from broker.protocol.kinds import Kind, decode_declaration, encode_declaration
from memefield.replays.export.mechanisms import build_mechanism_column


def declare_kind(kind):
    return decode_declaration(encode_declaration(kind, "agent-0", [0]))


def test_mechanism_is_the_declared_one_else_the_built_in_one_else_other():
    kinds = [Kind("bid", KEY, mechanism="auction"), Kind("gossip", KEY), Kind("fitness", KEY)]
    declared = {kind.name: declare_kind(kind) for kind in kinds}
    routes = {"kind": [*declared, "act"], "sender": "agent-0"}
    messages = pl.DataFrame(routes | {"receiver": ["agent-1"] * 3 + ["world"]})
    actual = messages.select(build_mechanism_column(declared)).to_series().to_list()
    assert actual == ["auction", "other", "teacher-selection", None]


@pytest.mark.parametrize("mechanism", ["Two Words", 7])
def test_invalid_mechanism_is_rejected(mechanism):
    with pytest.raises(Malformed, match="any mechanism that match"):
        declare_kind(Kind("bid", KEY, mechanism=mechanism))
