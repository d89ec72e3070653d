"""Digests of user code, which record the version that played a run. Nothing is loaded from one."""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from world.user_code.module_finder import SourceModule, find_source_modules, is_installed


def compute_digest(parts: Iterable[object]) -> str:
    """Return the first 12 hex digits of the SHA-256 of the repr of `parts`."""
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:12]


def compute_module_digest(module: SourceModule) -> str:
    """Hash the source of `module` and of the user modules that it imports, wherever they are."""
    entry, *imported = find_source_modules(module)
    contents = sorted((source.relative_path, source.file.read_bytes()) for source in imported)
    return compute_digest([entry.file.read_bytes(), *contents])


def compute_object_digest(value: object) -> str:
    """Hash `value` as it is in memory, and the files of the user modules that it uses.

    Its source file would not do: a notebook's class has none, and a file may have been edited since
    its import.
    """
    canonicalizer = _Canonicalizer()
    parts = canonicalizer.canonicalize(value)
    modules = map(SourceModule.from_file, canonicalizer.module_files)
    return compute_digest([parts, *sorted(map(compute_module_digest, modules))])


def find_object_sources(value: object) -> set[Path]:
    """Return the user's source files that `value` may execute, including notebook cells."""
    canonicalizer = _Canonicalizer()
    canonicalizer.canonicalize(value)
    modules = (
        module
        for file in canonicalizer.module_files
        for module in find_source_modules(SourceModule.from_file(file))
    )
    return canonicalizer.code_files | {module.file for module in modules}


class _Canonicalizer:
    """Converts an object to plain data that depends on its code, not on comments or addresses."""

    def __init__(self) -> None:
        self.module_files: set[Path] = set()
        self.code_files: set[Path] = set()
        self._seen: dict[int, Any] = {}

    def canonicalize(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | complex | str | bytes | slice | Path):
            return value
        if isinstance(value, tuple):
            return [*map(self.canonicalize, value)]
        if id(value) in self._seen:
            return "again"  # this marker is hashed, so changing it changes stored digests
        self._seen[id(value)] = value
        match value:
            case list():
                return [*map(self.canonicalize, value)]
            case dict():
                return [*map(self.canonicalize, value.items())]
            case set() | frozenset():
                return sorted(repr(self.canonicalize(item)) for item in value)
            case CodeType():
                self.code_files.add(Path(value.co_filename))
                return value.co_code, value.co_names, self.canonicalize(value.co_consts)
            case partial():
                return self.canonicalize((value.func, value.args, value.keywords))
            case staticmethod() | classmethod():
                return self.canonicalize(value.__func__)
            case property():
                return self.canonicalize((value.fget, value.fset))
            case ModuleType():
                self._visit_module(value.__name__)
                return value.__name__
            case type() | FunctionType() if not self._visit_module(value.__module__):
                return value.__qualname__
            case type():
                members = [item for item in vars(value).items() if _is_user_defined(*item)]
                return self.canonicalize((value.__bases__, members))
            case FunctionType():
                return self._canonicalize_function(value)
        if hasattr(value, "tolist"):
            return self.canonicalize(value.tolist())
        if isinstance(wrapped := inspect.getattr_static(value, "__wrapped__", 0), FunctionType):
            return self.canonicalize(wrapped)
        is_user_type = self._visit_module(type(value).__module__)
        return self.canonicalize(
            (type(value), getattr(value, "__dict__", None) if is_user_type else None)
        )

    def _canonicalize_function(self, function: FunctionType) -> Any:
        names, scope = dict.fromkeys(_iter_global_names(function.__code__)), function.__globals__
        closure = inspect.getclosurevars(function).nonlocals
        used_globals = {name: scope[name] for name in names if name in scope}
        defaults = function.__defaults__, function.__kwdefaults__
        return self.canonicalize((function.__code__, defaults, used_globals, dict(closure)))

    def _visit_module(self, module_name: str) -> bool:
        """Return whether the module is user code, and if so add its source to `module_files`."""
        file = getattr(sys.modules.get(module_name), "__file__", None)
        if module_name == "__main__" or not file:  # not hashed: a script also starts the run
            return module_name.partition(".")[0] not in sys.stdlib_module_names
        if is_installed(Path(file)):
            return False
        if file.endswith(".py"):
            self.module_files.add(Path(file))
        return True


def _is_user_defined(name: str, member: object) -> bool:
    if name == "__annotate_func__":  # Python generates it, and its closure holds line numbers
        return False
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _iter_global_names(code: CodeType) -> Iterator[str]:
    yield from (
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)
