"""Custom agents from the command line, and an actor that uses only the protocol."""

import shlex
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import memefield
from tests.deploy import harness
from world.storage.run_directory import RunDirectory

SETTINGS = {"world.navigators": 1, "world.predators": 1, "seeds": "0-1", "episodes": 40}
SETTINGS |= {"predator.drill_episodes": 50, "clock.checkpoint_seconds": 0}
SOURCE = """
import os, signal, threading
import memefield

class Walker(memefield.Agent):
    def __init__(self):
        self.steps = 0

    def act(self, view):
        self.steps += self.rng.integers(3)
        if view.episode == 25 and os.path.exists("kill"):
            os.remove("kill")
            os.kill(os.getpid(), signal.SIGKILL)
        if view.episode == 35 and os.path.exists("bug"):
            return {}["oops"]
        return view.legal[self.steps % len(view.legal)]

class Locked(Walker):
    def __init__(self):
        self.steps, self.lock = 0, threading.Lock()

class Paused(Walker):
    def act(self, view):
        breakpoint()
        return view.legal[0]

class Student(memefield.Agent):
    def choose_teacher(self, view):
        return "navigator-0"

    def act(self, view):
        return view.advice
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """A function that starts `python -m ...` beside my.py, in a path with a space and an accent."""
    directory = tmp_path / "mes idées"
    directory.mkdir()
    (directory / "my.py").write_text(SOURCE)
    monkeypatch.chdir(directory)
    with harness.Processes() as processes:
        yield lambda *arguments, **options: processes.start(
            harness.build_python_command(*arguments), **options
        )


def test_run_resumed_after_a_kill_and_an_exception_matches_the_reference(start):
    reference = memefield.run(
        "etl", settings=SETTINGS, agents={"navigator": "my.py:Walker"}, in_process=True
    )
    for name in ("kill", "bug"):
        Path(name).touch()
    agent = "--agent=navigator=my.py:Walker"
    stderr = harness.wait_for_exit(
        start("memefield", "run", "etl", *harness.format_set_options(SETTINGS), agent, "--out=a"), 1
    )
    frames = [line for line in stderr if line.startswith("  File ")]
    assert frames == [f'  File "{reference.path.parents[1]}/my.py", line 15, in act']
    assert "Walker as navigator-0 raised KeyError: 'oops' (my.py, line 15)" in stderr[-1]
    assert any("restarting" in line for line in stderr)
    assert memefield.Results("a").summary["status"] == "failed"

    Path("bug").unlink()
    with pytest.raises(memefield.BadInput, match="give the same --agent"):
        memefield.resume("a")
    harness.wait_for_exit(start(*shlex.split(stderr[-1].partition("to carry on: ")[2])))
    harness.assert_same_results(
        RunDirectory(memefield.Results("a").path), RunDirectory(reference.path)
    )


def test_unserializable_agent_runs_but_cannot_resume(start, capsys):
    agents = {"navigator": "my.py:Locked"}
    Path("bug").touch()
    with pytest.raises(memefield.RunFailed, match="oops"):
        memefield.run("etl", settings=SETTINGS, agents=agents, out="a", in_process=True)
    assert capsys.readouterr().err.count("warning: this run could not be resumed: in Locked") == 1
    Path("bug").unlink()
    with pytest.raises(
        memefield.RunFailed, match=r"start a new run: in Locked, self\.lock holds a lock"
    ):
        memefield.resume("a", agents=agents, in_process=True)
    results = memefield.run("etl", settings=SETTINGS, agents=agents, in_process=True)
    assert results.summary["status"] == "complete"


def test_debugger_works_in_process_and_quitting_ends_the_run(start):
    options = (
        *harness.format_set_options(SETTINGS),
        "--agent=navigator=my.py:Paused",
        "--in-process",
    )
    process = start("memefield", "run", "etl", *options, stdin=PIPE)
    stdout, stderr = process.communicate(
        "p view.outcome, self.seat\nq\n", timeout=harness.TIMEOUT_SECONDS
    )
    assert "(Pdb) ('first', 'navigator-0')" in stdout
    assert (process.returncode, "Traceback" in stderr) == (1, False)
    assert "the debugger was quit" in stderr


def test_invalid_spec_exits_with_2_and_writes_nothing(start):
    (error_line,) = harness.wait_for_exit(
        start("memefield", "run", "etl", "--agent=navigator=my.py:Walkr"), 2
    )
    assert error_line.endswith("did you mean Walker?")
    assert list(Path().iterdir()) == [Path("my.py")]


class ExamplePolicyAgent(memefield.Agent):
    """The policy that the docstrings of docs/examples/actor.py describe."""

    def act(self, view):
        def compute_cost(action):
            turn = (view.bearing - action + 2) % 8
            return view.mines[action] == 1, min(turn, 8 - turn)

        return min(view.legal, key=compute_cost)


def test_example_actor_plays_and_advises_on_a_real_server(start):
    settings = SETTINGS | {"world.navigators": 2, "world.predators": 0}
    del settings["predator.drill_episodes"]
    world = start("world.server", "conv", *harness.format_set_options(settings), "--out=a")
    student = start("agents", "navigator-1", "--ticket=a/ticket.json", "--agent=my.py:Student")
    harness.wait_until(Path("a/ticket.json").exists, world)
    with harness.Processes() as processes:
        script = harness.ROOT / "docs/examples/actor.py"
        actor = processes.start([sys.executable, script, "a/ticket.json", "navigator-0"])
        for process in (actor, student, world):
            harness.wait_for_exit(process)
    expected = memefield.run("conv", settings=settings, agents={"navigator": ExamplePolicyAgent})
    actual = memefield.Results("a").lanes  # only there does a navigator ask for advice
    assert actual.drop("advice_used").equals(expected.lanes.drop("advice_used"))
    assert expected.lanes["success_rate"].min() > 0
