"""The cache key of a kernel: a hash of everything that determines its machine code.

numba checks only a kernel's source file, yet it compiles in every constant and every other kernel
that the function references. So the key resolves those names to their values, as numba does,
however they were imported.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"numpy", "numba", "llvmlite", *sys.stdlib_module_names}


@cache
def compute_kernel_key(function: FunctionType) -> str:
    """Return the cache key of `function`, whose module must be fully imported."""
    digest, functions = hashlib.sha256(), [function]
    for current in functions:
        names = sorted(set(_iter_names(current.__code__)))
        closure_values = [cell.cell_contents for cell in current.__closure__ or ()]
        values = [
            current.__code__,
            current.__defaults__,
            *closure_values,
            *map(current.__globals__.get, names),
        ]
        for value in values:
            unwrapped = getattr(value, "__wrapped__", value)  # of a kernel or an intrinsic
            if isinstance(value, ModuleType) and value.__name__.split(".")[0] not in _LIBRARIES:
                members = [vars(value).get(name) for name in names]
                values += [
                    member for member in members if not any(member is seen for seen in values)
                ]
            elif isinstance(unwrapped, FunctionType):
                is_library = unwrapped.__module__.split(".")[0] in _LIBRARIES
                if not is_library and unwrapped not in functions:
                    functions.append(unwrapped)
            digest.update(_serialize_value(value).encode())
    return digest.hexdigest()[:16]


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _serialize_value(value: Any) -> str:
    """Return a text for `value` that is the same in every process."""
    match value:
        case CodeType():
            return _serialize_value(
                (value.co_code, value.co_names, value.co_varnames, value.co_consts)
            )
        case np.ndarray():
            return f"{value.dtype!r} {value.shape} {value.tobytes().hex()}"
        case tuple():
            return f"({' '.join(map(_serialize_value, value))})"
        case frozenset():
            return _serialize_value(tuple(sorted(map(_serialize_value, value))))
        case None | int() | float() | str() | bytes() | slice() | np.generic() | np.dtype():
            return repr(value)
    options = sorted(getattr(value, "targetoptions", {}).items())
    names = [getattr(value, name, "") for name in ("__module__", "__name__", "_fields")]
    return f"{type(value).__name__} {names} {options}"
