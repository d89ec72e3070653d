"""What the user's Learner or Transfer gets wrong stops the run, with the class and the method."""

import numpy as np
import pytest

import memefield
from tests.agents.user_classes import QLearner, list_fingerprints, run_lake

NOTE = memefield.Kind("note", memefield.row_type(number="u1"))


class Asking(memefield.Transfer):
    kinds, revises = (NOTE,), True

    def ask(self, steps):
        return np.ones(len(steps), bool)


def run_with(directory, base, **members):
    cls = type("Faulty", (base,), members)
    key = "learner.kind" if base is QLearner else "transfer.method"
    return run_lake(directory, {key: "faulty", "world.copies": 2}, code={"faulty": cls})


def set_field(name, value):
    return lambda self, steps, answers=None: steps[name].fill(value)


def send_note(to):
    return lambda self, transitions, steps: self.send("note", self.rows("note", steps), to)


FAULTS = [
    (
        QLearner,
        "values",
        lambda self, s: None,
        r"Faulty.values returned None; expected float values of shape \(2, 4\)",
    ),
    (
        QLearner,
        "values",
        lambda self, s: np.zeros(4),
        r"Faulty.values returned float64 values of shape \(4,\)",
    ),
    (
        QLearner,
        "values",
        lambda self, s: np.full((len(s), 4), np.nan),
        r"Faulty.values returned nan at index \[0, 0\]; expected a finite",
    ),
    (
        QLearner,
        "values",
        lambda self, s: [[1], [1, 2]],
        "Faulty.values returned a list that is no array",
    ),
    (
        QLearner,
        "select_actions",
        lambda self, s: np.full(len(s), 9),
        r"Faulty.select_actions returned 9 for row 0, where only \(0, 1, 2, 3\)",
    ),
    (
        Asking,
        "ask",
        lambda self, s: np.ones(len(s)),
        "Faulty.ask returned float64 .* expected bool",
    ),
    (
        Asking,
        "answer",
        lambda self, _, q: np.full(len(q), 4),
        "Faulty.answer returned 4; expected -1 or an action from 0 to 3",
    ),
    (Asking, "answer", lambda self, _, q: None, "Faulty.answer returned None"),
    (
        Asking,
        "take",
        lambda self, s, answers: answers["action"][:, 0],
        r"(?s)Faulty.take returned .*Set steps\[.advice.\] instead",
    ),
    (
        Asking,
        "take",
        set_field("advice", 10**9),
        r"Faulty.take set steps\[.advice.\]\[0\] to 1000000000; expected -1 or",
    ),
    (Asking, "take", set_field("lane", 99), "Faulty.take changed the lane"),
    (Asking, "decide", set_field("action", 77), r"Faulty.decide set steps\[.action.\]\[0\] to 77"),
    (
        Asking,
        "take",
        lambda self, s, _: self.adopt(s, 10**6, 1.0),
        "Faulty.* adopt was given the action 1000000",
    ),
    (
        Asking,
        "take",
        lambda self, s, _: self.adopt(s, 0, np.nan),
        "adopt was given the action 0 with the value nan",
    ),
    (
        Asking,
        "take",
        lambda self, s, _: self.learner.adopt(s, np.full(len(s), -5), 1.0),
        "learner.adopt, called by Faulty, was given the action -5",
    ),
    (
        Asking,
        "share",
        lambda self, t, s: self.push("tuples", s, 300, 1.0),
        "push was given the action 300",
    ),
    (
        Asking,
        "share",
        send_note(np.ones(3, bool)),
        r"Faulty.send was given `to` as bool values of shape \(3,\).*\(2, 2\)",
    ),
    (Asking, "share", send_note(5), "Faulty.send was given `to`.* index below 2"),
    (
        Asking,
        "share",
        lambda self, t, s: self.send("note", s),
        "Faulty.send was given .*expected one of its `kinds`",
    ),
]


@pytest.mark.parametrize(("base", "name", "method", "message"), FAULTS)
def test_wrong_value_stops_the_run_with_what_was_expected(tmp_path, base, name, method, message):
    with pytest.raises(memefield.RunFailed, match=f"(?s){message.removeprefix('(?s)')}"):
        run_with(tmp_path, base, **{name: method})


@pytest.mark.parametrize(
    ("base", "name", "value", "meant"),
    [
        (Asking, "anwser", lambda self, student, questions: None, "answer"),
        (Asking, "tkae", lambda self, steps, answers: None, "take"),
        (Asking, "count_visits", True, "counts_visits"),
        (QLearner, "select_action", lambda self, steps: None, "select_actions"),
    ],
)
def test_misspelt_hook_is_refused(tmp_path, base, name, value, meant):
    with pytest.raises(
        memefield.BadInput, match=f"Faulty.{name} would never be used; write {meant}"
    ):
        run_with(tmp_path, base, **{name: value})


def test_helper_with_a_name_like_a_hook_is_accepted(tmp_path):
    def ask(self, steps):
        return self.answers(steps)

    results = run_with(tmp_path, Asking, ask=ask, answers=lambda self, steps: steps["first"].copy())
    assert results.lanes["advice_used"].min() > 0


class Failing(QLearner):
    failing_episode = 15

    def values(self, states):
        return None if states["lane"].size and self.is_failing(states) else super().values(states)

    def is_failing(self, states):
        return "episode" in states.dtype.names and states["episode"].max() == self.failing_episode


def test_fault_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("world.runs.run._CHECKPOINT_SHARE", 1e9)
    settings, code = {"learner.kind": "q", "clock.checkpoint_seconds": 0.0}, {"q": Failing}
    with pytest.raises(memefield.RunFailed, match=r"Failing\.values returned None"):
        run_lake(tmp_path / "failed", settings, code=code)
    assert (tmp_path / "failed/checkpoint.msgpack").exists()
    monkeypatch.setattr(Failing, "failing_episode", -1)
    resumed = memefield.resume(tmp_path / "failed", code=code)
    whole = run_lake(tmp_path / "whole", {"learner.kind": "q"}, code=code)
    assert list_fingerprints(resumed) == list_fingerprints(whole)


class SharingLanes(QLearner):
    def values(self, states):
        return self.q.sum(axis=0)[states["state"][:, 0].astype(int)]


class SavingTooLittle(QLearner):
    def save(self):
        return self.q[:, :1]

    def load(self, state):
        self.q[:, :1] = state


@pytest.mark.parametrize(
    ("cls", "message"),
    [(SharingLanes, "played differently beside seed 0"), (SavingTooLittle, "after a checkpoint")],
)
def test_check_finds_the_fault_of_a_learner(cls, message):
    settings = {"world.env": "FrozenLake-v1", "episodes": 30}
    with pytest.raises(memefield.RunFailed, match=message):
        memefield.check(cls, scenario="lake", settings=settings | {"evaluation.every": 0})


@pytest.mark.parametrize("cls", [QLearner, Asking])
def test_check_passes_a_sound_learner_or_transfer(cls, capsys):
    settings = {"world.env": "FrozenLake-v1", "world.copies": 2}
    memefield.check(cls, scenario="lake", settings=settings)
    assert capsys.readouterr().out.count("ok: ") == 4
