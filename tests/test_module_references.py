"""Neither mypy nor import-linter sees a module that a string names."""

import ast
import re
from pkgutil import resolve_name

from broker.process.import_conflicts import PACKAGES, ROOT

# `world.size` is a setting, so a module of `world` counts only with a colon, or two levels down.
REFERENCE = re.compile(
    r"(agents|broker|deploy|memefield|world)(\.\w+)+:[\w.]+|(memefield|agents|world)(\.\w+){2,}"
)


def find_references():
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
                if is_string and REFERENCE.fullmatch(node.value):
                    yield node.value


def test_every_module_reference_in_a_string_resolves():
    references = {name for name in find_references() if not name.startswith("world.args.")}
    assert "agents.transfer.etl:Evolutionary" in references
    for reference in sorted(references):
        assert resolve_name(reference) is not None


def test_every_source_file_in_the_architecture_page_exists():
    paths = [path.as_posix() for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert names
    missing = [name for name in names if not any(path.endswith(f"/{name}") for path in paths)]
    assert missing == ["tests/agents/toys/corridor.py"]
