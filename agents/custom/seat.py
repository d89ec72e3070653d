"""The actor wrapper for a seat with user code: attributes errors to it, and saves its state."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import wraps
from pkgutil import resolve_name
from typing import Any

import msgpack

from agents.actor import Actor, ActorConfig
from agents.checkpoint.component_state import deserialize_state, serialize_state
from agents.checkpoint.global_state import GlobalStateCheck
from agents.checkpoint.user_state import UserState
from agents.core.component import create_component
from agents.core.errors import AgentFault, check_state_keys, wrap_user_errors
from agents.custom.agent_pursuer import AgentPursuer
from agents.custom.agent_student import AgentStudent
from agents.custom.base_classes import Agent, BatchAgent, OpponentModel, TeacherRule
from agents.custom.evaluation import EvaluationGuard
from agents.custom.learner_adapter import LearnerAdapter
from agents.custom.minds import load_minds, save_minds
from agents.custom.opponent_model_adapter import OpponentModelAdapter
from agents.custom.return_values import collect_reports
from agents.custom.teacher_rule_adapter import make_ruled_methods
from agents.custom.transfer_adapter import TransferAdapter
from agents.learners.base import Learner
from agents.student.actor import Student
from agents.student.assembly import Components
from agents.student.requirements import get_learner_class
from broker.message import Message
from world.games import STUDENT, get_game_spec


def _wrap_errors[Function: Callable[..., Any]](method: Function) -> Function:
    @wraps(method)
    def call(seat: UserSeat, *arguments: Any) -> Any:
        with wrap_user_errors(seat.source_name):
            return method(seat, *arguments)

    return call  # type: ignore[return-value]


class UserSeat(Actor):
    def __init__(
        self,
        config: ActorConfig,
        agent_class: Any,
        components: Mapping[str, type],
        global_checks: Sequence[GlobalStateCheck],
    ) -> None:
        """`agent_class` may be None. `components` are Learner and Transfer classes, by name."""
        names = " and ".join(cls.__name__ for cls in components.values())
        self.source_name = (
            f"{agent_class.__name__} as {config.seat}" if agent_class else config.seat
        )
        self.source_name += f" with {names}" if names else ""
        self.config, self.user_state = config, UserState(global_checks)
        self.agents: list[Any] = []
        self.guards: dict[str, EvaluationGuard] = {}  # one for each call of `register`
        # By lane, the dict that the agents read and the actor updates.
        self.fitness = [
            dict.fromkeys(config.list_ranked_seats()[: s.get("team")], 0.0) for s in config.settings
        ]
        self.actor = self._create_actor(agent_class, adapt_components(components, self))

    @_wrap_errors
    def _create_actor(self, agent_class: Any, adapters: dict[str, type]) -> Actor:
        config, models = self.config._replace(code={**self.config.code, **adapters}), None
        actor_path = get_game_spec(config.game).get_role_spec(config.role).actor
        if not agent_class:
            return resolve_name(actor_path)(config)
        agents, guard = self._create_agents(agent_class)
        config = config._replace(minds=load_minds(config, agents, self.user_state))
        if issubclass(agent_class, Agent | BatchAgent):
            if any(config.minds):
                raise AgentFault("minds.load holds a built-in learner's mind, which it cannot take")
            if actor_path != STUDENT:
                return AgentPursuer(config, agents, guard)
            return AgentStudent(config, agents, guard, self.fitness)
        if issubclass(agent_class, TeacherRule):
            config = config._replace(code={**config.code, **make_ruled_methods(config, agents)})
        if issubclass(agent_class, OpponentModel):
            models = type("Models", (OpponentModelAdapter,), {"models": agents, "guard": guard})
        return Student(config, Components(config, get_learner_class(config), models))

    def _create_agents(self, cls: Any) -> tuple[list[Any], EvaluationGuard]:
        config = self.config
        by_lane: dict[str, list[Any]] = {
            "rng": config.make_generators("custom"),
            "seed": list(config.seeds),
            "settings": [
                deepcopy({k: v for k, v in s.items() if k != "params"}) for s in config.settings
            ],
            "params": config.params,
            "fitness": self.fitness,
            "_lane": list(range(len(config.seeds))),
        }
        injected = [
            dict(zip(by_lane, values, strict=True))
            for values in zip(*by_lane.values(), strict=True)
        ]
        if issubclass(cls, BatchAgent):
            del by_lane["_lane"]
            injected = [{"rngs": by_lane.pop("rng"), "seeds": by_lane.pop("seed"), **by_lane}]
        shared = {
            "seat": config.seat,
            "partners": config.list_partners(),
            "seats": tuple(config.seats),
        }
        self.agents = [
            create_component(cls, **attributes, **shared, _outbox=[], _measures=config.measures)
            for attributes in injected
        ]
        named = {"fitness": self.fitness, "logbook": config.measures}
        named |= {f"fitness {lane}": fitness for lane, fitness in enumerate(self.fitness)}
        named |= {
            f"params {index}": attributes["params"] for index, attributes in enumerate(injected)
        }
        return self.agents, self.register(self.agents, named)

    def register(self, objects: Sequence[Any], named: Any = None) -> EvaluationGuard:
        """Add new `objects` of one class to checkpoints, and return their evaluation guard.

        `named` holds the objects that their state may reference, which are serialized by name.
        """
        index, injected = len(self.user_state.objects), objects[0]._injected
        self.user_state.add(
            objects, named or {f"{index} {n}": v for n, v in injected.items() if n != "rngs"}
        )
        guard = self.guards[f"guard {index}"] = EvaluationGuard(
            self.config, objects, self.user_state
        )
        return guard

    @_wrap_errors
    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        for message in messages:
            for guard in self.guards.values() if message.kind == "resumed" else ():
                guard.end(message.get_row_lanes().tolist())
        return self.actor.handle(cue, tick, messages)

    @_wrap_errors
    def snapshot(self) -> bytes:
        state = {"actor": self.actor.snapshot(), "guards": serialize_state(self.guards)}
        return msgpack.packb(state | {"user": self.user_state.snapshot(), "fitness": self.fitness})

    @_wrap_errors
    def restore(self, state: bytes) -> None:
        stored = msgpack.unpackb(state)
        check_state_keys(self.config.seat, stored, ("actor", "guards", "user", "fitness"))
        self.user_state.restore(stored["user"])
        self.restore_surroundings(stored["fitness"])
        deserialize_state(self.guards, stored["guards"])
        self.actor.restore(stored["actor"])

    def restore_surroundings(self, fitness: Sequence[dict[str, float]]) -> None:
        for lane_fitness, stored in zip(self.fitness, fitness, strict=True):
            lane_fitness.update(stored)
        for agent in self.agents:
            agent._outbox.clear()  # messages from `__init__` were sent before the checkpoint

    @_wrap_errors
    def report(self) -> dict[str, list[float]]:
        return self.actor.report() | collect_reports(self.agents, len(self.fitness))

    @_wrap_errors
    def minds(self) -> list[bytes | None]:
        minds = self.actor.minds()
        return (
            save_minds(self.config, self.agents, self.user_state, minds) if self.agents else minds
        )


def adapt_components(components: Mapping[str, type], seat: UserSeat | None) -> dict[str, type]:
    """Return an adapter class for each of the user's Learner and Transfer classes."""
    adapters = {}
    for name, cls in components.items():
        base: Any = LearnerAdapter if issubclass(cls, Learner) else TransferAdapter
        members = {"user_class": cls, "seat": seat, **base.get_flags(cls)}
        adapters[name] = type(cls.__name__, (base,), members)
    return adapters
