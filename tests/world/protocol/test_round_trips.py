"""Round trips by interval of ticks."""

import msgpack
import pytest

from broker.message import Frame, Message
from world.protocol.round_trips import RoundTrips

ACT_REPLY = Frame(0, 0, 0, "observe", [Message("act", "a-0", "world", 4, b"\0" * 4)])


def play_ticks(round_trips, ticks):
    """One round trip a tick, which takes 1 ms before tick 1024 and 4 ms from then on."""
    for tick in ticks:
        round_trips.record_request("a-0", "observe", 0.0)
        round_trips.record_reply("a-0", ACT_REPLY, 0.001 if tick < 1024 else 0.004)
        if tick + 1 >= round_trips.interval_stop:
            round_trips.select_interval(tick + 1)
    return round_trips


def test_intervals_double_in_length_and_keep_every_round_trip():
    round_trips = play_ticks(RoundTrips(), range(2100))
    rows = list(round_trips.iter_interval_rows(2100))
    expected = [(tick, tick + 63, 64) for tick in range(0, 2048, 64)] + [(2048, 2099, 52)]
    assert [(row["first_tick"], row["last_tick"], row["count"]) for row in rows] == expected
    assert [row["p50_ms"] for row in rows] == pytest.approx([1] * 16 + [4] * 17, rel=0.025)
    assert round_trips.summarize("a-0")["observe_act"]["count"] == 2100


@pytest.mark.parametrize("resume_tick", [0, 7, 16, 1023, 1024, 1500])
def test_resumed_rows_equal_uninterrupted_rows(resume_tick):
    state = msgpack.unpackb(msgpack.packb(play_ticks(RoundTrips(), range(resume_tick)).snapshot()))
    resumed = play_ticks(RoundTrips(state, resume_tick), range(resume_tick, 2100))
    expected = play_ticks(RoundTrips(), range(2100))
    assert list(resumed.iter_interval_rows(2100)) == list(expected.iter_interval_rows(2100))
