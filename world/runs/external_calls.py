"""The interface of a game that calls code which holds resources, and which may not return."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable


@runtime_checkable
class CallsExternalCode(Protocol):
    def monitor_calls(self, is_stopping: Callable[[], bool]) -> None:
        """Until `close`, report any call that hangs, and abort it once `is_stopping()`."""

    def close(self) -> None:
        """Release its resources, and those of its evaluation. This may be called repeatedly."""
