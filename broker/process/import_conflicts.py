"""Diagnoses a user's module that has the name of one of Memefield's top-level packages."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import broker

ROOT = Path(broker.__file__).parent.parent
PACKAGES = ("agents", "broker", "deploy", "memefield", "world")


def find_shadowed_module(package: str, directories: Iterable[str | Path]) -> Path | None:
    """Return the path of a user's module named `package` in one of `directories`, or None."""
    for directory in (Path(entry).resolve() for entry in directories):
        for path in (directory / f"{package}.py", directory / package):
            is_module = path.is_file() if path.suffix else any(path.glob("*.py"))
            if is_module and not (directory / "memefield" / "__init__.py").is_file():
                return path
    return None


def format_rename_hint(path: Path) -> str:
    name = path.stem
    return (
        f"`{name}` is the name of one of Memefield's packages, so {path} cannot be imported "
        f"by it; rename it to my_{path.name}, and import my_{name}"
    )


def explain_failed_imports() -> None:
    """Install hooks that add a rename hint to an import that fails because of a name conflict.

    Without them, a user with a file world.py sees only that `world` lacks the name to be imported.
    They run only once an import or attribute lookup has failed, so they affect no successful one.
    """
    sys.meta_path.append(_ConflictFinder())
    for package in PACKAGES:
        if package in sys.modules:
            vars(sys.modules[package]).setdefault("__getattr__", _create_getattr_hook(package))


class _ConflictFinder:
    """The last finder in `sys.meta_path`, which is reached only if no other finds the module."""

    def find_spec(self, name: str, *_: object) -> None:
        package, _dot, submodule = name.partition(".")
        if (
            package in PACKAGES
            and submodule
            and (shadowed_path := find_shadowed_module(package, sys.path))
        ):
            raise ImportError(format_rename_hint(shadowed_path))


def _create_getattr_hook(package: str) -> Callable[[str], object]:
    def raise_attribute_error(name: str) -> object:
        shadowed_path = None if name.startswith("__") else find_shadowed_module(package, sys.path)
        message = f"module {package!r} has no attribute {name!r}"
        raise AttributeError(
            f"{message}: {format_rename_hint(shadowed_path)}" if shadowed_path else message
        )

    return raise_attribute_error
