import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

import memefield
from broker.errors import BadInput, Interrupted, RunFailed
from deploy.local.single_subprocess import run_in_subprocess
from memefield import Agent, Results
from memefield.launch import play_in_process
from memefield.studies.directory import StudyDirectory
from memefield.studies.runner import run_study

SHORT_SETTINGS = {"episodes": 12, "predator.drill_episodes": 5}
STUDY = """
seeds = "0-1"
[[conditions]]
grid.base = ["conv", "etl"]
[[conditions]]
base = "etl-p"
alone = true
"""


@pytest.fixture
def run_text(tmp_path):
    def run_text(
        text=STUDY, overrides=SHORT_SETTINGS, play=play_in_process, out=tmp_path / "out", **options
    ):
        (tmp_path / "mine.toml").write_text(text)
        return run_study(tmp_path / "mine.toml", overrides, out, jobs=1, play=play, **options)

    return run_text


def read_fingerprints(directory):
    return {
        (lane["label"], lane["seed"]): lane["fingerprint"]
        for lane in directory.read_summary()["lanes"]
    }


def test_study_lanes_match_separate_runs(run_text, play):
    fractions = []
    study = run_text(on_progress=lambda fraction, _: fractions.append(fraction))
    expected = {}
    for name in ("conv", "etl", "etl-p"):
        expected |= read_fingerprints(play(name, SHORT_SETTINGS | {"seeds": "0-1"}, log="none"))
    assert list(read_fingerprints(study).items()) == list(expected.items())
    assert [len(directory.read_summary()["lanes"]) for directory in study.list_finished_runs()] == [
        4,
        2,
    ]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("error_type", "expected_type", "status"),
    [(KeyboardInterrupt, Interrupted, "interrupted"), (RunFailed, RunFailed, "failed")],
)
def test_second_invocation_plays_only_unfinished_runs(
    run_text, tmp_path, error_type, expected_type, status
):
    played_names = []

    def fail_second_run(run_directory, *arguments):
        played_names.append(run_directory.path.name)
        if len(played_names) == 2:
            raise error_type
        play_in_process(run_directory, *arguments)

    with pytest.raises(expected_type, match="repeat the same command"):
        run_text(play=fail_second_run)
    summary = StudyDirectory(tmp_path / "out").read_summary()
    assert (summary["status"], len(summary["lanes"])) == (status, 4)
    assert len(read_fingerprints(run_text(play=fail_second_run))) == 6
    assert run_text(play=fail_second_run).read_summary()["status"] == "complete"
    assert played_names == ["001", "002", "002"]


def test_study_fails_if_a_finished_run_is_moved_and_then_recreates_it(run_text, tmp_path):
    def play_and_move_first_run(run_directory, *arguments):
        play_in_process(run_directory, *arguments)
        if run_directory.path.name == "002":
            run_directory.path.with_name("001").rename(tmp_path / "moved")

    with pytest.raises(RunFailed, match=r"001 \(conv, etl\) was moved"):
        run_text(play=play_and_move_first_run)
    study = StudyDirectory(tmp_path / "out")
    assert study.read_summary()["status"] == "failed"
    study.summary_path.write_bytes(b"")
    assert len(read_fingerprints(run_text())) == 6
    shutil.rmtree(study.get_run_directory(0).path)
    with pytest.raises(BadInput, match="is missing runs/001"):
        _ = Results(study.path).episodes


def test_changed_settings_are_rejected_with_the_difference(run_text):
    before = read_fingerprints(run_text())
    with pytest.raises(BadInput, match=r"episodes was 12, now 13 \(conv and 2 more\)"):
        run_text(overrides=SHORT_SETTINGS | {"episodes": 13})
    with pytest.raises(BadInput, match=r"(?s)etl has been removed.*cautious is new"):
        run_text(STUDY.replace('"etl"', '"cautious"'))
    assert read_fingerprints(run_text(STUDY + 'group = "New heading"', play=None)) == before


def test_foreign_locked_or_damaged_directory_is_rejected(run_text, tmp_path):
    with pytest.raises(BadInput, match="is not a study"):
        run_text(out=tmp_path)
    with StudyDirectory(tmp_path / "out").lock(), pytest.raises(BadInput, match="another study"):
        run_text()
    (tmp_path / "out" / "study.json").write_text('{"format": 1}')
    with pytest.raises(BadInput, match=r"study\.json is damaged"):
        run_text()


def test_conditions_chained_by_minds_from_score_like_one_curriculum(run_text):
    study = run_text(
        """
        seeds = "0-1"
        [[conditions]]
        base = "attack-e1"
        [[conditions]]
        base = "attack-e3"
        minds_from = "attack-e1"
        minds.use = "mentor"
        [[conditions]]
        label = "chained"
        base = "attack-e7"
        minds_from = "attack-e3"
        minds.use = "mentor"
        [[conditions]]
        label = "whole"
        base = "attack-e7"
        """,
        {"batches": 10},
    )
    lanes = study.read_summary()["lanes"]
    chained, whole = (
        [
            (lane["success_rate"], lane["early_success_rate"])
            for lane in lanes
            if lane["label"] == label
        ]
        for label in ("chained", "whole")
    )
    assert chained == whole
    assert chained[0] != chained[1]


def test_custom_agents_play_only_in_conditions_that_opt_in(run_text, tmp_path):
    text = 'seeds = 0\n[[conditions]]\nbase = "conv"\n[[conditions]]\nlabel = "mine"\nagents = true'
    agent = tmp_path / "mine.py"
    agent.write_text(
        "import memefield\n"
        "class First(memefield.Agent):\n"
        "    def act(self, view): return view.legal[0]\n"
    )
    with pytest.raises(BadInput, match="mine has agents = true; give --agent"):
        run_text(text)
    specs = [f"navigator-1={agent}:First"]
    study = run_text(text, agents=specs)
    summary = study.read_summary()
    runs = {lane["label"]: lane["run"] for lane in summary["lanes"]}
    custom = [(actor["run"], actor["name"]) for actor in summary["actors"] if actor["custom"]]
    assert custom == [(runs["mine"], "navigator-1")]
    assert runs["mine"] != runs["conv"]
    assert "mine.py" not in study.manifest_path.read_text()

    agent.write_text(agent.read_text().replace("[0]", "[-1]"))
    with pytest.raises(BadInput, match=r"agent\.navigator-1 was First"):
        run_text(text, agents=specs)


def test_sigint_leaves_no_process_and_the_command_then_finishes_without_dask(tmp_path, play):
    settings = {"episodes": 800, "world.navigators": 1, "world.predators": 0}
    (tmp_path / "mine.toml").write_text('seeds = 3\n[[conditions]]\nbase = "conv"')
    no_dask = "import sys; sys.modules['distributed'] = sys.modules['dask'] = None"
    command = [sys.executable, "-c", f"{no_dask}; from memefield.cli import main; main()"]
    command += ["study", "mine.toml", *(f"--set={key}={value}" for key, value in settings.items())]
    options = {
        "cwd": tmp_path,
        "text": True,
        "env": os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    }
    study = StudyDirectory(tmp_path / "studies" / "mine")

    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as first_process:
        while study.get_run_directory(0).read_status().get("tick", -1) <= 0:
            assert first_process.poll() is None
            time.sleep(0.01)
        children = psutil.Process(first_process.pid).children(recursive=True)
        actor = next(child for child in children if "navigator-0" in child.cmdline())
        actor.suspend()  # so that the run cannot end before the signal arrives
        first_process.send_signal(signal.SIGINT)
        time.sleep(1)
        actor.resume()
        stderr = first_process.communicate()[1]
    assert first_process.returncode == 130
    assert stderr.endswith("0 of 1 runs finished; repeat the same command to continue\n")
    assert not any(child.is_running() for child in children)
    assert study.get_run_directory(0).checkpoint.exists()

    second_process = subprocess.run(command, capture_output=True, check=True, **options)
    assert "studies/mine/report/index.html" in second_process.stdout
    assert read_fingerprints(study) == read_fingerprints(
        play("conv", settings | {"seeds": 3}, log="none")
    )


def test_failure_with_resume_options_includes_the_resume_command(run_text):
    def raise_timeout(run_directory, *_):
        raise RunFailed("too slow", run_directory.path, ["--set", "clock.patience_seconds=600"])

    with pytest.raises(RunFailed, match=r"resume \S+001 --set \S+=600, then repeat the same"):
        run_text(play=raise_timeout)


class TargetSeekingAgent(Agent):
    def advise(self, view):
        return min(view.legal, key=lambda action: abs((view.bearing - action + 6) % 8 - 4))

    act = advise


@pytest.mark.parametrize(
    "agents", [{"navigator": TargetSeekingAgent}, {}], ids=["custom", "built-in"]
)
def test_teacher_from_another_condition_uses_the_class_that_trained_it(run_text, tmp_path, agents):
    teacher_settings = {"minds.use": "teacher", "transfer.method": "early"}
    text = f"""
        seeds = 0
        [[conditions]]
        base = "classic-conv"
        agents = {str(bool(agents)).lower()}
        [[conditions]]
        base = "classic-conv"
        label = "taught"
        minds_from = "classic-conv"
        minds.use = "teacher"
        transfer.method = "early"
    """
    short_settings = {"episodes": 6, "world.navigators": 1}
    study = run_text(text, short_settings, agents=agents)
    custom = [actor["name"] for actor in study.read_summary()["actors"] if actor["custom"]]
    assert custom == ["navigator-0", "mentor-0"] * bool(agents)
    separate_run = memefield.run(
        "classic-conv",
        settings=short_settings
        | teacher_settings
        | {"minds.load": study.get_run_directory(0).path},
        code={"TargetSeekingAgent": TargetSeekingAgent} if agents else None,
        out=tmp_path / "by-itself",
        in_process=True,
    )
    assert separate_run.summary["lanes"][0]["advice_used"] > 0
    assert read_fingerprints(study)["taught", 0] == separate_run.summary["lanes"][0]["fingerprint"]


def test_run_in_one_child_process_is_interruptible_and_gives_the_same_lanes(run_text, tmp_path):
    text, settings = '[[conditions]]\nbase = "classic-conv"', {"episodes": 300, "seeds": "0"}

    def interrupt_after_first_tick(run_directory, code, _):
        def on_status(status):
            if status.get("tick", -1) >= 0:
                raise KeyboardInterrupt

        run_in_subprocess(run_directory, code, on_status)

    with pytest.raises(Interrupted):
        run_text(text, settings, interrupt_after_first_tick)
    assert not [
        child
        for child in psutil.Process().children()
        if "deploy.local.single_subprocess" in child.cmdline()
    ]
    child_study = run_text(text, settings, run_in_subprocess)
    assert read_fingerprints(child_study) == read_fingerprints(
        run_text(text, settings, out=tmp_path / "here")
    )
    assert {actor["pid"] for actor in child_study.read_summary()["actors"]} != {os.getpid()}


def test_study_shorter_than_its_evaluation_interval_evaluates_at_the_end(run_text):
    study = run_text('[[conditions]]\nbase = "conv"\nevaluation = { every = 250, episodes = 1 }')
    assert study.read_manifest()["conditions"]["conv"]["settings"]["evaluation"]["every"] == 12
    assert all(lane["evaluation_area"] is not None for lane in study.read_summary()["lanes"])


def test_changed_built_in_study_continues_with_its_stored_conditions(tmp_path):
    (tmp_path / "foresight.toml").write_text(STUDY)
    play_study = partial(run_study, out=tmp_path / "out", jobs=1, play=play_in_process)
    before = read_fingerprints(play_study(tmp_path / "foresight.toml", SHORT_SETTINGS))
    shutil.rmtree(tmp_path / "out/runs/001")
    assert read_fingerprints(play_study("foresight", SHORT_SETTINGS)) == before
    with pytest.raises(BadInput, match="was started with other settings"):
        play_study("foresight", SHORT_SETTINGS | {"episodes": 5})


def test_study_of_a_built_in_game_and_an_outside_world_has_one_episode_table(run_text):
    text = """
        seeds = 0
        [[conditions]]
        base = "classic-conv"
        [[conditions]]
        base = "lake"
        world.env = "FrozenLake-v1"
        evaluation.every = 0
    """
    episodes = Results(run_text(text, {"episodes": 2}).path).episodes
    assert episodes.n_unique(["label", "episode"]) == 4
