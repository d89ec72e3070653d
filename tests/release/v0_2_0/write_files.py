"""Write stored.tar.xz and expected.json. Run it with release 0.2.0 on the path, never a later one.

The archive has finished runs and studies, and in `checkpoints/` runs that were interrupted halfway.
expected.json has the arguments of each run, and what the release gave when it played undisturbed.
"""

import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from outcomes import get_outcome
from world.run import Run

import memefield
from broker.version import RELEASE
from world.learners import LEARNERS
from world.transfer import METHODS

HERE = Path(__file__).absolute().parent

MINEFIELD = {
    "episodes": 24,
    "world.size": 5,
    "world.mines": 1,
    "world.predators": 1,
    "predator.drill_episodes": 20,
}
PREDICTING = MINEFIELD | {"world.predators": 2, "predator.demonstrations": 100}
ATTACK = {"batches": 8, "samples": 40, "boards": 4}
LAKE = {"episodes": 40, "world.env": "FrozenLake-v1", "world.steps": 20, "evaluation.every": 0}
GRID = {"episodes": 12, "world.steps": 20, "world.args.size": 4}
EVALUATED = {"evaluation.every": 4, "evaluation.episodes": 6}
FAULTY_LINK = {"link.loss": 0.2, "link.delay": 2, "link.delay_chance": 0.5}
LEARNER_SETTINGS = {
    "falcon": {"learner.kind": "falcon"},
    "mlp": {"learner.kind": "mlp", "samples": 20},
    "table": {"learner.kind": "table", "table.initial_q": 0.5},
}
CONFIDENT = {"transfer.method": "confident", "params.questions": 2}
CONFIDENT_CODE = {"confident": "stateful.py:Confident"}
LINEAR_CODE = {"linear": "stateful.py:SavedLinear"}
SOCIAL = {"navigator-0": "social.py:Social"}


def define_run(scenario, settings, **arguments):
    return {"scenario": scenario, "seeds": "0-1", "settings": settings, **arguments}


def use_teacher(name):
    return {"minds.load": name, "minds.use": "teacher"}


def define_method_run(learner, method, has_teacher):
    """The table plays on the lake, as it seldom meets a state of the minefield twice."""
    scenario, settings, teacher = "conv", MINEFIELD | LEARNER_SETTINGS[learner], learner
    if learner == "table":
        scenario, settings, teacher = "lake", LAKE | {"table.initial_q": 0.5}, "lake"
    settings = (
        settings | {"transfer.method": method} | (use_teacher(teacher) if has_teacher else {})
    )
    return define_run(scenario, settings, log="none")


SAVING = {"minds.save": True}
FINISHED_RUNS = {
    **{
        learner: define_run("conv", MINEFIELD | settings | SAVING)
        for learner, settings in LEARNER_SETTINGS.items()
    },
    "etl-p": define_run("etl-p", PREDICTING | EVALUATED | FAULTY_LINK),
    "attack": define_run("attack-e3", ATTACK | EVALUATED | SAVING),
    "lake": define_run(
        "lake", LAKE | {"transfer.method": "adhoc-td", "table.initial_q": 0.5} | SAVING
    ),
    "grid": define_run(
        "external", GRID | CONFIDENT | EVALUATED | SAVING, world="grid.py:Grid", code=CONFIDENT_CODE
    ),
    "social": define_run("conv", MINEFIELD | SAVING, agents={"navigator": "social.py:Social"}),
    "batch": define_run(
        "conv", MINEFIELD | SAVING, agents={"navigator": "stateful.py:BearingTable"}
    ),
    "linear": define_run("etl", MINEFIELD | {"learner.kind": "linear"} | SAVING, code=LINEAR_CODE),
}

# The examples of the docs, with the settings that the docs give but shorter, and loaded minds.
SHORT = {"episodes": 20, "predator.drill_episodes": 50}
PROGRAMS = {
    "homing": define_run("etl-p", SHORT, agents={"navigator-0": "homing.py:Homing"}),
    "social": define_run("etl", SHORT | {"episodes": 60}, agents=SOCIAL),
    "polite": define_run(
        "conv", SHORT | {"clock.talk_rounds": 1}, agents={"navigator": "polite.py:Polite"}
    ),
    "batched": define_run("conv", SHORT, agents={"navigator-1": "batched.py:Homing"}),
    "parts": define_run(
        "etl",
        SHORT,
        agents={"navigator-0": "parts.py:AskNearby", "navigator-1": "parts.py:Pouncing"},
        curriculum="parts.py:fewer_mines",
    ),
    "doubt": define_run(
        "conv",
        SHORT | {"transfer.method": "doubt", "params.gap": 0.1, "transfer.budget": 500},
        code={"doubt": "doubt.py:Doubt"},
    ),
    "linear": define_run(
        "etl", SHORT | {"learner.kind": "linear"}, code={"linear": "linear.py:Linear"}
    ),
    "seasoned": define_run(
        "classic-conv",
        {"episodes": 30, "world.navigators": 3, "transfer.method": "seasoned", "params.visits": 1},
        code={"seasoned": "seasoned.py:Seasoned"},
    ),
    "taxi": define_run(
        "external",
        {"episodes": 4, "world.env": "Taxi-v4", "world.copies": 3, "transfer.method": "etl"},
    ),
    "grid": define_run("external", GRID | {"transfer.method": "etl"}, world="grid.py:Grid"),
    "corner": define_run(
        "external", GRID, world="grid.py:Grid", agents={"walker-1": "corner.py:Corner"}
    ),
    "slippery": define_run("slippery.toml", {"episodes": 20}),
    "actor": define_run(
        "etl",
        {"episodes": 20, "world.navigators": 2, "world.predators": 0},
        agents={"navigator-0": "command:python actor.py"},
    ),
    **{
        f"{name} minds to {use}": FINISHED_RUNS[name]
        | {
            "settings": FINISHED_RUNS[name]["settings"]
            | {"minds.save": False, "minds.load": name, "minds.use": use}
        }
        for name in FINISHED_RUNS
        for use in ("start", "evaluate")
        if FINISHED_RUNS[name]["settings"].get("minds.save") and name != "attack"
    },
    "attack minds as mentor": define_run(
        "attack-e7", ATTACK | {"minds.load": "attack", "minds.use": "mentor"}
    ),
    "social minds as teacher": define_run(
        "conv",
        MINEFIELD | use_teacher("social") | {"transfer.method": "early"},
        code={"Social": "social.py:Social"},
    ),
}

CHECKPOINTS = {
    **{
        f"{learner}-{name}": define_method_run(learner, name, method.needs == "a teacher")
        for learner in LEARNERS
        for name, method in METHODS.items()
    },
    **{
        f"{learner}-curriculum": define_run(
            "minefield-curriculum", MINEFIELD | settings | {"curriculum.episodes": 6}
        )
        for learner, settings in LEARNER_SETTINGS.items()
    },
    "sarsa-traces": define_run(
        "lake", LAKE | {"table.rule": "sarsa", "table.trace": 0.8, "table.initial_q": 0.5}
    ),
    "etl-p-evaluated": FINISHED_RUNS["etl-p"],
    "etl-x-ahead": define_run("etl-x-ahead", PREDICTING),
    "top-k": define_run(
        "etl-p",
        PREDICTING
        | {"prediction.candidates": ["mlp"], "prediction.sweep": 9}
        | {"prediction.select": "ms-cd", "prediction.top_k": 6},
    ),
    "reuse-stale-budget": define_run(
        "conv",
        MINEFIELD
        | use_teacher("falcon")
        | FAULTY_LINK
        | {"transfer.method": "early", "transfer.reuse": True, "transfer.budget": 70},
    ),
    "several-methods": define_run("several.toml", MINEFIELD),
    "attack-e15": define_run("attack-e15", ATTACK | EVALUATED),
    "attack-x-paced": define_run(
        "attack-x-paced", ATTACK | {"batches": 24, "curriculum.window": 2}
    ),
    "outside-mlp": define_run(
        "external",
        {"episodes": 12, "world.env": "CartPole-v1", "world.copies": 2, "samples": 30}
        | {"transfer.method": "ptl"},
    ),
    "outside-transfer": FINISHED_RUNS["grid"]
    | {"settings": FINISHED_RUNS["grid"]["settings"] | FAULTY_LINK},
    "user-learner": FINISHED_RUNS["linear"],
    "user-agent": define_run("etl", MINEFIELD | EVALUATED | {"transfer.budget": 60}, agents=SOCIAL),
    "user-batch-agent": define_run(
        "etl", MINEFIELD, agents={"navigator-1": "stateful.py:BearingTable"}
    ),
    "user-teacher": PROGRAMS["social minds as teacher"],
    "user-messages": PROGRAMS["polite"],
    "user-parts": define_run(
        "etl",
        PREDICTING | {"prediction.candidates": [0.5]},
        agents={"navigator-0": "parts.py:AskNearby", "navigator-1": "stateful.py:MostFrequent"},
    ),
    "user-actor": define_run("conv", MINEFIELD, agents={"predator": "stateful.py:Cycling"}),
}
STUDIES = {
    "study": {
        "name": "movers.toml",
        "settings": {"episodes": 10},
        "code": {"first": "movers.py:First", "last": "movers.py:Last"},
    },
    "unfinished-study": {"name": "taught.toml"},
}


@contextmanager
def interrupt_at(tick, label=None):
    """Stop after `tick`, as Ctrl-C does. With `label`, stop only the run that has it."""
    log_journal = Run._log_journal

    def log_and_stop(run, logged_tick):
        run.stopping |= logged_tick == tick and label in (None, run.plan.scenarios[0].label)
        log_journal(run, logged_tick)

    Run._log_journal = log_and_stop
    with suppress(KeyboardInterrupt):
        yield
    Run._log_journal = log_journal


def play_undisturbed(arguments):
    is_command = "command:" in str(arguments)
    results = memefield.run(**arguments, out="undisturbed", in_process=not is_command)
    outcome, tick_count = get_outcome(results), results.summary["ticks"]
    shutil.rmtree("undisturbed")
    return {"arguments": arguments, "outcome": outcome, "tick_count": tick_count}


def write_all():
    expected = {"runs": {}, "programs": {}, "checkpoints": {}, "studies": {}}
    for name, arguments in FINISHED_RUNS.items():
        results = memefield.run(**arguments, out=name, in_process=True)
        expected["runs"][name] = {"arguments": arguments, "outcome": get_outcome(results)}
    for name, arguments in PROGRAMS.items():
        expected["programs"][name] = play_undisturbed(arguments)
    for name, arguments in CHECKPOINTS.items():
        expected["checkpoints"][name] = case = play_undisturbed(arguments)
        with interrupt_at(case["tick_count"] // 2):
            memefield.run(**arguments, out=f"checkpoints/{name}", in_process=True)
    for name, arguments in STUDIES.items():
        results = memefield.study(**arguments, out=name, in_process=True)
        expected["studies"][name] = {"arguments": arguments, "outcome": get_outcome(results)}
    shutil.rmtree("unfinished-study")
    with interrupt_at(40, "student"):
        memefield.study(**STUDIES["unfinished-study"], out="unfinished-study", in_process=True)
    return expected


def format_cases(expected):
    """Return `expected` as JSON with one line for each case."""
    groups = [
        f' "{group}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(case)}' for name, case in cases.items())
        + "\n }"
        for group, cases in expected.items()
    ]
    return "{\n" + ",\n".join(groups) + "\n}\n"


if __name__ == "__main__":
    assert RELEASE == "0.2.0"
    socket.gethostname = lambda: "host"
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        shutil.copytree(HERE / "programs", directory, dirs_exist_ok=True)
        (HERE / "expected.json").write_text(format_cases(write_all()))
        with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
            for name in (*FINISHED_RUNS, *STUDIES, "checkpoints"):
                archive.add(name)
