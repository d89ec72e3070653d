"""Probes an environment with short random rollouts, to fill in a scenario's table `[found]`."""

import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from broker.errors import BadInput
from world.external.action_spaces import find_mask_owner
from world.external.construction import get_global_rng_states, preserve_global_rngs
from world.external.env_backend import RecordedEnv
from world.external.env_state import (
    SharedStateMonitor,
    build_shared_state_message,
    find_differing_attributes,
    find_first_seed_attributes,
)
from world.external.environments import (
    EnvFactory,
    create_env_factory,
    describe_seats,
    list_layers,
    open_env,
    wrap_env_errors,
)
from world.external.finite_check import FiniteCheck
from world.external.learner_defaults import replace_defaults
from world.external.rows import FIRST, INACTIVE, MAX_SENSES, MOVING, NO_ACTION, build_outcome_dtype
from world.external.settings import (
    EnvironmentInfo,
    ExternalSettings,
    ObservedRanges,
    Team,
    is_registered,
)
from world.external.stall_monitor import StallMonitor
from world.external.table_check import check_transition_table
from world.external.transition_table_backend import read_transition_table
from world.protocol.observation_codec import Leaf, count_features, iterate_leaves
from world.protocol.observation_ranges import measure_ranges
from world.transfer import METHODS

_MIN_STEPS, _MIN_EPISODES = 200, 3
_MAX_FIRST_EPISODE_STEPS, _MAX_LATER_EPISODE_STEPS = 1000, 30
_RANGE_SAMPLE_STEPS, _MAX_RANGE_EPISODE_STEPS = 1500, 1000
_MAX_ROLLOUT_BYTES = 2**23  # large observations shorten a rollout
_MIN_IMAGE_BITS, _MAX_EXACT_BITS = 64, 12
_TABLE_LEARNER, _FEATURE_LEARNER = "table", "dqn"  # the defaults
_PLACEHOLDER_FIELDS: dict[str, Any] = {"rewards": [0.0, 0.0], "usual_reward": 0.0}
_PLACEHOLDER_FIELDS |= dict.fromkeys(
    ("tells_success", "repeats", "remembers", "draws_globally"), False
)


class Rollout(NamedTuple):
    env: RecordedEnv
    outcomes: list[np.ndarray]  # for each episode, [step, seat]


class ProbeResult(NamedTuple):
    environment_info: EnvironmentInfo
    differing_names: list[str]  # the attributes in which two new instances differ
    unsaved_names: list[str]  # the attributes that a saved state lacks


def complete_scenario[T: ExternalSettings](scenario: T, code: Mapping[str, Any]) -> T:
    """Return a copy of `scenario` with `found` set, and a default learner for its spaces."""
    env_name = scenario.world.env
    bound_object = None if is_registered(env_name) else code.get(env_name)
    create_env_factory(scenario.world, {}, code)  # raises if the name is unknown
    result = _probe_env(_ProbeRequest(scenario, bound_object))
    environment_info = result.environment_info
    learner = scenario.learner
    if "kind" not in learner.model_fields_set:
        observation_leaves = [
            leaf for team in environment_info.teams for leaf in iterate_leaves(team.observation)
        ]
        needs_features = any(
            leaf.dtype.kind == "f" or _is_image(leaf) for leaf in observation_leaves
        )
        kind = _FEATURE_LEARNER if needs_features else _TABLE_LEARNER
        learner = replace_defaults(learner, {"kind": kind})
    scenario = scenario.model_copy(update={"found": environment_info, "learner": learner})
    _check_compatibility(scenario, environment_info)
    _check_instances(scenario, result)
    return scenario


def _is_image(leaf: Leaf) -> bool:
    """Return whether `leaf` is a Box of bytes with too many values for any to recur."""
    is_byte_box = leaf.dtype.itemsize == 1 and not leaf.is_categorical
    return is_byte_box and _count_bits(leaf) >= _MIN_IMAGE_BITS


def _needs_ranges(leaf: Leaf) -> bool:
    """Return whether `leaf` is unbounded, or has so many values that it may need a coarse code."""
    has_many_values = leaf.dtype.kind == "f" or _count_bits(leaf) > _MAX_EXACT_BITS
    return not leaf.is_categorical and (has_many_values or bool((leaf.low == leaf.high).any()))


def _count_bits(leaf: Leaf) -> float:
    return float(np.log2(leaf.high - leaf.low + 1).sum())


class _ProbeRequest:
    """A cache key, so that a study's scenarios that differ only in their agents share a probe."""

    def __init__(self, scenario: ExternalSettings, bound_object: Any) -> None:
        self.scenario, self.code = scenario, {scenario.world.env: bound_object}
        self._key = scenario.compute_env_digest(), id(bound_object)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ProbeRequest) and self._key == other._key


@lru_cache(maxsize=64)
def _probe_env(request: _ProbeRequest) -> ProbeResult:
    scenario, code, world = request.scenario, request.code, request.scenario.world
    with (
        wrap_env_errors(world.env, BadInput),
        preserve_global_rngs(),
        closing(StallMonitor(world.env)),
    ):
        factories = [
            create_env_factory(stage_world, stage_world.args, code)
            for stage_world in scenario.list_stage_worlds()
        ]
        target_description = _describe_env(factories[-1], scenario)
        for stage, make_env in enumerate(factories[:-1]):
            with wrap_env_errors(f"in curriculum.stages[{stage}]", BadInput):
                description = _describe_env(make_env, scenario)
            for path, actual, expected in _iter_differences(description, target_description):
                raise BadInput(
                    f"has different seats or spaces in curriculum.stages[{stage}]: "
                    f"{path.removeprefix('.')} = {actual!r:.300}; expected {expected!r:.300}, as "
                    "in the last stage, since a mentor advises only in its own spaces"
                )
        environment_info = EnvironmentInfo(
            of=scenario.compute_env_digest(), **target_description, **_PLACEHOLDER_FIELDS
        )
        differing = _compare_instances(factories[-1])
        rng_states = get_global_rng_states()
        rollouts = [
            _run_random_rollout(scenario, environment_info, stage, code)
            for stage in range(len(factories))
        ]
        if rng_states != get_global_rng_states():
            environment_info = environment_info.model_copy(update={"draws_globally": True})
            rollouts = [
                _run_random_rollout(scenario, environment_info, stage, code)
                for stage in range(len(factories))
            ]
        repeats = all(_is_reproducible(rollout, 0, code) for rollout in rollouts)
        if not repeats:
            _check_isolation(rollouts[-1], code)
        remembers = repeats and not all(_is_reproducible(rollout, 1, code) for rollout in rollouts)
        if remembers and world.copies > 1:
            _check_copies(factories[-1], differing)
        restores, unsaved_names = _try_restoring(rollouts[-1], repeats, code)
        ranges = _sample_ranges(rollouts, code)
    if not repeats:
        print(
            f"note: {world.env} does not repeat itself from a seed, so no run in it can be "
            "repeated or resumed; draw from the generator that reset(seed=...) seeds",
            file=sys.stderr,
        )
    outcomes = np.concatenate(
        [episode for rollout in rollouts for episode in rollout.outcomes]
    ).ravel()
    rewards = outcomes["reward"][~np.isin(outcomes["event"], (FIRST, INACTIVE))]
    if not len(rewards):
        raise BadInput(f"{world.env} has no active agents after reset; expected at least one")
    probed_fields: dict[str, Any] = {
        "usual_reward": _round_reward(abs(rewards).mean()),
        "tells_success": any(rollout.env.instance.reports_success for rollout in rollouts),
        "repeats": repeats,
        "remembers": remembers,
        "restores": restores,
        "ranges": ranges,
    }
    for rollout in rollouts if world.compiled else ():
        table = read_transition_table(rollout.env.scenario, rollout.env.world, code)
        with (
            wrap_env_errors(world.env, BadInput),
            preserve_global_rngs(),
            open_env(factories[rollout.env.stage]) as env,
        ):
            check_transition_table(env, table, rollout.env.world)
        rewards = np.append(rewards, table.branches["reward"])
    probed_fields["rewards"] = [_round_reward(rewards.min()), _round_reward(rewards.max())]
    # A timestamp or an id may differ in a world that repeats itself, and a generator is no world.
    differing_names = [
        name
        for name, value in differing.items()
        if isinstance(value, list | tuple | dict | set | np.ndarray)
        or not (repeats or isinstance(value, random.Random))
    ]
    return ProbeResult(
        environment_info.model_copy(update=probed_fields), differing_names, unsaved_names
    )


def _describe_env(make_env: EnvFactory, scenario: ExternalSettings) -> dict[str, Any]:
    with open_env(make_env) as env:
        description = describe_seats(env, scenario.world)
        return description | {"has_mask_method": find_mask_owner(list_layers(env)) is not None}


def _iter_differences(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield (path, actual, expected) for the innermost values in which two descriptions differ."""
    match actual, expected:
        case Team(), Team():
            yield from _iter_differences(dict(actual), dict(expected), path)
        case dict(), dict() if actual.keys() == expected.keys():
            for key in expected:
                yield from _iter_differences(actual[key], expected[key], f"{path}.{key}")
        case list(), list() if len(actual) == len(expected):
            for index, item in enumerate(expected):
                yield from _iter_differences(actual[index], item, f"{path}[{index}]")
        case _ if actual != expected:
            yield path, actual, expected


def _compare_instances(make_env: EnvFactory) -> dict[str, Any]:
    """Return the attributes in which two new instances differ. Raise BadInput if they are one."""
    with open_env(make_env) as first_env, open_env(make_env) as second_env:
        if list_layers(first_env)[-1] is list_layers(second_env)[-1]:
            raise BadInput(
                "returned the same environment from two calls, so all lanes would step it; "
                "expected a new instance from each call"
            )
        return find_differing_attributes(first_env, second_env)


def _check_copies(make_env: EnvFactory, differing_at_construction: Mapping[str, Any]) -> None:
    """Raise BadInput if the first `reset`, whose seed differs between copies, draws the world."""
    with open_env(make_env) as first_env, open_env(make_env) as second_env:
        names = find_first_seed_attributes(first_env, second_env)
    if names := [name for name in names if name not in differing_at_construction]:
        raise BadInput(
            f"draws {', '.join(names)} in its first reset and keeps the result, so each of "
            "world.copies would play in another world; expected that draw in the constructor"
        )


def _check_isolation(rollout: Rollout, code: Mapping[str, Any]) -> None:
    """Raise BadInput if playing changes a variable that two instances share."""
    idle, played = (RecordedEnv(rollout.env.scenario, rollout.env.stage, code) for _ in range(2))
    with closing(idle.instance), closing(played.instance):
        monitor = SharedStateMonitor(idle.instance.envs[0])
        dtype = rollout.outcomes[0].dtype
        _play_randomly(played, dtype, _MIN_EPISODES, _MIN_STEPS, _MAX_LATER_EPISODE_STEPS)
        if names := monitor.poll_changed_names():
            raise BadInput(build_shared_state_message(names))


def _try_restoring(
    rollout: Rollout, repeats: bool, code: Mapping[str, Any]
) -> tuple[bool, list[str]]:
    """Return whether a restored instance continues as its original, and the unsaved attributes."""
    scenario, stage, episodes = rollout.env.scenario, rollout.env.stage, rollout.env.episodes
    if rollout.env.is_stateless:
        return True, []
    original, copy = (RecordedEnv(scenario, stage, code) for _ in range(2))
    with closing(original.instance), closing(copy.instance):
        dtype = rollout.outcomes[0].dtype
        _play_randomly(original, dtype, len(episodes), 0, _MAX_LATER_EPISODE_STEPS)
        states, original.checksum = original.save_states(), 0
        unsaved_names = [*dict.fromkeys(name for state in states for name in state.unsaved_names)]
        _play_randomly(original, dtype, _MIN_EPISODES, 0, _MAX_LATER_EPISODE_STEPS)
        try:
            copy.load_states([state.data for state in states])
            _play_randomly(copy, dtype, _MIN_EPISODES, 0, _MAX_LATER_EPISODE_STEPS)
        except Exception:  # an incomplete state can break the environment in any way
            return False, unsaved_names
    return copy.checksum == original.checksum or not repeats, unsaved_names


def _sample_ranges(rollouts: list[Rollout], code: Mapping[str, Any]) -> list[ObservedRanges]:
    """Return each team's ranges over all stages. Seats with equal spaces share one sample."""
    scenario, dtype = rollouts[0].env.scenario, rollouts[0].outcomes[0].dtype
    environment_info = scenario.environment_info
    spaces = [environment_info.get_seat_team(seat).observation for seat in environment_info.seats]
    if not any(_needs_ranges(leaf) for space in spaces for leaf in iterate_leaves(space)):
        return []
    episodes = []
    for rollout in rollouts:
        env = RecordedEnv(scenario, rollout.env.stage, code)
        with closing(env.instance):
            episodes += _play_randomly(env, dtype, 1, _RANGE_SAMPLE_STEPS, _MAX_RANGE_EPISODE_STEPS)
    outcomes, ranges = np.concatenate(episodes), []
    for team in environment_info.teams:
        sample = outcomes[:, [space == team.observation for space in spaces]]
        senses = sample["senses"][sample["event"] != INACTIVE]
        fields = measure_ranges(team.observation, senses) if len(senses) else {}
        ranges.append(ObservedRanges(**fields))
    return ranges


def _round_reward(value: float) -> float:
    return float(f"{value:.4g}")


def _run_random_rollout(
    scenario: ExternalSettings,
    environment_info: EnvironmentInfo,
    stage: int,
    code: Mapping[str, Any],
) -> Rollout:
    """Play random legal actions in `stage`, for at least _MIN_EPISODES and _MIN_STEPS."""
    env = RecordedEnv(scenario.model_copy(update={"found": environment_info}), stage, code)
    dtype = build_outcome_dtype(*environment_info.get_row_widths())
    with closing(env.instance):
        limits = _MAX_LATER_EPISODE_STEPS, _MAX_FIRST_EPISODE_STEPS
        return Rollout(env, _play_randomly(env, dtype, _MIN_EPISODES, _MIN_STEPS, *limits))


def _play_randomly(
    env: RecordedEnv,
    dtype: np.dtype,
    min_episodes: int,
    min_steps: int,
    max_episode_steps: int,
    max_first_episode_steps: int = 0,
) -> list[np.ndarray]:
    """Return the outcomes of episodes of random legal actions, as [step, seat] for each."""
    environment_info, rng = env.scenario.environment_info, np.random.default_rng(0)
    max_stored_steps = max(
        _MAX_ROLLOUT_BYTES // (dtype.itemsize * len(environment_info.seats)),
        _MAX_LATER_EPISODE_STEPS,
    )
    episodes: list[np.ndarray] = []
    step_count = 0
    while len(episodes) < min_episodes or step_count < min(min_steps, max_stored_steps):
        outcomes = [np.frombuffer(env.reset(1000 * len(episodes)), dtype)]
        max_steps = max_episode_steps if episodes else max_first_episode_steps or max_episode_steps
        for _ in range(min(max_steps, env.world.steps, max_stored_steps)):
            is_playing, legal = outcomes[-1]["event"] <= MOVING, outcomes[-1]["legal"]
            if not is_playing.any():
                break
            actions = np.where(is_playing, (rng.random(legal.shape) + legal).argmax(1), NO_ACTION)
            outcomes.append(np.frombuffer(env.step(actions.tolist()), dtype))
        episodes.append(np.stack(outcomes))
        step_count += len(outcomes)
        if fault := FiniteCheck(environment_info, episodes[-1]).find_fault():
            raise BadInput(
                f"{fault[1]} at step {fault[0]} of a random episode with the seed "
                f"{env.episodes[-1][0]}; expected a finite number"
            )
    return episodes


def _is_reproducible(rollout: Rollout, first_episode: int, code: Mapping[str, Any]) -> bool:
    """Return whether a new instance reproduces `rollout` from `first_episode` on."""
    env = RecordedEnv(rollout.env.scenario, rollout.env.stage, code)
    seat_count = len(env.scenario.environment_info.seats)
    episodes = [*zip(rollout.env.episodes, rollout.outcomes, strict=True)][first_episode:]
    with closing(env.instance):
        # In reverse order, every episode has a different history from that in the rollout.
        for (seed, actions), outcomes in episodes[::-1] if first_episode else episodes:
            if env.reset(seed) != outcomes[0].tobytes():
                return False
            for step, expected in enumerate(outcomes[1:]):
                step_actions = actions[step * seat_count : (step + 1) * seat_count]
                if env.step(step_actions) != expected.tobytes():
                    return False
    return True


def _check_instances(scenario: ExternalSettings, result: ProbeResult) -> None:
    """Raise BadInput if a copy or an evaluation would not play in the world that is trained on."""
    env_name, environment_info = scenario.world.env, result.environment_info
    is_evaluated = bool(scenario.evaluation.interval)
    if result.differing_names and (is_evaluated or scenario.world.copies > 1):
        raise BadInput(
            f"two instances of {env_name} differ in {', '.join(result.differing_names)}, so "
            f"{'evaluation' if is_evaluated else 'each copy'} would play in another world; "
            "have the constructor draw from a generator with a fixed seed"
        )
    if not is_evaluated:
        return
    unsaved = ", ".join(result.unsaved_names) or "the state outside its attributes"
    if environment_info.remembers and not environment_info.restores:
        raise BadInput(
            f"{env_name} remembers earlier episodes, and {unsaved} cannot be copied, so evaluation "
            "would play in another world; keep that state in attributes that hold numbers, "
            "containers or arrays, or turn evaluation off"
        )
    if result.unsaved_names or not environment_info.restores:
        print(
            f"note: {unsaved} of {env_name} cannot be copied, so evaluation has it as constructed, "
            "or replays training if it is found to matter",
            file=sys.stderr,
        )


def _check_compatibility(scenario: ExternalSettings, environment_info: EnvironmentInfo) -> None:
    """Raise BadInput if the learner, mind or transfer settings do not fit the environment."""
    env_name = scenario.world.env
    for team in environment_info.teams:
        is_tabular = all(
            scenario.resolve_for_seat(seat).learner_spec.is_tabular for seat in team.seats
        )
        if not is_tabular and (input_size := count_features(team.observation)) > MAX_SENSES:
            raise BadInput(
                f"an observation of {env_name} has {input_size:,} features; expected at most "
                f'{MAX_SENSES:,}. Set learner.kind = "table", which needs no features'
            )
    spaces = {
        repr((team.actions, team.action_array, team.observation)) for team in environment_info.teams
    }
    if len(spaces) > 1 and (scenario.count_mentors() or scenario.minds.seat):
        raise BadInput(
            f"the seats of {env_name} have {len(spaces)} different spaces; "
            "expected 1, because a mentor or minds.seat uses one mind for all seats"
        )
    method = METHODS.get(scenario.transfer.method)
    needs_partners = scenario.transfer.endings or (method and method.requirement == "partners")
    if needs_partners and all(len(team.seats) == 1 for team in environment_info.teams):
        remedy = (
            "set world.copies"
            if len(environment_info.seats) == 1 and environment_info.style == "copies"
            else "list the agents that may advise each other in world.partners"
        )
        raise BadInput(f"the transfer settings need partners, and {env_name} has none; {remedy}")
