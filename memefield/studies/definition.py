"""Parses a built-in study or a TOML file into its conditions."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from broker.errors import BadInput, check_format, format_suggestion
from broker.filesystem.paths import expand_user_path
from broker.version import FORMAT
from world.config.plan import Plan
from world.config.provenance import Provenance
from world.config.scenario import Scenario, Settings, flatten_table, merge_tables, parse_seeds
from world.effects.check import check_effects
from world.games import GAMES, get_scenario_class
from world.scenarios.loading import (
    apply_overrides,
    complete_scenario,
    load_built_in_scenarios,
    make_scenario,
    read_toml,
    select_world_override,
    validate_settings,
)
from world.storage.study_minds import replace_mind_settings
from world.user_code.bindings import Code
from world.user_code.requirements import check_seats

MAX_CONDITIONS = 1000


class ConditionTable(Settings):
    """One [[conditions]] table. Its other keys are those of a scenario."""

    model_config = ConfigDict(extra="allow")

    label: str | None = None
    grid: dict[str, Any] = Field(default={})
    group: str = ""
    against: str = ""
    minds_from: str = ""
    alone: bool = False
    agents: bool | dict[str, Any] | None = None  # whether --agent applies, or names by seat


class StudyTable(Settings):
    about: str = ""
    seeds: Any = "0-9"
    section: Literal[
        "",
        "etl-p-paper",
        "etl-p-readings",
        "curriculum-paper",
        "curriculum-sweep",
        "price-of-advice",
        "beyond",
        "foresight",
        "changing-opponents",
        "advising",
    ] = ""
    settings: dict[str, Any] = Field(default={})
    conditions: list[ConditionTable] = Field(min_length=1)


class Condition(NamedTuple):
    scenario: Scenario
    group: str = ""  # conditions of a group are plotted together
    against: str = ""  # the label of its baseline
    minds_from: str = ""
    alone: bool = False
    # Whether --agent applies. True: yes. False: no. None: only if no condition has True.
    agents: bool | None = None
    provenance: Provenance = Provenance("")

    def with_defaults(self, defaults: Mapping[str, Any]) -> Condition:
        """Return a copy whose unset settings take their values from the dotted `defaults`."""
        table = merge_tables(
            apply_overrides({}, defaults), self.scenario.model_dump(exclude_unset=True)
        )
        return self._replace(scenario=make_scenario(table, None, self.scenario.label))


class Study(NamedTuple):
    name: str
    about: str
    section: str
    overrides: dict[str, Any]
    conditions: dict[str, Condition]  # by label; each follows the one that it takes minds from

    def check_effects(self, code: Code) -> None:
        """Raise BadInput for user settings that have no effect. Call it after assigning agents."""
        conditions = self.conditions.values()
        scenarios = [condition.scenario for condition in conditions]
        check_effects(scenarios, [condition.provenance for condition in conditions], code)

    def format_overrides(self) -> dict[str, str]:
        return {key: str(value) for key, value in self.overrides.items()}


def find_built_in_studies() -> dict[str, Path]:
    paths = sorted(Path(str(files("memefield.studies"))).glob("*.toml"))
    return {path.stem: path for path in paths}


def load_study(
    study: str | Path,
    overrides: Mapping[str, Any] | None = None,
    code: Code | None = None,
    *,
    load_environments: bool = True,
) -> Study:
    """Load a built-in study by name, or a TOML file. `overrides` maps dotted keys to values.

    Without `load_environments`, no external environment is created, so none need be installed.
    """
    source, overrides = str(study), dict(overrides or {})
    path = find_built_in_studies().get(source, expand_user_path(study))
    if not path.is_file() and path.suffix != ".toml":
        raise BadInput(
            f"{source} is not a study or a file{format_suggestion(source, find_built_in_studies())}"
        )
    document = read_toml(path)
    check_format(document.pop("format", FORMAT), path)
    table = validate_settings(StudyTable, document, source)
    shared_settings = {"seeds": table.seeds} | table.settings
    is_built_in = source in find_built_in_studies()

    conditions: dict[str, Condition] = {}
    for index, entry in enumerate(table.conditions):
        location = f"{source}, conditions[{index}]"
        for point in _expand_grid(
            entry.grid, overrides, MAX_CONDITIONS - len(conditions), location
        ):
            build = partial(
                _build_condition,
                entry,
                point,
                shared_settings,
                (code or {}) if load_environments else None,
                location,
            )
            condition = build(overrides)
            provenance = replace(condition.provenance, source=source)
            if not is_built_in:
                provenance = replace(
                    provenance,
                    tables=[
                        (source, shared_settings),
                        (location, apply_overrides(entry.model_extra or {}, point)),
                    ],
                    load_file_scenario=partial(_build_file_scenario, build, overrides),
                )
            condition = condition._replace(provenance=provenance)
            label = condition.scenario.label
            if label in conditions:
                raise BadInput(
                    f"{location}: two conditions are called {label!r}; give each a label"
                )
            if condition.minds_from:
                _connect_minds_source(conditions, condition, location)
            conditions[label] = condition
    for label, condition in conditions.items():
        if condition.against and condition.against not in conditions:
            hint = format_suggestion(condition.against, conditions)
            raise BadInput(
                f"{source}: {label} has against = {condition.against!r}; expected the label of a "
                f"condition{hint}"
            )
    games = {condition.scenario.game for condition in conditions.values()}
    for key in overrides:
        if _find_games_with_setting(key) and not games & _find_games_with_setting(key):
            raise BadInput(f"{source}: no condition has a setting {key}")
    return Study(path.stem, table.about, table.section, overrides, conditions)


def _expand_grid(
    grid: Mapping[str, Any], overrides: Mapping[str, Any], max_count: int, location: str
) -> Iterator[dict[str, Any]]:
    """Return the Cartesian product of `grid`, which may have at most `max_count` points."""
    axes = dict(flatten_table(grid))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise BadInput(f"{location}: grid.{key} should be a list of values, got {values!r}")
        if key in overrides:
            raise BadInput(f"{location}: the grid varies {key}, so it cannot also be set")
    if (point_count := math.prod(map(len, axes.values()))) > max_count:
        raise BadInput(
            f"{location}: a study has at most {MAX_CONDITIONS} conditions, and this table "
            f"brings it to {MAX_CONDITIONS - max_count + point_count}"
        )
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _build_condition(
    entry: ConditionTable,
    point: dict[str, Any],
    shared_settings: Mapping[str, Any],
    code: Code | None,
    location: str,
    overrides: Mapping[str, Any],
) -> Condition:
    """Build the condition for one grid `point` of `entry`. `location` prefixes error messages."""
    value_texts = {
        key: str(value).lower() if type(value) is bool else str(value)
        for key, value in point.items()
    }

    def fill_placeholders(text: str) -> str:
        for key, value_text in value_texts.items():
            text = text.replace(f"{{{key}}}", value_text)
        return text

    table = merge_tables(shared_settings, entry.model_extra or {})
    if isinstance(entry.agents, dict):
        table = merge_tables(table, {"agents": entry.agents})
    for key in entry.model_extra or ():
        hint = format_suggestion(key, ConditionTable.model_fields)
        if hint and key != "base" and not _find_games_with_setting(key):
            raise BadInput(f"{location}: {key} is not a setting{hint}")
    settings = dict(point)
    if "base" in settings:
        table["base"] = settings.pop("base")
    name = entry.label or ("{base}" if "base" in point else table.get("base"))
    if not isinstance(name, str):
        raise BadInput(f'{location}: give it a label, or a built-in scenario as in base = "etl-p"')
    unnamed = (
        f"{key}={value_text}" for key, value_text in value_texts.items() if f"{{{key}}}" not in name
    )
    settings["label"] = " ".join([fill_placeholders(name), *unnamed])
    minds_from = fill_placeholders(entry.minds_from)
    if minds_from:  # the directory is known only after partitioning into runs
        settings |= {"minds.load": "minds_from", "minds.label": minds_from}

    # A study may mix games, so an override applies only to the games that have its setting.
    game = str(
        load_built_in_scenarios().get(str(table.get("base")), table).get("game", "minefield")
    )
    overrides = {
        key: value
        for key, value in overrides.items()
        if game in (_find_games_with_setting(key) or GAMES)
    }
    settings |= overrides
    _cap_evaluation_interval(table, settings)
    scenario = make_scenario(table, settings, location)
    try:
        scenario = scenario if code is None else complete_scenario(scenario, code)
        check_seats(Plan([scenario]))
    except BadInput as error:
        raise BadInput(f"{location}: {error}") from None
    default_agents = False if scenario.agents else None  # --agent does not replace named agents
    agents = entry.agents if isinstance(entry.agents, bool) else default_agents
    group, against = fill_placeholders(entry.group), fill_placeholders(entry.against)
    provenance = Provenance(location, overrides)
    return Condition(scenario, group, against, minds_from, entry.alone, agents, provenance)


def _build_file_scenario(
    build: Callable[[Mapping[str, Any]], Condition], overrides: Mapping[str, Any]
) -> Scenario:
    return build(select_world_override(overrides)).scenario


def _cap_evaluation_interval(table: Mapping[str, Any], settings: dict[str, Any]) -> None:
    """Lower the interval to an overridden length, so that a shortened study still evaluates."""
    lengths = {
        "evaluation.every": settings.get("episodes", settings.get("batches")),
        "evaluation.every_steps": settings.get("steps"),
    }
    for key, length in lengths.items():
        interval = dict(flatten_table(table)).get(key)
        if type(interval) is type(length) is int and 0 < length < interval:
            settings.setdefault(key, length)


def _find_games_with_setting(key: str) -> set[str]:
    return {game for game in GAMES if _has_setting(get_scenario_class(game), key)}


def _has_setting(model: Any, key: str) -> bool:
    name, _, rest = key.partition(".")
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return False
    field = model.model_fields.get(name)
    return field is not None and (not rest or _has_setting(field.annotation, rest))


def _connect_minds_source(
    conditions: dict[str, Condition], consumer: Condition, location: str
) -> None:
    """Check that the minds of `consumer.minds_from` fit, and set its `minds.save`."""
    label, target = consumer.minds_from, consumer.scenario
    location = f"{location}: minds_from = {label!r}"
    if label not in conditions:
        raise BadInput(
            f"{location} is not an earlier condition{format_suggestion(label, conditions)}"
        )
    source = conditions[label].scenario
    source_seat = target.minds.seat or source.list_evaders()[0]
    seat = "mentor-0" if target.minds.use == "teacher" else target.list_evaders()[0]
    saved_shape = source.resolve_for_seat(source_seat).describe_mind_shape(saving=True)
    expected_shape = target.resolve_for_seat(seat).describe_mind_shape(saving=False)
    is_custom = source.agents or conditions[label].agents  # custom minds have no known shape
    if source.game != target.game or (saved_shape != expected_shape and not is_custom):
        raise BadInput(f"{location} has minds for {saved_shape}; this needs {expected_shape}")
    seats = source.list_evaders()
    is_matched_by_seat = len(seats) > 1 and target.minds.use != "teacher" and not target.minds.seat
    if is_matched_by_seat and (
        missing_seats := [seat for seat in target.list_evaders() if seat not in seats]
    ):
        raise BadInput(
            f"{location} has minds for {len(seats)} {source.evader}s, and none for "
            f"{missing_seats[0]}; set minds.seat to load one saved seat's mind into every seat"
        )
    if not is_custom:
        _check_minds_convert(source, target, location)
    seeds = parse_seeds(source.seeds)
    if len(seeds) > 1 and (missing_seeds := set(parse_seeds(target.seeds)) - set(seeds)):
        raise BadInput(f"{location} does not run seed {min(missing_seeds)}")
    conditions[label] = conditions[label]._replace(
        scenario=replace_mind_settings(source, save=True)
    )


def _check_minds_convert(source: Scenario, target: Scenario, location: str) -> None:
    saved_seats = source.list_evaders()
    for seat in ["mentor-0"] if target.minds.use == "teacher" else target.list_evaders():
        saved_seat = target.minds.seat or (seat if seat in saved_seats else saved_seats[0])
        try:
            target.build_mind_converter(seat, source.describe_mind(saved_seat))
        except BadInput as error:
            message = f"{location}: the mind of {saved_seat} does not fit {seat}: {error}"
            raise BadInput(message) from None
