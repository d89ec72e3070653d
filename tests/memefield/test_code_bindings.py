"""A run records the user code that it ran, and no other code runs under that name."""

import shutil
import sys
from pathlib import Path

import pytest

import memefield
from agents.runtime.factory import create_built_in_actor
from memefield.launch import play_in_process
from memefield.studies.runner import run_study
from tests.deploy import harness
from tests.test_docs import run_doc_page
from world.games import get_scenario_class
from world.simulation.clock import Clock
from world.storage.run_directory import RunDirectory

SHORT_SETTINGS = {"world.navigators": 1, "world.predators": 0, "episodes": 12}
CHECKPOINT_EVERY_TICK = SHORT_SETTINGS | {"clock.checkpoint_seconds": 0}
AGENT_SOURCE = """
import os
import memefield
import moves

class Mine(memefield.Agent):
    def act(self, view):
        if view.episode == 8 and os.path.exists("bug"):
            raise KeyError("oops")
        return view.legal[moves.CHOICE]

class Last(Mine):
    def act(self, view):
        return view.legal[-1]
"""
STUDY = """
seeds = 0
settings = { episodes = 12, world.navigators = 1, world.predators = 0 }
conditions = [
    { base = "conv", label = "{agents.navigator}!", grid.agents.navigator = ["", "a"] },
    { base = "conv", label = "b", agents.navigator-0 = "b" },
]
"""
AGENT = {"navigator": "my.py:Mine"}
CODE_SPECS = {"a": "my.py:Mine", "b": "my.py:Last"}


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "my.py": AGENT_SOURCE,
        "moves.py": "CHOICE = 0",
        "study.toml": STUDY,
    }.items():
        Path(name).write_text(text)


@pytest.fixture
def start_python():
    with harness.Processes() as processes:
        yield lambda *arguments: processes.start([sys.executable, *map(str, arguments)])


def run_scenario(settings=SHORT_SETTINGS, scenario="conv", **options):
    return memefield.run(scenario, settings=settings, **{"in_process": True} | options)


def run_until_failure(settings):
    Path("bug").touch()
    with pytest.raises(memefield.RunFailed, match="oops"):
        run_scenario(settings, agents=AGENT, out="a")
    Path("bug").unlink()


def list_fingerprints(results):
    return results.lanes["fingerprint"].to_list()


def test_stored_scenario_requires_its_code_binding():
    original = run_scenario(agents=AGENT, out="a")
    assert "my.py" not in "".join(
        Path("a", name).read_text() for name in ("scenario.toml", "summary.json")
    )
    with pytest.raises(memefield.BadInput, match="add --code Mine="):
        run_scenario({}, "a/scenario.toml", out="b")
    assert not Path("b").exists()
    repeated = run_scenario({}, "a/scenario.toml", code={"Mine": "my.py:Mine"})
    assert (
        list_fingerprints(repeated)
        == list_fingerprints(original)
        != list_fingerprints(run_scenario())
    )
    assert repeated.summary["code"] == original.summary["code"] != []


def test_unused_binding_is_rejected():
    with pytest.raises(memefield.BadInput, match=r"never name; use it, as in --set agents\.ROLE=a"):
        run_scenario(code={"a": "my.py:Mine"})


def test_roles_and_world_receive_only_the_code_that_they_name(monkeypatch):
    names, received_code = {"navigator": {"rule"}, "world": {"env"}}, {}
    monkeypatch.setattr(
        get_scenario_class("minefield"), "get_code_names", lambda _, role: names.get(role, set())
    )

    def create_actor(config):
        received_code[config.seat] = config.code
        return create_built_in_actor(config)

    def create_clock(plan):
        received_code["world"] = plan.code
        return Clock(plan)

    monkeypatch.setattr("agents.runtime.session.make_actor_factory", lambda agent: create_actor)
    monkeypatch.setattr("world.runs.run.Clock", create_clock)
    settings = SHORT_SETTINGS | {"world.predators": 1, "predator.drill_episodes": 5}
    with pytest.raises(memefield.BadInput, match=r"world needs .* add --code env="):
        run_scenario(settings, code={"rule": min})
    results = run_scenario(settings, code={"rule": min, "env": "moves.py:CHOICE"})
    assert received_code == {"world": {"env": 0}, "navigator-0": {"rule": min}, "predator-0": {}}
    assert [entry["name"] for entry in results.summary["code"]] == ["env", "rule"]


def test_resume_before_the_first_checkpoint_requires_the_code():
    run_until_failure(SHORT_SETTINGS)
    assert not RunDirectory(Path("a")).checkpoint.exists()
    with pytest.raises(memefield.BadInput, match="add --code Mine="):
        memefield.resume("a")
    assert list_fingerprints(
        memefield.resume("a", agents=AGENT, in_process=True)
    ) == list_fingerprints(run_scenario(agents=AGENT))


def test_resume_with_edited_code_reports_and_records_the_change(capsys):
    run_until_failure(CHECKPOINT_EVERY_TICK)
    shutil.copytree("a", "b")
    Path("moves.py").write_text("CHOICE = -1")
    before, after = memefield.resume("a", agents=AGENT, in_process=True).summary["code"]
    assert before["digest"] != after["digest"]
    assert before["from_tick"] == -1 < after["from_tick"]
    assert "the code of Mine has changed" in capsys.readouterr().err
    restarted = memefield.resume("b", agents=AGENT, from_start=True, in_process=True)
    assert restarted.summary["code"] == [after | {"from_tick": -1}]
    assert list_fingerprints(restarted) == list_fingerprints(
        run_scenario(agents={"navigator": "my.py:Last"})
    )


def test_verify_simulates_bound_code_and_trusts_unbound_seats():
    run_scenario(agents=AGENT, out="a")
    assert memefield.verify_log("a").trusted == ["navigator-0"]
    verdict = memefield.verify_log("a", code={"Mine": "my.py:Mine"})
    assert (verdict.agrees, verdict.simulated) == (True, ["navigator-0"])
    assert memefield.verify_log("a", code={"Mine": "my.py:Last"}).difference.actor == "navigator-0"


def test_study_binds_agents_per_condition_and_rejects_an_edited_import():
    def play_study(code):
        return memefield.study("study.toml", code=code, in_process=True)

    with pytest.raises(memefield.BadInput, match=r"b: .*add --code b="):
        play_study({"a": CODE_SPECS["a"]})
    separate_runs = [
        run_scenario(),
        *(run_scenario(agents={"navigator": spec}) for spec in CODE_SPECS.values()),
    ]
    assert list_fingerprints(play_study(CODE_SPECS)) == [
        list_fingerprints(results)[0] for results in separate_runs
    ]
    assert len(set(list_fingerprints(play_study(CODE_SPECS)))) == 3
    Path("moves.py").write_text("CHOICE = -1")
    with pytest.raises(memefield.BadInput, match=r"agent\.navigator-0 was Mine \w+, now Mine"):
        play_study(CODE_SPECS)


def test_code_edit_between_runs_fails_the_study():
    def play_and_edit(*arguments):
        play_in_process(*arguments)
        Path("moves.py").write_text("CHOICE = -1")

    with pytest.raises(memefield.RunFailed, match="has changed since the study began"):
        run_study("study.toml", code=CODE_SPECS, jobs=1, play=play_and_edit)


def test_manually_started_actor_requires_its_code_and_the_run_records_it(start_python):
    options = harness.format_set_options(SHORT_SETTINGS | {"agents.navigator": "a"})
    world = start_python("-m", "world.server", "conv", *options, "--out=a")
    join = ("-m", "agents", "navigator", "--ticket=a/ticket.json")
    assert "add --code a=" in harness.wait_for_exit(start_python(*join), 2)[-1]
    harness.wait_for_exit(start_python(*join, "--code=a=my:Mine"))
    harness.wait_for_exit(world)
    expected = run_scenario(SHORT_SETTINGS | {"agents.navigator": "a"}, code={"a": "my.py:Mine"})
    assert list_fingerprints(memefield.Results("a")) == list_fingerprints(expected)
    assert memefield.Results("a").summary["code"] == expected.summary["code"]


def test_commands_work_when_user_modules_shadow_package_names(start_python):
    Path("agents").mkdir()
    for name in ("agents/__init__.py", "world.py", "broker.py", "deploy.py"):
        Path(name).write_text("class Grid: pass")
    Path("my.py").rename("agents/my.py")
    options = (
        *harness.format_set_options(SHORT_SETTINGS),
        "--agent=navigator=agents.my:Mine",
        "--out=a",
    )
    harness.wait_for_exit(start_python("-m", "memefield", "run", "conv", *options))
    assert memefield.Results("a").summary["code"][0]["name"] == "Mine"


@pytest.mark.parametrize(
    "script",
    [
        "import world, memefield",
        "import memefield; from world import Grid",
        "import memefield, world; world.Grid",
    ],
)
def test_user_module_named_world_raises_with_a_rename_hint(start_python, script):
    Path("world.py").write_text("class Grid: pass")
    assert "import my_world" in harness.wait_for_exit(start_python("-c", script), 1)[-1]


def test_code_page_runs(tmp_path):
    run_doc_page("docs/code.md", tmp_path, "--seeds 0")
    assert memefield.Results("studies/movers").lanes["label"].to_list() == ["first", "last"]


def test_check_requires_the_code_that_the_settings_name(capsys):
    options = {"seat": "navigator-0", "scenario": "conv"}
    settings = SHORT_SETTINGS | {"world.navigators": 2, "agents.navigator": "b"}
    with pytest.raises(memefield.BadInput, match=r"navigator-1 needs .* --code b="):
        memefield.check("my:Mine", settings=settings, **options)
    memefield.check("my:Mine", settings=settings, code={"b": "my.py:Last"}, **options)
    assert capsys.readouterr().out.count("ok: ") == 4


def test_misspelled_method_is_rejected_with_a_suggestion(tmp_path):
    with pytest.raises(memefield.BadInput, match=r"--code etll=.*did you mean etl\?"):
        memefield.run("conv", settings={"transfer.method": "etll"}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
