"""One row of a batch of views, as plain Python values."""

from typing import Any

import numpy as np

from world.protocol.observation_codec import decode_observation

NO_ACTION = -1  # as agents.steps.NONE, whose import would load numba


class View:
    """An agent's observation at one step, with fields as attributes. Its repr lists them."""

    __slots__ = ("_row",)

    def __init__(self, row: np.void) -> None:
        self._row = row

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            value = self._row[name]
        except ValueError, IndexError:
            raise AttributeError(
                f"this view has no {name}; it has {', '.join(self.__dir__())}"
            ) from None
        if name == "state":
            return value.copy()
        if name == "observation":
            return decode_observation(value)
        if name == "legal":
            return tuple(value.nonzero()[0].tolist())
        if name == "advice":
            return None if value == NO_ACTION else int(value)
        if name == "nearby":
            poses = zip(value.dtype.names, value.tolist(), strict=True)
            return {seat: tuple(pose.tolist()) for seat, pose in poses if pose[0] >= 0}
        if name == "attackers":
            return tuple((x, y) for x, y in value.tolist() if x >= 0)
        return tuple(value.tolist()) if value.ndim else value.item()

    def __dir__(self) -> list[str]:
        return [name for name in self._row.dtype.names or () if name != "lane"]

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.__dir__() if name != "state")
        return f"View({', '.join(fields)}, state=<{len(self.state)} numbers>)"
