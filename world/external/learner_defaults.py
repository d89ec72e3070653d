"""The defaults that depend on the learner of an external scenario."""

from typing import Any

from world.config.scenario import Fraction, Settings
from world.external.settings import ExternalSettings
from world.learners import ExplorationSettings

_DQN_EXPLORATION = {"start": 1.0, "decay": 0.0, "floor": 0.02, "steps": 10_000}


class ExternalExploration(ExplorationSettings):
    start: Fraction = 0.1
    """Epsilon at a stage's start. By default 0.1, or 1 for dqn."""
    decay: Fraction = 0.0
    """Its fall with each episode."""
    floor: Fraction = 0.1
    """Its least value. By default 0.1, or 0.02 for dqn."""


def replace_defaults[T: Settings](settings: T, defaults: dict[str, Any]) -> T:
    """Return `settings` with `defaults` for its unset fields, which still count as unset."""
    values = {
        name: value if name in settings.model_fields_set else defaults.get(name, value)
        for name, value in settings
    }
    return settings.model_construct(settings.model_fields_set, **values)


def apply_exploration_defaults[T: ExternalSettings](scenario: T) -> T:
    """Return `scenario` with its learner's schedule. A given `decay` replaces dqn's `steps`."""
    defaults = _DQN_EXPLORATION if scenario.learner.kind == "dqn" else {}
    if "decay" in scenario.exploration.model_fields_set:
        defaults = defaults | {"steps": 0}
    exploration = replace_defaults(scenario.exploration, defaults)
    return scenario.model_copy(update={"exploration": exploration})
