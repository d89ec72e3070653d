"""Detecting a change in state that a checkpoint of the user's objects leaves out."""

import hashlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from agents.checkpoint.serializer import Serializer
from agents.core.component import Component, has_method
from world.user_code.module_finder import is_installed
from world.user_code.serializer import CODE_TYPES, SerializationError


class GlobalStateCheck:
    """Watches values that a checkpoint leaves out, and that therefore must not change."""

    def __init__(self, read: Callable[[], Mapping[str, Any]], known: Mapping[str, Any]) -> None:
        self._read, self._known = read, known
        self._digests = self._compute_digests()

    @classmethod
    def for_class(cls, user_class: type) -> GlobalStateCheck:
        return cls(lambda: _read_global_values(user_class), {})

    @classmethod
    def for_closures(cls, closures: Sequence[Any], known: Mapping[str, Any]) -> GlobalStateCheck:
        return cls(lambda: _read_closure_variables(closures), dict(known))

    @classmethod
    def for_attributes(cls, user_object: Any, known: Mapping[str, Any]) -> GlobalStateCheck:
        return cls(lambda: _read_attributes(user_object), dict(known))

    def list_changes(self) -> list[str]:
        digests = self._compute_digests()
        return [n for n in digests | self._digests if digests.get(n) != self._digests.get(n)]

    def find_change(self) -> str | None:
        """Return an error message for the first value that has changed, or None."""
        for name in self.list_changes():
            remedy = "draw from self.rng" if "generator" in name else "keep it on self"
            return f"{name} has changed, and is no part of a checkpoint; {remedy}"
        return None

    def _compute_digests(self) -> dict[str, bytes | int]:
        return {name: self._compute_digest(value) for name, value in self._read().items()}

    def _compute_digest(self, value: Any) -> bytes | int:
        try:
            return hashlib.blake2b(Serializer(self._known, []).serialize(value)).digest()
        except SerializationError:
            return id(value)


def list_user_classes(user_class: type) -> list[Any]:
    """Return `user_class` and those of its bases that are defined outside `agents`."""
    return [base for base in user_class.__mro__[:-1] if not base.__module__.startswith("agents.")]


def _read_attributes(user_object: Any) -> dict[str, Any]:
    """A PyTorch network or optimizer is read through its `state_dict`."""
    attributes = Component.save(user_object).items()
    return {name: v.state_dict() if hasattr(type(v), "state_dict") else v for name, v in attributes}


def _read_global_values(user_class: Any) -> dict[str, Any]:
    """Return the global generators, and the class attributes and globals that the class uses.

    References into the user's other modules are followed. Globals that `save` uses are excluded.
    """
    values: dict[str, Any] = {
        "the random module's generator": random.getstate(),
        "numpy's global generator": np.random.get_state(),
    }
    owners = list_user_classes(user_class)
    modules = {owner.__module__ for owner in owners}
    saved = {*list_names(user_class.save.__code__)} if has_method(user_class, "save") else set()
    for owner in owners:  # a work list: referenced user classes and functions are appended
        for name, value in _list_references(owner, saved):
            value = getattr(value, "__func__", value) if callable(value) else value
            if not isinstance(value, CODE_TYPES):
                values[name] = value
                value = type(value)
            module = getattr(value, "__module__", "")
            if (module in modules or _is_user_module(module)) and value not in owners:
                owners += [value] * isinstance(value, type | FunctionType)
    return values


def _list_references(owner: Any, saved_names: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield a class's attributes, or the globals and module attributes that a function names."""
    if isinstance(owner, type):
        members = vars(owner).items()
        yield from ((f"{owner.__name__}.{n}", v) for n, v in members if _is_declared(n, v))
        return
    yield f"a default argument of {owner.__qualname__}", owner.__defaults__
    names, namespaces = dict.fromkeys(list_names(owner.__code__)), [owner.__globals__]
    for namespace in namespaces:  # a work list: referenced user modules are appended
        for name in (name for name in names if name in namespace):
            value = namespace[name]
            if isinstance(value, ModuleType) and _is_user_module(value.__name__):
                namespaces += [vars(value)] * all(vars(value) is not n for n in namespaces)
            elif name not in saved_names or isinstance(value, CODE_TYPES):
                yield f"the global {name} of {namespace.get('__name__')}", value


def _is_user_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return bool(file) and not is_installed(Path(str(file)))


def _is_declared(name: str, value: Any) -> bool:
    return not name.startswith(("__", "_abc_")) or isinstance(value, FunctionType)


def list_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and attributes that `code` uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from list_names(constant)


def list_strings(user_class: type) -> set[str]:
    """Return the string constants in the methods of a class, such as the fields that it reads."""
    members = (member for cls in list_user_classes(user_class) for member in vars(cls).values())
    constants: list[Any] = [
        member.__code__ for member in members if isinstance(member, FunctionType)
    ]
    for constant in constants:  # a work list: nested code and tuples are appended
        constants += constant if isinstance(constant, tuple) else getattr(constant, "co_consts", ())
    return {constant for constant in constants if isinstance(constant, str)}


def _read_closure_variables(functions: Sequence[FunctionType]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for function in functions:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            key = f"the variable {name} of {function.__qualname__}"
            values.setdefault(key, []).append(cell.cell_contents)
    return values
