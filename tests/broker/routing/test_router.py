import numpy as np
import pytest

from broker.message import KEY, SETUP_TICK, Message
from broker.protocol.kinds import Kind
from broker.routing.link import Link
from broker.routing.router import Router

PERFECT_LINK = {"loss": 0.0, "delay": 0, "delay_chance": 1.0, "budget": -1}
KINDS = {
    "ask": Kind("ask", KEY, urgent=True),
    "opponent": Kind("opponent", KEY, urgent=True),
    "advice": Kind("advice", KEY, perishable=True),
}


def make_router(lane_count=1, **link_settings):
    episodes = np.zeros(lane_count, np.int64)
    link = Link([(seed, PERFECT_LINK | link_settings) for seed in range(lane_count)], ["a", "b"])
    return Router(link, KINDS, episodes, ()), episodes


def make_message(kind, lane_count=1):
    return Message.of(kind, "a", "b", np.array([(lane, 0) for lane in range(lane_count)], KEY))


def list_statuses(router):
    return [status for status, _, _ in router.journal]


def test_loss_drops_the_expected_fraction_of_lanes_and_whole_packets():
    router, _ = make_router(1000, loss=0.3)
    for kind in ("ask", "opponent"):
        router.forward_message(make_message(kind, 1000), 5, 0, False)
    ask, opponent = router.urgent["b"]
    assert len(ask.get_row_lanes()) == pytest.approx(700, abs=45)
    assert ask.payload == opponent.payload


def test_setup_messages_are_exempt_from_loss_and_budget():
    router, _ = make_router(loss=1.0, budget=0)
    router.forward_message(make_message("demonstrations"), SETUP_TICK, 0, True)
    assert router.waiting["b"] == [make_message("demonstrations")]


def test_delayed_fitness_is_delivered_after_its_delay():
    router, _ = make_router(delay=2)
    router.forward_message(make_message("fitness"), 5, 0, False)
    assert list_statuses(router) == ["delayed"]
    for tick, expected in ((6, []), (7, []), (8, [make_message("fitness")])):
        router.open_tick(tick)
        assert router.waiting["b"] == expected


def test_late_advice_is_discarded_and_counted():
    router, _ = make_router(delay=1)
    router.forward_message(make_message("advice"), 5, 1, True)
    assert list_statuses(router) == ["late"]
    assert not router.list_pending_messages()


def test_exhausted_budget_is_renewed_in_the_next_episode():
    router, episodes = make_router(budget=2 * KEY.itemsize)
    for tick in range(3):
        router.forward_message(make_message("ask"), tick, 0, False)
    assert (len(router.urgent["b"]), list_statuses(router)) == (2, ["over_budget"])
    episodes += 1
    router.forward_message(make_message("ask"), 3, 0, False)
    assert len(router.urgent["b"]) == 3
