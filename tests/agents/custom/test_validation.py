from pathlib import Path

import pytest

from broker.errors import BadInput
from deploy.agent_assignment import assign_agents

SEATS = ["navigator-0", "navigator-1", "predator-0", "mentor-0"]
SOURCE = """
import memefield

class First(memefield.Agent):
    def act(self, view):
        return view.legal[0]

class Second(First): pass
class NotAnAgent: pass
class WithoutAct(memefield.Agent): pass
class InitWithArgument(First):
    def __init__(self, rate): pass
class WrongLearnArguments(First):
    def learn(self, reward): pass
class SaveWithoutLoad(First):
    def save(self): pass
class Rule(memefield.TeacherRule):
    def choose_teacher(self, view): pass
"""


@pytest.fixture
def agent_file(tmp_path, monkeypatch):
    directory = tmp_path / "mes idées=1:2"
    directory.mkdir()
    monkeypatch.chdir(directory)
    (directory / "my.py").write_text(SOURCE, "utf-8-sig", newline="\r\n")
    return directory / "my.py"


def test_seat_overrides_its_role_and_paths_become_absolute(agent_file):
    assert assign_agents([f"navigator-1={agent_file}:Second", "navigator=my.py:First"], SEATS) == {
        "navigator-0": f"{agent_file}:First",
        "navigator-1": f"{agent_file}:Second",
    }


@pytest.mark.parametrize(
    ("specs", "pattern"),
    [
        ("my.py:First", "as in --agent navigator-0=my.py:First"),
        ("navigator-7=my.py:First", "not a seat or a role"),
        ("navigator=my.py:First navigator=my.py:Second", "navigator twice"),
        ("navigator=my.py", "write FILE.py:NAME"),
        ("navigator=other.py:First", "there is no file"),
        ("navigator=my.py:Frist", "did you mean First"),
        ("navigator=my.py:memefield", "not a class"),
        ("navigator=my.py:NotAnAgent", r"class NotAnAgent\(memefield.Agent\)"),
        ("navigator=my.py:WithoutAct", r"def act\(self, view\)"),
        ("navigator=my.py:InitWithArgument", r"def __init__\(self\)"),
        ("navigator=my.py:WrongLearnArguments", r"def learn\(self, view, action, reward, after\)"),
        ("navigator=my.py:SaveWithoutLoad", "both save"),
        ("mentor=my.py:First", "def advise"),
        ("predator=my.py:Rule", "cannot be predator"),
    ],
)
def test_invalid_spec_error_gives_the_remedy(agent_file, specs, pattern):
    with pytest.raises(BadInput, match=pattern):
        assign_agents(specs.split(), SEATS)


@pytest.mark.parametrize("line", ["1 / 0", "def ("])
def test_import_error_shows_only_the_users_line(agent_file, capsys, line):
    agent_file.write_text(f"\n{line}\n")
    with pytest.raises(BadInput, match="importing"):
        assign_agents(["navigator=my.py:First"], SEATS)
    stderr = capsys.readouterr().err
    assert 'my.py", line 2' in stderr
    assert "loading.py" not in stderr


def test_file_that_starts_a_run_on_import_is_refused(agent_file):
    agent_file.write_text(f"{SOURCE}\nmemefield.run('conv', agents={{'navigator': 'my.py:First'}})")
    with pytest.raises(BadInput, match="__main__"):
        assign_agents(["navigator=my.py:First"], SEATS)
    assert not Path("runs").exists()
