"""The user's Agent or BatchAgent in a seat that neither asks nor advises, such as a predator's."""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.checkpoint.component_state import StatefulActor
from agents.core.errors import AgentFault
from agents.custom.agent_driver import AgentDriver
from agents.custom.evaluation import EvaluationGuard
from agents.custom.view_builders import create_view_builder
from agents.perception import encode_actions
from broker.message import RESUMED, WORLD, Message
from world.games import get_game_spec

_LANE = np.dtype([(name, "i8") for name in ("stage", "episode", "moves", "paused")])


class AgentPursuer(StatefulActor):
    def __init__(self, config: ActorConfig, objects: Sequence[Any], guard: EvaluationGuard) -> None:
        self._seat, self._builder = config.seat, create_view_builder(config)
        self._lanes = config.measures.lanes = np.zeros(len(config.seeds), _LANE)
        self._driver = AgentDriver(config, objects, guard, self._builder)
        for method in filter(self._driver.implements, ("choose_teacher", "talk")):
            raise AgentFault(f"a {config.role} has no turn to {method}; remove that method")
        demonstrator_path = get_game_spec(config.game).components.get("demonstrator")
        self._demonstrator = resolve_name(demonstrator_path)(config) if demonstrator_path else None
        self._guard = guard

    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        driver = self._driver
        for message in (message for message in messages if message.kind == "resumed"):
            self._lanes["paused"][message.get_row_lanes()] = message.rows(RESUMED)["paused"]
        driver.receive(messages)
        if cue == "start":
            return driver.drain_messages() + self._demonstrate()
        if not (observations := [message for message in messages if message.kind == "observe"]):
            return driver.drain_messages()
        if cue == "evaluate":
            acts = encode_actions(*driver.evaluate(self._builder.read(observations)))
        else:
            driver.observe(tick, self._builder.read(observations))
            self._count_moves(driver.views[driver.views["board"] == 0])
            acts = encode_actions(driver.views, driver.act(tick))
        return [*driver.drain_messages(), Message.of("act", self._seat, WORLD, acts)]

    def _demonstrate(self) -> list[Message]:
        """Return its demonstrations. As in an evaluation, they leave no trace in the agent."""
        if not (demonstrator := self._demonstrator):
            return []

        def play(rows: np.ndarray) -> int:
            demonstrator.play(rows["lane"], partial(self._driver.get_actions, "act"))
            return 0

        lanes = demonstrator.lanes
        self._guard.call(play, lanes.astype([("lane", "i8")]), np.zeros(len(lanes)))
        self._guard.end(lanes.tolist())
        self._driver.drain_messages()
        return demonstrator.build_messages()

    def _count_moves(self, views: np.ndarray) -> None:
        """Update the stage and the episode under which the agent's measures are logged."""
        lanes = self._lanes[views["lane"]]
        stages = views["stage"] if "stage" in (views.dtype.names or ()) else 0
        lanes["moves"][lanes["stage"] != stages], lanes["stage"] = 0, stages
        lanes["episode"] = self._builder.count_episodes(views, lanes)
        lanes["moves"] += 1
        self._lanes[views["lane"]] = lanes

    def list_stateful(self) -> dict[str, Any]:
        return {"lanes": self._lanes, "driver": self._driver}
