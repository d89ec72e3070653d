"""The files of release 0.1.0 still open, verify and resume. write_files.py wrote them."""

import json
import shutil
from pathlib import Path

import pytest

import memefield
from world.user_code.importer import load_object

FILES = Path(__file__).parent / "v0_1_0/files"
EXPECTED = json.loads((FILES / "expected.json").read_text())
WALKER = {"navigator-0": "walker.py:Walker"}
SETTINGS = {
    "etl-p": {
        "episodes": 6,
        "world.navigators": 2,
        "world.predators": 1,
        "predator.drill_episodes": 20,
    },
    "attack": {"batches": 3, "samples": 20, "boards": 2},
}


@pytest.fixture(autouse=True)
def in_copy_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))


def list_fingerprints(results):
    return results.lanes["fingerprint"].to_list()


@pytest.mark.parametrize("name", ["etl-p", "classic-ae", "attack", "custom"])
def test_run_opens_verifies_and_repeats(name):
    stored, agents = memefield.Results(name), WALKER if name == "custom" else None
    assert stored.summary["release"] == "0.1.0"
    act_count = sum(len(message.rows) for message in stored.messages("act"))
    assert act_count == stored.costs.filter(kind="act")["rows"].sum() > 0
    assert len(stored.steps()) > 0
    verdict = memefield.verify_log(name)
    assert verdict[:3] == (None, "complete", stored.summary["ticks"])
    assert verdict.trusted == list(agents or ())
    repeated = memefield.run(f"{name}/scenario.toml", agents=agents, in_process=True)
    assert list_fingerprints(repeated) == list_fingerprints(stored)
    assert repeated.episodes.select(stored.episodes.columns).equals(stored.episodes)


@pytest.mark.parametrize("name", ["etl-p", "attack", "study"])
def test_report_is_written(name):
    stored = memefield.Results(name)
    assert stored.lanes["label"][0] in stored.report().read_text("utf-8")


@pytest.mark.parametrize("name", ["", "-ae", "-custom", "-minds"])
def test_unfinished_run_resumes_to_the_pinned_fingerprints(name, capsys):
    path, agents = f"unfinished{name}", WALKER if name == "-custom" else None
    assert memefield.verify_log(path)[:2] == (None, "interrupted")
    resumed = memefield.resume(path, agents=agents, in_process=True)
    assert list_fingerprints(resumed) == EXPECTED[path]
    assert "plays again from tick 0" in capsys.readouterr().err
    assert memefield.verify_log(path)[:2] == (None, "complete")


def test_built_in_agent_never_replaces_a_custom_one():
    with pytest.raises(memefield.BadInput, match="--agent navigator-0="):
        memefield.run("custom/scenario.toml")
    Path("unfinished-custom/checkpoint.msgpack").unlink()
    with pytest.raises(memefield.BadInput, match="--agent navigator-0="):
        memefield.resume("unfinished-custom")


@pytest.mark.parametrize("use", ["start", "evaluate"])
@pytest.mark.parametrize(("name", "scenario"), [("etl-p", "etl-p"), ("attack", "attack-e2")])
def test_saved_minds_give_the_pinned_fingerprints(name, scenario, use):
    settings = SETTINGS[name] | {"minds.load": name, "minds.use": use}
    results = memefield.run(scenario, seeds="0-1", settings=settings, in_process=True)
    assert list_fingerprints(results) == EXPECTED[f"{name} {use}"]


def test_finished_study_is_not_rerun_and_rejects_an_edited_agent():
    before = memefield.Results("study")
    after = memefield.study("pair.toml", agents=WALKER, out="study", in_process=True)
    assert after.lanes.equals(before.lanes)
    assert after.summary["actors"] == before.summary["actors"]
    shutil.copy(FILES / "study/study.json", "study")
    Path("walker.py").write_text(Path("walker.py").read_text().replace("(3)", "(4)"))
    with pytest.raises(memefield.BadInput, match=r"agent\.navigator-0 was Walker"):
        memefield.study("pair.toml", agents=WALKER, out="study", in_process=True)


def test_study_rejects_an_agent_object_and_keeps_its_files():
    """Format 1 hashed an object with that release's base classes, so it cannot be compared."""
    files = {path: path.read_bytes() for path in Path("study").rglob("*.*")}
    agents = {"navigator-0": load_object(WALKER["navigator-0"])}
    with pytest.raises(memefield.BadInput, match=r"was Walker c17c0dd732db, now Walker"):
        memefield.study("pair.toml", agents=agents, out="study")
    assert {path: path.read_bytes() for path in Path("study").rglob("*.*")} == files


def test_unfinished_study_gives_the_pinned_fingerprints_on_each_invocation():
    assert memefield.Results("unfinished-study").summary["status"] == "interrupted"
    for _ in range(2):
        study = memefield.study("chain.toml", out="unfinished-study", in_process=True)
        assert list_fingerprints(study) == EXPECTED["unfinished-study"]
        shutil.rmtree("unfinished-study/runs/002")
