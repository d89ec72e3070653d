"""Loads built-in and TOML scenarios, applies overrides, and validates the result."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from broker.errors import BadInput, check_format, format_suggestion
from broker.filesystem.paths import expand_user_path
from broker.message import WORLD
from broker.version import FORMAT
from world.config.plan import Plan
from world.config.provenance import Provenance
from world.config.scenario import Scenario, expand_dotted_keys, merge_tables
from world.games import GAMES, get_scenario_class
from world.scenarios.toml_writer import read_written_format
from world.user_code.bindings import Code
from world.user_code.migrations import build_agent_settings, read_custom_seats
from world.user_code.requirements import check_seats

_MAX_FILE_BYTES = 2**22
_DEFAULT_GAME = "minefield"
_LISTED_KEYS = {"game", "label", "about", "seeds", "link", "clock", "minds"}  # in every format


@cache
def load_built_in_scenarios() -> dict[str, dict[str, Any]]:
    """Return the table of each built-in scenario, by name."""
    return {
        name: {"game": game, **table}
        for game, spec in GAMES.items()
        for name, table in tomllib.loads(spec.scenarios).items()
    }


def load_plan(
    scenario: str | Path, overrides: Mapping[str, Any] | None = None, code: Code | None = None
) -> Plan:
    """Return the plan of a built-in name or a TOML file. `overrides` maps dotted keys to values.

    `code` is for a new run, whose world may be user code. A stored scenario describes its world.
    """
    overrides, code = overrides or {}, code or {}
    scenarios, provenances = zip(*_read_scenarios(scenario, overrides, code), strict=True)
    plan = Plan([complete_scenario(parsed, code) for parsed in scenarios], provenances)
    check_seats(plan)
    if len(plan.lanes) > (
        max_lanes := min(lane_scenario.get_max_lanes() for lane_scenario in plan.scenarios)
    ):
        raise BadInput(
            f"{len(plan.lanes)} lanes of observations this large exceed the memory of one run; "
            f"expected at most {max_lanes}. Give fewer seeds, or use memefield study, which "
            "divides them between runs unless minds.save is set"
        )
    return plan


def complete_scenario(scenario: Scenario, code: Code) -> Scenario:
    """Return `scenario` with the settings that derive from its world's `code`, and check it."""
    world_names = scenario.get_code_names(WORLD).intersection(code)
    scenario = scenario.complete_from_code({name: code[name].load() for name in world_names})
    scenario.check_seat_settings()
    return scenario


def select_world_override(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the override that `--world` adds. A file for such a world is incomplete without it."""
    return {key: value for key, value in overrides.items() if key == "world.env"}


def _read_scenarios(
    scenario: str | Path, overrides: Mapping[str, Any], code: Code
) -> list[tuple[Scenario, Provenance]]:
    name, path = str(scenario), expand_user_path(scenario)
    if name in load_built_in_scenarios():
        return [(make_scenario({"base": name}, overrides, name), Provenance(name, overrides))]
    if not path.is_file() and path.suffix != ".toml":
        raise BadInput(
            f"{name} is not a scenario or a file"
            f"{format_suggestion(name, load_built_in_scenarios())}"
        )
    table = read_toml(path)
    if not table:
        raise BadInput(f'{path} holds no settings; begin it with a line such as base = "etl-p"')
    format = check_format(table.pop("format", FORMAT), path)
    release = table.pop("release", None)  # of the run that stored it
    tables = table.pop("scenarios", [{}])
    if not (isinstance(tables, list) and tables and all(type(entry) is dict for entry in tables)):
        raise BadInput(f"{path}: scenarios should be one or more [[scenarios]] tables")
    shared = {"label": path.stem} | table
    if format == 1 and path.name == "scenario.toml":
        shared = merge_tables(build_agent_settings(read_custom_seats(path.parent)), shared)

    def load_file_scenario(entry: Mapping[str, Any]) -> Scenario:
        world_override = select_world_override(overrides)
        return complete_scenario(
            make_scenario(merge_tables(shared, entry), world_override, name, format), code
        )

    scenarios = [
        make_scenario(merge_tables(shared, entry), overrides, name, format) for entry in tables
    ]
    is_listing = release is not None or (table | tables[0]).keys() >= _LISTED_KEYS
    is_stored = is_listing and (format < FORMAT or path.name == "scenario.toml")
    # A run has one clock, and a listing repeats what its scenarios shared.
    clocks = [(name, {"clock": entry["clock"]}) for entry in tables if "clock" in entry][:1]
    provenances = [
        Provenance(
            name,
            overrides,
            [
                (name, table),
                (name if is_listing else f"{name}, scenarios[{index}]", entry),
                *clocks,
            ],
            partial(load_file_scenario, entry),
            is_listing,
            is_stored,
        )
        for index, entry in enumerate(tables)
    ]
    return list(zip(scenarios, provenances, strict=True))


def make_scenario(
    table: Mapping[str, Any], overrides: Mapping[str, Any] | None, source: str, format: int = FORMAT
) -> Scenario:
    """Validate `table`, merged over its built-in `base` and under `overrides`.

    `source` names the table in error messages, and `format` is that in which it was written.
    """
    settings = apply_overrides(
        _merge_with_base(migrate_table(table, format, source), source), overrides or {}
    )
    settings.setdefault("game", _DEFAULT_GAME)
    return validate_settings(_get_scenario_class(settings, source), settings, source)


def migrate_table(table: Mapping[str, Any], format: int, source: str) -> dict[str, Any]:
    """Return a scenario's `table`, migrated from `format` to the current format."""
    if format == FORMAT:
        return dict(table)
    return _get_scenario_class(_merge_with_base(table, source), source).migrate_table(
        deepcopy(dict(table)), format
    )


def _get_scenario_class(settings: Mapping[str, Any], source: str) -> type[Scenario]:
    game = settings.get("game", _DEFAULT_GAME)
    if not isinstance(game, str) or game not in GAMES:
        raise BadInput(f"{source}: game = {game!r} should be one of {', '.join(GAMES)}")
    return get_scenario_class(game)


def apply_overrides(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `table` with `overrides`, which maps dotted keys to values."""
    return merge_tables(table, expand_dotted_keys(overrides))


def _merge_with_base(table: Mapping[str, Any], source: str) -> dict[str, Any]:
    settings = dict(table)
    if "base" not in settings:
        return settings
    base = str(settings.pop("base"))
    if base not in load_built_in_scenarios():
        raise BadInput(
            f"{source}: base {base!r} is not built in"
            f"{format_suggestion(base, load_built_in_scenarios())}"
        )
    return merge_tables(
        _merge_with_base(load_built_in_scenarios()[base], base) | {"label": base}, settings
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES and read_written_format(path) is None:
            raise BadInput(f"{path} is too large for a settings file (at most 4 MB)")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text, which TOML must be; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def parse_overrides(assignments: Iterable[str], seeds: str | None = None) -> dict[str, Any]:
    """Parse `--set KEY=VALUE` and `--seeds`. A value that is not valid TOML is a string."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise BadInput(f"--set {assignment}: write KEY=VALUE, as in --set world.mines=8")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides if seeds is None else overrides | {"seeds": seeds}


def validate_settings[Model: BaseModel](
    model: type[Model], table: Mapping[str, Any], source: object
) -> Model:
    """Validate `table` as `model`. Raise BadInput with `source`, the setting and the cause."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        details = error.errors()
        # A misspelt key explains a missing one, so it comes first.
        detail = min(details, key=lambda detail: detail["type"] != "extra_forbidden")
    key = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"]
    ).lstrip(".")
    reason = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] == "extra_forbidden":
        reason = f"{key} is not a setting{_suggest_setting(detail['loc'], model)}"
    elif detail["type"] == "missing":
        reason = f"{key} is missing"
    elif detail["type"] == "model_type":
        reason = f"{key} = {detail['input']!r:.60} should be a table of settings"
    elif detail["type"] == "literal_error":
        choices = detail["ctx"]["expected"].split("'")[1::2]
        suggestion = format_suggestion(str(detail["input"]), choices)
        reason = f"{key} = {detail['input']!r:.60} {reason}{suggestion}"
    elif detail["type"] != "value_error" or key.endswith("]") or type(detail["input"]) is not dict:
        reason = f"{key} = {detail['input']!r:.60}: {reason[0].lower()}{reason[1:]}"
    raise BadInput(f"{source}: {reason}")


def _suggest_setting(location: Sequence[str | int], model: type[BaseModel]) -> str:
    """Suggest a key for `location`. Within a list's item, suggest only keys of that item."""
    parts = [f"{part}." for part in location if isinstance(part, str)]
    item_depth = next((depth for depth, part in enumerate(location) if isinstance(part, int)), 0)
    prefix, unknown_key = "".join(parts[:item_depth]), "".join(parts[item_depth:])[:-1]
    keys = [key.removeprefix(prefix) for key in _iterate_keys(model) if key.startswith(prefix)]
    if same_name_keys := [key for key in keys if key.rpartition(".")[2] == location[-1]]:
        return f"; did you mean {same_name_keys[0]}?"
    if prefix and "." not in unknown_key:
        names = [key + ".*" * any(other.startswith(f"{key}.") for other in keys) for key in keys]
        top_level_names = [name for key, name in zip(keys, names, strict=True) if "." not in key]
        suggestion = format_suggestion(unknown_key, [key for key in keys if "." not in key])
        return f"; {prefix[:-1]} can set only {', '.join(top_level_names)}{suggestion}"
    return format_suggestion(unknown_key, keys)


def _iterate_keys(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield from (f"{name}.{key}" for key in _iterate_keys(annotation))
