"""Finds the user's source files: the one that a SPEC names, and those that it imports.

Imports are found by parsing, so those inside functions count, and no code is executed.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from broker.process.import_conflicts import PACKAGES, ROOT, find_shadowed_module, format_rename_hint

_SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
added_import_paths: list[str] = []  # the entries that `load_object` appended to sys.path


class SourceModule(NamedTuple):
    root: Path  # the directory that contains its top-level package, or the file if it has none
    name: tuple[str, ...]
    file: Path

    @classmethod
    def from_file(cls, file: Path) -> SourceModule:
        root = file.parent
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root = root.parent
        parts = file.relative_to(root).parts
        is_package = file.name == "__init__.py" and len(parts) > 1
        return cls(root, parts[:-1] if is_package else (*parts[:-1], file.stem), file)

    @property
    def relative_path(self) -> str:
        """The path that the file needs under a sys.path entry to keep its module name."""
        return self.file.relative_to(self.root).as_posix()

    def list_import_directories(self) -> list[Path]:
        """Return the directories, in addition to sys.path, in which to search for its imports."""
        return list(dict.fromkeys((self.root, self.file.parent, Path.cwd())))


def split_spec(spec: str) -> tuple[SourceModule, str]:
    """Return the module and the object's name for FILE.py:NAME or package.module:NAME."""
    location, _, name = spec.rpartition(":")
    parts = location.split(".")
    if not name.isidentifier() or not (parts[-1] == "py" or all(map(str.isidentifier, parts))):
        raise BadInput(f"{spec}: write FILE.py:NAME or package.module:NAME, as in my.py:MyAgent")
    if parts[-1] == "py":
        file = expand_user_path(location).absolute()
        if not file.is_file():
            raise BadInput(f"{spec}: there is no file {file}")
        return SourceModule.from_file(file), name
    # Search the working directory first, so that a user's agents/ is not mistaken for Memefield's.
    for root in (Path.cwd(), *_get_search_path([]), *_find_editable_roots(parts[0])):
        if module := _find_module(root, parts):
            return SourceModule.from_file(module.file), name
    raise BadInput(f"{spec}: there is no module {location} in {Path.cwd()} or on sys.path")


def is_installed(file: Path) -> bool:
    """Return whether `file` belongs to a library, Python or Memefield, which every host has."""
    installed_roots = (Path(ast.__file__).parent, *(ROOT / package for package in PACKAGES))
    if not _SITE_DIRECTORY_NAMES.isdisjoint(file.parts) or any(
        map(file.is_relative_to, installed_roots)
    ):
        return True
    return any(file in _list_installed_files(directory) for directory in file.parents)


@lru_cache(maxsize=1024)
def _list_installed_files(directory: Path) -> set[Path]:
    """Return the files that pip installed in `directory`, which can be any with `--target`."""
    packages = (metadata.PathDistribution(path) for path in directory.glob("*.dist-info"))
    return {directory / file for package in packages for file in package.files or ()}


def find_source_modules(entry: SourceModule) -> list[SourceModule]:
    """Return `entry`, followed by every user module that it may import, directly or not."""
    directories, modules = entry.list_import_directories(), [entry]
    roots = _get_search_path(directories)
    package_directory = entry.root / entry.name[0]

    def add_import(root: Path, name: Sequence[str]) -> None:
        for length in range(1, len(name) + 1):
            module = _find_module(root, name[:length])
            is_user_module = module and (
                module.file.is_relative_to(package_directory) or not is_installed(module.file)
            )
            if module and is_user_module and module not in modules:
                modules.append(module)

    add_import(entry.root, entry.name)
    for module in modules:
        for level, name in _parse_imports(module.file.read_bytes()):
            if level:
                package = Path(module.relative_path).parts[:-1]
                add_import(module.root, (*package[: len(package) - level + 1], *name))
            elif name[0] in PACKAGES:
                _check_not_shadowed(module, name, directories)
            elif name[0] not in sys.stdlib_module_names:
                matching_roots = [root for root in roots if _find_module(root, name[:1])]
                for root in matching_roots[:1] or roots:  # a namespace package may be in any root
                    add_import(root, name)
    return modules


def _check_not_shadowed(
    importer: SourceModule, name: Sequence[str], directories: Sequence[Path]
) -> None:
    """Raise BadInput if `name` means a user module that a Memefield package shadows."""
    is_memefield_module = len(name) > 1 and (
        ROOT.joinpath(*name[:2]).is_dir() or _find_module(ROOT, name[:2])
    )
    if (
        name[0] != "memefield"
        and not is_memefield_module
        and (shadowed_path := find_shadowed_module(name[0], directories))
    ):
        raise BadInput(
            f"{importer.file} imports {'.'.join(name)}, but {format_rename_hint(shadowed_path)}"
        )


def _get_search_path(directories: Sequence[Path]) -> list[Path]:
    return [
        *(Path(path).absolute() for path in sys.path if path not in added_import_paths),
        *directories,
    ]


def _find_editable_roots(package: str) -> Iterator[Path]:
    """Yield the root of `package`, which an editable install may keep off sys.path."""
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    origin = spec.origin if spec else getattr(sys.modules.get(package), "__file__", None)
    if origin:
        yield SourceModule.from_file(Path(origin)).root


def _find_module(root: Path, name: Sequence[str]) -> SourceModule | None:
    for file in (root.joinpath(*name, "__init__.py"), root.joinpath(*name[:-1], f"{name[-1]}.py")):
        if file.is_file():
            return SourceModule(root, tuple(name), file)
    return None


@lru_cache(maxsize=1024)
def _parse_imports(source: bytes) -> list[tuple[int, tuple[str, ...]]]:
    """Return (relative level, name parts) for each import. `from a import b` may import a.b."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:
        return []  # the import will report the error
    imports = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [(0, tuple(alias.name.split("."))) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = node.module.split(".") if node.module else []
            imports += [(node.level, (*parent, alias.name)) for alias in node.names]
    return imports
