"""User code can do in a launched process what it can do in any Python program."""

import shlex
import sys
from pathlib import Path

import pytest

import memefield
from broker.errors import BadInput, RunFailed
from memefield.commands.resume import resume
from tests.deploy import harness
from world.scenarios.loading import load_plan

SHORT_SETTINGS = {"world.navigators": 1, "world.predators": 0, "episodes": 2}
AGENTS = """
import asyncio, atexit, multiprocessing, os, subprocess, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import sniffio, structlog
import memefield

if TYPE_CHECKING:
    from memefield import View

class Square(NamedTuple):
    area: int

def make_square(side):
    return Square(side * side)

async def detect_async_library():
    return sniffio.current_async_library()  # as anyio asks

class First(memefield.Agent):
    last_view: View

    def act(self, view: View) -> int:
        return view.legal[0]

class LibraryUser(First):
    def __init__(self):
        atexit.register(Path("atexit.txt").write_text, "written at exit")
        area = 0
        for start_method in (None, "spawn"):  # the default is a fork server
            with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
                area += pool.submit(make_square, 3).result().area
        try:
            input()
        except EOFError as error:
            input_error = str(error)
        loop = asyncio.run(detect_async_library())
        structlog.get_logger().warning("checked", area=area, loop=loop, input_error=input_error)

class SubprocessStarter(First):
    def act(self, view):
        Path("worker.tmp").write_text(str(subprocess.Popen(["sleep", "1000"]).pid))
        os.rename("worker.tmp", "worker")
        time.sleep(1000)

class Slow(First):
    def act(self, view):
        if view.episode == 1 and not os.path.exists("skip-sleep"):
            time.sleep(1000)
        return super().act(view)
"""
WORLD = """
import asyncio, gymnasium, sniffio

async def detect_async_library():
    return sniffio.current_async_library()

class Lake(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("FrozenLake-v1"))

    def step(self, action):
        assert asyncio.run(detect_async_library()) == "asyncio"
        return super().step(action)
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my agents.py").write_text(AGENTS)


@pytest.mark.parametrize("is_forked", [True, False])
def test_agent_can_use_asyncio_pools_input_structlog_and_atexit(is_forked, capsys, monkeypatch):
    monkeypatch.setattr(
        "deploy.processes.fork_client._IS_FORK_SAFE", is_forked and sys.platform == "linux"
    )
    agent = {"navigator": "my agents.py:LibraryUser"}
    run_directory = harness.RunDirectory(
        memefield.run("conv", settings=SHORT_SETTINGS, agents=agent).path
    )
    (event,) = harness.read_events(run_directory, "checked")
    assert (event["seat"], event["run"]) == ("navigator-0", run_directory.name)
    assert (event["area"], event["loop"]) == (18, "asyncio")
    assert "--in-process" in event["input_error"]
    assert capsys.readouterr().err.count("warning: checked area=18") == 1
    assert Path("atexit.txt").read_text() == "written at exit"


def test_world_can_use_asyncio():
    Path("lake.py").write_text(WORLD)
    settings = {"episodes": 2, "learner.kind": "table"}
    assert len(memefield.run("external", settings=settings, world="lake.py:Lake").episodes) == 2


def test_agent_subprocesses_exit_when_the_launcher_is_killed(processes):
    options = [
        *harness.format_set_options(SHORT_SETTINGS),
        "--agent=navigator=my agents.py:SubprocessStarter",
    ]
    launcher = processes.start(harness.build_python_command("memefield", "run", "conv", *options))
    harness.wait_until(Path("worker").exists, launcher)
    launcher.kill()
    harness.wait_until_exited([int(Path("worker").read_text())])


def test_round_timeout_error_suggests_longer_timeout(monkeypatch):
    monkeypatch.setattr("memefield.api.DEFAULT_MAX_RESTARTS", 0)
    settings = SHORT_SETTINGS | {"clock.patience_seconds": 1, "clock.checkpoint_seconds": 0}
    with pytest.raises(RunFailed, match="did not answer in 1 s") as failure:
        memefield.run("conv", settings=settings, agents={"navigator": "my agents.py:Slow"}, out="a")
    *_, option, assignment = shlex.split(str(failure.value).partition("memefield resume")[2])
    assert (option, assignment) == ("--set", "clock.patience_seconds=600")

    code, run_directory = ["Slow=my agents.py:Slow"], harness.RunDirectory(Path("a"))
    for invalid_assignment in ("episodes=3", "clock.patience_seconds=-1"):
        with pytest.raises(BadInput, match=invalid_assignment.partition("=")[0]):
            resume(run_directory.path, assignments=[invalid_assignment], code=code)
    Path("skip-sleep").touch()
    assert run_directory.checkpoint.exists()
    resume(run_directory.path, assignments=[assignment], code=code, in_process=True)
    assert run_directory.is_complete()
    assert load_plan(run_directory.scenario).clock.patience_seconds == 600


def test_ascii_locale_takes_non_ascii_paths_for_code_and_output(processes, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    Path("my agents.py").rename("é.py")
    command = harness.build_python_command(
        "memefield", "run", "conv", *harness.format_set_options(SHORT_SETTINGS)
    )
    harness.wait_for_exit(processes.start([*command, "--agent=navigator=é.py:First", "--out=é"]))
    assert harness.RunDirectory(Path("é")).is_complete()
