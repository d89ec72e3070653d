"""Adapters that give Gymnasium and PettingZoo environments one `reset` and `step` interface.

Both methods return one packed outcome record for each seat, in the environment's order. An
observation is copied to bytes immediately, as an environment may reuse its buffer.
"""

from collections.abc import Callable, Sequence
from math import isfinite
from struct import Struct
from typing import Any

import numpy as np

from broker.errors import BadInput
from world.external.action_spaces import (
    combine_masks,
    create_mask_reader,
    find_mask_owner,
    list_env_actions,
    read_mask_flags,
)
from world.external.environments import EnvFactory, build_old_gym_error, close_env, list_layers
from world.external.rows import (
    FIRST,
    INACTIVE,
    MOVING,
    NO_ACTION,
    TERMINATED,
    TRUNCATED,
    build_outcome_dtype,
)
from world.external.settings import EnvironmentInfo, Team
from world.protocol.observation_codec import get_observation_dtype, make_encoder

# Packs (observation, reward, terminated, truncated, info). _NO_REWARD marks a reset.
type OutcomeEncoder = Callable[[Any, Any, Any, Any, Any], bytes]
_NO_REWARD = object()
_ALL_AGENTS = "__all__"  # RLlib's key in `terminations` and `truncations`
_SCALAR_TYPES = frozenset({int, float, np.float64, np.float32, np.int64})
_pack_header = Struct("<B?d").pack
_STRUCT_CODES = {"uint8": "B", "int8": "b", "uint16": "H", "int16": "h", "int32": "i", "int64": "q"}


def read_reward(reward: Any) -> float:
    """Return `reward`, a number or an array of one, as a finite float."""
    if np.size(reward) != 1 or reward is None or not isfinite(np.asarray(reward).item()):
        raise BadInput(f"returned the reward {reward!s:.60}; expected one finite number")
    return float(np.asarray(reward).item())


def _check_reset_result(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "get")):
        raise build_old_gym_error(f"returned {result!r:.40} from reset, with no info")
    return result


def _build_step_error(result: Any) -> BadInput:
    if len(result) == 4:
        return build_old_gym_error("returned 4 values from step")
    return BadInput(
        f"returned {len(result)} values from step; "
        "expected (observation, reward, terminated, truncated, info)"
    )


class EnvAdapter:
    """One lane's environment. `reports_success` is set once an info has had `is_success`."""

    def __init__(
        self, make_env: EnvFactory, environment_info: EnvironmentInfo, uses_masks: bool
    ) -> None:
        teams = [environment_info.get_seat_team(seat) for seat in environment_info.seats]
        widths = environment_info.get_row_widths()
        self.reports_success = False
        self.envs = [
            make_env() for _ in range(len(teams) if environment_info.style == "copies" else 1)
        ]
        self._encoders = []
        for seat, team in enumerate(teams):
            read_mask = None
            if uses_masks and environment_info.has_mask_method:
                env, agent = self._locate_agent(seat)
                read_mask = create_mask_reader(find_mask_owner(list_layers(env)), agent)
            self._encoders.append(self._build_outcome_encoder(team, *widths, uses_masks, read_mask))
        self._env_actions = [*map(list_env_actions, teams)]
        self._inactive_outcome = bytes([INACTIVE]).ljust(
            build_outcome_dtype(*widths).itemsize, b"\0"
        )

    def _locate_agent(self, seat: int) -> tuple[Any, Any]:
        """Return the environment of `seat`, and the seat's key in it, or None if it is alone."""
        raise NotImplementedError

    def reset(self, seed: int) -> bytes:
        raise NotImplementedError

    def step(self, actions: Sequence[int]) -> bytes:
        """Apply one action for each seat. A seat that is not playing has NO_ACTION."""
        raise NotImplementedError

    def close(self) -> None:
        for env in self.envs:
            close_env(env)

    def _build_outcome_encoder(
        self,
        team: Team,
        mask_width: int,
        observation_width: int,
        uses_masks: bool,
        read_mask: Callable[[Any], Any] | None,
    ) -> OutcomeEncoder:
        """Return the encoder for a seat of `team`, which pads to the two widths in bytes."""
        encode_observation, action_count = make_encoder(team.observation), team.actions
        mask_padding = bytes(mask_width - action_count)
        observation_padding = bytes(
            observation_width - get_observation_dtype(team.observation).itemsize
        )
        all_legal = b"\1" * action_count + mask_padding
        observes_mask = "action_mask" in team.observation.get("keys", ())
        sizes = team.action_array.sizes if team.action_array else ()

        def encode_mask(mask: Any) -> bytes:
            flags = (combine_masks(mask, sizes) if sizes else read_mask_flags(mask)).tobytes()
            if len(flags) != action_count:
                raise BadInput(
                    f"returned an action mask of {len(flags)} entries; "
                    f"expected {sum(sizes) or action_count}"
                )
            return flags + mask_padding if 1 in flags else all_legal  # a seat must be able to act

        def encode_outcome(
            observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
        ) -> bytes:
            event = TERMINATED if terminated else TRUNCATED if truncated else MOVING
            if reward is _NO_REWARD:
                event, reward = FIRST, 0.0
            elif type(reward) not in _SCALAR_TYPES or not isfinite(reward):
                reward = read_reward(reward)
            success, mask = False, None
            if "is_success" in info:
                success, self.reports_success = bool(info["is_success"]), True
            if uses_masks:
                mask = observation["action_mask"] if observes_mask else info.get("action_mask")
                if read_mask and mask is None and not terminated:
                    mask = read_mask(truncated)
            legal_flags = all_legal if mask is None else encode_mask(mask)
            return (
                _pack_header(event, success, reward)
                + legal_flags
                + encode_observation(observation)
                + observation_padding
            )

        if uses_masks or team.observation["space"] != "Discrete" or observation_padding:
            return encode_outcome
        low, high = team.observation["low"], team.observation["high"]
        pack = Struct(f"<B?d{mask_width}s{_STRUCT_CODES[team.observation['dtype']]}").pack

        def encode_discrete_outcome(
            state: Any, reward: Any, terminated: Any, truncated: Any, info: Any
        ) -> bytes:
            """Encode a Discrete observation quickly.

            In a fast environment, `encode_outcome` would take a tenth of the time of a step.
            """
            if (
                type(reward) not in _SCALAR_TYPES
                or "is_success" in info
                or not (low <= state <= high and isfinite(reward))
                or state % 1
            ):
                return encode_outcome(state, reward, terminated, truncated, info)
            event = TERMINATED if terminated else TRUNCATED if truncated else MOVING
            return pack(event, False, reward, all_legal, int(state))

        return encode_discrete_outcome


class CopiesAdapter(EnvAdapter):
    """A single-agent Gymnasium environment for each seat. Copy n is seeded with seed + n."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._copies = [
            *enumerate(zip((env.step for env in self.envs), self._encoders, strict=True))
        ]

    def _locate_agent(self, seat: int) -> tuple[Any, Any]:
        return self.envs[seat], None

    def reset(self, seed: int) -> bytes:
        outcomes = b""
        for index, env in enumerate(self.envs):
            observation, info = _check_reset_result(env.reset(seed=seed + index))
            outcomes += self._encoders[index](observation, _NO_REWARD, False, False, info)
        return outcomes

    def step(self, actions: Sequence[int]) -> bytes:
        outcomes, env_actions = b"", self._env_actions[0]
        for index, (step_env, encode_outcome) in self._copies:
            if (action := actions[index]) == NO_ACTION:
                outcomes += self._inactive_outcome
                continue
            result = step_env(env_actions[action])
            try:
                observation, reward, terminated, truncated, info = result
            except ValueError:
                raise _build_step_error(result) from None
            outcomes += encode_outcome(observation, reward, terminated, truncated, info)
        return outcomes


class TupleAdapter(EnvAdapter):
    """A Gymnasium environment with an entry for each agent in its observations and actions."""

    def _locate_agent(self, seat: int) -> tuple[Any, Any]:
        return self.envs[0], seat

    def reset(self, seed: int) -> bytes:
        observations, info = _check_reset_result(self.envs[0].reset(seed=seed))
        return b"".join(
            encode_outcome(
                observations[seat], _NO_REWARD, False, False, self._get_seat_info(seat, info)
            )
            for seat, encode_outcome in enumerate(self._encoders)
        )

    def step(self, actions: Sequence[int]) -> bytes:
        pairs = zip(actions, self._env_actions, strict=True)
        joint_action = tuple(env_actions[action % NO_ACTION] for action, env_actions in pairs)
        if len(result := self.envs[0].step(joint_action)) != 5:
            raise _build_step_error(result)
        observations, rewards, terminated, truncated, info = result
        if not isinstance(rewards, list | tuple) and not np.ndim(rewards):
            raise BadInput(
                f"has a Tuple action space and returned the scalar reward {rewards}; "
                f"expected {len(actions)} rewards, one for each agent"
            )
        outcomes = b""
        for seat, encode_outcome in enumerate(self._encoders):
            end_flags = _get_seat_value(terminated, seat), _get_seat_value(truncated, seat)
            if actions[seat] == NO_ACTION:
                outcomes += self._inactive_outcome
            else:
                outcomes += encode_outcome(
                    observations[seat], rewards[seat], *end_flags, self._get_seat_info(seat, info)
                )
        return outcomes

    @staticmethod
    def _get_seat_info(seat: int, info: Any) -> dict[str, Any]:
        return {
            key: _get_seat_value(info[key], seat)
            for key in ("action_mask", "is_success")
            if key in info
        }


def _get_seat_value(value: Any, seat: int) -> Any:
    """Return `value[seat]`, or `value` itself if it is a scalar that all seats share."""
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return value[seat] if is_sequence else value


class ParallelAdapter(EnvAdapter):
    """A PettingZoo ParallelEnv, whose agents may leave early and join late."""

    def _locate_agent(self, seat: int) -> tuple[Any, Any]:
        return self.envs[0], list(self.envs[0].possible_agents)[seat]

    def reset(self, seed: int) -> bytes:
        self._agent_names = list(self.envs[0].possible_agents)
        self._last_outcomes: dict[int, bytes] = {}
        observations, infos = _check_reset_result(self.envs[0].reset(seed=seed))
        return self._encode_outcomes({}, observations, {}, {}, {}, infos)

    def step(self, actions: Sequence[int]) -> bytes:
        joint_action = {
            name: env_actions[action]
            for name, action, env_actions in zip(
                self._agent_names, actions, self._env_actions, strict=True
            )
            if action != NO_ACTION
        }
        acting_agents = set(joint_action)
        if len(result := self.envs[0].step(joint_action)) != 5:
            raise _build_step_error(result)
        return self._encode_outcomes(acting_agents, *result)

    def _encode_outcomes(
        self,
        acting_agents: Any,
        observations: Any,
        rewards: Any,
        terminations: Any,
        truncations: Any,
        infos: Any,
    ) -> bytes:
        active_agents, outcomes = set(self.envs[0].agents), []
        all_terminated, all_truncated = terminations.get(_ALL_AGENTS), truncations.get(_ALL_AGENTS)
        for seat, (name, encode_outcome) in enumerate(
            zip(self._agent_names, self._encoders, strict=True)
        ):
            info, reward = infos.get(name) or {}, rewards.get(name, 0.0)
            truncated = all_truncated or truncations.get(name)
            terminated = (
                all_terminated or terminations.get(name) or not (truncated or name in active_agents)
            )
            if name not in acting_agents and (terminated or truncated):
                outcomes.append(self._inactive_outcome)
            elif name in observations:
                reward = reward if name in acting_agents else _NO_REWARD
                self._last_outcomes[seat] = encode_outcome(
                    observations[name], reward, terminated, truncated, info
                )
                outcomes.append(self._last_outcomes[seat])
            elif terminated or truncated:  # no final observation, so repeat the previous one
                event = TERMINATED if terminated else TRUNCATED
                header = _pack_header(event, bool(info.get("is_success")), read_reward(reward))
                outcomes.append(header + self._last_outcomes[seat][len(header) :])
            else:
                raise BadInput(f"returned no observation for {name}, which is in its `agents`")
        return b"".join(outcomes)


ADAPTERS_BY_STYLE: dict[str, type[EnvAdapter]] = {
    "copies": CopiesAdapter,
    "tuples": TupleAdapter,
    "parallel": ParallelAdapter,
}
