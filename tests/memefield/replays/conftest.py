import sys

import pytest

from agents.custom.base_classes import Agent
from agents.runtime.factory import make_actor_factory
from broker.message_log import writer
from memefield.cli import main

MARKUP_LABEL = "=1+1 </script><img src=x onerror=alert(1)> [red]$script\x1b[2J"


class CustomKindAgent(Agent):
    def act(self, view):
        self.send("navigator-1", "gossip", {"say": "<b>hello</b>", "seed": self.seed})
        return int(self.rng.choice(view.legal))


@pytest.fixture(scope="session")
def play_in_small_chunks(play):
    """`play` with small log chunks, so that episodes and steps span chunks as in a long log."""

    def play_in_small_chunks(*args, **kwargs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writer, "_CHUNK_BYTES", 2**14)
            return play(*args, **kwargs)

    return play_in_small_chunks


@pytest.fixture(scope="session")
def minefield(play_in_small_chunks):
    settings = {"seeds": "0-2", "episodes": 30, "predator.drill_episodes": 50}
    return play_in_small_chunks("etl-p", settings)


@pytest.fixture(scope="session")
def conv_run(play):
    """A run of another method, which shares seed 1 with `minefield`."""
    return play("conv", {"seeds": "5,1", "episodes": 30, "predator.drill_episodes": 50})


@pytest.fixture(scope="session")
def lossy(play_in_small_chunks):
    """A curriculum over a link with loss, delay and a budget."""
    link = {"loss": 0.2, "delay": 2, "delay_chance": 0.3, "budget": 400}
    curriculum = {"stages": [{"predators": 1, "size": 8, "episodes": 10}]}
    settings = {"seeds": "0-1", "episodes": 20, "link": link, "curriculum": curriculum}
    return play_in_small_chunks("etl-p", settings | {"predator.drill_episodes": 50})


@pytest.fixture(scope="session")
def attack(play_in_small_chunks):
    settings = {"seeds": "0-1", "batches": 5, "boards": 6, "samples": 60, "world.steps": 25}
    return play_in_small_chunks("attack-e15", settings)


@pytest.fixture(scope="session")
def custom(play):
    """A run with a custom agent that sends a custom kind, under a label that contains markup."""
    settings = {"seeds": "3-4", "episodes": 6, "label": MARKUP_LABEL, "predator.drill_episodes": 50}
    return play("conv", settings, agents={"navigator-0": make_actor_factory(CustomKindAgent)})


@pytest.fixture
def run(request):
    """The run fixture that `request.param` names."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def command(monkeypatch, capsys):
    """A function that runs `memefield` with its arguments, and returns (status, stdout, stderr)."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["memefield", *map(str, arguments)])
        status = 0
        try:
            main()
        except SystemExit as error:
            status = error.code
        return (status, *capsys.readouterr())

    return run_command
