"""The types with which a game declares when each of its settings has an effect."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from world.effects.context import Context


class Requirement(NamedTuple):
    description: str  # completes "it requires ..."
    is_met: Callable[[Context], object]
    keys: Sequence[str] = ()  # the settings whose actual values the error shows
    consequence: str = "has no effect"


class Rule:
    """A setting has an effect if all `requirements` are met.

    The value `off` disables the setting, as `link.loss = 0` does, and is accepted in any scenario.
    """

    def __init__(self, *requirements: Requirement, off: Any = None) -> None:
        self.requirements, self.off = requirements, off


class RuleTable(NamedTuple):
    # By dotted key, or by the name of a table of settings. The longest match applies.
    rules: Mapping[str, Rule]
    # Groups of settings that users confuse. An error suggests the first that has an effect.
    synonyms: Sequence[Sequence[str]] = ()

    def extend(self, rules: Mapping[str, Rule], *synonyms: Sequence[str]) -> RuleTable:
        return RuleTable({**self.rules, **rules}, (*synonyms, *self.synonyms))

    def find_rule(self, key: str) -> Rule:
        while key and key not in self.rules:
            key = key.rpartition(".")[0]
        return self.rules.get(key, Rule())

    def find_unmet_requirement(self, key: str, context: Context) -> Requirement | None:
        requirements = self.find_rule(key).requirements
        return next(
            (requirement for requirement in requirements if not requirement.is_met(context)), None
        )

    def find_synonym(self, key: str, context: Context) -> str | None:
        synonyms = (other for group in self.synonyms if key in group for other in group)
        candidates = (other for other in synonyms if other != key and other in context.values)
        effective = (
            other for other in candidates if not self.find_unmet_requirement(other, context)
        )
        return next(effective, None)


def require_value(key: str, *values: Any) -> Requirement:
    description = f"{key} = {' or '.join(map(format_value, values))}"
    return Requirement(description, lambda context: context.values[key] in values, [key])


def require_positive(key: str) -> Requirement:
    return Requirement(f"{key} > 0", lambda context: context.values[key] > 0, [key])


def require_any(*requirements: Requirement) -> Requirement:
    return Requirement(
        ", or ".join(requirement.description for requirement in requirements),
        lambda context: any(requirement.is_met(context) for requirement in requirements),
        list(dict.fromkeys(key for requirement in requirements for key in requirement.keys)),
    )


def require_built_in(role: str) -> Requirement:
    return Requirement(
        f"a built-in {role}", lambda context: context.has_built_in_agent(context.list_seats(role))
    )


def format_value(value: Any) -> str:
    if isinstance(value, list):  # omit the keys that a curriculum's stages do not set
        value = [
            {k: v for k, v in item.items() if v is not None} if isinstance(item, dict) else item
            for item in value
        ]
    return f"{json.dumps(value):.60}"
