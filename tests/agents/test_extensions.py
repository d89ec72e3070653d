"""A game, a learner and a method, each from one file of its own, as a user would add them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TOYS = Path(__file__).with_name("toys")
# It interrupts a run, resumes it, and repeats it uninterrupted, in separate processes.
SCRIPT = """
import json, os, signal, sys
import memefield
from linear import Linear

class Stopping(Linear):
    def played(self, steps):
        if os.environ.get("STOP") and self.config.index and steps["tick"].max() == 70:
            signal.raise_signal(signal.SIGINT)

toys, settings = sys.argv[1], {"learner.kind": "linear", "transfer.method": "confident"}
code = {"linear": Stopping, "confident": f"{toys}/confident.py:MoreConfident"}
os.environ["STOP"] = "1"
try:
    memefield.run("corridor", seeds="0-2", settings=settings, code=code, out="stopped")
except KeyboardInterrupt:
    del os.environ["STOP"]
stopped_at = memefield.Results("stopped").summary["ticks"]
resumed = memefield.resume("stopped", code=code)
code["linear"] = f"{toys}/linear.py:Linear"
uninterrupted = memefield.run(
    "corridor", seeds="0-2", settings=settings, code=code, out="uninterrupted"
)
verdict = memefield.verify_log("uninterrupted", code=code)
print(json.dumps({
    "stopped_at": stopped_at,
    "resumed": resumed.summary,
    "uninterrupted": uninterrupted.summary,
    "verified": [verdict.agrees, verdict.simulated],
    "fields": next(uninterrupted.messages("confidence")).rows.dtype.names,
    "report": uninterrupted.report().read_text(),
    "outcomes": (uninterrupted.path / "report/outcomes-corridor.csv").read_text(),
}))
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("toys")
    (dist_info := directory / "corridor-1.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Name: corridor\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[memefield.games]\ncorridor = corridor:SPEC\n")
    paths = os.pathsep.join(map(str, (TOYS.parents[2], TOYS, directory)))
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, TOYS],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_students_learn_and_the_teacher_declines_some_questions(output):
    lanes, messages = output["uninterrupted"]["lanes"], output["uninterrupted"]["messages"]
    assert min(lane["success_rate"] for lane in lanes) > 0.8
    declined = sum(seat["declined"] for lane in lanes for seat in lane["seats"].values())
    assert declined == messages["ask"]["rows"] - messages["advice"]["rows"] > 0
    assert messages["confidence"]["rows"] == messages["intended"]["rows"] == messages["ask"]["rows"]


def test_resumed_run_equals_an_uninterrupted_run(output):
    assert 0 < output["stopped_at"] < output["uninterrupted"]["ticks"]
    assert output["resumed"]["lanes"] == output["uninterrupted"]["lanes"]


def test_log_verifies_and_the_custom_kind_decodes_by_field(output):
    assert output["verified"] == [True, ["walker-0", "walker-1"]]
    assert output["fields"] == ["lane", "board", "gap"]


def test_report_names_the_custom_kind_and_the_failure_outcome(output):
    assert "confidence" in output["report"]
    assert "timeout" in output["outcomes"]
