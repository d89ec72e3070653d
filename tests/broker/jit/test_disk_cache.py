import os
import subprocess
import sys
from itertools import permutations
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import broker
from broker.errors import RunFailed
from broker.jit import disk_cache
from broker.jit.cache_key import compute_kernel_key
from broker.jit.decorators import kernel

KERNEL_SOURCE = "from broker.jit.decorators import kernel\n@kernel\ndef {}():\n    return {}\n"
IMPORT_STYLES = {
    "named": ("from user_code.callee import answer", "answer()"),
    "aliased": ("import user_code.callee as other", "other.answer()"),
    "dotted": ("import user_code.callee", "user_code.callee.NUMBER"),
    "relative": ("from .callee import NUMBER", "NUMBER"),
    "looked_up": (
        "other = __import__('importlib').import_module('user_code.callee')",
        "other.answer()",
    ),
}


def test_editing_a_callee_invalidates_its_caller_for_every_import_style(tmp_path):
    (package := tmp_path / "user_code").mkdir()
    for name, (
        import_line,
        value,
    ) in IMPORT_STYLES.items():  # the import comes last, after the kernel
        (package / f"{name}.py").write_text(KERNEL_SOURCE.format("ask", value) + import_line)
    script = "".join(
        f"import user_code.{name}; print(user_code.{name}.ask());" for name in IMPORT_STYLES
    )
    cache, root = tmp_path / "cache", Path(broker.__file__).parents[1]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(root)}
    for number in ("1", "22"):
        (package / "callee.py").write_text(
            f"NUMBER = {number}\n" + KERNEL_SOURCE.format("answer", "NUMBER")
        )
        command = [sys.executable, "-c", script]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert output.split() == [number] * len(IMPORT_STYLES)
    assert len(list(cache.rglob("user_code.aliased.*"))) == 2


@pytest.fixture
def make_kernel(tmp_path, monkeypatch):
    """A factory of identical kernels that are not yet loaded, as in a new process."""
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: tmp_path)
    return lambda: kernel(lambda rows: rows[0].value)


def test_cached_kernel_is_loaded_for_the_matching_record_layout(make_kernel):
    tables = [np.array([(1, 2)], [(a, "i8"), (b, "i8")]) for a, b in permutations(("value", "x"))]
    assert [make_kernel()(table) for table in tables] == [1, 2]
    loaded = make_kernel()
    assert [loaded(table) for table in tables] == [1, 2]
    assert not loaded.stats.cache_misses


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_a_truncated_cache_file_is_compiled_again(make_kernel, tmp_path, kept_bytes):
    table = np.array([(7,)], [("value", "i8")])
    make_kernel()(table)
    (path,) = tmp_path.iterdir()
    os.truncate(path, kept_bytes)
    assert make_kernel()(table) == 7
    assert path.stat().st_size > 100


def test_a_full_cache_names_its_directory_and_the_remedy(make_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=OSError(28, "No space left")))
    with pytest.raises(RunFailed, match=f"{tmp_path}: No space left; .*NUMBA_CACHE_DIR"):
        make_kernel()(np.zeros(1, [("value", "i8")]))


def test_kernel_key_depends_on_a_constant_slice():
    assert compute_kernel_key(lambda rows: rows[1:]) != compute_kernel_key(lambda rows: rows[2:])
