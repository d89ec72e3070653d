"""Upgrades the conditions in a study.json of an earlier format."""

import hashlib
from typing import Any

from world.config.scenario import flatten_table, merge_tables
from world.scenarios.loading import make_scenario, migrate_table
from world.user_code.module_finder import split_spec


def upgrade_condition(condition: dict[str, Any], source: str) -> None:
    """Upgrade `condition` in place. Its key `kept` gets the defaults that have since changed."""
    stored = dict(flatten_table(condition["settings"]))
    table = migrate_table(condition["settings"], 1, source)
    condition["kept"] = {
        key: value for key, value in flatten_table(table) if stored.get(key) != value
    }
    scenario = make_scenario(table, None, source)
    condition["settings"] = scenario.model_dump(mode="json", exclude_none=True)
    condition["code"] = {}


def upgrade_format_2_condition(condition: dict[str, Any], source: str) -> None:
    """Add to `condition` the default of each newer setting, and keep its learner as a default."""
    settings = condition["settings"]
    scenario = make_scenario(settings | {"agents": {}}, None, source, 2)
    defaults = scenario.model_dump(mode="json", exclude_none=True)
    condition["settings"] = merge_tables(defaults, settings)
    if settings["game"] == "external":  # its default learner has changed
        condition["kept"] = {"learner.kind": settings["learner"]["kind"]}


def compute_format_1_signature(spec: str) -> str:
    """Return the name and digest that format 1 stored for `spec`. It hashed no imported module."""
    module, name = split_spec(spec)
    return f"{name} {hashlib.sha256(module.file.read_bytes()).hexdigest()[:12]}"
