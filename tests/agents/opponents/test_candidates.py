"""A navigator gets the opponent model that its settings name, or the run is refused."""

import pytest

import memefield
from agents.actor import Actor
from agents.runtime.factory import make_actor_factory
from broker.errors import BadInput, RunFailed

SHORT = {"episodes": 2, "predator.drill_episodes": 20, "predator.demonstrations": 50}


class FirstAction(memefield.Agent):
    def act(self, view):
        return view.legal[0]


class Silent(Actor):
    """Sends nothing before play, as an actor written from the protocol page may."""

    def __init__(self, config):
        pass

    def handle(self, cue, tick, messages):
        return []


class Trained(memefield.OpponentModel):
    def train(self, views, actions):
        pass

    def predict(self, view):
        return view.legal[0]


@pytest.mark.parametrize(
    ("settings", "agents", "missing"),
    [
        ({}, {"predator-0": Silent}, "predator-0 sent it no `model`"),
        ({"prediction.candidates": [0.5]}, {"predator-0": Silent}, "no `demonstrations`"),
        (
            {"prediction.candidates": [0.5], "world.navigators": 1, "transfer.method": "none"},
            {"predator-0": Silent, "navigator-0": make_actor_factory(Trained)},
            "predator-0 sent it no `demonstrations`",
        ),
        (
            {"prediction": {"candidates": [0.1, 0.5], "select": "ms-c"}},
            {"navigator-0": make_actor_factory(FirstAction)},
            "navigator-0 sent it no `share`",
        ),
    ],
)
def test_run_fails_if_a_model_cannot_be_built(play, settings, agents, missing):
    with pytest.raises(RunFailed, match=missing):
        play("etl-p", SHORT | {"world.predators": 1} | settings, agents=agents)


def test_true_model_is_refused_beside_another_predator(tmp_path):
    with pytest.raises(BadInput, match="not true of predator-1"):
        memefield.run("etl-p", agents={"predator-1": FirstAction}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
