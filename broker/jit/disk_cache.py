"""The disk cache of compiled kernels, and the lock that lets one process compile at a time."""

import fcntl
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from llvmlite import binding
from numba.core import types
from numba.core.caching import NullCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature

import broker
from broker.errors import BadInput, RunFailed
from broker.filesystem.paths import is_private_directory
from broker.jit.cache_key import compute_kernel_key
from broker.version import RELEASE

_ROOT = Path(broker.__file__).parent.parent
_DIGEST_BYTES = 32


@cache
def get_cache_directory() -> Path:
    """Return the default cache directory if it is writable and lockable, or else a private one."""
    name = _hash_repr((RELEASE, sys.version, numba.__version__, np.__version__))
    with suppress(OSError, RuntimeError):  # RuntimeError if there is no home directory
        if not (default_directory := os.environ.get("NUMBA_CACHE_DIR")):
            default_directory = str(
                Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "memefield")
            )
        return _prepare_directory(Path(default_directory, name))
    private_directory = Path(tempfile.gettempdir(), f"memefield-kernels-{os.getuid()}")
    private_directory.mkdir(mode=0o700, exist_ok=True)
    if not is_private_directory(private_directory):
        status = private_directory.lstat()
        raise BadInput(
            f"cache directory {private_directory} has uid {status.st_uid} and mode "
            f"{status.st_mode & 0o777:o}; expected uid {os.getuid()} and mode 700. "
            "Set NUMBA_CACHE_DIR to a private directory"
        )
    return _prepare_directory(private_directory / name)


def _prepare_directory(directory: Path) -> Path:
    """Create and return `directory`. Raises OSError if it is not writable or has no flock."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return directory


class KernelCache(NullCache):
    """One file for each signature of a kernel, named by a hash of all that its code depends on.

    numba's built-in cache is keyed by the source file's path and time, and has an index that
    concurrent processes overwrite. A damaged file counts as a miss.
    """

    def __init__(self, function: Any, variant: str) -> None:
        self._function, self._variant = function, variant

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Not `refresh`, which also imports all that compiling needs: a sixth of a short run.
        rtsys.initialize(target_context)
        try:
            data = self._get_path(signature, target_context.codegen()).read_bytes()
        except FileNotFoundError:
            return None
        if data[:_DIGEST_BYTES] != hashlib.sha256(data[_DIGEST_BYTES:]).digest():
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(data[_DIGEST_BYTES:]))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # its code holds an address in this process
            return
        path, data = self._get_path(signature, result.codegen), dumps(result._reduce())
        temporary_path = path.with_suffix(f".{uuid4().hex}")
        try:
            temporary_path.write_bytes(hashlib.sha256(data).digest() + data)
            temporary_path.replace(path)
        except OSError as error:
            temporary_path.unlink(missing_ok=True)
            raise _describe_write_error(error) from None

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        argument_types = [*map(_describe_type, normalize_signature(signature)[0])]
        key = (
            self._variant,
            compute_kernel_key(self._function),
            argument_types,
            codegen.magic_tuple(),
        )
        return get_cache_directory() / f"{name}.{_hash_repr(key)}.kernel"


def _describe_type(numba_type: Any) -> Any:
    """Return a description of `numba_type`. A named tuple's `str` omits its module and fields."""
    if hasattr(numba_type, "instance_class"):
        module, members = numba_type.instance_class.__module__, map(_describe_type, numba_type)
        return module, str(numba_type), numba_type.fields, [*members]
    return str(numba_type)


def _hash_repr(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def _describe_write_error(error: OSError) -> RunFailed:
    return RunFailed(
        f"cannot write to the kernel cache {get_cache_directory()}: {error.strerror}; "
        "free some space there, or set NUMBA_CACHE_DIR to another directory"
    )


# numba names a record type in machine code by a serial number of the process. Cached kernels of
# two processes could then give one symbol to two layouts, and the linker would keep only the first.
types.Record.mangling_args = property(lambda record: ("Record", (_hash_repr(record.name),)))  # type: ignore[assignment, method-assign]


@contextmanager
def lock_compilation(*modules: str, settings: str = "") -> Iterator[None]:
    """Serialize a block that compiles `modules` across processes, until one has completed it.

    `settings` distinguishes blocks that may need different kernels.
    """
    name = _hash_repr((modules, settings, _get_latest_source_mtime(), _describe_cpu()))
    marker_path = get_cache_directory() / "compiled" / name
    if not marker_path.exists():
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        with (get_cache_directory() / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker_path.exists():
                yield
                marker_path.touch()
                return
    yield


@cache
def _describe_cpu() -> str:
    """Return the CPU model and features. Hosts that share a cache compile once per CPU type."""
    overrides = [os.environ.get(f"NUMBA_CPU_{suffix}") for suffix in ("NAME", "FEATURES")]
    return f"{binding.get_host_cpu_name()} {get_host_cpu_features()} {overrides}"


@cache
def _get_latest_source_mtime() -> int:
    """Return the latest modification time of the packages that define kernels."""
    packages = (_ROOT / name for name in ("broker", "world", "agents"))
    return max(path.stat().st_mtime_ns for package in packages for path in package.rglob("*.py"))
