"""Verification of a run whose agent is user code."""

AGENT_SOURCE = """
from memefield import Agent

class Mine(Agent):
    def act(self, view):
        return int(view.legal[{index}])
"""


def test_verification_simulates_the_code_that_is_passed(tmp_path, command):
    for name, index in (("played", 0), ("other", -1)):
        (tmp_path / f"{name}.py").write_text(AGENT_SOURCE.format(index=index))
    run, original, other = (
        f"{tmp_path}/{name}" for name in ("run", "played.py:Mine", "other.py:Mine")
    )
    settings = ["--set", "episodes=2", "--set", "agents.navigator-0=mine", "--in-process"]
    assert (
        command("run", "classic-conv", *settings, "--code", f"mine={original}", "--out", run)[0]
        == 0
    )
    assert "Taken from the log: navigator-0." in command("replay", run, "--verify")[1]
    status, out, _ = command("replay", run, "--verify", "--code", f"mine={original}")
    assert (status, "Simulated again: the world, navigator-0" in out) == (0, True)
    status, out, _ = command("replay", run, "--verify", "--code", f"mine={other}")
    assert (status, "navigator-0: its act" in out) == (1, True)
