"""Nothing that the user's code draws or changes in an evaluation reaches its training."""

import random
import threading

import numpy as np
import pytest

import memefield
from agents.custom.lazy_copy import LazyCopy
from memefield.conformance import compute_fingerprints
from tests.agents.user_classes import LAKE, QAgent, QLearner, list_fingerprints, run_lake
from world.scenarios.loading import load_plan
from world.user_code.bindings import bind_code

EVALUATED = {"evaluation": {"every": 4, "episodes": 3}}


class Noise:
    def __init__(self):
        self.call_count = 0


class Restless(QLearner):
    """Its values depend on its draws, and on state that each call changes."""

    def __init__(self):
        super().__init__()
        self.noises = [Noise() for _ in self.seeds]
        self.count_call = lambda lane: self.noises[lane].call_count

    def values(self, states):
        values = super().values(states)
        for row, lane in zip(values, states["lane"], strict=True):
            self.noises[lane].call_count += 1
            row[self.count_call(lane) % 4] += 0.1 * self.rngs[lane].random()
            self.log(lane, "evaluating", self.evaluating)
        return values


class DrawingGlobally(QLearner):
    def __init__(self):
        super().__init__()
        np.random.seed(0)
        random.seed(0)

    def values(self, states):
        return super().values(states) + np.random.random((len(states), 4)) * random.random()


class RestlessAgent(QAgent):
    def __init__(self):
        super().__init__()
        self.call_count, self.lock = 0, threading.Lock()  # so it cannot be saved

    def choose_teacher(self, view):
        return None

    def act(self, view):
        self.call_count += 1
        return (self.call_count + int(self.rng.integers(2))) % 4


class RestlessBatchAgent(memefield.BatchAgent):
    def __init__(self):
        self.call_counts = np.zeros(len(self.seeds), int)

    def act(self, views):
        self.call_counts[views.lane] += 1
        return (self.call_counts[views.lane] + [self.rngs[n].integers(2) for n in views.lane]) % 4


@pytest.mark.parametrize("cls", [Restless, DrawingGlobally, RestlessAgent, RestlessBatchAgent])
def test_training_is_the_same_with_and_without_evaluation(tmp_path, cls):
    is_learner = issubclass(cls, memefield.Learner)
    settings = {"learner.kind": "own"} if is_learner else {}
    code = {"code": {"own": cls}} if is_learner else {"agents": {"agent": cls}}
    seeds = "0" if cls is DrawingGlobally else "0-2"
    plain = run_lake(tmp_path / "plain", settings, seeds, **code)
    evaluated = run_lake(tmp_path / "evaluated", settings | EVALUATED, seeds, **code)
    assert list_fingerprints(evaluated) == list_fingerprints(plain)
    assert not evaluated.measures.filter(name="evaluating")["value"].sum()


class GoingDownInEvaluation(QLearner):
    """Knows the way to the goal only while it is evaluated, and counts its steps along it."""

    def __init__(self):
        super().__init__()
        self.step_counts = np.zeros(len(self.seeds), int)

    def values(self, states):
        if not self.evaluating:
            return super().values(states)
        actions = np.array([1, 1, 2, 1, 2, 2])[self.step_counts[states["lane"]] % 6]
        self.step_counts[states["lane"]] += 1
        return np.eye(4)[actions]


def test_evaluation_keeps_its_own_state_from_step_to_step(tmp_path):
    settings = {"learner.kind": "own"} | EVALUATED
    results = run_lake(tmp_path, settings, "0-2", code={"own": GoingDownInEvaluation})
    assert set(results.evaluations["success"]) == {1.0}


@pytest.mark.parametrize("cls", [Restless, GoingDownInEvaluation])
def test_checkpoint_in_an_evaluation_holds_the_state_of_both(cls, monkeypatch):
    code, evaluations = bind_code({"own": cls}), []
    plan = load_plan("lake", LAKE | EVALUATED | {"learner.kind": "own", "seeds": "0-1"}, code)
    monkeypatch.setattr(
        "world.protocol.measures.Measures.add", lambda _, *row: evaluations.append(str(row))
    )
    expected, expected_evaluations = compute_fingerprints(plan, {}, 0, code), evaluations.copy()
    evaluations.clear()
    assert compute_fingerprints(plan, {}, 7, code) == expected
    assert evaluations == expected_evaluations != []


def test_lazy_copy_copies_only_what_is_read():
    class Buffer:
        def __deepcopy__(self, memo):
            raise AssertionError("the buffer was copied")

    host, member = Noise(), Noise()
    member.buffer, member.weights = Buffer(), np.zeros(2)
    host.members, host.weights = [member], member.weights
    with LazyCopy(host, ()).activate():
        host.members[0].weights += 1
        assert host.weights.tolist() == [1, 1]
    assert (type(host), host.members, member.weights.tolist()) == (Noise, [member], [0, 0])
