"""Python state as msgpack and back, exactly or not at all. Reading it imports and runs nothing.

A value is a msgpack scalar, or [tag, ...]. Objects are indexed in traversal order, which preserves
shared references. Code is never stored: it is referred to by its name among `known` objects.
"""

import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from functools import cache
from itertools import batched
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import msgpack
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from broker.message import intern_dtype

CODE_TYPES = (type, FunctionType, BuiltinFunctionType, ModuleType, np.ufunc)
_SCALAR_TYPES = frozenset({type(None), bool, float, str, bytes})
_IMMUTABLE_TYPES = {"tuple": tuple, "frozenset": frozenset}
_MAPPING_TYPES = {cls.__name__: cls for cls in (dict, OrderedDict, Counter)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class SerializationError(Exception):
    """`path` locates the value within the state."""

    path = ""


class Serializer:
    def __init__(self, known: Mapping[str, Any], discovered_code: list[Any] | None = None) -> None:
        """If given `discovered_code`, append code that is not `known` to it, and do not raise."""
        self._names = {id(value): name for name, value in known.items()}
        self._discovered_code = discovered_code
        self._indices: dict[int, int] = {}
        self._objects: list[Any] = []  # kept alive, so that no id is reused

    def serialize(self, value: Any) -> bytes:
        try:
            tree = self._write(value)
            self._check_no_overlap()
            return msgpack.packb(tree)
        except (RecursionError, ValueError) as error:
            raise SerializationError(f"cannot be encoded ({error})") from None

    def _write(self, value: Any) -> Any:
        cls = type(value)
        if cls in _SCALAR_TYPES or (cls is int and abs(value) < 2**63):
            return value
        if cls is int:
            return "int", hex(value)
        if id(value) in self._names:
            return "known", self._names[id(value)]
        if cls in (tuple, frozenset):
            return cls.__name__, [*map(self._write, value)]
        if isinstance(value, tuple) and hasattr(cls, "_make"):
            return "named", self._write(cls), [*map(self._write, value)]
        if isinstance(value, np.dtype):
            return "dtype", _serialize_dtype(value)
        if isinstance(value, np.generic):
            return "scalar", self._write(np.array(value))
        if cls is MethodType and getattr(value.__self__, value.__name__, None) == value:
            return "method", self._write(value.__self__), value.__name__
        if isinstance(value, CODE_TYPES) and self._discovered_code is not None:
            self._names[id(value)] = ""
            return self._discovered_code.append(value)
        if id(value) in self._indices:
            return "again", self._indices[id(value)]
        self._indices[id(value)] = len(self._objects)
        self._objects.append(value)
        return self._write_mutable(value)

    def _write_mutable(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in (list, set):
            return cls.__name__, [*map(self._write, value)]
        if cls is deque:
            return "deque", value.maxlen, [*map(self._write, value)]
        if cls in _MAPPING_TYPES.values():
            return "map", cls.__name__, self._write_items(value)
        if cls is defaultdict:
            return "defaultdict", self._write(value.default_factory), self._write_items(value)
        if cls in (np.ndarray, np.recarray) and not value.dtype.hasobject:
            order: Any = "F" if value.flags.fnc else "C"
            layout = _serialize_dtype(value.dtype), value.shape, order, cls is np.recarray
            return "array", *layout, value.tobytes(order)
        if cls is np.random.Generator:
            seeds = value.bit_generator.seed_seq  # `spawn` changes it
            return "generator", self._write(value.bit_generator.state), self._write(seeds.state)
        if cls is getattr(sys.modules.get("torch"), "Tensor", None):  # if the user has imported it
            return "tensor", self._write(value.detach().cpu().numpy().copy())
        if cls is random.Random:
            return "random", self._write(value.getstate())
        if is_plain_class(cls) and (id(cls) in self._names or self._discovered_code is not None):
            return "object", self._write(cls), self._write(vars(value))
        raise SerializationError(f"holds a {cls.__name__}, which cannot be saved")

    def _write_items(self, mapping: Mapping[Any, Any]) -> list[Any]:
        items: list[Any] = []
        for key, value in mapping.items():
            try:
                items += self._write(key), self._write(value)
            except SerializationError as error:
                error.path = (f".{key}" if isinstance(key, str) else f"[{key!r:.40}]") + error.path
                raise
        return items

    def _check_no_overlap(self) -> None:
        """Arrays that share memory would be restored as independent copies."""
        arrays = [array for array in self._objects if isinstance(array, np.ndarray) and array.size]
        if any(array.base is not None for array in arrays):
            bounds = np.array(sorted(map(byte_bounds, arrays)))
            if (bounds[1:, 0] < np.maximum.accumulate(bounds[:-1, 1])).any():
                raise SerializationError(
                    "holds one array that is a slice of another (keep a .copy())"
                )


class _Plain:
    pass


@cache
def is_plain_class(cls: Any) -> bool:
    """Return whether its instances have no state but their `__dict__`."""
    return cls.__new__ is object.__new__ and (cls.__basicsize__, cls.__dictoffset__) == (
        _Plain.__basicsize__,
        _Plain.__dictoffset__,
    )


@cache
def _serialize_dtype(dtype: np.dtype) -> bytes:
    return Serializer({}).serialize(dtype_to_descr(dtype))


@cache
def _deserialize_dtype(data: bytes) -> np.dtype:
    return intern_dtype(descr_to_dtype(Deserializer({}).deserialize(data)))


class Deserializer:
    def __init__(self, known: Mapping[str, Any]) -> None:
        self._known = known
        self._objects: list[Any] = []

    def deserialize(self, data: bytes) -> Any:
        """Raise KeyError for a name that is not `known`."""
        return self._read(msgpack.unpackb(data))

    def _read(self, tree: Any) -> Any:
        if type(tree) is not list:
            return tree
        match tree:
            case ["int", digits]:
                return int(digits, 16)
            case ["known", name]:
                return self._known[name]
            case ["again", index]:
                return self._objects[index]
            case ["tuple" | "frozenset" as name, items]:
                return _IMMUTABLE_TYPES[name](map(self._read, items))
            case ["named", cls, items]:
                return self._read(cls)._make(map(self._read, items))
            case ["dtype", data]:
                return _deserialize_dtype(data)
            case ["scalar", array]:
                return self._read(array)[()]
            case ["method", owner, name]:
                return getattr(self._read(owner), name)
        self._objects.append(None)
        return self._read_mutable(tree, len(self._objects) - 1)

    def _read_mutable(self, tree: Any, index: int) -> Any:
        """Store the object at `index` before reading its contents, which may refer to it."""
        objects = self._objects
        match tree:
            case ["list", items]:
                objects[index] = []
                objects[index].extend(map(self._read, items))
            case ["set", items]:
                objects[index] = set()
                objects[index].update(map(self._read, items))
            case ["deque", max_length, items]:
                objects[index] = deque(maxlen=max_length)
                objects[index].extend(map(self._read, items))
            case ["map", name, items]:
                objects[index] = _MAPPING_TYPES[name]()
                self._read_items(objects[index], items)
            case ["defaultdict", factory, items]:
                objects[index] = defaultdict()
                objects[index].default_factory = self._read(factory)
                self._read_items(objects[index], items)
            case ["array", dtype, shape, order, is_recarray, data]:
                flat = np.frombuffer(data, _deserialize_dtype(dtype))
                array = flat.reshape(shape, order=order).copy(order)
                objects[index] = array.view(np.recarray) if is_recarray else array
            case ["generator", state, seeds]:
                state, seeds = self._read(state), np.random.SeedSequence(**self._read(seeds))
                name = _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])]
                objects[index] = np.random.Generator(getattr(np.random, name)(seeds))
                objects[index].bit_generator.state = state
            case ["tensor", array]:
                objects[index] = sys.modules["torch"].from_numpy(self._read(array))
            case ["random", state]:
                objects[index] = random.Random()
                objects[index].setstate(self._read(state))
            case ["object", cls, attributes]:
                objects[index] = object.__new__(self._read(cls))
                object.__setattr__(objects[index], "__dict__", self._read(attributes))
        return objects[index]

    def _read_items(self, mapping: dict[Any, Any], items: list[Any]) -> None:
        for key, value in batched(map(self._read, items), 2, strict=True):
            mapping[key] = value
