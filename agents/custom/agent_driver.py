"""Calls the user's Agent or BatchAgent with views, and collects its actions and messages."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import has_method
from agents.core.errors import AgentFault
from agents.core.view import View
from agents.custom.base_classes import BatchAgent
from agents.custom.evaluation import EvaluationGuard
from agents.custom.return_values import check_action, check_actions
from agents.custom.user_messages import decode_values, encode_messages, list_reserved_kinds
from agents.custom.view_builders import ViewBuilder
from agents.steps import NONE
from broker.message import NEVER, WORLD, Message
from world.protocol.stale_advice import is_stale_advice


class AgentDriver:
    """The hooks that are called for a lane, and their order, never depend on another lane."""

    state_keys = ("last_views", "last_actions", "last_ticks")

    def __init__(
        self,
        config: ActorConfig,
        objects: Sequence[Any],
        guard: EvaluationGuard,
        builder: ViewBuilder,
    ) -> None:
        self._config, self._objects, self._guard, self.builder = config, objects, guard, builder
        self._is_batched = isinstance(objects[0], BatchAgent)
        self._learns, self._frozen = self.implements("learn"), config.mask_mind_use("evaluate")
        self.reserved_kinds = list_reserved_kinds(config)
        # By lane and board: the last step, until it has been learned from.
        shape = len(config.seeds), config.boards
        self.last_views = np.zeros(shape, builder.view_dtype)
        self.last_actions, self.last_ticks = np.zeros(shape, np.int64), np.full(shape, NEVER)
        self.views = self.last_views[:0, 0]  # this tick's, until they are acted on
        if self.implements("take_stale") and not self.implements("choose_teacher"):
            raise AgentFault("take_stale hears late answers, so it needs choose_teacher")
        if self._learns and not builder.has_rewards:
            raise AgentFault(f"the world tells no {config.role} a reward; remove learn")
        if self.implements("talk") and not config.talk_rounds:
            raise AgentFault("talk is called in talk rounds; add --set clock.talk_rounds=1")

    def implements(self, method: str) -> bool:
        return has_method(type(self._objects[0]), method)

    def call(self, method: str, views: np.ndarray, *columns: np.ndarray) -> Any:
        """Call `method` on copies of `views` and `columns`: once, or for each row in turn."""
        if self._is_batched:
            copies = (
                c.copy().view(np.recarray) if c.dtype.names else c.copy() for c in (views, *columns)
            )
            return getattr(self._objects[0], method)(*copies)
        arguments = (
            map(View, c.copy()) if c.dtype.names else c.tolist() for c in (views, *columns)
        )
        rows = zip(views["lane"].tolist(), zip(*arguments, strict=True), strict=True)
        return [getattr(self._objects[lane], method)(*row) for lane, row in rows]

    def get_actions(self, method: str, views: np.ndarray) -> np.ndarray:
        """Return the checked results of `act`, or of `advise` or `intend`, which may give NONE."""
        if not len(views):
            return np.zeros(0, np.int64)
        results, is_optional = self.call(method, views), method != "act"
        if self._is_batched:
            return check_actions(method, results, views, is_optional)
        pairs = zip(results, map(View, views), strict=True)
        return np.array(
            [NONE if is_optional and a is None else check_action(method, a, v) for a, v in pairs]
        )

    def observe(self, tick: int, rows: np.ndarray) -> None:
        """Learn from the last step, and keep the `views` that need an action."""
        views, rewards = self.builder.build_views(rows, self.last_views)
        views["evaluating"] = self._frozen[views["lane"]]
        if self._learns:
            last_ticks = self.last_ticks[views["lane"], views["board"]]
            is_consecutive = last_ticks == self._get_lane_ticks(tick, views) - 1
            is_consecutive |= (last_ticks != NEVER) & self.builder.bridges_gaps
            is_consecutive &= (views["outcome"] != "first") & ~views["evaluating"]
            if len(next_views := views[is_consecutive]):
                key = next_views["lane"], next_views["board"]
                step = (
                    self.last_views[key],
                    self.last_actions[key],
                    rewards[is_consecutive].astype(float),
                )
                self.call("learn", *step, next_views)
        self.views = views[~views["done"]]

    def act(self, tick: int) -> np.ndarray:
        """Return an action for each of this tick's `views`."""
        views, self.views = self.views, self.views[:0]
        actions, key = self.get_actions("act", views), (views["lane"], views["board"])
        self.last_views[key], self.last_actions[key] = views, actions
        self.last_ticks[key] = self._get_lane_ticks(tick, views)
        return actions

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the views in an evaluation's `rows` that need an action, and those actions."""
        views, _ = self.builder.build_views(rows, self.last_views)
        views = views[~views["done"]]
        views["evaluating"] = True
        actions = self.ask_guarded("act", views)
        self.drain_messages()  # discard the messages that the agent sent in an evaluation
        return views, actions

    def ask_guarded(self, method: str, views: np.ndarray) -> np.ndarray:
        results = np.zeros(len(views), np.int64)
        return self._guard.call(lambda group: self.get_actions(method, group), views, results)

    def get_intentions(self, views: np.ndarray) -> np.ndarray:
        """Return the results of `intend` for `views` without advice, and restore the RNG states."""
        injected = [user_object._injected for user_object in self._objects]
        rngs = (
            injected[0]["rngs"]
            if self._is_batched
            else [attributes["rng"] for attributes in injected]
        )
        states, views = [rng.bit_generator.state for rng in rngs], views.copy()
        views["advice"] = NONE
        actions = self.get_actions("intend", views)
        for rng, state in zip(rngs, states, strict=True):
            rng.bit_generator.state = state
        return actions

    def _get_lane_ticks(self, tick: int, views: np.ndarray) -> np.ndarray:
        """Return, for each of `views`, `tick` minus the ticks that its lane spent in evaluation."""
        return tick - self._config.measures.lanes["paused"][views["lane"]]

    def is_user_message(self, message: Message) -> bool:
        return not (
            message.kind in self.reserved_kinds
            or message.sender == WORLD
            or is_stale_advice(message)
        )

    def receive(self, messages: Sequence[Message]) -> None:
        for message in filter(self.is_user_message, messages):
            for lane, value in decode_values(message):
                arguments = (lane, message.sender, message.kind, value)[not self._is_batched :]
                self._objects[0 if self._is_batched else lane].receive(*arguments)

    def drain_messages(self) -> list[Message]:
        return encode_messages(self._config.seat, self._drain_outboxes(), self.reserved_kinds)

    def _drain_outboxes(self) -> Iterator[Any]:
        for user_object in self._objects:
            yield from user_object._outbox
            user_object._outbox.clear()
