"""Finds the settings of a scenario that the user chose."""

from collections.abc import Iterator, Mapping
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import BaseModel

from world.config.provenance import Provenance
from world.config.scenario import Scenario, flatten_table
from world.scenarios.loading import apply_overrides, load_built_in_scenarios, make_scenario


class Origin(NamedTuple):
    source: str
    is_override: bool


def find_user_settings(scenario: Scenario, provenance: Provenance) -> dict[str, Origin]:
    """Return, by dotted key, where the user set each value that applies.

    In a listing, or in a whole section that was pasted from one, only edited values count.
    """
    origins: dict[str, Origin] = {}
    for source, table in provenance.tables:
        listed_keys = set(_iterate_listed_keys(scenario, table, provenance.is_listing))
        for key, value in flatten_table(table):
            if key in listed_keys and value in _list_unedited_values(scenario, key):
                origins.pop(key, None)
            else:
                origins[key] = Origin(source, False)
    overrides = flatten_table(apply_overrides({}, provenance.overrides))
    return origins | {key: Origin(provenance.source, True) for key, _ in overrides}


def _iterate_listed_keys(
    settings: BaseModel, table: Mapping[str, Any], is_listing: bool
) -> Iterator[str]:
    sections = {name: value for name, value in settings if isinstance(value, BaseModel)}
    names = [name for name, value in settings if name not in sections and value is not None]
    if is_listing or all(name in table for name in names):
        yield from names
    for name, section in sections.items():
        if isinstance(table.get(name), dict):
            keys = _iterate_listed_keys(section, table[name], is_listing)
            yield from (f"{name}.{key}" for key in keys)


def _list_unedited_values(scenario: Scenario, key: str) -> list[Any]:
    """Return the default, and the value in the built-in scenario that was printed, or in any."""
    tables = {
        name: table
        for name, table in load_built_in_scenarios().items()
        if table["game"] == scenario.game
    }
    printed_names = [name for name, table in tables.items() if table.get("about") == scenario.about]
    section_name, _, name = key.rpartition(".")
    section = attrgetter(section_name)(scenario) if section_name else scenario
    default = type(section).model_fields[name].default
    return [default, *(_get_built_in_values(base).get(key) for base in printed_names or tables)]


@cache
def _get_built_in_values(name: str) -> dict[str, Any]:
    return dict(flatten_table(make_scenario({"base": name}, None, name).model_dump()))
