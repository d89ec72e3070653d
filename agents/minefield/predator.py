"""The predator: a frozen and greedy FALCON, which is pretrained before the run or else scripted."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agents.actor import Actor, ActorConfig
from agents.core.errors import check_state_keys
from agents.learners.falcon.pool import (
    STORED_KEYS,
    Falcon,
    create_falcon,
    create_networks,
    export_falcon,
    import_falcon,
    reserve_capacity,
)
from agents.learners.falcon.serialization import export_categories, import_categories
from agents.minefield.demonstrations import build_grants
from agents.minefield.policies import build_policy_model
from agents.minefield.pretraining import (
    ARENA,
    EPISODE_STEPS,
    pretrain_predator,
    select_predator_action,
)
from agents.minefield.sonar import PREDATOR_SPACE
from broker.jit.counter_rng import derive_stream_key, mix_hash
from broker.jit.decorators import allocate_on_stack, kernel, specialize_kernel
from broker.message import ACT, WORLD, Message, create_empty_rows
from world.minefield.predators import PredatorSettings
from world.minefield.rows import ACTIONS, DEMONSTRATION, MODEL, PREDATOR_OBSERVE, PREDATOR_STATE
from world.minefield.rules import encode_state, pack_predator_input

_CACHE_ENTRY = np.dtype([("situation", "i8"), ("action", "u1")])
_CACHE_SIZE = 1024  # for each network. It is direct-mapped, so a collision evicts


class _Pretraining(NamedTuple):
    """All that a network and its demonstrations depend on."""

    seed: int
    policy: str
    vigilance: tuple[float, ...]
    episodes: int
    demonstration_count: int


class Predator(Actor):
    """It sends its first policy's network and demonstrations, in the lanes that grant those."""

    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        by_lane, later_by_lane = _list_pretrainings(config, 0), _list_pretrainings(config, 1)
        self._pretrainings = tuple(dict.fromkeys(by_lane + later_by_lane))  # by network
        self._networks = np.array([*map(self._pretrainings.index, by_lane)])  # by lane
        self._later_networks = np.array([*map(self._pretrainings.index, later_by_lane)])
        self._switches = by_lane != later_by_lane
        self._falcon = create_predator_networks([key.vigilance for key in self._pretrainings])
        self._cache = np.zeros((len(self._pretrainings), _CACHE_SIZE), _CACHE_ENTRY)
        self._acts = np.zeros(len(by_lane), ACT)
        # Load the kernels of `start` before the clock runs.
        pretrain_predator(self._falcon, 0, np.zeros(1, ARENA)[0], 0, 0, np.zeros(0, DEMONSTRATION))
        if any(key.policy != "falcon" for key in self._pretrainings):
            self._falcon = import_categories(self._falcon, 0, create_empty_rows(MODEL))
        arrays = (
            self._falcon,
            self._networks,
            self._cache,
            create_empty_rows(PREDATOR_OBSERVE),
            self._acts,
        )
        self._select_actions = specialize_kernel(_select_actions, *arrays)

    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        if cue == "start":
            return self._start()
        if not messages or messages[-1].kind != "observe":
            return []
        for message in messages if self._switches else ():
            if message.kind == "switch" and message.sender == WORLD:
                lanes = message.get_row_lanes()
                self._networks[lanes] = self._later_networks[lanes]
        rows = messages[-1].rows(PREDATOR_OBSERVE)
        self._select_actions(self._falcon, self._networks, self._cache, rows, self._acts)
        return [Message.of("act", self._config.seat, WORLD, self._acts[: len(rows)])]

    def _start(self) -> list[Message]:
        self._falcon, samples = _pretrain_networks(self._pretrainings)
        config, networks = self._config, dict(enumerate(self._networks.tolist()))
        models = {
            lane: export_categories(self._falcon, network, MODEL)
            for lane, network in networks.items()
            if config.settings[lane]["grants"]["model"]
        }
        demonstrations = {lane: samples[network] for lane, network in networks.items()}
        return build_grants(config, "model", models) + build_grants(
            config, "demonstrations", demonstrations
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return export_falcon(self._falcon) | self._get_switch_state()

    def adopt(self, saved: dict[str, np.ndarray]) -> None:
        check_state_keys(self._config.seat, saved, (*STORED_KEYS, *self._get_switch_state()))
        self._falcon = import_falcon(saved)
        self._networks[:] = saved.get("lane_networks", self._networks)

    def _get_switch_state(self) -> dict[str, np.ndarray]:
        return {"lane_networks": self._networks} if self._switches else {}

    def report(self) -> dict[str, list[float]]:
        return {"categories": self._falcon.networks["count"].sum(axis=1)[self._networks].tolist()}


def _list_pretrainings(config: ActorConfig, phase: int) -> list[_Pretraining]:
    """Return them by lane: of the first policy if `phase` is 0, and of the later one if it is 1."""
    return [
        _Pretraining(
            seed,
            predator.get_policies(config.index)[phase],
            tuple(predator.vigilance),
            predator.drill_episodes,
            predator.demonstrations,
        )
        for seed, predator in zip(
            config.seeds, config.parse_settings(PredatorSettings, "predator"), strict=True
        )
    ]


@lru_cache(maxsize=1)
def _pretrain_networks(pretrainings: tuple[_Pretraining, ...]) -> tuple[Falcon, list[np.ndarray]]:
    """Return the networks and their demonstrations, once for a process and its forks."""
    falcon, demonstrations = create_predator_networks([key.vigilance for key in pretrainings]), []
    for network, (seed, policy, _, drill_episodes, row_count) in enumerate(pretrainings):
        demonstrations.append(np.zeros(row_count, DEMONSTRATION))
        episodes = drill_episodes if policy == "falcon" else 0
        falcon = reserve_capacity(falcon, episodes * EPISODE_STEPS, 1)
        if policy != "falcon":
            falcon = import_categories(falcon, network, build_policy_model(policy))
        arena, key = np.zeros(1, ARENA)[0], derive_stream_key(seed, "drill")
        pretrain_predator(falcon, network, arena, key, episodes, demonstrations[-1])
    return falcon, demonstrations


def create_predator_networks(vigilances: Sequence[Sequence[float]]) -> Falcon:
    return create_falcon(create_networks(vigilances, ACTIONS), PREDATOR_SPACE.usual)


@kernel
def _select_actions(
    falcon: Falcon, networks: np.ndarray, cache: np.ndarray, rows: np.ndarray, acts: np.ndarray
) -> None:
    """A frozen network's action depends only on the situation, so `cache` stores it."""
    state = allocate_on_stack(PREDATOR_STATE, np.uint8)
    for index, row in enumerate(rows):
        network, key = networks[row.lane], pack_predator_input(row.senses, row.legal)
        entry = cache[network, mix_hash(0, key) % _CACHE_SIZE]
        if entry.situation != key:
            encode_state(row.senses, state)
            entry.situation = key
            entry.action = select_predator_action(falcon, network, state, row.legal)
        acts[index].lane, acts[index].action = row.lane, entry.action
