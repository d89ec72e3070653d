"""The `params` of the user's code."""

from collections.abc import Iterator, Mapping
from typing import Any


class Params(dict[str, Any]):
    """A scenario's user-defined values, as `params["rate"]` or `params.rate`. Records each read."""

    def __init__(
        self, values: Mapping[str, Any], read_keys: set[str], path: str = "params"
    ) -> None:
        super().__init__(
            (key, Params(value, read_keys, f"{path}.{key}") if isinstance(value, dict) else value)
            for key, value in values.items()
        )
        vars(self).update(_read_keys=read_keys, _path=path)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(f"{self._path}.{key} is not set; give --set {self._path}.{key}=VALUE")
        self._read_keys.add(f"{self._path}.{key}")
        return super().__getitem__(key)

    def __getattr__(self, key: str) -> Any:
        try:
            if not key.startswith("_"):
                return self[key]
        except KeyError as error:
            raise AttributeError(*error.args) from None
        raise AttributeError(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default

    def __iter__(self) -> Iterator[str]:  # overridden so that ** and dict() call __getitem__
        return super().__iter__()

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()

    def values(self) -> Any:
        return {key: self[key] for key in self}.values()
