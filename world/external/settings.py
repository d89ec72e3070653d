"""The settings of a scenario in an external environment, and the values derived from them."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, field_validator, model_validator

from broker.message import WORLD
from world.config.scenario import (
    CODE_NAME_PATTERN,
    MAX_LANES,
    Fraction,
    Settings,
    check_storable,
    merge_tables,
)
from world.config.stages import MAX_EARLIER_STAGES, EpisodicCurriculum, EpisodicStage
from world.dqn_memory import estimate_lane_bytes
from world.external.rows import MAX_ACTIONS, MAX_SENSES, build_observe_dtype
from world.games import get_role
from world.learners import ExplorationSettings
from world.protocol.observation_codec import count_features, get_observation_dtype, iterate_leaves
from world.students import StudentScenario
from world.user_code.digests import compute_digest

MAX_SEATS = 64
_MAX_STEP_TABLE_BYTES = 256  # the step table has no columns for a larger observation
MAX_EPISODES = 10_000_000
_MAX_SMALL_OBSERVATION_BYTES = 2**14  # a larger observation limits the number of lanes in a run
_MAX_LANE_STATE_BYTES = 2**28  # of all lanes in one process
_ROW_COPIES = 16  # an estimate of how often a tick copies an observation within a process


def _validate_arguments(args: dict[str, Any]) -> dict[str, Any]:
    check_storable("args", args)
    return args


Arguments = Annotated[dict[str, Any], AfterValidator(_validate_arguments)]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]


def is_registered(env_name: str) -> bool:
    """Return whether `env_name` has the form of a Gymnasium id, such as Taxi-v4."""
    return bool(re.fullmatch(r"([\w-]+/)?[\w.-]+-v[0-9]+", env_name))


def _list_seats(seat_counts: Mapping[str, int]) -> list[str]:
    return [f"{role}-{index}" for role, count in seat_counts.items() for index in range(count)]


class WorldSettings(Settings):
    env: str = "FrozenLake-v1"
    """A registered Gymnasium id, which ends in -v and a number, or a name that --code binds."""
    args: Arguments = Field(default={})
    """Keyword arguments for the environment."""
    copies: int = Field(default=1, ge=1, le=MAX_SEATS)
    """For a single-agent environment: the number of seats, each with a separate copy."""
    steps: int = Field(default=10_000, ge=1, le=10_000_000)
    """An episode is truncated after this many steps, if the environment has not ended it."""
    masks: bool = True
    """Whether the environment's action masks are enforced."""
    compiled: bool = False
    """Play from the environment's transition table, P, instead of calling it."""
    success_reward: float | None = None
    """An episode is a success if it terminates on a step with at least this reward."""
    returns: Range | None = None
    """The minimum and maximum action value, for FALCON and the MLP."""
    partners: list[Annotated[list[str], Field(min_length=1)]] | None = None
    """Groups of agents that may advise each other, by the environment's own names. By default, the
    agents whose names differ only in a final number, and whose spaces are equal."""
    renew_steps: int = Field(default=0, ge=0, le=2**40)
    """After this many steps the next episode uses a new instance, which forgets all earlier ones;
    0 for never. An environment that is found to remember earlier episodes is never renewed."""

    @field_validator("env")
    @classmethod
    def _validate_env(cls, env: str) -> str:
        if not (is_registered(env) or re.fullmatch(CODE_NAME_PATTERN, env)):
            raise ValueError(
                "should be a registered id, such as Taxi-v4, or a name; "
                "pass your code as --world FILE.py:NAME or --world package.module:NAME"
            )
        return env

    @field_validator("returns")
    @classmethod
    def _validate_returns(cls, returns: list[float] | None) -> list[float] | None:
        if returns and returns[0] >= returns[1]:
            raise ValueError("should be [minimum, maximum], with minimum < maximum")
        return returns


class Stage(EpisodicStage):
    """What an earlier stage changes in the target task. `args` are merged over the target's."""

    short_keys = ("args",)
    fixed_keys: ClassVar = {
        "copies": "all stages need the same seats",
        "partners": "all stages need the same seats",
        "compiled": "one backend plays the whole run",
        "returns": "the mentor and its students share one range of values",
    }

    world: WorldSettings | None = None
    args: Arguments = Field(default={})


class CurriculumSettings(EpisodicCurriculum):
    rule: Literal["none"] = "none"
    """There is no built-in rule. List the stages, or give --curriculum."""
    stages: list[Stage] = Field(default=[], max_length=MAX_EARLIER_STAGES)
    """Earlier tasks with the same spaces, easiest first."""
    episodes: int = Field(default=200, ge=1, le=MAX_EPISODES)
    """The number of episodes in each earlier stage."""
    phi: Fraction = 0.5
    """The probability of asking the mentor, which holds the previous stage's mind."""


class ActionArray(Settings):
    """A MultiDiscrete or MultiBinary action space. `sizes` and `starts` are by flat index."""

    sizes: list[int]
    starts: list[int]
    shape: list[int]
    dtype: Annotated[str, Field(pattern=r"^u?int(8|16|32|64)$")]


class ObservedRanges(Settings):
    """[minima, maxima] in random play, as `observation_ranges` measures them, or empty."""

    unbounded: list[list[float]] = Field(default=[])
    """Of the observation's unbounded elements, which are scaled by them."""
    coordinates: list[list[float]] = Field(default=[])
    """Of the coarse code by which visits are counted."""


class Team(Settings):
    """Partners, which have the same spaces."""

    seats: list[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*-[0-9]+$")]] = Field(min_length=1)
    actions: int = Field(ge=1, le=MAX_ACTIONS)
    first_action: int
    action_array: ActionArray | None = None
    observation: dict[str, Any]

    @field_validator("observation")
    @classmethod
    def _validate_observation(cls, space: dict[str, Any]) -> dict[str, Any]:
        try:
            if 0 < get_observation_dtype(space).itemsize <= MAX_SENSES and count_features(space):
                return space
        except LookupError, TypeError, ValueError:
            pass
        raise ValueError("found.teams has an invalid observation space; remove the table [found]")


class EnvironmentInfo(Settings):
    """The result of probing the environment, so that actors and reports need not create it."""

    of: str
    """Memefield writes this table. It is regenerated when the settings with this digest change."""
    style: Literal["copies", "tuples", "parallel"]
    seats: list[str] = Field(min_length=1, max_length=MAX_SEATS)
    """In the environment's order."""
    teams: list[Team] = Field(min_length=1)
    rewards: Range
    """The minimum and maximum reward in random play, or in the transition table."""
    usual_reward: float
    """The mean absolute reward in random play."""
    tells_success: bool
    repeats: bool
    """Whether a new instance repeats itself, given the same seeds and actions."""
    remembers: bool
    """Whether an episode depends on those before it."""
    draws_globally: bool
    """Whether it draws from the global generator of numpy or of Python."""
    # Release 0.2.0 stored none of the following, and their defaults keep its behaviour.
    has_mask_method: bool = False
    """Whether masks are also read from `action_masks()`."""
    restores: bool = False
    """Whether a new instance continues exactly from the saved attributes of another."""
    ranges: list[ObservedRanges] = Field(default=[])
    """By team."""

    @model_validator(mode="after")
    def _validate_seats(self) -> Self:
        team_seats = sorted(seat for team in self.teams for seat in team.seats)
        if not sorted(self.seats) == sorted(_list_seats(self.count_seats_by_role())) == team_seats:
            raise ValueError(
                f"found.seats = {self.seats}; expected the seats of found.teams, {team_seats}, "
                "numbered from 0 in each role. Remove the table [found]"
            )
        return self

    def count_seats_by_role(self) -> dict[str, int]:
        return dict(Counter(map(get_role, self.seats)))

    def get_seat_team(self, seat: str) -> Team:
        return next(team for team in self.teams if seat in team.seats)

    def get_row_widths(self) -> tuple[int, int]:
        """Return a row's action count and observation size in bytes: the maxima over all seats."""
        observation_size = max(
            get_observation_dtype(team.observation).itemsize for team in self.teams
        )
        return max(team.actions for team in self.teams), observation_size


class ExternalSettings(StudentScenario):
    """The fields of an external scenario, and the methods that need nothing but those fields."""

    evader: ClassVar[str] = "agent"
    trains_on_success = False
    effect_rules = "world.external.effects:RULES"

    episodes: int = Field(default=1000, ge=1, le=MAX_EPISODES)
    """The number of episodes in the last stage. All seats begin each one together."""
    world: WorldSettings = Field(default_factory=WorldSettings)
    exploration: ExplorationSettings = Field(default_factory=ExplorationSettings)
    curriculum: CurriculumSettings = Field(default_factory=CurriculumSettings)
    found: EnvironmentInfo | None = None

    @model_validator(mode="after")
    def _check_stage_worlds(self) -> Self:
        for index, world in enumerate(self.list_stage_worlds()[:-1]):
            name = f"curriculum.stages[{index}].world"
            if world.env != self.world.env and not is_registered(world.env):
                raise ValueError(
                    f"{name}.env = {world.env!r}; expected a registered id, such as Taxi-v4. "
                    "Vary an environment of your own by world.args"
                )
            if world.success_reward is not None and self.world.success_reward is None:
                raise ValueError(f"{name}.success_reward needs a world.success_reward too")
            if world.compiled and world.renew_steps != self.world.renew_steps:
                raise ValueError(f"{name}.renew_steps has no effect with world.compiled = true")
        return self

    def list_stage_worlds(self) -> list[WorldSettings]:
        """Return the world settings of each stage, the target last."""
        target = dict(self.world)
        return [
            *(
                self.world.model_copy(update=merge_tables(target, stage.get_world_overrides()))
                for stage in self.curriculum.stages
            ),
            self.world,
        ]

    @property
    def environment_info(self) -> EnvironmentInfo:
        assert self.found, "the scenario has not been completed"
        return self.found

    def compute_env_digest(self) -> str:
        """Return a digest of the settings on which `found` depends."""
        keys = {"env", "copies", "steps", "masks", "compiled", "partners"}
        stage_worlds = self.list_stage_worlds()
        *earlier, target = (w.model_dump(include=keys, exclude_none=True) for w in stage_worlds)
        args = [world.args for world in stage_worlds]
        # Only if they differ, so that the digests in stored scenarios stay valid.
        differing = earlier if any(world != target for world in earlier) else []
        return compute_digest([json.dumps([target, args, *differing], sort_keys=True)])

    def stages(self) -> list[dict[str, Any]]:
        lengths = [
            0 if self.minds.use == "mentor" else stage.episodes or self.curriculum.episodes
            for stage in self.curriculum.stages
        ]
        return [
            {"args": world.args, "steps": world.steps, "episodes": length}
            for world, length in zip(
                self.list_stage_worlds(), [*lengths, self.episodes], strict=True
            )
        ]

    def roles(self) -> dict[str, int]:
        return dict(Counter(map(get_role, self.list_evaders()))) | {"mentor": self.count_mentors()}

    def list_evaders(self) -> list[str]:
        seat_counts = (
            self.found.count_seats_by_role() if self.found else {self.evader: self.world.copies}
        )
        return _list_seats(seat_counts)

    def list_evaders_in_game_order(self) -> list[str]:
        return list(self.environment_info.seats)

    def has_success(self) -> bool:
        return self.world.success_reward is not None or self.environment_info.tells_success

    def compute_value_range(self) -> tuple[float, float]:
        """Return the range of action values: a bound for FALCON, and only a scale otherwise."""
        spec = self.learner_spec
        if spec.is_tabular:
            return 0.0, 1.0
        if self.world.returns:
            return self.world.returns[0], self.world.returns[1]
        discount = getattr(self, spec.section).discount
        horizon = 1 / max(1 - discount, 1 / max(stage["steps"] for stage in self.stages()))
        min_reward, max_reward = self.environment_info.rewards
        if spec.clips_values:
            return min(min_reward, 0.0) * horizon, (max(max_reward, 0.0) or 1.0) * horizon
        magnitude = (
            max(-min_reward, max_reward, self.environment_info.usual_reward * horizon) or 1.0
        )
        return -magnitude, magnitude

    def part(self, role: str) -> dict[str, Any]:
        settings = self.student_part() | self.model_dump(include={"exploration"})
        return settings | {
            "stages": [{"episodes": stage["episodes"]} for stage in self.stages()],
            "curriculum": {"phi": self.curriculum.phi},
            "students": self.list_evaders(),
            "teams": [team.model_dump() for team in self.environment_info.teams],
            "ranges": [ranges.model_dump() for ranges in self.environment_info.ranges],
            "widths": self.environment_info.get_row_widths(),
            "returns": self.compute_value_range(),
            "returns_bind": bool(self.world.returns),
            "has_success": self.has_success(),
        }

    def get_observe_dtype(self) -> np.dtype:
        return build_observe_dtype(*self.environment_info.get_row_widths())

    def get_row_types(self) -> Mapping[str, Any]:
        return {"observe": self.get_observe_dtype()}

    def decode_step_columns(self, rows: Any) -> dict[str, Any]:
        """Return a column for each observation element, if all seats share one small space."""
        space, *other_spaces = (team.observation for team in self.environment_info.teams)
        if (
            any(other != space for other in other_spaces)
            or get_observation_dtype(space).itemsize > _MAX_STEP_TABLE_BYTES
        ):
            return {}
        columns = [
            column
            for leaf in iterate_leaves(space)
            for column in leaf.read_values(rows["senses"]).T
        ]
        names = [f"observation_{index}" for index in range(len(columns))]
        return dict(zip(names if len(names) > 1 else ["observation"], columns, strict=True))

    def get_max_lanes(self) -> int:
        """Return how many lanes fit the memory of one process and the size of one frame."""
        if (
            not self.found
            or (size := self.found.get_row_widths()[1]) <= _MAX_SMALL_OBSERVATION_BYTES
        ):
            return MAX_LANES
        # The world holds each seat's rows, and a question to each of its partners.
        process_bytes = [
            size
            * sum(
                len(team.seats) * (_ROW_COPIES + 2 * len(team.seats)) for team in self.found.teams
            )
        ]
        for seat in self.found.seats:
            scenario = self.resolve_for_seat(seat)
            spec, space = scenario.learner_spec, self.found.get_seat_team(seat).observation
            state_bytes = size if spec.is_tabular else 4 * count_features(space)
            # A batch is copied twice by a checkpoint. A network has weights and two moments.
            batch_states = (
                spec.trains_in_batches * 3 * (scenario.samples + 3 * scenario.learner.hidden)
            )
            process_bytes.append(state_bytes * (_ROW_COPIES + batch_states))
        lane_bytes = max(process_bytes) + estimate_lane_bytes(self) // len(self.found.seats)
        return min(max(_MAX_LANE_STATE_BYTES // lane_bytes, 1), MAX_LANES)

    def has_slow_world(self) -> bool:
        return not self.world.compiled

    def get_code_names(self, role: str) -> set[str]:
        if role == WORLD:
            return set() if is_registered(self.world.env) else {self.world.env}
        return super().get_code_names(role)

    def get_run_key(self) -> tuple[Any, ...]:
        """Extend the key: lanes in one run share each seat's Space and the world's backend."""
        space = (
            (
                repr(self.environment_info.teams),
                self.compute_value_range(),
                self.has_success(),
                tuple(bool(ranges.coordinates) for ranges in self.found.ranges),
            )
            if self.found
            else ()
        )
        return *super().get_run_key(), self.world.compiled, bool(self.world.returns), *space

    def describe_mind(self, seat: str) -> dict[str, Any]:
        """Return the spaces and value range of `seat`. A mentor has those of its students."""
        if not self.found:
            return {}
        team = self.found.get_seat_team(seat) if seat in self.found.seats else self.found.teams[0]
        spaces = team.model_dump(
            include={"actions", "action_array", "observation"}, exclude_none=True
        )
        return spaces | {
            "widths": self.found.get_row_widths(),
            "returns": self.compute_value_range(),
        }

    def estimate_log_bytes(self) -> int:
        """Estimate the log's size, assuming 50 steps per episode and 4:1 compression."""
        row_size = self.get_observe_dtype().itemsize if self.found else 32
        steps_per_unit = 1 if self.steps else min(self.world.steps, 50)
        step_count = steps_per_unit * sum(self.list_stage_lengths())
        return step_count * sum(self.roles().values()) * row_size // 4
