"""File locks and the kernel cache's lock, including file systems without flock."""

import errno
import fcntl
import os
import socket
import subprocess

import pytest

from broker.errors import BadInput
from broker.filesystem.locks import lock_path
from broker.jit import disk_cache


def raise_enosys(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("flock", [fcntl.flock, raise_enosys])
def test_lock_excludes_a_second_owner_and_leaves_no_file(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock)
    (directory := tmp_path / "run").mkdir()
    for _ in range(2):
        with (
            lock_path(directory, "taken"),
            pytest.raises(BadInput, match="taken"),
            lock_path(directory, "taken"),
        ):
            pass
    assert list(tmp_path.rglob("*")) == [directory]


def test_stale_symlink_lock_is_removed_only_if_its_owner_was_local(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", raise_enosys)
    (directory := tmp_path / "run").mkdir()
    with subprocess.Popen(["true"]) as exited_process:
        (tmp_path / ".run.lock").symlink_to(f"{exited_process.pid}@{socket.gethostname()}")
    with lock_path(directory, "taken"):
        pass
    (tmp_path / ".run.lock").symlink_to(f"{exited_process.pid}@elsewhere")
    with (
        pytest.raises(BadInput, match=r"on elsewhere; if not, delete .*lock"),
        lock_path(directory, ""),
    ):
        pass


def test_cache_falls_back_to_a_private_directory_if_home_is_unwritable(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    private_directory = disk_cache.get_cache_directory.__wrapped__().parent
    assert private_directory == tmp_path / f"memefield-kernels-{os.getuid()}"
    private_directory.chmod(0o777)
    with pytest.raises(BadInput, match=r"mode 777; expected uid \d+ and mode 700"):
        disk_cache.get_cache_directory.__wrapped__()


def test_compilation_is_locked_once_per_cpu_model(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(disk_cache, "_describe_cpu", disk_cache._describe_cpu.__wrapped__)
    monkeypatch.setattr(fcntl, "flock", lambda *_: locking_cpus.append(name))
    locking_cpus = []
    for name in ("znver3", "znver3", "skylake", "znver3"):
        monkeypatch.setattr(disk_cache.binding, "get_host_cpu_name", name.__str__)
        with disk_cache.lock_compilation("module"):
            pass
    assert locking_cpus == ["znver3", "skylake"]
