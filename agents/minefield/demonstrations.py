"""What predators send to navigators before tick 0, and the demonstrations of a user's predator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.minefield.pretraining import ARENA, EPISODE_STEPS, begin_step, finish_step
from agents.minefield.views import build_predator_views
from broker.jit.counter_rng import derive_stream_key
from broker.jit.decorators import kernel, to_int64
from broker.message import Message, create_empty_rows
from world.minefield.rows import DEMONSTRATION


def build_grants(
    config: ActorConfig, kind: str, rows_by_lane: Mapping[int, np.ndarray]
) -> list[Message]:
    """Return a message for each navigator, with the rows of the lanes that grant it `kind`."""
    messages = []
    for index, navigator in enumerate(config.list_seats("navigator")):
        parts = []
        for lane, settings in enumerate(config.settings):
            if settings["grants"][kind] and _meets_predators(settings, index):
                rows = rows_by_lane[lane].copy()
                rows["lane"] = lane
                parts.append(rows)
        if payload := b"".join(rows.tobytes() for rows in parts):
            messages.append(Message(kind, config.seat, navigator, parts[0].itemsize, payload))
    return messages


def _meets_predators(settings: dict[str, Any], navigator: int) -> bool:
    """Return whether the navigator with this index meets a predator in any stage."""
    return any(s["predators"] and navigator < s["navigators"] for s in settings["stages"])


class Demonstrator:
    """Plays a user's predator against random walkers, as the built-in one is after its drill."""

    def __init__(self, config: ActorConfig) -> None:
        self._config, self._rows_by_lane = config, dict[int, np.ndarray]()
        self.lanes = np.flatnonzero(config.mask_lanes(lambda s: s["grants"]["demonstrations"]))
        self._keys = np.array([derive_stream_key(seed, "demonstrations") for seed in config.seeds])
        self._arenas = np.zeros(len(config.seeds), ARENA)
        if len(self.lanes):  # load the kernels before the clock runs
            no_rows = create_empty_rows(DEMONSTRATION).copy()
            _begin_steps(self._arenas, self._keys, 0, no_rows)
            _finish_steps(self._arenas, no_rows)

    def play(self, lanes: np.ndarray, get_actions: Callable[[np.ndarray], np.ndarray]) -> None:
        """Record the demonstrations of `lanes`. `get_actions` returns an action for each view."""
        settings = self._config.settings
        counts = np.array([settings[lane]["predator"]["demonstrations"] for lane in lanes])
        table = np.zeros((counts.max(), len(lanes)), DEMONSTRATION)
        table["lane"] = lanes
        for step, step_rows in enumerate(table):
            rows = step_rows[counts > step]
            _begin_steps(self._arenas, self._keys, step, rows)
            views = build_predator_views(rows)
            views["outcome"] = "moving" if step % EPISODE_STEPS else "first"
            views["evaluating"] = True
            rows["action"] = get_actions(views)
            _finish_steps(self._arenas, rows)
            step_rows[counts > step] = rows
        for index, lane in enumerate(lanes.tolist()):
            self._rows_by_lane[lane] = table[: counts[index], index]

    def build_messages(self) -> list[Message]:
        return build_grants(self._config, "demonstrations", self._rows_by_lane)


@kernel
def _begin_steps(arenas: np.ndarray, keys: np.ndarray, step: int, rows: np.ndarray) -> None:
    for row in rows:
        row.legal = begin_step(arenas[row.lane], keys[row.lane], step, row.senses)


@kernel
def _finish_steps(arenas: np.ndarray, rows: np.ndarray) -> None:
    for row in rows:
        row.reward = finish_step(arenas[row.lane], to_int64(row.action))
