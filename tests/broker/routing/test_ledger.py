import msgpack
import numpy as np
import pytest

from broker.message import ACT, Message
from broker.routing.ledger import LOST, SENT, Ledger


def make_message(kind, receiver, lanes):
    return Message.of(kind, "x-0", receiver, np.array([(lane, 0, 0) for lane in lanes], ACT))


@pytest.fixture
def ledger():
    """An "ask" has 16 bytes before its rows: 1 (array), 3 * 4 (names), 1 (width) and 2 (length).

    A "tuples" has 3 more, and each row has 4.
    """
    ledger = Ledger(3)
    ledger.count_messages(
        SENT, [make_message("ask", "x-1", [0, 2]), make_message("ask", "x-2", [2])]
    )
    ledger.count_messages(
        SENT, [make_message("ask", "x-1", [2]), make_message("tuples", "x-1", [1, 1])]
    )
    ledger.count_messages(LOST, [make_message("ask", "x-1", [0])])
    return ledger


def test_totals_by_kind_count_only_sent_messages(ledger):
    assert ledger.sum_by_kind() == {
        "ask": {"count": 3, "rows": 4, "bytes": 64},
        "tuples": {"count": 1, "rows": 2, "bytes": 27},
    }


def test_totals_by_route_separate_the_receivers(ledger):
    assert ledger.sum_by_route() == [
        {"kind": "ask", "sender": "x-0", "receiver": "x-1", "count": 2, "rows": 3, "bytes": 44},
        {"kind": "ask", "sender": "x-0", "receiver": "x-2", "count": 1, "rows": 1, "bytes": 20},
        {"kind": "tuples", "sender": "x-0", "receiver": "x-1", "count": 1, "rows": 2, "bytes": 27},
    ]


def test_rows_are_counted_by_status_and_lane(ledger):
    header = "ask", "x-0", "x-1", 4
    assert ledger.accounts[SENT][header].rows.tolist() == [1, 0, 2]
    assert ledger.accounts[LOST][header].rows.tolist() == [1, 0, 0]


def test_restored_ledger_continues_counting_past_the_backlog_limit(ledger):
    restored = Ledger(3)
    restored.restore(ledger.snapshot())
    for _ in range(300):
        restored.count_messages(SENT, [make_message("ask", "x-1", [0])])
    assert restored.sum_by_kind()["ask"] == {"count": 303, "rows": 304, "bytes": 64 + 300 * 20}


@pytest.mark.parametrize("payload_size", [255, 256, 65_535, 65_536])
def test_byte_count_is_the_msgpack_size_where_the_length_prefix_grows(payload_size):
    message = Message("ask", "x-0", "x-1", payload_size, bytes(payload_size))
    ledger = Ledger(1)
    ledger.count_messages(SENT, [message])
    assert ledger.sum_by_kind() == {
        "ask": {"count": 1, "rows": 1, "bytes": len(msgpack.packb(message))}
    }
