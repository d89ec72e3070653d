"""Validates a user's class before a run: its base class, hook names and hook signatures."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from agents.checkpoint.global_state import list_names, list_user_classes
from agents.core.component import has_method
from agents.custom.base_classes import Agent, BatchAgent, OpponentModel, TeacherRule
from broker.errors import BadInput
from world.user_code.importer import load_object

# By base class, the methods of which a subclass needs at least one.
_REQUIRED_METHODS = {
    Agent: ("act", "advise"),
    BatchAgent: ("act", "advise"),
    TeacherRule: ("choose_teacher",),
    OpponentModel: ("predict",),
}
# A run never calls these on the user's object, so their signatures are not checked.
_NOT_HOOKS = ("log", "send", "intend", "best", "importance", "chance", "rows", "push", "beside")


def load_agent_class(agent: Any) -> type:
    """Return the validated class for `agent`, which is a class or "FILE.py:CLASS"."""
    cls = load_object(agent) if isinstance(agent, str) else agent
    if not isinstance(cls, type):
        raise BadInput(f"{agent!r:.200} is not a class; give the class itself, not an object of it")
    if not issubclass(cls, tuple(_REQUIRED_METHODS)):
        from agents.actor import Actor  # imported late, as it loads numba

        if issubclass(cls, Actor):  # a low-level actor, which has no hooks to check
            return cls
        raise BadInput(f"{cls.__name__} is no agent; write `class {cls.__name__}(memefield.Agent)`")
    check_hooks(cls)
    for base, methods in _REQUIRED_METHODS.items():
        if issubclass(cls, base) and not any(has_method(cls, method) for method in methods):
            raise BadInput(f"{cls.__name__} needs a method `def {methods[0]}(self, view)`")
    if issubclass(cls, TeacherRule | OpponentModel):
        _check_component_methods(cls)
    return cls


def check_role(agent: Any, role: str) -> None:
    cls = load_agent_class(agent)
    if issubclass(cls, TeacherRule | OpponentModel) and role != "navigator":
        raise BadInput(f"{cls.__name__} is a part of the built-in navigator; it cannot be {role}")
    method = "advise" if role == "mentor" else "act"
    if issubclass(cls, Agent | BatchAgent) and not has_method(cls, method):
        raise BadInput(f"to be {role}, {cls.__name__} needs a method `def {method}(self, view)`")


def check_hooks(cls: type) -> None:
    """Raise BadInput if `cls` has a hook with the wrong arguments or a misspelt name."""
    if has_method(cls, "save") != has_method(cls, "load"):
        raise BadInput(f"{cls.__name__} needs both save(self) and load(self, state), or neither")
    user_classes = list_user_classes(cls)
    members = {name: member for base in user_classes[::-1] for name, member in vars(base).items()}
    hooks = {"__init__": lambda self: None} | {
        name: member
        for base in cls.__mro__[-2::-1]
        for name, member in vars(base).items()
        if base not in user_classes and not name.startswith("_") and name not in _NOT_HOOKS
    }
    functions = [*filter(inspect.isfunction, members.values())]
    referenced = {name for function in functions for name in list_names(function.__code__)}
    for name, member in members.items():
        if name in hooks and member in functions and inspect.isfunction(hooks[name]):
            _check_arguments(cls, name, member, [*_get_signature(hooks[name]).parameters])
        elif name not in {*hooks, *referenced, *_NOT_HOOKS} and not name.startswith("_"):
            unused = [
                h for h in hooks.keys() - members.keys() if callable(hooks[h]) == callable(member)
            ]
            anagrams = [hook for hook in unused if sorted(hook) == sorted(name.lower())]
            for hook in anagrams or get_close_matches(name.lower(), unused, 1, 0.8):
                raise BadInput(
                    f"{cls.__name__}.{name} would never be used; write {hook} if that is what it "
                    "means, or else begin its name with an underscore"
                )


def _check_component_methods(cls: type) -> None:
    """Raise BadInput if a TeacherRule or OpponentModel defines another base class's hook."""
    if issubclass(cls, Agent | BatchAgent):
        raise BadInput(f"{cls.__name__} is a whole agent, so it cannot also be a part of one")
    for base in (TeacherRule, OpponentModel, Agent):
        for name in vars(base):
            is_hook = any(
                issubclass(cls, parent) and name in vars(parent) for parent in _REQUIRED_METHODS
            )
            if not name.startswith("_") and has_method(cls, name) and not is_hook:
                raise BadInput(
                    f"{cls.__name__}.{name} would never be called; derive from "
                    f"memefield.{base.__name__} for that, or rename it"
                )


def _check_arguments(cls: type, name: str, method: Any, arguments: list[str]) -> None:
    """Raise BadInput unless `method` accepts `arguments`.

    Otherwise the call would fail in library code, with no user frame in the traceback.
    """
    try:
        _get_signature(method).bind(*arguments)
    except TypeError:
        usage = f"def {name}({', '.join(arguments)})"
        raise BadInput(f"{cls.__name__}.{name} has the wrong arguments; write `{usage}`") from None


def _get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Leave annotations unevaluated, as they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)
