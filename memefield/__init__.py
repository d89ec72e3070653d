"""Memefield: experiments on how agents learn from each other. Public names are imported lazily."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.core.state_table import StateTable
    from agents.core.view import View
    from agents.custom.base_classes import Agent, BatchAgent, OpponentModel, TeacherRule
    from agents.learners.base import Learner
    from agents.transfer.base import Transfer
    from broker.errors import BadInput, RunFailed
    from broker.message import row_type
    from broker.protocol.kinds import Kind
    from memefield.api import Results, check, resume, run, study
    from memefield.comparison import compare
    from memefield.policy import load_policy
    from memefield.replays.export.tables import export_tables, read_table
    from memefield.replays.log.messages import read_messages
    from memefield.replays.verification.verifier import verify_log

_EXPORTS_BY_MODULE = {
    "agents.custom.base_classes": ("Agent", "BatchAgent", "OpponentModel", "TeacherRule"),
    "agents.core.view": ("View",),
    "agents.learners.base": ("Learner",),
    "agents.core.state_table": ("StateTable",),
    "agents.transfer.base": ("Transfer",),
    "broker.protocol.kinds": ("Kind",),
    "broker.message": ("row_type",),
    "broker.errors": ("BadInput", "RunFailed"),
    "memefield.api": ("Results", "check", "resume", "run", "study"),
    "memefield.comparison": ("compare",),
    "memefield.policy": ("load_policy",),
    "memefield.replays.log.messages": ("read_messages",),
    "memefield.replays.export.tables": ("export_tables", "read_table"),
    "memefield.replays.verification.verifier": ("verify_log",),
}
__all__ = [
    "Agent",
    "BadInput",
    "BatchAgent",
    "Kind",
    "Learner",
    "OpponentModel",
    "Results",
    "RunFailed",
    "StateTable",
    "TeacherRule",
    "Transfer",
    "View",
    "check",
    "compare",
    "export_tables",
    "load_policy",
    "read_messages",
    "read_table",
    "resume",
    "row_type",
    "run",
    "study",
    "verify_log",
]


def _import_sibling_packages() -> None:
    """Import Memefield's other top-level packages from the directory that contains this one.

    Otherwise a user's `agents.py` or `world.py` on `sys.path` would shadow them.
    """
    root = Path(__file__).parent.parent
    for name in ("broker", "world", "agents", "deploy"):
        spec: Any = PathFinder.find_spec(name, [str(root)])
        if name not in sys.modules:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        imported_file = getattr(sys.modules[name], "__file__", None)
        if not (
            imported_file
            and Path(imported_file).exists()
            and Path(imported_file).samefile(spec.origin)
        ):
            raise ImportError(
                f"the module `{name}` is {imported_file or name}, but Memefield needs it to be "
                f"{spec.origin}; rename yours to my_{name}, and import my_{name}"
            )
    resolve_name("broker.process.import_conflicts:explain_failed_imports")()


_import_sibling_packages()


def __getattr__(name: str) -> Any:
    for module_name, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return resolve_name(f"{module_name}:{name}")
    raise AttributeError(f"module 'memefield' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
