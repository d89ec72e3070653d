"""The settings that every game shares. A field's description is its documentation."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from broker.filesystem.paths import expand_user_path
from world.games import get_role

MAX_LANES = 1024
MAX_SEED = 2**32 - 1
MAX_STEPS = 2_000_000_000
_MAX_TICK_MS = 60_000
_ROUNDS_PER_TICK = 4  # with advice: observe, answer and decide, and the pursuers' observe
CODE_NAME_PATTERN = r"[^\W\d][\w-]{0,63}"

Fraction = Annotated[float, Field(ge=0, le=1)]


def _check_name(name: str) -> str:
    if not re.fullmatch(CODE_NAME_PATTERN, name):
        raise ValueError("should be a name, such as mine; bind it with --code mine=SPEC")
    return name


Name = Annotated[str, AfterValidator(_check_name)]  # of a built-in part, or of the user's code


class Settings(BaseModel):
    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _keep_section_defaults(cls, table: Any) -> Any:
        """Merge each section over its default instance, so that one key resets no other."""
        if not isinstance(table, dict):
            return table
        defaults = {
            name: field.default.model_dump(exclude_unset=True)
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings) and name in table
        }
        return merge_tables(defaults, table)


class LinkSettings(Settings):
    loss: Fraction = 0.0
    """Chance that what one agent sends another in a round is lost."""
    delay: int = Field(default=0, ge=0, le=1000)
    """Ticks by which a delayed message is late. Late advice cannot be played at once."""
    delay_chance: Fraction = 1.0
    """Chance that a message is delayed, when there is a delay."""
    budget: int = Field(default=-1, ge=-1, le=2**40)
    """Payload bytes that an agent may send to other agents in an episode; -1 for no limit."""


class ClockSettings(Settings):
    talk_rounds: int = Field(default=0, ge=0, le=8)
    """Rounds in which evaders may talk to each other before they move."""
    deadline_ms: float = Field(default=0.0, ge=0, le=3_600_000)
    """Move on without an actor that takes longer over a round; 0 waits for everyone."""
    tick_ms: float = Field(default=0.0, ge=0, le=_MAX_TICK_MS)
    """Run in real time, a tick every so often; 0 runs flat out. Unless deadline_ms is given too,
    that becomes a quarter of this."""
    patience_seconds: float = Field(default=60.0, gt=0, le=1e6)
    """An actor that takes longer over a round is lost."""
    silence_seconds: float = Field(default=10.0, ge=1, le=3600)
    """An actor whose process or network is silent for longer is lost."""
    checkpoint_seconds: float = Field(default=10.0, ge=0, le=1e6)
    """Least time between checkpoints. They are also spaced to take under 3% of the run."""

    @model_validator(mode="before")
    @classmethod
    def _set_default_deadline(cls, table: Any) -> Any:
        """In real time, default `deadline_ms` to one round's share of `tick_ms`."""
        tick_ms = table.get("tick_ms") if isinstance(table, dict) else None
        if isinstance(tick_ms, int | float) and 0 < tick_ms <= _MAX_TICK_MS:
            return {"deadline_ms": tick_ms / _ROUNDS_PER_TICK} | table
        return table


class EvaluationSettings(Settings):
    every: int = Field(default=0, ge=0, le=10_000_000)
    """Evaluate after each so many episodes (or batches) of the last stage; 0 for never."""
    every_steps: int = Field(default=0, ge=0, le=MAX_STEPS)
    """In a run that sets steps: evaluate after each so many, and after the last; 0 for never."""
    episodes: int = Field(default=20, ge=1, le=10_000)
    """Greedy episodes in one evaluation, with no advice and no learning, on fields of their own."""

    @property
    def interval(self) -> int:
        """The time between evaluations in the unit of the run's length, or 0 for never."""
        return self.every_steps or self.every


class MindSettings(Settings):
    save: bool = False
    """Write the evaders' trained minds to minds.msgpack in the run directory."""
    load: str = ""
    """A run directory with saved minds. A lane takes those of its seed, or the only ones."""
    label: str = ""
    """Whose minds to load, if that run had several labels."""
    seat: str = ""
    """The one saved seat whose mind all take. By default each takes its own, or the only one."""
    use: Literal["start", "evaluate", "mentor", "teacher"] = "start"
    """Loaded minds go on learning, play frozen, stand for the curriculum's earlier stages, or sit
    off the field as mentor-0 and advise students that start afresh."""

    @field_validator("load")
    @classmethod
    def _expand_home(cls, load: str) -> str:
        return str(expand_user_path(load)) if load.startswith("~") else load

    @model_validator(mode="after")
    def _check_use_has_load(self) -> Self:
        if self.use != "start" and not self.load:
            raise ValueError(f'minds.use = "{self.use}" needs minds.load')
        return self


class Scenario(Settings):
    """One condition: a game, its agents' methods, and the seeds to run it with."""

    evader: ClassVar[str]  # the role that moves first
    pursuer: ClassVar[str] = ""  # the role that moves second, if there is one
    effect_rules: ClassVar[str] = "world.effects.shared:SCENARIO_RULES"  # its RuleTable

    game: str
    """Which game is played."""
    label: str = Field(min_length=1, max_length=200)
    """The name of these lanes in results."""
    about: str = ""
    """A line on what the scenario is for."""
    seeds: str = "0"
    """One lane for each: "7", "0-29" or "0-4,10"."""
    link: LinkSettings = Field(default_factory=LinkSettings)
    clock: ClockSettings = Field(default_factory=ClockSettings)
    minds: MindSettings = Field(default_factory=MindSettings)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    agents: dict[str, str] = Field(default={})
    """By seat or role, the name of your own agent, which --code binds; "" for the built-in one."""
    params: dict[str, Any] = Field(default={})
    """Free values for your own code. A table named for a seat or a role is for that alone."""

    @field_validator("agents")
    @classmethod
    def _names_no_code(cls, agents: dict[str, str]) -> dict[str, str]:
        for key, name in agents.items():
            if name and not re.fullmatch(CODE_NAME_PATTERN, name):
                raise ValueError(
                    f"agents.{key} = {name!r:.60} should be a name, such as mine; "
                    "bind it with --code mine=SPEC, or give --agent"
                )
        return agents

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        check_storable("params", params)
        return params

    @field_validator("seeds", mode="before")
    @classmethod
    def _normalize_seeds(cls, seeds: Any) -> str:
        text = ",".join(map(str, seeds)) if isinstance(seeds, list | range) else str(seeds)
        parse_seeds(text)
        return text

    @classmethod
    def migrate_table(cls, table: dict[str, Any], format: int) -> dict[str, Any]:
        """Return `table`, migrated from `format` so that it keeps its meaning.

        It has not been merged with its base. A table that a run stored has every key of its format,
        and a handwritten one has only a few, so the keys distinguish the two.
        """
        return table

    def complete_from_code(self, code: Mapping[str, Any]) -> Self:
        """Return it with the settings that derive from the world's objects in `code`, by name."""
        return self

    def lacks_world(self, bound: Collection[str]) -> bool:
        """Return whether its world cannot run with the `bound` names, so a log must replace it."""
        return False

    def counts_steps(self) -> bool:
        """Return whether the length of training is a number of steps."""
        return False

    def get_max_lanes(self) -> int:
        """Return how many of its lanes one run can hold."""
        return MAX_LANES

    def has_slow_world(self) -> bool:
        """Return whether a lane is so slow that a study should split a condition across cores."""
        return False

    def get_row_types(self) -> Mapping[str, Any]:
        """Return, by kind, the row types that depend on the settings and override the game's."""
        return {}

    def decode_step_columns(self, rows: Any) -> dict[str, Any]:
        """Return the columns of the steps table that need the settings to decode from `rows`."""
        return {}

    def list_evaders(self) -> list[str]:
        """Return the seats that move first in a lane of this scenario."""
        return [f"{self.evader}-{n}" for n in range(self.roles()[self.evader])]

    def list_evaders_in_game_order(self) -> list[str]:
        """Return `list_evaders` in the order in which the game's notes index them."""
        return self.list_evaders()

    def get_run_key(self) -> tuple[Any, ...]:
        """Return the settings that must be equal for scenarios to share a run."""
        return self.game, self.clock

    def resolve_for_seat(self, seat: str) -> Self:
        """Return the scenario with the overrides of a seat or a role applied."""
        return self

    def describe_seat(self, seat: str) -> dict[str, Any]:
        """Return the settings that are sent to `seat`, as plain data."""
        return self.resolve_for_seat(seat).part(get_role(seat)) | {
            "params": self.resolve_params(seat)
        }

    def check_seat_settings(self) -> None:
        """Raise BadInput if the per-seat settings of the completed scenario are invalid."""

    def get_agent_name(self, seat: str) -> str:
        """Return the name of the custom agent in `seat`, or "" for the built-in one."""
        return self.agents.get(seat, self.agents.get(get_role(seat), ""))

    def get_code_names(self, role: str) -> set[str]:
        """Return the names that the processes of `role` must bind. The server's role is "world"."""
        return {name for key, name in self.agents.items() if name and get_role(key) == role}

    def is_seat_or_role(self, key: str) -> bool:
        return get_role(key) in self.roles()

    def resolve_params(self, seat: str) -> dict[str, Any]:
        """Return the shared `params`, overridden by those of the role and then those of `seat`."""
        params = deepcopy(self.params)
        tables: dict[str, Any] = {
            key: params.pop(key)
            for key, value in self.params.items()
            if isinstance(value, dict) and self.is_seat_or_role(key)
        }
        return merge_tables(
            merge_tables(params, tables.get(get_role(seat), {})), tables.get(seat, {})
        )

    def describe_mind(self, seat: str) -> dict[str, Any]:
        """Return what the mind of `seat` depends on besides its shape. This is saved with it."""
        return {}

    def build_mind_converter(
        self, seat: str, saved_description: Mapping[str, Any]
    ) -> Callable[[bytes], bytes]:
        """Return a function that adapts a saved mind to `seat`. Either may raise BadInput."""
        return bytes

    @abstractmethod
    def roles(self) -> dict[str, int]:
        """Return the number of seats in a lane, by role."""

    @abstractmethod
    def part(self, role: str) -> dict[str, Any]:
        """Return the settings that are sent to `role`, as plain data."""

    @abstractmethod
    def describe_mind_shape(self, saving: bool) -> str:
        """Describe the minds that it saves or, unless `saving`, loads. A load needs equal text."""

    @abstractmethod
    def estimate_log_bytes(self) -> int:
        """Return the approximate size of one lane's log."""


def check_storable(key: str, value: Any) -> None:
    """Raise ValueError unless `value` survives a round trip through TOML, JSON and msgpack."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict) and not isinstance(name, str):
                raise ValueError(f"{key} has the key {name!r:.60}, which should be text")
            check_storable(f"{key}.{name}", item)
    elif not (type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))):
        raise ValueError(f"{key} = {value!r:.60} should be a finite number, text, true or false")
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{key} is too large for a whole number of 64 bits")


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides`, merging nested tables recursively."""
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_tables(base[key], value) if is_nested else value
    return merged


def expand_dotted_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested table of `values`, whose keys may be dotted."""
    table: dict[str, Any] = {}
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        table = merge_tables(table, value)
    return table


def flatten_table(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for every leaf of the nested `table`."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", leaf) for key, leaf in flatten_table(value))
        else:
            yield name, value


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?", item)
        if not match:
            raise ValueError('should look like "7", "0-29" or "0-4,10"')
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last <= MAX_SEED:
            raise ValueError(f"should run upwards, from 0 to at most {MAX_SEED}")
        if len(seeds) + last - first >= MAX_LANES:
            raise ValueError(f"is more than the {MAX_LANES} lanes that a run can carry")
        seeds += range(first, last + 1)
    if len(set(seeds)) < len(seeds):
        raise ValueError("names a seed twice")
    return seeds


def build_curriculum[Task](target: Task, simplify: Callable[[Task], Task | None]) -> list[Task]:
    """Apply `simplify` to `target` until it returns None, and return all tasks, easiest first."""
    tasks = [target]
    while (easier := simplify(tasks[0])) is not None:
        tasks.insert(0, easier)
    return tasks
