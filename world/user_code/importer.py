"""Imports the object that a SPEC names, and reimports it when its source files change."""

import difflib
import importlib
import importlib.util
import sys
import threading
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from broker.errors import BadInput
from broker.process.import_conflicts import PACKAGES
from world.user_code.file_access import add_user_package, forget_changed_reads, install_audit_hook
from world.user_code.module_finder import (
    SourceModule,
    added_import_paths,
    find_source_modules,
    is_installed,
    split_spec,
)
from world.user_code.tracebacks import print_user_traceback

active_imports: list[Path] = []  # the files whose import is under way
_lock = threading.RLock()  # a study starts its runs in separate threads
# By file: the contents of the module's source files at its import, and the module.
_module_cache: dict[Path, tuple[dict[Path, bytes], ModuleType]] = {}
_imported_contents: dict[Path, bytes] = {}


def load_object(spec: str) -> Any:
    """Return the object that `spec` names, as FILE.py:NAME or package.module:NAME."""
    module, name = split_spec(spec)
    with _lock:
        install_audit_hook()
        loaded_module = _load_module(module)
    if not hasattr(loaded_module, name):
        close_matches = difflib.get_close_matches(name, dir(loaded_module), n=1)
        hint = "".join(f"; did you mean {match}?" for match in close_matches)
        raise BadInput(f"{module.file} defines no {name}{hint}")
    return getattr(loaded_module, name)


def _load_module(module: SourceModule) -> ModuleType:
    """Import `module`, or reuse it if its source, its imports and its data files are unchanged."""
    if is_installed(module.file):
        add_user_package(module.root / Path(module.relative_path).parts[0])
        forget_changed_reads([module.file])
        return _import_module(module, ".".join(module.name))
    _extend_sys_path(module.list_import_directories())
    sources = find_source_modules(module)
    contents = {source.file: source.file.read_bytes() for source in sources}
    has_stale_data = forget_changed_reads(contents)
    if has_stale_data:  # any module that shares one of these sources may hold the old data
        for file, (cached_contents, _) in list(_module_cache.items()):
            if cached_contents.keys() & contents.keys():
                del _module_cache[file]
    if module.file not in _module_cache or _module_cache[module.file][0] != contents:
        _evict_stale_modules(sources, contents, has_stale_data)
        _module_cache[module.file] = contents, _import_module(module, _prepare_import_name(module))
    return _module_cache[module.file][1]


def _extend_sys_path(directories: list[Path]) -> None:
    """Append `directories` to sys.path, ahead of those that earlier loads appended.

    They follow all other entries, so that a user's file shadows no library.
    """
    earlier_paths = [path for path in added_import_paths if path in sys.path]
    sys.path[:] = [path for path in sys.path if path not in earlier_paths]
    ordered_paths = dict.fromkeys((*map(str, directories), *earlier_paths))
    added_import_paths[:] = [path for path in ordered_paths if path not in sys.path]
    sys.path += added_import_paths


def _evict_stale_modules(
    sources: list[SourceModule], contents: dict[Path, bytes], has_stale_data: bool
) -> None:
    """Remove `sources` from sys.modules if any is outdated or was imported from another directory.

    Otherwise a notebook or a study would keep running the version that Python imported first.
    """
    files_by_name = {
        ".".join(source.name): source.file for source in sources if _is_unreserved(source.name[0])
    }
    imported_files = {
        name: getattr(sys.modules.get(name), "__file__", None) for name in files_by_name
    }
    edited_files = [
        file
        for file, content in contents.items()
        if _imported_contents.get(file, content) != content
    ]
    has_name_conflict = any(
        file and Path(file) != files_by_name[name] for name, file in imported_files.items()
    )
    if edited_files or has_stale_data or has_name_conflict:
        for name in (*files_by_name, *(name.partition(".")[0] for name in files_by_name)):
            file = getattr(sys.modules.get(name), "__file__", None)
            if not (file and is_installed(Path(file))):
                sys.modules.pop(name, None)
    for file in edited_files:  # Python reuses a .pyc after an edit within the same second
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    _imported_contents.update(contents)
    importlib.invalidate_caches()


def _is_unreserved(name: str) -> bool:
    return name not in PACKAGES and name not in sys.stdlib_module_names


def _prepare_import_name(module: SourceModule) -> str:
    """Return the name under which to import `module`, creating a parent package if necessary.

    A package keeps its name if that name resolves to it. Any other module goes into a synthetic
    `user_code_N` package for its directory. Without that, relative imports would fail, and a user's
    `agents.py` or `random.py` would collide with Memefield or the standard library.
    """
    top_name, *inner_names = module.name
    if module.file.parent != module.root and _is_unreserved(top_name):
        spec = importlib.util.find_spec(top_name)
        if spec and spec.origin == str(module.root / top_name / "__init__.py"):
            return ".".join(module.name)
    parent = ModuleSpec(f"user_code_{len(sys.modules)}", None, is_package=True)
    while parent.name in sys.modules:
        parent.name += "_"
    parent.submodule_search_locations = [str(module.root)]
    sys.modules[parent.name] = importlib.util.module_from_spec(parent)
    return ".".join((parent.name, top_name, *inner_names))


def _import_module(module: SourceModule, name: str) -> ModuleType:
    active_imports.append(module.file)
    try:
        if module.file.parent != module.root or is_installed(module.file):
            return importlib.import_module(name)
        # Import a standalone file by path, because its name need not be a valid module name.
        name = f"{name.partition('.')[0]}.{module.file.stem.replace('.', '_')}"
        spec: Any = importlib.util.spec_from_file_location(name, module.file)
        loaded_module = sys.modules[name] = importlib.util.module_from_spec(spec)
        exec(compile(module.file.read_bytes(), module.file, "exec"), vars(loaded_module))
        return loaded_module
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"importing {module.file} raised {print_user_traceback(error)}") from error
    finally:
        active_imports.pop()
