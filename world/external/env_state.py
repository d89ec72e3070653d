"""Saves the attributes that an environment has changed since construction, as plain data.

Loading them into a new instance gives a copy, also of an environment that `deepcopy` would
construct again (EzPickle) or leave bound to the original (a lambda that refers to `self`).
A pickle is computed only to compare values. None is stored or loaded.
"""

import pickle
import random
import re
import sys
from collections.abc import Iterator, Sequence
from enum import EnumType
from hashlib import sha256
from io import IOBase
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils import EzPickle

from world.external.construction import has_fixed_entropy
from world.external.environments import list_layers
from world.external.hidden_state import get_closure_variables, get_shared_variables
from world.user_code.serializer import Deserializer, SerializationError, Serializer

type Digests = dict[str, bytes | None]  # by "LAYER_INDEX.ATTRIBUTE"; None if it cannot be compared


_GENERATOR_TYPES = random.Random | np.random.Generator | np.random.RandomState
_RESET_COUNT = 5  # after which an attribute that has not changed is taken to be constant
_UNSAVABLE = memoryview(b"")  # stands for the state of a layer that has no `__dict__`


class EnvState(NamedTuple):
    data: bytes
    unsaved_names: list[str]  # the attributes that may have changed, and that `data` lacks
    has_lost_changes: bool  # whether any of those is an iterator, or is known to have changed


class _AttributeScanner(pickle.Pickler):
    """Digests the attributes of `layers`, and collects their code and their unseeded generators."""

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__(SimpleNamespace(write=lambda data: self._hash.update(data)))
        self._layer_ids = set(map(id, layers))
        self.code: dict[int, Any] = {}
        self.generators: dict[int, np.random.BitGenerator] = {}
        self.has_opaque_iterator = False  # one that cannot be compared, such as a generator

    def compute_digests(self, values: dict[str, Any]) -> Digests:
        return {key: self._compute_digest(value) for key, value in values.items()}

    def _compute_digest(self, value: Any) -> bytes | None:
        self._hash, self._has_iterator = sha256(), False
        self.clear_memo()
        try:
            self.dump(value)
        except Exception:  # a `__reduce__` can raise anything
            self.has_opaque_iterator |= self._has_iterator
            return None
        return self._hash.digest()

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._layer_ids or isinstance(value, ModuleType):
            return object, ()
        self._has_iterator |= isinstance(value, Iterator) and not isinstance(value, IOBase)
        if isinstance(value, np.random.BitGenerator) and has_fixed_entropy(value):
            self.generators[id(value)] = value
        if isinstance(value, type | FunctionType):
            self.code[id(value)] = value
            if "<" in value.__qualname__:  # pickle cannot name local code
                cells = getattr(value, "__closure__", None) or ()
                return object, (), [value.__qualname__, *(cell.cell_contents for cell in cells)]
        if isinstance(value, EzPickle):  # its pickle has only the constructor's arguments
            return object, (), vars(value)
        return NotImplemented


class EnvStateCodec:
    """Saves and loads the state of `env`, which must not have been reset yet."""

    def __init__(self, env: Any) -> None:
        self._layers = list_layers(env)
        scanner = _AttributeScanner(self._layers)
        self.initial_digests = scanner.compute_digests(_get_attributes(self._layers))
        self._closure_digests = self._digest_closures(_AttributeScanner(self._layers))
        self.unseeded_generators = [*scanner.generators.values()]
        self._initial_code = [*scanner.code.values()]

    def _digest_closures(self, scanner: _AttributeScanner) -> Digests:
        return scanner.compute_digests(get_closure_variables(self._layers))

    def save(self) -> EnvState:
        attributes, scanner = _get_attributes(self._layers), _AttributeScanner(self._layers)
        digests = scanner.compute_digests(attributes)
        changed = {
            key: attributes.pop(key)
            for key, digest in digests.items()
            if digest is None or digest != self.initial_digests.get(key)
        }
        known = self._name_objects(attributes)
        # A function that has changed holds its state in a closure.
        saved = {
            key: value
            for key, value in changed.items()
            if not isinstance(value, FunctionType) and _try_serialize(known, value)
        }
        if not (data := _try_serialize(known, saved)):  # two of its arrays share memory
            saved = {
                key: value for key, value in saved.items() if not isinstance(value, np.ndarray)
            }
            if not (data := _try_serialize(known, saved)):
                saved, data = {}, Serializer({}).serialize({})
        unsaved = {key.partition(".")[2]: digests[key] for key in changed if key not in saved}
        unsaved |= {
            name: digest
            for name, digest in self._digest_closures(scanner).items()
            if digest is None or digest != self._closure_digests.get(name)
        }
        return EnvState(data, [*unsaved], scanner.has_opaque_iterator or any(unsaved.values()))

    def load(self, data: bytes) -> None:
        known = self._name_objects(_get_attributes(self._layers))
        for key, value in Deserializer(known).deserialize(data).items():
            index, _, name = key.partition(".")
            vars(self._layers[int(index)])[name] = value
        if self.unseeded_generators:
            scanner = _AttributeScanner(self._layers)
            scanner.compute_digests(_get_attributes(self._layers))
            self.unseeded_generators = [*scanner.generators.values()]

    def _name_objects(self, unchanged_attributes: dict[str, Any]) -> dict[str, Any]:
        """Return, by a name that is equal in every instance, what a state may refer to."""
        known = {
            key: value
            for key, value in unchanged_attributes.items()
            if not isinstance(value, tuple | frozenset | np.generic | type)
        }
        known |= {str(index): layer for index, layer in enumerate(self._layers)}
        modules = (
            sys.modules.get(cls.__module__) for layer in self._layers for cls in type(layer).mro()
        )
        module_classes = [
            value
            for module in dict.fromkeys(filter(None, modules))
            for value in vars(module).values()
            if isinstance(value, type)
        ]
        for code in {id(code): code for code in (*module_classes, *self._initial_code)}.values():
            name = re.sub(r"^user_code_\w+", "", f"{code.__module__}:{code.__qualname__}")
            while name in known:
                name += "'"
            known[name] = code
            if isinstance(code, EnumType):
                members: Any = code.__members__
                known |= {f"{name}.{key}": member for key, member in members.items()}
        return known


class SharedStateMonitor:
    """Reports changes to the variables that `env` may share with other instances."""

    def __init__(self, env: Any) -> None:
        self._layers = list_layers(env)
        self._digests: Digests = {}
        self.poll_changed_names()

    def poll_changed_names(self) -> list[str]:
        """Return the names of the variables that have changed since the previous call.

        Return none if a random generator is among them, as that explains why episodes differ.
        """
        variables = get_shared_variables(self._layers) | get_closure_variables(self._layers)
        previous = self._digests
        self._digests = _AttributeScanner(self._layers).compute_digests(variables)
        names = [name for name, digest in self._digests.items() if digest != previous.get(name)]
        return [] if any(isinstance(variables[name], _GENERATOR_TYPES) for name in names) else names


def build_shared_state_message(names: Sequence[str]) -> str:
    return (
        f"changes {', '.join(names)}, which all its instances share, and does not repeat its "
        "episodes, so lanes, copies and evaluations would alter each other's results; "
        "expected that state in attributes of self"
    )


def _get_attributes(layers: Sequence[Any]) -> dict[str, Any]:
    return {
        f"{index}.{name}": value
        for index, layer in enumerate(layers)
        for name, value in getattr(layer, "__dict__", {"__slots__": _UNSAVABLE}).items()
    }


def _try_serialize(known: dict[str, Any], value: Any) -> bytes | None:
    try:
        return Serializer(known).serialize(value)
    except SerializationError:
        return None


def find_differing_attributes(first_env: Any, second_env: Any) -> dict[str, Any]:
    """Return the attributes of `first_env`, by name, that have other values in `second_env`."""
    first, second = (EnvStateCodec(env).initial_digests for env in (first_env, second_env))
    return {
        key.partition(".")[2]: value
        for key, value in _get_attributes(list_layers(first_env)).items()
        if first[key] != second.get(key)
    }


def find_first_seed_attributes(first_env: Any, second_env: Any) -> list[str]:
    """Return the attributes of two new instances that the seed of their first `reset` fixes.

    Return none if a random generator is among them: the instances then differ only in their draws.
    """
    first_env.reset(seed=1)
    second_env.reset(seed=2)
    first_digests = EnvStateCodec(first_env).initial_digests
    for seed in range(3, 3 + _RESET_COUNT):
        first_env.reset(seed=seed)
        second_env.reset(seed=seed)
    differing = find_differing_attributes(first_env, second_env)
    if any(isinstance(value, _GENERATOR_TYPES) for value in differing.values()):
        return []
    return [
        name
        for key, digest in EnvStateCodec(first_env).initial_digests.items()
        if (name := key.partition(".")[2]) in differing and digest == first_digests.get(key)
    ]
