"""Loading user code, computing its digest, and bundling it for another host."""

import sys
from pathlib import Path

import pytest

from broker.errors import BadInput
from world.user_code.bindings import Binding, bind_code
from world.user_code.bundles import pack_code, unpack_code

LAYOUTS = {
    "a module beside it": (
        "my.py:value",
        {"my.py": "from rates import RATE as value", "rates.py": "RATE = 1"},
    ),
    "an import inside a function": (
        "my.py:value",
        {
            "my.py": "def f():\n import rates\n return rates.RATE\nvalue = f()",
            "rates.py": "RATE = 1",
        },
    ),
    "a relative import with no package": (
        "sub/my.py:value",
        {"sub/my.py": "from .rates import RATE as value", "sub/rates.py": "RATE = 1"},
    ),
    "a module by name": (
        "lab.deep.my:value",
        {
            "lab/__init__.py": "",
            "lab/deep/__init__.py": "",
            "lab/deep/my.py": "from .. import rates\nvalue = rates.RATE",
            "lab/rates.py": "RATE = 1",
        },
    ),
    "a file inside a package": (
        "src/lab/my.py:value",
        {
            "src/lab/__init__.py": "from .rates import RATE",
            "src/lab/my.py": "import lab\nfrom . import RATE as value\nassert __package__ == 'lab'",
            "src/lab/rates.py": "RATE = 1",
        },
    ),
    "a directory with no __init__.py": (
        "lab.my:value",
        {"lab/my.py": "from lab.rates import RATE as value", "lab/rates.py": "RATE = 1"},
    ),
    "a package named like one of Memefield's": (
        "agents.my:value",
        {
            "agents/__init__.py": "",
            "agents/my.py": "import agents.actor\nfrom .rates import RATE as value",
            "agents/rates.py": "RATE = 1",
        },
    ),
}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "rates")]:
        del sys.modules[name]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_editing_an_imported_file_reloads_the_code_and_changes_its_digest(layout):
    spec, files = LAYOUTS[layout]
    write_files(files)
    first_binding = Binding(spec)
    assert (first_binding.load(), first_binding.signature["object"]) == (1, "value")
    write_files({"unused.py": "RATE = 3"})
    assert Binding(spec).signature == first_binding.signature
    write_files({name: text.replace("RATE = 1", "RATE = 2") for name, text in files.items()})
    assert Binding(spec).load() == 2
    assert Binding(spec).signature != first_binding.signature


@pytest.mark.parametrize("layout", LAYOUTS)
def test_bundle_includes_imports_and_preserves_the_digest(layout, tmp_path, monkeypatch):
    spec, files = LAYOUTS[layout]
    write_files(files)
    local_code = bind_code({"mine": spec})
    bundles, signature = pack_code(local_code), local_code["mine"].signature
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").rename("out of reach")
    remote_binding = bind_code(unpack_code(bundles, tmp_path / "remote"))["mine"]
    assert (remote_binding.load(), remote_binding.signature) == (1, signature)


def test_same_module_name_resolves_separately_in_each_directory():
    for rate in (1, 2):
        write_files(
            {f"v{rate}/my.py": "from rates import RATE", f"v{rate}/rates.py": f"RATE = {rate}"}
        )
    assert [Binding(f"v{rate}/my.py:RATE").load() for rate in (1, 2, 1)] == [1, 2, 1]


def test_installed_module_is_bundled_by_name_only():
    code = bind_code(["packer=msgpack.fallback:Packer"])
    assert code["packer"].load().__module__ == "msgpack.fallback"
    assert unpack_code(pack_code(code), Path("remote")) == {"packer": "msgpack.fallback:Packer"}
    assert not Path("remote").exists()


def test_command_bundle_includes_its_file_arguments():
    write_files({"play it.sh": "echo 1"})
    local_code = bind_code(["sh=command:sh 'play it.sh' --fast"])
    remote_binding = bind_code(unpack_code(pack_code(local_code), Path("remote").absolute()))["sh"]
    signature = local_code["sh"].signature
    write_files({"play it.sh": "echo 2"})
    assert remote_binding.signature == signature != Binding(local_code["sh"].source).signature


@pytest.mark.parametrize(
    ("change", "changes_digest"),
    [
        (("return 1", "return 2"), True),
        (("RATE = 0.1", "RATE = 0.2"), True),
        (("step=1", "step=2"), True),
        (("size = 3", "size = 4"), True),
        (("[1:]", "[2:]"), True),  # a constant slice is one object in the bytecode
        (("OTHER = 0", "OTHER = 5 # a comment\n\n"), False),
    ],
)
def test_digest_of_a_notebook_class_covers_its_dependencies(change, changes_digest):
    text = (
        "OTHER = 0\nRATE = 0.1\ndef helper(): return 1\n"
        "class Base: size = 3\nclass Mine(Base):\n limit: Undefined\n"
        " def act(self, step=1): return helper()[1:] * RATE"
    )

    def compute_signature(source):
        scope = {"__name__": "__main__"}
        exec(source, scope)
        return Binding(scope["Mine"]).signature

    assert (compute_signature(text) != compute_signature(text.replace(*change))) == changes_digest


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("my.py:value", "as in --code mine=my.py:value"),
        ("a/b=my.py:value", "a name is a letter"),
        ("a=lab.none:value", "there is no module lab.none"),
        ("a=command:no-such-program", "there is no program"),
        ("a=command:sh 'open", "no closing quotation"),
        ("a=my.py:value", r"imports world.Grid, but .* rename it to my_world\.py"),
    ],
)
def test_invalid_binding_error_gives_the_cause_or_remedy(option, expected_message):
    write_files({"my.py": "from world import Grid as value", "world.py": "Grid = 1"})
    with pytest.raises(BadInput, match=expected_message):
        bind_code([option])["a"].load()
