"""A run records the data files and minds that it read, and a study refuses changed ones."""

import hashlib
import shutil
import signal
import textwrap
from pathlib import Path

import numpy as np
import pytest

import memefield
from broker.errors import BadInput
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock

SETTINGS = {"episodes": 3, "world.navigators": 2}
STUDY = 'seeds = 0\n[[conditions]]\nbase = "classic-conv"\n'
CONTINUED = '[[conditions]]\nbase = "classic-conv"\nlabel = "next"\nminds_from = "classic-conv"'
AGENT = """
import functools, os, pathlib, tempfile, warnings
import memefield, numpy

HERE = pathlib.Path(__file__).parent
{top}

class Mine(memefield.Agent):
    def act(self, view):
        index = 0
{act}
        return view.legal[index]
"""
AGENTS = {"navigator": "code/mine.py:Mine"}


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    (tmp_path / "project/code").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    Path("study.toml").write_text(STUDY)
    Path("index.txt").write_text("0")


def write_agent(act="", top=""):
    act = textwrap.indent(textwrap.dedent(act), " " * 8)
    Path("code/mine.py").write_text(AGENT.format(top=top, act=act))


def play_study(out="study", agents=AGENTS, settings=None):
    settings = SETTINGS | (settings or {})
    return memefield.study("study.toml", settings=settings, agents=agents, out=out, in_process=True)


def play_run(agents=AGENTS, in_process=True, **options):
    options = {"settings": SETTINGS} | options
    return memefield.run("classic-conv", agents=agents, in_process=in_process, **options)


def get_data_files(results):
    return [(file["name"], file["path"], file["sha256"]) for file in results.summary["data_files"]]


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


READS = {
    "on import": ("index = INDEX", "INDEX = int(open('index.txt').read())"),
    "in each step": ("index = int(pathlib.Path('index.txt').read_text())", ""),
    "through a library": ("index = int(numpy.loadtxt('index.txt'))", ""),
    "beside the code": ("index = int((HERE.parent / 'index.txt').read_text())", ""),
    "once in a process": (
        "index = load()",
        "load = functools.cache(lambda: int(open('index.txt').read()))",
    ),
    "in a writable mode": ("index = int(open('index.txt', 'r+').read())", ""),
}


@pytest.mark.parametrize("read", READS)
def test_study_refuses_a_changed_data_file_and_a_new_study_plays_with_it(read):
    write_agent(*READS[read])
    original_lanes = play_study().lanes
    Path("index.txt").write_text("-1")
    with pytest.raises(BadInput, match=r"index\.txt has changed .* code of Mine read it in .*001"):
        play_study()
    assert not play_study("second").lanes.equals(original_lanes)
    play_study("third")  # with the module that the second has loaded
    Path("index.txt").write_text("0")
    assert play_study().lanes.equals(original_lanes)
    for out in ("second", "third"):
        with pytest.raises(BadInput, match=r"index\.txt has changed"):
            play_study(out)
    Path("index.txt").unlink()
    with pytest.raises(BadInput, match=r"index\.txt"):
        play_study()


@pytest.mark.parametrize("read", ["in each step", "beside the code"])
def test_copied_project_is_checked_against_the_copied_data(read, tmp_path, monkeypatch):
    write_agent(*READS[read])
    play_study()
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy"))
    play_study()
    Path("index.txt").write_text("-1")
    with pytest.raises(BadInput, match=r"copy/index\.txt has changed"):
        play_study()


def test_outputs_and_library_files_are_not_recorded():
    np.save("counts.npy", np.zeros(1))
    Path("state.txt").write_text("")
    write_agent(
        """
        index = int(open("index.txt").read())
        state = open("state.txt").read()
        with open("state.part", "w") as file:
            file.write(state + "x")
        os.replace("state.part", "state.txt")
        numpy.load("counts.npy", mmap_mode="r+")[0] += 1
        with tempfile.NamedTemporaryFile() as file:
            open(file.name).close()
        for path in (numpy.__file__, "/proc/self/stat", os.devnull):
            open(path).close()
        import helper
        warnings.formatwarning("", UserWarning, __file__, 1)  # reads this file's first line
        """
    )
    Path("code/helper.py").write_text("")
    assert get_data_files(play_run()) == [("Mine", "index.txt", hash_text("0"))]


def test_compare_pools_a_label_only_if_its_code_and_data_files_are_equal():
    write_agent(*READS["in each step"])
    first = play_run(seeds=0)
    assert memefield.compare(first, play_run(seeds=1))["seeds"].to_list() == [2]
    Path("index.txt").write_text("-1")
    with pytest.raises(BadInput, match=r"read different contents from index\.txt"):
        memefield.compare(first, play_run(seeds=1))
    write_agent("index = -1")
    with pytest.raises(BadInput, match="played different code as Mine"):
        memefield.compare(first, play_run(seeds=1))


def test_study_names_the_data_file_that_changed_the_spaces_of_its_world():
    Path("code/lake.py").write_text(
        "import gymnasium\n"
        "def make_lake():\n"
        "    return gymnasium.make('FrozenLake-v1', desc=open('map.txt').read().split())\n"
    )
    Path("study.toml").write_text('seeds = 0\n[[conditions]]\nbase = "external"\nepisodes = 2\n')
    options = {"world": "code/lake.py:make_lake", "out": "study", "in_process": True}
    Path("map.txt").write_text("SF FG")
    memefield.study("study.toml", **options)
    Path("map.txt").write_text("SFF FFF FFG")
    with pytest.raises(BadInput, match=r"(?s)map\.txt has changed.*found\."):
        memefield.study("study.toml", **options)


class ReadingAgent(memefield.Agent):
    def act(self, view):
        return view.legal[int(Path("index.txt").read_text())]


def test_class_passed_as_an_object_has_its_data_recorded():
    for text in ("0", "-1"):
        Path("index.txt").write_text(text)
        Path("study.toml").read_text()  # by the same source file, but not as an agent
        results = play_run({"navigator": ReadingAgent})
        assert get_data_files(results) == [("ReadingAgent", "index.txt", hash_text(text))]


def test_actor_processes_report_reads_except_of_files_that_any_actor_wrote():
    Path("shared.txt").write_text("")
    write_agent(
        """
        index = int(open("index.txt").read())
        open("shared.txt", "a" if self.seat == "navigator-0" else "r").close()
        """
    )
    assert get_data_files(play_run(in_process=False)) == [("Mine", "index.txt", hash_text("0"))]


@pytest.fixture
def interrupt_once(monkeypatch):
    ticks, step = [3], Clock.step

    def interrupt_and_step(clock):
        if clock.tick in ticks:
            ticks.clear()
            signal.raise_signal(signal.SIGINT)
        return step(clock)

    monkeypatch.setattr(Clock, "step", interrupt_and_step)


@pytest.mark.usefixtures("interrupt_once")
def test_change_before_a_resume_is_refused_in_a_study_and_recorded_in_a_run(capsys):
    write_agent(*READS["in each step"])
    with pytest.raises(KeyboardInterrupt):
        play_run(out="run")
    play_study()
    shutil.rmtree("study/runs/001")
    shutil.copytree("run", "study/runs/001")
    Path("index.txt").write_text("-1")
    with pytest.raises(BadInput, match=r"index\.txt has changed"):
        play_study()
    assert Path("study/runs/001/checkpoint.msgpack").exists()
    results = memefield.resume("run", agents=AGENTS, in_process=True)
    assert {digest for *_, digest in get_data_files(results)} == {hash_text("0"), hash_text("-1")}
    assert "index.txt changed during the run" in capsys.readouterr().err


def test_study_refuses_minds_that_were_trained_again():
    def train(seed):
        shutil.rmtree("trained", ignore_errors=True)
        play_run(None, seeds=seed, settings=SETTINGS | {"minds.save": True}, out="trained")

    train(0)
    original_lanes = play_study(agents=None, settings={"minds.load": "trained"}).lanes
    train(1)
    with pytest.raises(BadInput, match=r"trained/minds\.msgpack has changed"):
        play_study(agents=None, settings={"minds.load": "trained"})
    train(0)
    assert play_study(agents=None, settings={"minds.load": "trained"}).lanes.equals(original_lanes)


@pytest.mark.parametrize("is_absolute", [False, True], ids=["now", "as in 0.2.0"])
def test_run_of_a_moved_study_repeats_with_the_minds_beside_it(is_absolute):
    Path("study.toml").write_text(STUDY + CONTINUED)
    expected = play_study(agents=None).lanes.filter(label="next")["fingerprint"]
    Path("study").rename("moved")
    play_study(agents=None, settings={"episodes": 2})  # other minds at the old path
    scenario = Path("moved/runs/002/scenario.toml")
    assert load_plan(scenario).scenarios[0].minds.load == "../001"
    if is_absolute:
        scenario.write_text(scenario.read_text().replace("../001", f"{Path.cwd()}/study/runs/001"))
    repeated = memefield.run(scenario, in_process=True)
    assert repeated.lanes["fingerprint"].equals(expected)
    stored_load = load_plan(repeated.path / "scenario.toml").scenarios[0].minds.load
    assert stored_load == f"{Path.cwd()}/moved/runs/001"
