"""Writes files/. Run it from there with release 0.1.0 on the path, and never with a later one.

`expected.json` holds the fingerprints with which that release finished what is left unfinished.
"""

import json
import shutil
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

from world.run import Run

import memefield
from broker.version import RELEASE

assert RELEASE == "0.1.0"
socket.gethostname = lambda: "host"

SMALL = {"episodes": 6, "world.navigators": 2, "world.predators": 1, "predator.drill_episodes": 20}
EXCHANGE = {"episodes": 12, "world.navigators": 3}
ATTACK = {"batches": 3, "samples": 20, "boards": 2}
WALKER = {"navigator-0": "walker.py:Walker"}
expected = {}


def run(scenario, out, settings, **options):
    return memefield.run(
        scenario, seeds="0-1", settings=settings, out=out, in_process=True, **options
    )


def study(name, out, **options):
    return memefield.study(name, out=out, in_process=True, **options)


@contextmanager
def interrupted(label):
    """Stop the run with this label after tick 20, as Ctrl-C does."""
    end_tick = Run._log_journal

    def end_tick_and_stop(run, tick):
        run.stopping |= tick == 20 and run.plan.scenarios[0].label == label
        end_tick(run, tick)

    Run._log_journal = end_tick_and_stop
    with suppress(KeyboardInterrupt):
        yield
    Run._log_journal = end_tick


def expect(name, results):
    expected[name] = results.lanes["fingerprint"].to_list()
    shutil.rmtree(results.path)


run("etl-p", "etl-p", SMALL | {"minds.save": True})
run("classic-ae", "classic-ae", EXCHANGE)
run("attack-e3", "attack", ATTACK | {"minds.save": True})
run("conv", "custom", SMALL, agents=WALKER)
study("pair.toml", "study", agents=WALKER)

for name, scenario, settings, agents in [
    ("unfinished", "etl-p", SMALL, None),
    ("unfinished-ae", "classic-ae", EXCHANGE, None),
    ("unfinished-custom", "conv", SMALL, WALKER),
    ("unfinished-minds", "etl-p", SMALL | {"minds.load": "etl-p"}, None),
]:
    with interrupted(scenario):
        run(scenario, name, settings, agents=agents)
    expect(name, memefield.resume(shutil.copytree(name, "copy"), agents=agents, in_process=True))
with interrupted("classic-ae"):
    study("chain.toml", "unfinished-study")
expect("unfinished-study", study("chain.toml", shutil.copytree("unfinished-study", "copy")))

for use in ("start", "evaluate"):
    minds = {"minds.use": use}
    expect(f"etl-p {use}", run("etl-p", "copy", SMALL | minds | {"minds.load": "etl-p"}))
    expect(f"attack {use}", run("attack-e2", "copy", ATTACK | minds | {"minds.load": "attack"}))
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
