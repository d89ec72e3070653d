"""The state serializer, extended with the views that an agent may keep."""

from typing import Any

from agents.core.view import View
from world.user_code import serializer


class Serializer(serializer.Serializer):
    def _write(self, value: Any) -> Any:
        if type(value) is View and id(value) not in self._names:
            return "view", self._write(value._row)
        return super()._write(value)


class Deserializer(serializer.Deserializer):
    def _read(self, tree: Any) -> Any:
        if type(tree) is list and tree[0] == "view":
            return View(self._read(tree[1]))
        return super()._read(tree)
