"""The hash table against a dict."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from agents.core.state_table import UNSEEN, StateTable


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.booleans()), max_size=200))
def test_each_lane_and_state_has_one_entry_until_the_lane_is_cleared(calls):
    table, oracle = StateTable(3, count="i8"), {}
    for lane, state, clears in calls:
        rows = np.array([(lane, [state])], [("lane", "i4"), ("state", "f4", (1,))])
        assert (table.find(rows)[0] != UNSEEN) == ((lane, state) in oracle)
        entry = table.enter(rows)[0]
        table.records["count"][entry] += 1
        oracle[lane, state] = oracle.get((lane, state), 0) + 1
        assert table.records["count"][entry] == oracle[lane, state]
        if clears and state == 0:
            table.clear_lane(lane)
            oracle = {key: count for key, count in oracle.items() if key[0] != lane}
    assert table.count_states() == [sum(key[0] == lane for key in oracle) for lane in range(3)]
