"""Runs the code blocks of the README and the manual, with fewer episodes and no installation."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from broker.message import ACT
from world.minefield import rows
from world.storage.run_directory import RunDirectory

ROOT = Path(__file__).parents[1]
EPISODE_COUNT = 12
CODE_BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# This environment is the install, and ./check is what runs this test.
SKIPPED_COMMANDS = re.compile(
    r"^(python3[.\d]* -m venv|\. .*/activate|pip install|\./check)\b.*", re.MULTILINE
)
WRAPPER_SCRIPT = f"""#!/bin/sh
case $1 in run | study) set -- "$@" --set episodes={EPISODE_COUNT} $OPTIONS ;; esac
exec {shlex.quote(sys.executable)} -P -m memefield "$@"
"""


def run_doc_page(page, directory, options="", source=ROOT):
    """Run the code blocks of `page` in `directory`, a mock checkout, and return their stdout.

    `options` are appended to each `memefield run` and `memefield study`. `source` is the
    PYTHONPATH.
    """
    for name, text in {".venv/bin/memefield": WRAPPER_SCRIPT, ".ci/install": "#!/bin/sh\n"}.items():
        (directory / name).parent.mkdir(parents=True)
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    shutil.copy(ROOT / "run", directory)
    paths = {"PATH": f"{directory}/.venv/bin:{os.environ['PATH']}", "PYTHONPATH": str(source)}
    environment, output = os.environ | paths | {"OPTIONS": options}, ""
    for language, code in CODE_BLOCK.findall((ROOT / page).read_text()):
        if file_name_match := re.match(r"# (\w+\.(py|toml))\n", code):
            (directory / file_name_match[1]).write_text(code)
            continue
        command = {
            "sh": ["bash", "-ec", SKIPPED_COMMANDS.sub("", code)],
            "python": [
                sys.executable,
                "-c",
                re.sub(r'(?<="episodes": )\d+', str(EPISODE_COUNT), code),
            ],
        }[language]
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, timeout=600
        )
        assert process.returncode == 0, f"{code}\n{process.stderr}"
        assert "Traceback" not in process.stderr, process.stderr
        output += process.stdout
    return output


def test_readme_runs(tmp_path):
    run_doc_page("README.md", tmp_path)
    assert len(RunDirectory(tmp_path / "runs/first").read_summary()["lanes"]) == 30
    assert (tmp_path / "runs/first/report/index.html").is_file()


def test_tutorial_runs_and_writes_its_figure(tmp_path):
    options = (
        "--seeds 0-1 --set world.steps=10 --set evaluation.every=6 --set evaluation.episodes=1"
    )
    assert "gain_low" in run_doc_page("docs/tutorial.md", tmp_path, options)
    assert len((tmp_path / "seasoned.py").read_text().splitlines()) <= 20
    assert (tmp_path / "studies/advice/report/sweeps.png").is_file()
    lanes = RunDirectory(tmp_path / "studies/advice").read_summary()["lanes"]
    for world in ("mines", "lake"):
        world_lanes = [lane for lane in lanes if lane["label"].startswith(f"{world} seasoned")]
        assert all(
            0 < lane["advice_used"] <= 200 for lane in world_lanes if lane["label"].endswith(" 1")
        )
        # The swept parameter takes effect.
        assert len({lane["fingerprint"] for lane in world_lanes}) > 2


def test_worlds_page_runs_from_an_installed_wheel(tmp_path):
    python, site = [sys.executable, "-m"], tmp_path / "site"
    subprocess.run(
        [*python, "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    install = ["pip", "install", "-q", "--no-index", "--no-deps", "--no-compile", "--target", site]
    subprocess.run([*python, *install, *tmp_path.glob("*.whl")], check=True)
    output = run_doc_page("docs/worlds.md", tmp_path, "--in-process", site)
    assert "ok: it resumes exactly from a checkpoint" in output
    assert "Simulated again: the world, walker-0, walker-1." in output
    environment = os.environ | {"PYTHONPATH": str(site)}
    locate_command = [sys.executable, "-P", "-c", "import world; print(world.__file__)"]
    assert str(site) in subprocess.check_output(locate_command, env=environment, text=True)


def test_agents_page_runs(tmp_path):
    assert "alarm" in run_doc_page("docs/agents.md", tmp_path, "--in-process")


def test_parts_page_runs(tmp_path):
    assert run_doc_page("docs/parts.md", tmp_path, "--in-process").count("advice") >= 2


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *rows.BETWEEN_AGENTS.items(),
        ("observe", rows.OBSERVE),
        ("observe", rows.PREDATOR_OBSERVE),
        ("nearby", rows.POSE),
        ("placement", rows.PLACEMENT),
        ("act", ACT),
    ],
    ids=lambda value: str(value.itemsize) if isinstance(value, np.dtype) else value,
)
def test_protocol_page_lists_each_row_layout(kind, dtype):
    fields = ", ".join(
        f"{name} {dtype[name].base.str[1:]}{list(dtype[name].shape) or ''}"
        for name in dtype.names[2:]
    )
    lines = (ROOT / "docs/protocol.md").read_text().splitlines()
    ending = f"| {dtype.itemsize} | `{fields}` |"
    assert any(line.startswith(f"| `{kind}` |") and line.endswith(ending) for line in lines)
