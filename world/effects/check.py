"""Rejects the user's settings for a new run or study that would have no effect.

`user_settings.py` finds the settings that the user chose. A scenario class names its `RuleTable`,
which lists the requirements of each setting. A value that several scenarios share needs an effect
in only one of them.
"""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pkgutil import resolve_name

from broker.errors import BadInput, replace_unprintable
from world.config.provenance import Provenance
from world.config.scenario import Scenario
from world.effects.context import Context
from world.effects.rules import RuleTable, format_value
from world.effects.user_settings import Origin, find_user_settings
from world.user_code.bindings import Binding


def check_effects(
    scenarios: Iterable[Scenario],
    provenances: Iterable[Provenance],
    code: Mapping[str, Binding],
    *,
    has_unknown_actors: bool = False,
) -> None:
    """Raise BadInput, with a line for each user setting that has no effect.

    Call it after the user's agents are assigned in `scenarios`. The settings of a stored scenario
    only cause a note on stderr, as do all if `has_unknown_actors`: a manually started actor may use
    them.
    """
    groups: dict[tuple[str, Origin], list[_ScenarioCheck]] = {}
    for scenario, provenance in zip(scenarios, provenances, strict=True):
        check = _ScenarioCheck(scenario, provenance, code)
        for key, origin in check.origins.items():
            if (
                check.context.values.get(key)
                != check.table.find_rule(re.sub(r"^seats\.[^.]*\.", "", key)).off
            ):
                groups.setdefault((key, origin), []).append(check)
    errors = []
    for (key, origin), checks in groups.items():
        if _has_effect(key, origin, checks):
            continue
        message = f"{origin.source}: {checks[0].explain_no_effect(key, len(checks))}"
        if has_unknown_actors or (checks[0].provenance.is_stored and not origin.is_override):
            print(f"note: {replace_unprintable(message)}", file=sys.stderr)
        else:
            errors.append(message)
    if errors:
        raise BadInput("\n".join(errors))


def _has_effect(key: str, origin: Origin, checks: Sequence[_ScenarioCheck]) -> bool:
    if any(check.has_effect(key, check.context) for check in checks):
        return True
    return not origin.is_override and any(
        check.file_context and check.has_effect(key, check.file_context) for check in checks
    )


class _ScenarioCheck:
    def __init__(
        self, scenario: Scenario, provenance: Provenance, code: Mapping[str, Binding]
    ) -> None:
        self.provenance, self._code = provenance, code
        self.table: RuleTable = resolve_name(scenario.effect_rules)
        self.origins = find_user_settings(scenario, provenance)
        self.context = Context(scenario, code, self.origins)

    @cached_property
    def file_context(self) -> Context | None:
        """The file's context without overrides; None unless that is valid and of the same game."""
        load = self.provenance.load_file_scenario
        with suppress(BadInput):
            if load and (scenario := load()).game == self.context.scenario.game:
                return Context(scenario, self._code, self.origins)
        return None

    def has_effect(self, key: str, context: Context) -> bool:
        key, contexts = context.split_by_seat(key)
        return any(
            not self.table.find_unmet_requirement(key, seat_context)
            or seat_context.is_read_by_user_code(key)
            for seat_context in contexts
        )

    def explain_no_effect(self, user_key: str, scenario_count: int) -> str:
        key, contexts = self.context.split_by_seat(user_key)
        setting = f"{user_key} = {format_value(self.context.values[user_key])}"
        if not contexts:
            return f"{setting} has no effect: no seat of this run takes it; remove the setting"
        values = contexts[0].values
        requirement = self.table.find_unmet_requirement(key, contexts[0])
        assert requirement
        actual = [
            f"{name} = {format_value(values[name])}"
            for name in requirement.keys
            if name in values and name != key
        ]
        scope = f" in any of {scenario_count} conditions" if scenario_count > 1 else ""
        subject = f"{values['label']} has" if scenario_count > 1 else "here"
        actual_text = f" ({subject} {', '.join(actual)})" if actual else ""
        synonym = self.table.find_synonym(key, contexts[0])
        remedy = (
            f"did you mean {user_key.removesuffix(key)}{synonym}?"
            if synonym
            else "change that, or remove the setting"
        )
        return (
            f"{setting} {requirement.consequence}{scope}: "
            f"it requires {requirement.description}{actual_text}; {remedy}"
        )
