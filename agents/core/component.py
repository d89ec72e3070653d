"""The base class of learners, transfer methods and the other components of an agent."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from agents.core.measure_buffer import MeasureBuffer
from broker.message import intern_dtype


class Component:
    """Collaborators are injected as attributes before `__init__`, which takes no arguments."""

    _injected: dict[str, Any]
    _measures: MeasureBuffer
    state_keys: tuple[str, ...] = ()
    """The attributes that a checkpoint stores. The user's classes need not declare them."""

    def save(self) -> Any:
        """Return the state for a checkpoint: by default, the attributes that were not injected.

        Override `save` and `load` together if an attribute cannot be serialized.
        """
        injected = self._injected | {"_injected": self._injected}
        return {
            name: value
            for name, value in vars(self).items()
            if name not in injected or value is not injected[name]
        }

    def load(self, state: Any) -> None:
        """Restore the `state` that `save` returned. Called directly after `__init__`."""
        vars(self).update(state)

    def report(self) -> Any:
        """Return a dict for summary.json, with one number per lane under each key."""
        return {}

    def log(self, lanes: Any, name: str, values: Any) -> None:
        """Record `values` as the measure `name`, under the current episode of each of `lanes`."""
        self._measures.log(lanes, name, values)


def create_component[T: Component](cls: type[T], **injected: Any) -> T:
    component = cls.__new__(cls)
    vars(component).update(injected, _injected=injected)
    component.__init__()  # type: ignore[misc]
    return component


def has_method(cls: type, name: str) -> bool:
    """Whether `cls` has a method `name` that is not the default of one of our base classes."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), None)
    return owner is not None and owner.__module__ not in _BASE_MODULES


_BASE_MODULES = (
    __name__,
    "agents.custom.base_classes",
    "agents.learners.base",
    "agents.transfer.base",
)


def build_records[T](items: Iterable[T], get_fields: Callable[[T], Mapping[str, Any]]) -> Any:
    """Return a record for each of `items`, for kernels. A field's dtype is that of its values."""
    rows = [*map(get_fields, items)]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    layout = {name: (column.dtype, column.shape[1:]) for name, column in columns.items()}
    records = np.zeros(len(rows), intern_dtype(np.dtype([*layout.items()], align=True)))
    for name, column in columns.items():
        records[name] = column
    return records
