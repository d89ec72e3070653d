"""Lets user code pass its functions and classes to `multiprocessing` workers.

pickle stores a function or class as its module's name. A user's file is imported into a synthetic
`user_code_N` package, which a spawned worker cannot import by name. So the pickle also carries that
package's directory.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from multiprocessing.reduction import ForkingPickler
from operator import attrgetter
from types import FunctionType
from typing import Any


def patch_forking_pickler() -> None:
    """Patch ForkingPickler for the whole process; only objects in `user_code_N` are affected.

    Without the patch, `pool.submit(user_function)` fails in the worker with ModuleNotFoundError
    under the spawn and forkserver start methods. `ForkingPickler.register` cannot replace it,
    because pickle does not consult the dispatch table for functions and plain classes.
    """
    ForkingPickler.reducer_override = _reduce_user_object  # type: ignore[method-assign, assignment]


def _reduce_user_object(_: ForkingPickler, value: Any) -> Any:
    if not isinstance(value, type | FunctionType) or "<" in value.__qualname__:
        return NotImplemented
    package = str(value.__module__).partition(".")[0]
    if not (package.startswith("user_code_") and package in sys.modules):
        return NotImplemented
    return _import_user_object, (
        list(sys.modules[package].__path__),
        value.__module__,
        value.__qualname__,
    )


def _import_user_object(package_paths: list[str], module_name: str, qualified_name: str) -> Any:
    package = module_name.partition(".")[0]
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = package_paths
        sys.modules[package] = module_from_spec(spec)
    return attrgetter(qualified_name)(import_module(module_name))
