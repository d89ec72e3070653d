"""A deep copy of an object's attributes, each of which is copied only when it is first read.

An evaluation therefore copies a network, but not a replay buffer that it never reads.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from world.user_code.serializer import is_plain_class

_MAX_LAZY_ITEMS = 1000  # a longer list holds data, and not an object for each lane


class LazyCopy:
    """`activate` swaps the copy into `host` itself, so that closures over `self` see the copy."""

    def __init__(self, host: Any, shared: Iterable[Any]) -> None:
        """`shared` values are not copied."""
        self._host, self._attributes = host, dict[str, Any]()
        self._memo = {id(value): value for value in (host, *shared)}
        self._clones: list[Any] = []  # the lazy copies of objects that the host holds
        self._lazy_class = self._make_lazy_class(host)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Within the context, replace the host's attributes with the copied ones."""
        original = type(self._host), vars(self._host)
        _set_state(self._host, self._lazy_class, self._attributes)
        try:
            yield
        finally:
            _set_state(self._host, *original)

    def materialize(self) -> None:
        """Copy all pending attributes, and restore each clone's class. Call inside `activate`."""
        vars(self._host)
        for clone in self._clones:  # a work list: `vars(clone)` may append more clones
            _set_state(clone, type(clone).__base__, vars(clone))
        self._clones = []

    def _make_lazy_class(self, source: Any) -> type:
        cls: Any = type(source)
        pending = dict(vars(source))

        def get_attribute(clone: Any, name: str) -> Any:
            if name in pending or name == "__dict__":
                attributes = object.__getattribute__(clone, "__dict__")
                for key in [name] if name in pending else [*pending]:
                    attributes.setdefault(key, self._copy(pending.pop(key)))
            return cls.__getattribute__(clone, name)

        members = {"__getattribute__": get_attribute, "__slots__": (), "__module__": cls.__module__}
        return type(cls.__name__, (cls,), members)

    def _copy(self, value: Any) -> Any:
        """Return a deep copy of `value`, or `value` itself if, like a file, it cannot be copied."""
        items = value.values() if type(value) is dict else value if type(value) is list else [value]
        for item in items if len(items) <= _MAX_LAZY_ITEMS else ():
            if id(item) not in self._memo and _can_be_lazy(type(item)):
                self._memo[id(item)] = object.__new__(self._make_lazy_class(item))
                self._memo.setdefault(id(self._memo), []).append(item)  # as deepcopy keeps it alive
                self._clones.append(self._memo[id(item)])
        with suppress(TypeError, ValueError, RuntimeError):
            return deepcopy(value, self._memo)
        return value


def _can_be_lazy(cls: type) -> bool:
    """Whether a subclass behaves as `cls` does, and `cls` leaves its copying to the default."""
    hooks = (
        "__setattr__",
        "__eq__",
        "__reduce_ex__",
        "__getstate__",
        "__deepcopy__",
        "__getattr__",
    )
    is_default = all(getattr(cls, name, None) is getattr(object, name, None) for name in hooks)
    return is_default and is_plain_class(cls) and type(cls) is type


def _set_state(target: Any, cls: Any, attributes: dict[str, Any]) -> None:
    object.__setattr__(target, "__class__", cls)
    object.__setattr__(target, "__dict__", attributes)
