"""Checkpoints the user-defined objects of one seat, through their `save` and `load` methods.

State that cannot be saved does not stop a run. The checkpoint then holds the reason instead, and
restoring it fails with that reason.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agents.checkpoint.global_state import GlobalStateCheck, list_user_classes
from agents.checkpoint.serializer import Deserializer, Serializer
from agents.core.component import Component, has_method
from agents.core.errors import AgentFault
from agents.core.state_table import Entries, StateTable
from broker.protocol.kinds import Kind
from world.user_code.serializer import CODE_TYPES, SerializationError

_KNOWN_TYPES = (bool, int, float, str, list, dict, set, tuple, StateTable, Entries, Kind)
# Injected attributes that an object may change, and that are stored even if its `save` omits them.
_MUTABLE_INJECTED = ("rng", "rngs")
_SAVE_AND_LOAD = "give the class save(self) and load(self, state), with plain values and arrays"


class UserState:
    def __init__(self, global_checks: Sequence[GlobalStateCheck]) -> None:
        """`global_checks` monitor state outside the objects, which is not saved."""
        self.objects: list[Any] = []
        self.code: list[list[Any]] = []  # per `add` call: the referenced classes and functions
        # Objects that are serialized by name. Stored minds and checkpoints hold these names.
        self.known: dict[str, Any] = {cls.__name__: cls for cls in _KNOWN_TYPES}
        # By the index of an object with its own `save`: which of its attributes have changed.
        self._attribute_checks: dict[int, GlobalStateCheck] = {}
        self._global_checks, self._has_warned = list(global_checks), False

    def add(self, objects: Sequence[Any], injected: Mapping[str, Any]) -> None:
        """Register new `objects` of one class. Their state may refer to `injected` by name."""
        known, code = self.known, list[Any]()
        known |= injected
        known |= {f"object {index}": o for index, o in enumerate(objects, len(self.objects))}
        first_index = len(self.objects)
        self.objects += objects
        for cls in list_user_classes(type(objects[0])):
            for name, value in getattr(sys.modules.get(cls.__module__), "__dict__", {}).items():
                if isinstance(value, CODE_TYPES):
                    is_taken = known.get(f"global {name}", value) is not value
                    known[f"global {name}" + f" of {cls.__name__}" * is_taken] = value
        for user_object in objects:
            with suppress(SerializationError):
                Serializer(known, code).serialize(Component.save(user_object))
        code = [*{id(value): value for value in code}.values()]
        known |= {
            f"{c.__name__} {index}": c for index, c in enumerate(code, sum(map(len, self.code)))
        }
        self.code.append(code)
        closures = [value for value in code if getattr(value, "__closure__", None)]
        self._global_checks.append(GlobalStateCheck.for_closures(closures, known))
        for index, user_object in enumerate(objects, first_index):
            if has_method(type(user_object), "save"):
                self._attribute_checks[index] = GlobalStateCheck.for_attributes(user_object, known)

    def snapshot(self) -> dict[str, Any]:
        """Return the `classes`, and either the serialized `objects` or the `problem`."""
        changes = (check.find_change() for check in self._global_checks)
        data, problem = None, next(filter(None, changes), None)
        try:
            states = [(_get_mutable_injected(o), o.save()) for o in self.objects]
            data = None if problem else Serializer(self.known).serialize(states)
        except SerializationError as error:
            problem = self._describe_error(error)
        if problem and not self._has_warned:
            self._has_warned = True
            print(f"warning: this run could not be resumed: {problem}", file=sys.stderr)
        changed = [check.list_changes() for check in self._attribute_checks.values()]
        classes = _name_classes(self.objects)
        return {"classes": classes, "problem": problem, "objects": data, "changed": changed}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.check_classes(state["classes"], self.objects)
        self.load_objects(self.objects, self.deserialize(state["objects"], state["problem"]))
        for (index, check), changed in zip(
            self._attribute_checks.items(), state["changed"], strict=True
        ):
            if unsaved := set(changed).difference(check.list_changes()):
                _block_attributes(self.objects[index], unsaved)

    def check_classes(self, stored_names: str, objects: Sequence[Any]) -> None:
        if stored_names != _name_classes(objects):
            raise AgentFault(f"this seat was played by {stored_names}; give the same code")

    def load_objects(self, objects: Sequence[Any], states: Sequence[Any]) -> None:
        for user_object, (injected, saved) in zip(objects, states, strict=True):
            vars(user_object).update(injected)
            user_object._injected.update(injected)
            user_object.load(saved)

    def deserialize(self, data: bytes, problem: str | None = None, known: Any = None) -> Any:
        if problem:
            raise AgentFault(f"cannot go back to the checkpoint, so start a new run: {problem}")
        try:
            return Deserializer(self.known if known is None else known).deserialize(data)
        except KeyError as error:
            raise AgentFault(f"what was saved needs {error}, which the code has lost") from None

    def serialize_mind(self, user_object: Any) -> bytes:
        """Serialize `user_object.save()`, with injected attributes stored only by name."""
        try:
            known = self.known | _name_injected_objects(user_object)
            return Serializer(known).serialize(user_object.save())
        except SerializationError as error:
            raise AgentFault(f"its mind cannot be saved: {self._describe_error(error)}") from None

    def load_mind(self, user_object: Any, data: bytes) -> None:
        user_object.load(
            self.deserialize(data, None, self.known | _name_injected_objects(user_object))
        )

    def _describe_error(self, error: SerializationError) -> str:
        if any(has_method(type(user_object), "save") for user_object in self.objects):
            return (
                f"in {_name_classes(self.objects)}, save(){error.path} {error}; return only plain "
                "values, arrays and tensors"
            )
        return f"in {_name_classes(self.objects)}, self{error.path} {error}; {_SAVE_AND_LOAD}"


class _UnsavedAttribute:
    """A descriptor that raises on reading an attribute that `load` did not restore."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AgentFault(
            f"self.{self._name} had changed before the checkpoint, and {owner.__name__}.load did "
            "not restore it; have save() and load() cover it, and start a new run"
        )


def _block_attributes(user_object: Any, names: set[str]) -> None:
    cls, members = type(user_object), {name: _UnsavedAttribute() for name in names}
    user_object.__class__ = type(cls.__name__, (cls,), members | {"__module__": cls.__module__})
    for name in names:
        vars(user_object).pop(name, None)


def _name_classes(objects: Sequence[Any]) -> str:
    return ", ".join(dict.fromkeys(type(user_object).__name__ for user_object in objects))


def _get_mutable_injected(user_object: Any) -> dict[str, Any]:
    names = (*_MUTABLE_INJECTED, "settings") if "seats" in user_object._injected else ("rngs",)
    return {name: vars(user_object)[name] for name in names if name in user_object._injected}


def _name_injected_objects(user_object: Any) -> dict[str, Any]:
    """Return, by name, the objects that a mind references and that are rebound on loading."""
    injected = user_object._injected
    # A mind of format 2 has the second name for its `_measures`.
    named = injected | {"all": injected, "_logbook": injected["_measures"]}
    shared = {name: v for name, v in named.items() if not isinstance(v, int | str | tuple)}
    return {"self": user_object} | {f"its {name}": value for name, value in shared.items()}
