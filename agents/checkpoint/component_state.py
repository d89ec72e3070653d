"""The state of built-in components, as a tree of dicts whose leaves are arrays and plain values."""

from typing import Any

import numpy as np

from agents.actor import Actor
from agents.checkpoint.serializer import Deserializer, Serializer
from agents.core.errors import AgentFault, check_state_keys


class StatefulActor(Actor):
    def list_stateful(self) -> dict[str, Any]:
        """Return the components and arrays that a checkpoint stores, by checkpoint key."""
        raise NotImplementedError

    def snapshot(self) -> bytes:
        return serialize_state(self.list_stateful())

    def restore(self, state: bytes) -> None:
        deserialize_state(self.list_stateful(), state)


def serialize_state(components: dict[str, Any]) -> bytes:
    return Serializer({}).serialize(export_state(components))


def deserialize_state(components: dict[str, Any], state: bytes) -> None:
    import_state(components, Deserializer({}).deserialize(state), "the actor")


def _get_members(value: Any) -> dict[str, Any] | None:
    """Return the stored members of `value` by key, or None if `value` is a leaf."""
    if isinstance(value, dict):
        return value
    keys = getattr(value, "state_keys", getattr(value, "_fields", None))
    return None if keys is None else {key: getattr(value, key) for key in keys}


def export_state(value: Any) -> Any:
    members = _get_members(value)
    return value if members is None else {key: export_state(m) for key, m in members.items()}


def import_state(value: Any, stored: Any, path: str) -> Any:
    """Return `value` with the state that `export_state` gave. `path` names it in errors.

    Components, and arrays that have kept their shape, are changed in place, as others share them.
    """
    if (members := _get_members(value)) is not None:
        check_state_keys(path, stored, members)
        members = {
            k: import_state(member, stored[k], f"{path}.{k}") for k, member in members.items()
        }
        if isinstance(value, dict | tuple):
            return type(value)(**members)
        for key, member in members.items():
            setattr(value, key, member)
        return value
    if not isinstance(value, np.ndarray):
        return stored
    if stored.dtype != value.dtype:
        raise AgentFault(f"the checkpoint has {stored.dtype} for {path}; expected {value.dtype}")
    if stored.shape != value.shape:
        return stored.view(value.dtype)
    value[...] = stored
    return value
