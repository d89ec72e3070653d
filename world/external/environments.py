"""Creates the user's environment, and describes its seats and spaces."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from importlib import import_module
from inspect import signature
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from broker.errors import BadInput, RunFailed, format_suggestion
from broker.message import WORLD
from broker.process.event_logging import log
from world.external.action_spaces import describe_action_space
from world.external.construction import fix_random_sources
from world.external.rows import MAX_SENSES
from world.external.settings import MAX_SEATS, Team, WorldSettings, is_registered
from world.games import get_role
from world.protocol.observation_codec import ObservationError, get_observation_dtype
from world.user_code.tracebacks import report_user_error

type EnvFactory = Callable[[], Any]

# Packages that register their ids when imported. A scenario file can import only these.
_PACKAGES_BY_ID_PREFIX = {"Foraging-": "lbforaging", "rware-": "rware"}
# Spaces represent a missing bound as infinity, or as their dtype's maximum.
_UNBOUNDED_THRESHOLD = 1e9
_MAX_SEAT_LENGTH = 16
# They change no observation or reward, and an episode under them does not depend on earlier ones.
_TRANSPARENT_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)


@contextmanager
def wrap_env_errors(env_name: str, error_type: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise_env_error(env_name, error_type, error)


def raise_env_error(env_name: str, error_type: type[Exception], error: BaseException) -> NoReturn:
    """Re-raise `error` as `error_type`, with `env_name` before the message.

    For an exception from the environment itself, also print the user's frames of the traceback.
    """
    if isinstance(error, BadInput | RunFailed):
        raise error_type(f"{env_name} {error}") from None
    if isinstance(error, ObservationError):
        raise error_type(f"{env_name}: {error}") from None
    raise error_type(report_user_error(env_name, error)) from error


def build_old_gym_error(symptom: str) -> BadInput:
    return BadInput(
        f"{symptom}, as in the old Gym interface; expected Gymnasium's. Use gymnasium.spaces, have "
        "reset(seed=None, options=None) return (observation, info), and have step return "
        "(observation, reward, terminated, truncated, info)"
    )


def list_layers(env: Any) -> list[Any]:
    """Return `env` and the environments that it wraps, outermost first."""
    attributes = getattr(env, "__dict__", {})
    inner = attributes.get("aec_env", attributes.get("env"))
    return [env, *list_layers(inner)] if hasattr(inner, "step") and inner is not env else [env]


def is_stock_layer(layer: Any) -> bool:
    """Return whether `layer` is one of Gymnasium's own environments or transparent wrappers."""
    cls = type(layer)
    is_stock_class = cls in _TRANSPARENT_WRAPPERS or cls.__module__.startswith("gymnasium.envs.")
    return is_stock_class and vars(layer).keys().isdisjoint(("reset", "step"))


def close_env(env: Any) -> None:
    """Call `env.close`, if there is one. Its failure must not cost a run its results."""
    try:
        if hasattr(env, "close"):
            env.close()
    except Exception as error:
        log.warning("an environment's close() failed", reason=f"{type(error).__name__}: {error}")


@contextmanager
def open_env(make_env: EnvFactory) -> Iterator[Any]:
    env = make_env()
    try:
        yield env
    finally:
        close_env(env)


def create_env_factory(
    world: WorldSettings, args: Mapping[str, Any], code: Mapping[str, Any]
) -> EnvFactory:
    """Return a function that creates the environment `world.env` with the keywords `args`.

    `code` maps the names that --code binds to the user's objects.
    """
    constructor = (
        _get_registered_factory(world.env) if is_registered(world.env) else code.get(world.env)
    )
    if constructor is None:
        raise BadInput(
            f"world.env = {world.env!r} is neither a registered id nor bound to code; "
            f"add --code {world.env}=FILE.py:NAME{_suggest_env_id(world.env)}"
        )
    if not callable(constructor):
        raise BadInput(
            f"{world.env} has type {type(constructor).__name__}; "
            "expected a class or function that creates an environment"
        )

    def make_env() -> Any:
        with fix_random_sources():
            return _convert_to_parallel(constructor(**deepcopy(args)))

    return make_env


def _get_registered_factory(env_id: str) -> Callable[..., Any]:
    for prefix, package in _PACKAGES_BY_ID_PREFIX.items():
        if env_id.startswith(prefix):
            try:
                import_module(package)
            except ImportError:
                raise BadInput(f"{env_id} needs a package: pip install {package}") from None
    if env_id not in gymnasium.registry:
        raise BadInput(
            f"Gymnasium has no {env_id}{_suggest_env_id(env_id)} If a package registers it, "
            "pass --world a function that imports the package and creates the environment"
        )
    return partial(gymnasium.make, env_id, disable_env_checker=True)


def is_installed(env_id: str) -> bool:
    try:
        return bool(_get_registered_factory(env_id))
    except BadInput:
        return False


def _suggest_env_id(env_id: str) -> str:
    """Return the end of an error sentence: the closest registered id, or a full stop."""
    ids_by_lowercase = {name.lower(): name for name in gymnasium.registry}
    hint = format_suggestion(env_id, ids_by_lowercase)
    return re.sub(r"\S+(?=\?$)", lambda match: ids_by_lowercase[match[0]], hint) or "."


def _convert_to_parallel(env: Any) -> Any:
    if not hasattr(env, "agent_iter"):
        return env
    if not env.metadata.get("is_parallelizable"):
        raise BadInput(
            'is turn-based and its metadata does not set "is_parallelizable"; '
            "expected an environment in which all agents can act simultaneously"
        )
    from pettingzoo.utils.conversions import aec_to_parallel

    return aec_to_parallel(env)


def describe_seats(env: Any, world: WorldSettings) -> dict[str, Any]:
    """Return the `style`, `seats` and `teams` of `env`."""
    copy_count = world.copies
    if hasattr(env, "possible_agents"):
        style, agent_names = "parallel", list(env.possible_agents)
        agent_spaces = [
            (env.observation_space(name), env.action_space(name)) for name in agent_names
        ]
    elif not (hasattr(env, "action_space") and hasattr(env, "observation_space")):
        raise BadInput(
            f"returned a {type(env).__name__}, which has neither PettingZoo's possible_agents "
            "nor Gymnasium's action_space and observation_space"
        )
    elif _has_tuple_spaces(env):
        style = "tuples"
        agent_spaces = list(zip(env.observation_space, env.action_space, strict=True))
        agent_names = [""] * len(agent_spaces)
    else:
        style, agent_names = "copies", [""] * copy_count
        agent_spaces = [(env.observation_space, env.action_space)] * copy_count
    if style != "copies" and copy_count > 1:
        raise BadInput(
            f"is a multi-agent environment with {len(agent_spaces)} agents, "
            f"and world.copies = {copy_count}; expected world.copies = 1"
        )
    if not 1 <= len(agent_spaces) <= MAX_SEATS:
        raise BadInput(f"has {len(agent_spaces)} agents; expected 1 to {MAX_SEATS}")
    _check_interface(env, agent_spaces[0])
    seats = assign_seat_names(agent_names)
    descriptions: list[dict[str, Any]] = [
        describe_action_space(action_space)
        | {"observation": _describe_observation_space(observation_space)}
        for observation_space, action_space in agent_spaces
    ]
    names = [*map(str, agent_names)] if style == "parallel" else seats
    teams = [
        Team(seats=[seats[index] for index in group], **descriptions[group[0]])
        for group in _group_partners(names, descriptions, world.partners)
    ]
    return {"style": style, "seats": seats, "teams": teams}


def _check_interface(env: Any, seat_spaces: Sequence[Any]) -> None:
    if any(type(space).__module__.startswith("gym.") for space in seat_spaces):
        raise build_old_gym_error("has spaces from the package gym")
    try:
        signature(env.reset).bind_partial(seed=0)
    except TypeError:
        raise build_old_gym_error("has a reset that takes no seed") from None


def _group_partners(
    names: list[str], descriptions: list[dict[str, Any]], partners: list[list[str]] | None
) -> list[list[int]]:
    """Return the indices of each team's agents, given their `names` and `world.partners`."""
    keys: list[Any] = [
        (re.sub(r"[\W_]*[0-9]+$", "", name), repr(description))
        for name, description in zip(names, descriptions, strict=True)
    ]
    if partners is not None:
        keys = [*names]
        for group_index, group in enumerate(partners):
            for name in group:
                if name not in keys:
                    raise BadInput(
                        f"has the agents {names}, and world.partners names {name!r}"
                        f"{' twice' if name in names else ''}; expected each at most once"
                    )
                if descriptions[names.index(name)] != descriptions[names.index(group[0])]:
                    raise BadInput(
                        f"has different spaces for {group[0]} and {name}; "
                        "expected equal spaces within a group of world.partners"
                    )
                keys[names.index(name)] = group_index
    return [[i for i, other in enumerate(keys) if other == key] for key in dict.fromkeys(keys)]


def _has_tuple_spaces(env: Any) -> bool:
    pair = env.observation_space, env.action_space
    return all(isinstance(space, spaces.Tuple) for space in pair) and len(pair[0]) == len(pair[1])


def assign_seat_names(agent_names: Sequence[Any]) -> list[str]:
    """Return the seat name for each of the environment's `agent_names`.

    `pursuer_0` becomes `pursuer-0` if its role is numbered from 0. Other names become `agent-N`.
    """
    matches = [re.fullmatch(r"([a-z][a-z0-9_]*)[_-]([0-9]+)", str(name)) for name in agent_names]
    seats = [f"{match[1]}-{match[2]}" if match else "" for match in matches]

    def is_valid_role(role: str) -> bool:
        role_seats = sorted(seat for seat in seats if get_role(seat) == role)
        is_numbered = role_seats == sorted(f"{role}-{index}" for index in range(len(role_seats)))
        return (
            is_numbered
            and role not in ("mentor", WORLD)
            and max(map(len, role_seats)) <= _MAX_SEAT_LENGTH
        )

    valid_seats = [seat if is_valid_role(get_role(seat)) else "" for seat in seats]
    default_seats = (
        seat for index in range(len(agent_names)) if (seat := f"agent-{index}") not in valid_seats
    )
    return [seat or next(default_seats) for seat in valid_seats]


def _describe_observation_space(space: Any) -> dict[str, Any]:
    description = describe_space(space)
    if (size := get_observation_dtype(description).itemsize) > MAX_SENSES:
        raise BadInput(f"has observations of {size:,} bytes; expected at most {MAX_SENSES:,}")
    return description


def describe_space(space: Any) -> dict[str, Any]:
    """Return the description of a Gymnasium `space` that `observation_codec` reads."""
    match space:
        case spaces.Discrete():
            low, high = int(space.start), int(space.start) + int(space.n) - 1
            integer_limits = (np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "i4", "i8"))
            dtype = next(
                limits.dtype
                for limits in integer_limits
                if limits.min <= low and high <= limits.max
            )
            return _describe_numeric_space("Discrete", dtype, (), low, high)
        case spaces.MultiDiscrete():
            high_values = space.start + space.nvec - 1
            return _describe_numeric_space(
                "MultiDiscrete", space.dtype, space.shape, space.start, high_values
            )
        case spaces.MultiBinary():
            return _describe_numeric_space("Box", space.dtype, space.shape, 0, 1)
        case spaces.Box():
            raw_bounds = np.array([space.low, space.high], float)
            bounds = np.where((abs(raw_bounds) < _UNBOUNDED_THRESHOLD).all(axis=0), raw_bounds, 0.0)
            return _describe_numeric_space("Box", space.dtype, space.shape, *bounds)
        case spaces.Text():
            return {"space": "Text", "length": space.max_length}
        case spaces.Dict() if len(space) and all(isinstance(key, str) for key in space):
            return {
                "space": "Dict",
                "keys": [*space],
                "parts": [*map(describe_space, space.values())],
            }
        case spaces.Tuple() | spaces.OneOf() if len(space):
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"space": kind, "parts": [*map(describe_space, space.spaces)]}
    raise BadInput(
        f"observes {space!r:.80}, which does not flatten to a fixed-size array; "
        "pass --world a function that wraps the environment"
    )


def _describe_numeric_space(
    kind: str, dtype: Any, shape: Sequence[int], low: Any, high: Any
) -> dict[str, Any]:
    def compact_bound(values: Any) -> Any:
        """Return a scalar if all `values` are equal, or else a flat list."""
        flat_values = np.ravel(values)
        return flat_values[0].item() if len(np.unique(flat_values)) == 1 else flat_values.tolist()

    description = {"space": kind, "dtype": np.dtype(dtype).name, "shape": [*map(int, shape)]}
    return description | {"low": compact_bound(low), "high": compact_bound(high)}
