"""Isolates evaluation from training: state changes and random draws in an evaluation are undone.

When a lane's evaluation begins, the user's object gets a copy of its attributes, which is discarded
at the end. The lane's generator is advanced by 2**100 draws, and restored at the end.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.checkpoint.user_state import UserState
from agents.core.errors import AgentFault
from agents.custom.lazy_copy import LazyCopy

# The lanes that share a copy, the training state of each one's generator, and the copy's state.
type StoredCopy = tuple[list[int], list[Any], bytes | None]


class EvaluationGuard:
    state_keys = ("call_count", "stored_copies")

    def __init__(self, config: ActorConfig, objects: Sequence[Any], user_state: UserState) -> None:
        """`objects` holds one object for all lanes, or one for each."""
        self._measures, self._user_state = config.measures, user_state
        self._is_batched = "rngs" in objects[0]._injected
        self._objects = [*objects] * len(config.seeds) if self._is_batched else objects
        self._key, self.call_count = config.make_stream_keys("evaluation")[0], 0
        self._copies: dict[int, LazyCopy] = {}  # by lane
        self._training_rng_states: dict[int, Any] = {}  # by lane

    def call(self, function: Callable[[np.ndarray], Any], rows: np.ndarray, results: Any) -> Any:
        """Fill in `results` from `function(rows)`, which calls the objects of the rows' lanes."""
        lanes, groups = rows["lane"].tolist(), defaultdict(list)
        self._begin([lane for lane in dict.fromkeys(lanes) if lane not in self._copies])
        for index, lane in enumerate(lanes):
            groups[self._copies[lane] if self._is_batched else None].append(index)
        for indices in groups.values():
            with ExitStack() as stack:
                stack.enter_context(self._isolate_global_state())
                for copy in {self._copies[lanes[index]] for index in indices}:
                    stack.enter_context(copy.activate())
                results[indices] = function(rows[indices])
        return results

    def end(self, lanes: Iterable[int]) -> None:
        for lane in filter(self._copies.__contains__, lanes):
            del self._copies[lane]
            self._get_generator(lane).state = self._training_rng_states.pop(lane)

    def _begin(self, lanes: list[int]) -> None:
        self._copy_objects(lanes, [self._get_generator(lane).state for lane in lanes])
        for lane in lanes:
            self._get_generator(lane).advance(2**100)

    def _copy_objects(self, lanes: list[int], rng_states: list[Any]) -> None:
        self._training_rng_states |= zip(lanes, rng_states, strict=True)
        for lane in lanes:
            host, is_shared = self._objects[lane], self._is_batched and lane != lanes[0]
            shared = [host._injected, *host._injected.values(), *host._injected.get("rngs", ())]
            self._copies[lane] = self._copies[lanes[0]] if is_shared else LazyCopy(host, shared)

    def _get_generator(self, lane: int) -> Any:
        injected = self._objects[lane]._injected
        return (injected["rngs"][lane] if self._is_batched else injected["rng"]).bit_generator

    @contextmanager
    def _isolate_global_state(self) -> Iterator[None]:
        """Within the context, discard logged measures and reseed the global generators."""
        generators: list[Any] = [
            (random.getstate, random.setstate, random.seed),
            (np.random.get_state, np.random.set_state, np.random.seed),
        ]
        if torch := sys.modules.get("torch"):
            generators.append(
                (torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed)
            )
        self.call_count += 1
        with ExitStack() as stack:
            stack.callback(setattr, self._measures, "rows", self._measures.rows)
            self._measures.rows = defaultdict(bytearray)
            for get_state, set_state, set_seed in generators:
                stack.callback(set_state, get_state())
                set_seed((self._key + self.call_count) % 2**32)
            yield

    @property
    def stored_copies(self) -> list[StoredCopy]:
        stored = []
        for copy in dict.fromkeys(self._copies.values()):
            lanes, state = [lane for lane, other in self._copies.items() if other is copy], None
            with copy.activate(), suppress(AgentFault):  # `UserState.snapshot` reports the error
                copy.materialize()
                state = self._user_state.serialize_mind(self._objects[lanes[0]])
            stored.append((lanes, [self._training_rng_states[lane] for lane in lanes], state))
        return stored

    @stored_copies.setter
    def stored_copies(self, stored: list[StoredCopy]) -> None:
        for lanes, rng_states, state in stored:
            self._copy_objects(lanes, rng_states)
            with self._copies[lanes[0]].activate():
                if state is not None:
                    self._user_state.load_mind(self._objects[lanes[0]], state)
