"""Finds the variables of an environment's methods that are not attributes of its instance."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from logging import Logger
from types import FunctionType, ModuleType
from typing import Any

_LIBRARY_PACKAGES = frozenset({"abc", "builtins", "gymnasium", "pettingzoo", "typing"})


def _iterate_class_members(layers: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the qualified name and value of each member of the user's classes among `layers`."""
    for cls in dict.fromkeys(cls for layer in layers for cls in type(layer).mro()):
        if cls.__module__.partition(".")[0] not in _LIBRARY_PACKAGES:
            for name, member in vars(cls).items():
                is_descriptor = isinstance(member, classmethod | staticmethod)
                yield f"{cls.__name__}.{name}", member.__func__ if is_descriptor else member


def _is_data(value: Any) -> bool:
    return not (isinstance(value, ModuleType | Logger | property) or callable(value))


def get_closure_variables(layers: Sequence[Any]) -> dict[str, Any]:
    """Return, by name, the data in the closures of the methods of `layers`."""
    variables = {}
    for _, member in _iterate_class_members(layers):
        if isinstance(member, FunctionType):
            for name, cell in zip(
                member.__code__.co_freevars, member.__closure__ or (), strict=True
            ):
                with suppress(ValueError):  # the cell is empty
                    variables[name] = cell.cell_contents
    return {name: value for name, value in variables.items() if _is_data(value)}


def get_shared_variables(layers: Sequence[Any]) -> dict[str, Any]:
    """Return, by name, the class attributes, default arguments and globals that `layers` use."""
    variables: dict[str, Any] = {}
    functions = []
    for name, member in _iterate_class_members(layers):
        if isinstance(member, FunctionType):
            functions.append(member)
        elif not name.partition(".")[2].startswith(("__", "_abc_")):
            variables[name] = member
    for function in functions:  # grows by the helper functions of the same module
        if function.__defaults__:
            variables[f"a default argument of {function.__name__}"] = function.__defaults__
        for name in function.__code__.co_names:
            if name in function.__globals__:
                variables[name] = value = function.__globals__[name]
                is_helper = getattr(value, "__globals__", None) is function.__globals__
                if isinstance(value, FunctionType) and is_helper and value not in functions:
                    functions.append(value)
    return {name: value for name, value in variables.items() if _is_data(value)}
