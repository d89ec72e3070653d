"""Resolves a seat's learner and method classes, and checks that they are compatible."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

from agents.actor import ActorConfig
from agents.learners.base import StudentLearner
from agents.transfer.base import Method
from broker.errors import BadInput
from world.games import get_game_spec
from world.learners import LEARNERS
from world.transfer import ADD_ONS, METHODS, TransferSettings

# By a method's class flag, the learner's method that it needs. Every learner counts visits and
# computes targets, so `counts_visits` and `reads_changes` need none.
_REQUIRED_METHODS = {"revises": "adopt", "requires_uncertainty": "estimate_uncertainty"}


def get_learner_class(config: ActorConfig) -> type[StudentLearner]:
    name = config.settings[0]["learner"]["kind"]
    return config.code.get(name) or resolve_name(LEARNERS[name].code)


def get_method_class(config: ActorConfig, name: str) -> type[Method]:
    """Return a `transfer.method` or an add-on. A game may have its own variant of either."""
    path = METHODS[name].code if name in METHODS else ADD_ONS.get(name, "")
    return config.code.get(name) or resolve_name(
        get_game_spec(config.game).components.get(name, path)
    )


def check_requirements(config: ActorConfig, learner: type[StudentLearner]) -> None:
    """Raise BadInput if `learner` lacks a method that this seat's settings require."""
    for method_name, reason in _list_requirements(config, learner):
        if not learner.implements(method_name):
            raise BadInput(f"{learner.__name__} as {config.seat} needs {reason}")


def _list_requirements(config: ActorConfig, learner: Any) -> Iterator[tuple[str, str]]:
    for required in (
        ("values", "learn") if "user_class" in vars(learner) and learner.has_values else ()
    ):
        yield required, f"a method {required}, to be a learner"
    transfers = config.parse_settings(TransferSettings, "transfer")
    for transfer, settings in zip(transfers, config.settings, strict=True):
        method = get_method_class(config, transfer.method)
        is_mentor, is_taught = config.role == "mentor", settings["minds"]["use"] == "teacher"
        if not learner.has_values:
            teaches = learner.implements("advise") and is_mentor == is_taught
            if teaches and method.has_flag("requires_values", transfer):
                advice = "choose a method that answers without them, such as early or adhoc-visit"
                yield "values", f"action values to teach by {transfer.method}; {advice}"
            if method.announces and learner.implements("choose_teacher") and not is_mentor:
                yield "intend", f"a method intend, as {transfer.method} sends the intended move"
            continue
        for name in (transfer.method, *(["endings"] if transfer.endings else [])):
            for flag, required in _REQUIRED_METHODS.items():
                if get_method_class(config, name).has_flag(flag, transfer) and not is_mentor:
                    yield required, f"a method {required}, for {name}"
        loads_mind = settings["minds"]["load"] and is_mentor == is_taught
        if len(settings["stages"]) > 1 or settings["minds"]["save"] or loads_mind:
            for required in ("mind", "begin"):
                yield required, f"a method {required}, for a curriculum, and to save or load minds"
