"""A checkpoint that lacks some of a seat's state is refused, and never resumed to other results."""

import signal
import sys

import pytest

import memefield
from agents.actor import ActorConfig
from agents.checkpoint.serializer import Deserializer, Serializer
from agents.core.errors import AgentFault
from agents.runtime.factory import create_built_in_actor
from broker.errors import Interrupted
from tests.agents.user_classes import LAKE, list_fingerprints, run_lake
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock

STORE = """
counts = {}

def count(seed):
    counts[seed] = counts.get(seed, 0) + 1
    return counts[seed]
"""
AGENT = """
import memefield
{imports}

class Walker(memefield.Agent):
    def act(self, view):
        return {count} % 4
"""


@pytest.fixture
def interrupt_run(tmp_path, monkeypatch):
    """Return a function that plays 20 ticks of an agent, and returns the run directory."""

    def interrupt_run(agent):
        step = Clock.step

        def interrupt_and_step(clock):
            if clock.tick == 20:
                signal.raise_signal(signal.SIGINT)
            return step(clock)

        with monkeypatch.context() as patch:
            patch.setattr(Clock, "step", interrupt_and_step)
            with pytest.raises(Interrupted):
                run_lake(tmp_path / "run", {}, agents={"agent": agent})
        return tmp_path / "run"

    yield interrupt_run
    sys.modules.pop("count_store", None)


@pytest.mark.parametrize(
    ("imports", "count"),
    [
        ("import count_store", "count_store.count(self.seed)"),
        ("from count_store import count", "count(self.seed)"),
        ("import count_store", "count_store.counts.setdefault(len(count_store.counts), 1)"),
    ],
)
def test_state_in_another_module_is_detected(tmp_path, interrupt_run, capsys, imports, count):
    (tmp_path / "count_store.py").write_text(STORE)
    (tmp_path / "walker.py").write_text(AGENT.format(imports=imports, count=count))
    agent = f"{tmp_path}/walker.py:Walker"
    directory = interrupt_run(agent)
    assert "the global counts of count_store has changed" in capsys.readouterr().err
    with pytest.raises(memefield.RunFailed, match="the global counts of count_store has changed"):
        memefield.resume(directory, agents={"agent": agent}, in_process=True)


class Counting(memefield.Agent):
    def __init__(self):
        self.step_count = self.last_action = 0

    def act(self, view):
        self.step_count += 1
        self.last_action = 1 + self.step_count % 2
        return self.last_action

    def save(self):
        return self.step_count

    def load(self, state):
        self.step_count = state


class SavingNothing(Counting):
    def load(self, state):
        pass


def test_attribute_that_load_does_not_restore_is_detected(interrupt_run):
    directory = interrupt_run(SavingNothing)
    with pytest.raises(memefield.RunFailed, match=r"self\.step_count had changed before the check"):
        memefield.resume(directory, agents={"agent": SavingNothing})


def test_unsaved_attribute_that_is_assigned_before_it_is_read_does_no_harm(tmp_path, interrupt_run):
    resumed = memefield.resume(interrupt_run(Counting), agents={"agent": Counting})
    whole = run_lake(tmp_path / "whole", {}, agents={"agent": Counting})
    assert list_fingerprints(resumed) == list_fingerprints(whole)


@pytest.mark.parametrize(
    "change", [lambda keys: keys.pop("traces"), lambda keys: keys.update(extra=1)]
)
def test_checkpoint_with_a_missing_or_unknown_key_is_refused(change):
    config = ActorConfig.from_welcome(load_plan("lake", LAKE).build_welcome("agent-0"))
    student = create_built_in_actor(config)
    student.restore(student.snapshot())
    state = Deserializer({}).deserialize(student.snapshot())
    change(state["learner 0"])
    with pytest.raises(AgentFault, match=r"state of the actor\.learner 0 has the keys .*expected"):
        student.restore(Serializer({}).serialize(state))
