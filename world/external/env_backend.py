"""The backend that steps lanes by calling the environment's `reset` and `step`.

A checkpoint stores each instance's attributes as they were before a recent episode, and the seeds
and actions since. A resume replays those in a new instance and compares checksums. If attributes
cannot be saved, the replay begins at construction.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from typing import Any
from weakref import finalize
from zlib import crc32

import numpy as np

from broker.errors import BadInput, RunFailed
from world.config.plan import Plan
from world.external.adapters import ADAPTERS_BY_STYLE
from world.external.board import Board
from world.external.construction import (
    get_global_rng_states,
    preserve_global_rngs,
    reseed_generators,
    seed_global_rngs,
)
from world.external.env_state import (
    EnvState,
    EnvStateCodec,
    SharedStateMonitor,
    build_shared_state_message,
)
from world.external.environments import (
    create_env_factory,
    describe_seats,
    is_stock_layer,
    list_layers,
    open_env,
    raise_env_error,
    wrap_env_errors,
)
from world.external.finite_check import FiniteCheck
from world.external.settings import ExternalSettings, Team

_NO_CONTEXT = nullcontext()
_LATE_DRAW = (
    "does not repeat its episodes, and the global generator of numpy or Python was drawn from, so "
    "lanes and evaluations would alter each other's results; expected draws from self.np_random"
)
SAVE_INTERVAL_STEPS = 20_000  # a resume replays at most this many, and one episode


class RecordedEnv:
    """An environment instance for one stage, which records its inputs and checksums its outputs."""

    def __init__(
        self, scenario: ExternalSettings, stage: int, code: Mapping[str, Any], **env_arguments: Any
    ) -> None:
        self.scenario, self.stage, self._environment_info = (
            scenario,
            stage,
            scenario.environment_info,
        )
        self.world = scenario.list_stage_worlds()[stage]
        make_env = create_env_factory(self.world, self.world.args | env_arguments, code)
        self._seeds_global_rngs = self._environment_info.draws_globally
        self.episodes: list[tuple[int, bytearray]] = []
        self.step_count = self.checksum = 0
        self._start_checksums = (0, 0)  # `checksum` before each of the last two `episodes`
        self._code = code
        self.instance = ADAPTERS_BY_STYLE[self._environment_info.style](
            make_env, self._environment_info, self.world.masks
        )
        envs = self.instance.envs
        # Gymnasium's own environments keep nothing across a seeded reset, and Taxi is slow to scan.
        self.is_stateless = all(map(is_stock_layer, list_layers(envs[0])))
        self._codecs = [] if self.is_stateless else [*map(EnvStateCodec, envs)]
        self.initial_states: list[bytes] = []  # by copy, its state before `episodes`
        self._next_save_step = SAVE_INTERVAL_STEPS

    def save_states(self) -> list[EnvState]:
        return [codec.save() for codec in self._codecs]

    def load_states(self, states: Sequence[bytes]) -> None:
        """Give a new instance the `data` from another's `save_states`. It must be reset next."""
        self.initial_states = [*states]
        for codec, state in zip(self._codecs, states, strict=False):
            codec.load(state)

    def _shorten_history(self) -> None:
        """Replace `episodes` with the state that they led to, if all of it can be saved."""
        self._next_save_step = self.step_count + SAVE_INTERVAL_STEPS
        if self._environment_info.restores and not self.world.renew_steps:
            states = self.save_states()
            if not any(state.unsaved_names for state in states):
                self.initial_states = [state.data for state in states]
                self.episodes, self.checksum = [], 0

    def reset(self, seed: int) -> bytes:
        if self.step_count >= self._next_save_step:
            self._shorten_history()
        if self._seeds_global_rngs:
            seed_global_rngs(seed)
        for index, codec in enumerate(self._codecs):
            reseed_generators(codec.unseeded_generators, seed + index)
        self._actions = bytearray()
        self._start_checksums = self._start_checksums[1], self.checksum
        self.episodes.append((seed, self._actions))
        outcomes = self.instance.reset(seed)
        self.checksum = crc32(outcomes, self.checksum)
        return outcomes

    def step(self, actions: Sequence[int]) -> bytes:
        self._actions.extend(actions)
        self.step_count += 1
        if self._seeds_global_rngs:
            seed_global_rngs(self.episodes[-1][0] * 1_000_003 + len(self._actions))
        outcomes = self.instance.step(actions)
        self.checksum = crc32(outcomes, self.checksum)
        return outcomes

    def needs_renewal(self) -> bool:
        """Return whether the next episode should use a new instance, to keep a resume short."""
        return (
            0 < self.world.renew_steps <= self.step_count and not self._environment_info.remembers
        )

    def replay_episodes(self, episodes: Sequence[tuple[int, bytes]]) -> None:
        """Replay `episodes`: pairs of a seed and the actions, one byte per step and seat."""
        seat_count = len(self._environment_info.seats)
        for seed, actions in episodes:
            self._next_save_step = self.step_count + SAVE_INTERVAL_STEPS  # keep the checksum
            self.reset(seed)
            for start in range(0, len(actions), seat_count):
                self.step(actions[start : start + seat_count])
        self._next_save_step = SAVE_INTERVAL_STEPS

    def is_last_episode_reproduced(self, states: Sequence[bytes]) -> bool:
        """Return whether a new instance with `states` repeats the last complete episode."""
        return len(self.episodes) > 1 and self._is_reproduced(
            states, self.episodes[-2:-1], *self._start_checksums
        )

    def is_history_reproduced(self) -> bool:
        return self._is_reproduced(self.initial_states, self.episodes, 0, self.checksum)

    def _is_reproduced(
        self,
        states: Sequence[bytes],
        episodes: Sequence[Any],
        start_checksum: int,
        expected_checksum: int,
    ) -> bool:
        replica = RecordedEnv(self.scenario, self.stage, self._code)
        # An incomplete state can break the environment in any way.
        with closing(replica.instance), suppress(Exception):
            replica.load_states(states)
            replica.checksum = start_checksum
            replica.replay_episodes(episodes)
            return replica.checksum == expected_checksum
        return False


class _IsolationCheck:
    """Raises RunFailed if a shared variable has changed, and `env` no longer repeats its history.

    A cache or a log changes no episode, and passes. The interval between checks doubles, so that
    their replays take about twice the steps of `env` at most.
    """

    def __init__(self, env: RecordedEnv) -> None:
        self._env, self._next_check_step = env, 1
        self._monitor = SharedStateMonitor(env.instance.envs[0])
        self._rng_states = get_global_rng_states()

    def check_if_due(self) -> None:
        env = self._env
        if env.step_count < self._next_check_step:
            return
        self._next_check_step = 2 * env.step_count
        previous_rng_states, self._rng_states = self._rng_states, get_global_rng_states()
        # The probe finds draws only in the states that random play reaches.
        may_draw_unseeded = (
            previous_rng_states != self._rng_states
            and not env.scenario.environment_info.draws_globally
        )
        if (names := self._monitor.poll_changed_names()) or may_draw_unseeded:
            with preserve_global_rngs():
                if not env.is_history_reproduced():
                    raise RunFailed(build_shared_state_message(names) if names else _LATE_DRAW)


class EnvBackend:
    def __init__(self, plan: Plan, board: Board) -> None:
        self._plan, self._board = plan, board
        self._env_name = " or ".join(dict.fromkeys(lane.scenario.world.env for lane in plan.lanes))
        self._envs: list[Any] = [None] * len(plan.lanes)
        self._uses_global_rngs = any(
            lane.scenario.environment_info.draws_globally for lane in plan.lanes
        )
        self._finite_check = FiniteCheck(plan.lanes[0].scenario.environment_info, board.outcomes)
        self._isolation_check: _IsolationCheck | None = None  # of lane 0
        self.close = finalize(self, _close_envs, self._envs)
        self._outcome_bytes = board.outcomes.view(np.uint8)  # bytes assign far faster than records

    def _guard_env_calls[T](self, error_type: type[Exception], call: Callable[[], T]) -> T:
        """Return `call()`. Raise its exceptions as `error_type`, and preserve the global RNGs."""
        try:
            with preserve_global_rngs() if self._uses_global_rngs else _NO_CONTEXT:
                return call()
        except (Exception, SystemExit) as error:
            raise_env_error(self._env_name, error_type, error)

    def prepare(self) -> None:
        """Create the environment of each lane that has none."""
        lanes = [lane for lane, env in enumerate(self._envs) if env is None]
        self._guard_env_calls(BadInput, lambda: [self._renew_env(lane, 0) for lane in lanes])

    def copy_env(self, lane: int, source: EnvBackend) -> None:
        """Replace the environment of `lane` with a copy of that in `source`, which is unchanged."""
        env = source._envs[lane]
        if env and not env.is_stateless:
            self._guard_env_calls(RunFailed, lambda: self._copy_state(lane, env))

    def _copy_state(self, lane: int, source: RecordedEnv) -> None:
        """Load the attributes of `source`, or replay its history if they are not sufficient."""
        environment_info, states = source.scenario.environment_info, source.save_states()
        data = [state.data for state in states] if environment_info.restores else []
        is_partial = not data or any(state.has_lost_changes for state in states)
        if is_partial and environment_info.repeats and not source.is_last_episode_reproduced(data):
            history: Any = source.episodes, source.checksum, *source.initial_states
            self._restore_env(lane, source.stage, *history, origin="training's")
        else:
            self._renew_env(lane, source.stage).load_states(data)

    def reset(self, lanes: np.ndarray) -> None:
        lane_states = self._board.lanes
        stages, seeds = lane_states["stage"][lanes].tolist(), lane_states["seed"][lanes].tolist()
        outcomes = self._guard_env_calls(
            RunFailed, lambda: [*map(self._reset_env, lanes.tolist(), stages, seeds, strict=True)]
        )
        self._write_outcomes(lanes, outcomes, 0)

    def _reset_env(self, lane: int, stage: int, seed: int) -> bytes:
        env = self._envs[lane]
        if env is None or env.stage != stage or env.needs_renewal():
            env = self._renew_env(lane, stage)
        if not lane and self._isolation_check:
            self._isolation_check.check_if_due()
        return env.reset(seed)

    def _renew_env(self, lane: int, stage: int) -> RecordedEnv:
        """Close the lane's environment, if it has one, and create a new one for `stage`."""
        if self._envs[lane]:
            self._envs[lane].instance.close()
            self._envs[lane] = None
        scenario = self._plan.lanes[lane].scenario
        self._envs[lane] = env = RecordedEnv(scenario, stage, self._plan.code)
        if (
            not (lane or self._plan.trials or env.is_stateless)
            and scenario.environment_info.repeats
        ):
            self._isolation_check = _IsolationCheck(env)
        return env

    def step(self, lanes: np.ndarray) -> None:
        lane_actions = zip(lanes.tolist(), self._board.actions[lanes].tolist(), strict=True)
        envs = self._envs
        outcomes = self._guard_env_calls(
            RunFailed, lambda: [envs[lane].step(actions) for lane, actions in lane_actions]
        )
        self._write_outcomes(lanes, outcomes, 1)

    def _write_outcomes(self, lanes: np.ndarray, outcomes: list[bytes], step_count: int) -> None:
        """`step_count` is the number of steps that led to `outcomes`: 0 for a reset, or else 1."""
        self._outcome_bytes[lanes] = np.frombuffer(b"".join(outcomes), np.uint8).reshape(
            len(lanes), -1
        )
        if fault := self._finite_check.find_fault():
            lane, description = fault
            lane_state, activity = self._board.lanes[lane], "evaluation " * self._plan.trials
            raise RunFailed(
                f"{self._env_name} {description} in lane {lane}, {activity}episode "
                f"{lane_state['episode']}, step {lane_state['steps'] + step_count}; "
                "expected a finite number"
            )

    def snapshot(self) -> Any:
        return [
            env and (env.stage, env.episodes, env.checksum, *env.initial_states)
            for env in self._envs
        ]

    def restore(self, state: Any) -> None:
        self._guard_env_calls(
            BadInput,
            lambda: [self._restore_env(lane, *saved) for lane, saved in enumerate(state) if saved],
        )

    def _restore_env(
        self,
        lane: int,
        stage: int,
        episodes: Any,
        checksum: int,
        *initial_states: bytes,
        origin: str = "the checkpoint's",
    ) -> RecordedEnv:
        env = self._renew_env(lane, stage)
        env.load_states(initial_states)
        env.replay_episodes(episodes)
        if env.checksum != checksum:
            raise BadInput(
                f"does not repeat itself: {origin} seeds and actions produced "
                f"different observations or rewards in lane {lane} "
                f"(checksum {env.checksum:08x}; expected {checksum:08x})"
            )
        return env


def _close_envs(envs: list[RecordedEnv | None]) -> None:
    for env in filter(None, envs):
        env.instance.close()


def check_seats_unchanged(scenario: ExternalSettings, code: Mapping[str, Any]) -> None:
    """Raise BadInput if the environment's seats or spaces differ from `scenario.found`.

    The environment may have been edited or upgraded since the scenario was stored. Partners are not
    compared, as release 0.2.0 had another rule for them.
    """
    world, stored = scenario.world, scenario.environment_info
    make_env = create_env_factory(world, world.args, code)
    with wrap_env_errors(world.env, BadInput), open_env(make_env) as env:
        description = describe_seats(env, world)
        for key, actual, expected in (
            ("style", description["style"], stored.style),
            ("seats", description["seats"], stored.seats),
            ("spaces", _get_seat_spaces(description["teams"]), _get_seat_spaces(stored.teams)),
        ):
            if actual != expected:
                raise BadInput(
                    "has different seats or spaces from the scenario's table [found]: "
                    f"{key} = {actual!r:.300}; expected {expected!r:.300}"
                )


def _get_seat_spaces(teams: Sequence[Team]) -> dict[str, Any]:
    return {seat: team.model_dump(exclude={"seats"}) for team in teams for seat in team.seats}
