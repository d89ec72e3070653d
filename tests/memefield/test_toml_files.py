"""Scenario, study and hosts files with other encodings, line endings and typos."""

import pytest

from broker.errors import BadInput
from deploy.remote.hosts_file import Hosts
from memefield.studies.definition import load_study
from world.scenarios.loading import load_plan, read_toml, validate_settings

# By kind: a file's text, its reader, and a typo as (correct text, wrong text, expected message).
KINDS = {
    "scenario": (
        'base = "etl-p"\nlabel = "été"\n\n[world]\nmines = 8\n',
        lambda path: load_plan(path).scenarios,
        ("mines = 8", 'mines = "8"', "world.mines = '8': should be a valid integer"),
    ),
    "study": (
        'about = """Une\nétude"""\n\n[[conditions]]\nbase = "etl"\ngrid.link.loss = [0.0, 0.5]\n',
        load_study,
        ("link.loss", "link.los", "link.los is not a setting; did you mean link.loss"),
    ),
    "hosts": (
        '[[hosts]]\nssh = "node1"\npython = "/opt/mon été/python"\nseats = ["navigator"]\n',
        lambda path: validate_settings(Hosts, read_toml(path), path),
        ("seats =", "seat =", r"hosts\[0\].seat is not a setting"),
    ),
}


@pytest.fixture
def toml_path(tmp_path):
    (tmp_path / "Mes expériences").mkdir()
    return tmp_path / "Mes expériences" / "mine.toml"


@pytest.mark.parametrize("kind", KINDS)
def test_bom_and_crlf_do_not_change_the_content(kind, tmp_path, toml_path):
    text, read, _ = KINDS[kind]
    (tmp_path / "mine.toml").write_text(text, "utf-8")
    toml_path.write_text(text, "utf-8-sig", newline="\r\n")
    assert read(toml_path) == read(tmp_path / "mine.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("kind", KINDS)
def test_other_encoding_is_rejected_with_a_remedy(kind, encoding, toml_path):
    text, read, _ = KINDS[kind]
    toml_path.write_text(text, encoding)
    with pytest.raises(BadInput, match=f"{toml_path}.*save it as UTF-8"):
        read(toml_path)


@pytest.mark.parametrize("kind", KINDS)
def test_typo_error_names_the_file_setting_and_cause(kind, toml_path):
    text, read, (correct, wrong, message) = KINDS[kind]
    toml_path.write_text(text.replace(correct, wrong), "utf-8")
    with pytest.raises(BadInput, match=f"{toml_path}.*{message}"):
        read(toml_path)
