from itertools import product

import numpy as np

from agents.actor import ActorConfig
from agents.learners.falcon.pool import import_falcon
from agents.minefield.predator import Predator
from agents.minefield.pretraining import select_predator_action
from broker.message import ACT, SETUP_TICK, WORLD, Message
from world.minefield.rows import PREDATOR_OBSERVE, PREDATOR_STATE
from world.minefield.rules import encode_state
from world.scenarios.loading import load_plan


def test_cached_action_equals_the_greedy_action():
    """There are far more situations than cache entries, so entries are evicted."""
    plan = load_plan("conv", {"seeds": "0-1", "predator.drill_episodes": 100})
    predator = Predator(ActorConfig.from_welcome(plan.build_welcome("predator-1")))
    predator.handle("start", SETUP_TICK, [])
    networks, state = import_falcon(predator.arrays()), np.zeros(PREDATOR_STATE, np.uint8)
    situations = list(product(*[(0, 80, 240)] * 5, range(9), (0b11111, 0b00011)))
    played = set()
    for index in np.random.default_rng(0).integers(len(situations), size=6000):
        rows = np.zeros(2, PREDATOR_OBSERVE)
        *senses, legal = situations[index]
        rows["lane"], rows["senses"], rows["legal"] = (0, 1), senses, legal
        (act,) = predator.handle("observe", 0, [Message.of("observe", WORLD, "predator-1", rows)])
        encode_state(np.array(senses, np.uint8), state)
        expected = [select_predator_action(networks, lane, state, legal) for lane in (0, 1)]
        assert act.rows(ACT)["action"].tolist() == expected
        played.add(tuple(expected))
    assert any(first != second for first, second in played)
