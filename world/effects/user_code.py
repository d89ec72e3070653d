"""Infers what a user's class can do from the names in its bytecode. It may overestimate."""

import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from world.user_code.bindings import Binding
from world.user_code.module_finder import is_installed

_API_PACKAGE = "agents"  # defines the base classes, with a default for every hook


class UserCode(NamedTuple):
    names: frozenset[str] | None  # the attributes that it defines or reads; None if unknown
    is_component: bool = False  # the built-in student still plays, and calls it

    def defines(self, name: str) -> bool:
        return name in (self.names or ())

    def mentions(self, *names: str) -> bool:
        return self.names is None or not self.names.isdisjoint(names)


def inspect_binding(binding: Binding | None) -> UserCode:
    """Return the names that `binding` uses.

    They are unknown for a command, an unbound name, or an Actor that handles messages itself.
    """
    cls = None if binding is None or binding.is_command else binding.load()
    if not isinstance(cls, type) or hasattr(cls, "handle"):
        return UserCode(None)
    return UserCode(frozenset(_NameCollector(cls).collect(cls)), not hasattr(cls, "act"))


class _NameCollector:
    """Traverses a class, its bases, and the user's functions, classes and modules that it uses."""

    def __init__(self, cls: type) -> None:
        self._packages = {_get_package(base.__module__) for base in cls.__mro__[:-1]}
        self._packages.discard(_API_PACKAGE)
        self._visited_ids: set[int] = set()

    def collect(self, value: Any) -> Iterator[str]:
        if id(value) in self._visited_ids:
            return
        self._visited_ids.add(id(value))
        children: list[Any] = []
        match value:
            case type():
                if _get_package(value.__module__) != _API_PACKAGE:
                    yield from vars(value)
                # Python generates this function, whose constants are the annotated attributes.
                members = vars(value) | {"__annotate_func__": None}
                children = [*value.__bases__, *members.values()]
            case FunctionType():
                names = list(_iterate_code_names(value.__code__))
                yield from names
                references = [value.__globals__.get(name) for name in names]
                children = [*filter(self._is_user_defined, references)]
                children.append(getattr(value, "__wrapped__", None))
            case ModuleType():
                children = [*filter(self._is_user_defined, vars(value).values())]
            case property():
                children = [value.fget]
            case cached_property():
                children = [value.func]
            case staticmethod() | classmethod():
                children = [value.__func__]
        for child in children:
            yield from self.collect(child)

    def _is_user_defined(self, value: Any) -> bool:
        if not isinstance(value, type | FunctionType | ModuleType):
            return False
        module_name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        file = getattr(sys.modules.get(module_name), "__file__", None)
        is_user_file = file is not None and not is_installed(Path(file))
        return is_user_file or _get_package(module_name) in self._packages


def _iterate_code_names(code: CodeType) -> Iterator[str]:
    """Yield attribute and global names, and string constants, which `getattr` may be given."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_names(constant)
        elif isinstance(constant, str):
            yield constant


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]
