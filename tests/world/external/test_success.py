"""In an external environment, success is a score. No built-in learner is trained on it."""

from pathlib import Path

import pytest

import memefield
from broker.filesystem.storage import load_document
from world.user_code.importer import load_object

Line = load_object(f"{Path(__file__).with_name('worlds.py')}:Line")
SETTINGS = {"episodes": 30, "world.steps": 20, "exploration.start": 0.8, "minds.save": True}


class LineWithSuccess(Line):
    def step(self, action):
        *step_result, info = super().step(action)
        return *step_result, info | {"is_success": step_result[2]}


@pytest.mark.parametrize(
    "learner_settings",
    [
        {"learner.kind": "table"},
        {"learner.kind": "mlp", "samples": 10},
        {"learner.kind": "falcon", "falcon.td_rule": "bounded"},
    ],
    ids=lambda settings: settings["learner.kind"],
)
def test_definition_of_success_does_not_change_what_is_learned(learner_settings, tmp_path):
    def train(name, world, settings):
        settings |= SETTINGS | learner_settings
        results = memefield.run(
            "external", world=world, settings=settings, out=tmp_path / name, log="none"
        )
        (lane,) = load_document(results.path / "minds.msgpack", "minds")["lanes"]
        return results, (results.lanes["fingerprint"].item(), lane["seats"])

    _, expected = train("undefined", Line, {})
    for results, learned in (
        train("by-reward", Line, {"world.success_reward": 1.0}),
        train("by-info", LineWithSuccess, {}),
    ):
        assert results.episodes["success"].sum() > 0
        assert learned == expected
