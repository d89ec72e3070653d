import random
import threading
from collections import defaultdict, deque

import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.runtime.factory import make_actor_factory
from broker.errors import BadInput, RunFailed
from memefield import Agent, BatchAgent
from memefield.conformance import run_conformance_checks
from world.scenarios.loading import load_plan

SHORT_SETTINGS = {"episodes": 6, "world.predators": 0}
VISITS = {}


class ValueTable:
    def __init__(self):
        self.values = defaultdict(lambda: np.zeros(5))


class StatefulAgent(Agent):
    """Has state of many types, all of which affects its actions."""

    def __init__(self):
        self.table, self.replay = ValueTable(), deque(maxlen=9)
        self.policy = self.explore

    def explore(self, view):
        return self.rng.choice(view.legal)

    def exploit(self, view):
        return max(view.legal, key=self.table.values[view.bearing].__getitem__)

    def act(self, view):
        return self.policy(view)

    def learn(self, view, action, reward, after):
        self.replay.append((view, action))
        past_view, past_action = self.replay[self.rng.integers(len(self.replay))]
        self.table.values[past_view.bearing][past_action] += past_view.state[0]
        self.policy = self.exploit if self.policy == self.explore else self.explore


class UnserializableAgent(StatefulAgent):
    def __init__(self):
        super().__init__()
        self.table.lock = threading.Lock()


class CustomSaveAgent(Agent):
    def __init__(self):
        self.lock, self.steps = threading.Lock(), 0

    def act(self, view):
        self.steps += self.rng.integers(3)
        return view.legal[self.steps % len(view.legal)]

    def save(self):
        return self.steps

    def load(self, state):
        self.steps = state


class IncompleteLoadAgent(CustomSaveAgent):
    def load(self, state):
        pass


class UnseededAgent(Agent):
    def act(self, view):
        return random.choice(view.legal)


class SharedRngAgent(BatchAgent):
    def act(self, views):
        return (self.rngs[0].random(views.legal.shape) + views.legal).argmax(axis=1)


class GlobalStateAgent(Agent):
    def act(self, view):
        VISITS[view.x] = VISITS.get(view.x, 0) + 1
        return view.legal[0]


class ClassStateAgent(Agent):
    steps = 0

    def act(self, view):
        ClassStateAgent.steps += 1
        return view.legal[0]


class ClosureStateAgent(Agent):
    def __init__(self):
        steps = 0

        def count():
            nonlocal steps
            steps += 1

        self.count = count

    def act(self, view):
        self.count()
        return view.legal[0]


class IllegalAdviceAgent(StatefulAgent):
    def advise(self, view):
        return 9


@pytest.mark.parametrize("cls", [StatefulAgent, CustomSaveAgent])
def test_correct_agent_passes_every_check(cls):
    assert [line[:3] for line in run_conformance_checks(cls, overrides=SHORT_SETTINGS)] == [
        "ok:"
    ] * 4


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (UnseededAgent, "differently twice; draw only from self.rng"),
        (SharedRngAgent, r"beside seed 0 than alone; draw only from self.rngs\[lane\]"),
        (UnserializableAgent, r"self.table.lock holds a lock, .* save\(self\) and load"),
        (IncompleteLoadAgent, r"self.steps had changed .*; have save\(\) and load\(\) cover"),
        (GlobalStateAgent, "the global VISITS of .* has changed"),
        (ClassStateAgent, "ClassStateAgent.steps has changed"),
        (ClosureStateAgent, "the variable steps of .*count has changed"),
        (IllegalAdviceAgent, "advise returned 9"),
    ],
)
def test_faulty_agent_raises_with_a_remedy(cls, message):
    with pytest.raises(RunFailed, match=message):
        list(run_conformance_checks(cls, overrides=SHORT_SETTINGS))


def test_misspelled_hook_is_rejected_with_a_suggestion():
    cls = type("Mine", (CustomSaveAgent,), {"lean": lambda self: None})
    with pytest.raises(BadInput, match=r"Mine\.lean would never be used; write learn if"):
        next(run_conformance_checks(cls))


def test_restore_fails_for_another_class_and_after_a_global_rng_draw():
    config = ActorConfig.from_welcome(load_plan("conv").build_welcome("navigator-0"))
    actor = make_actor_factory(StatefulAgent)(config)
    with pytest.raises(RunFailed, match="was played by StatefulAgent"):
        make_actor_factory(CustomSaveAgent)(config).restore(actor.snapshot())
    np.random.random()
    with pytest.raises(RunFailed, match="numpy's global generator has changed"):
        make_actor_factory(StatefulAgent)(config).restore(actor.snapshot())
