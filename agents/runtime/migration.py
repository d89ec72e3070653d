"""Restoring an actor from its state in a checkpoint of format 2.

A student's state was [classes, problem, its components' attributes, an .npz of its own arrays].
An agent's seat had the same form, with its objects' states, and [fitness, evaluations, its actor's
state]. Other actors' states are unchanged.
"""

from itertools import chain
from typing import Any

import msgpack
import numpy as np

from agents.checkpoint.component_state import export_state, import_state
from agents.checkpoint.serializer import Deserializer
from agents.checkpoint.user_state import UserState
from agents.core.component import has_method
from agents.custom.agent_pursuer import AgentPursuer
from agents.custom.agent_student import AgentStudent
from agents.custom.seat import UserSeat
from agents.opponents.forward_model import NO_ANSWER
from agents.opponents.prediction import Forecaster
from agents.student.actor import Student
from broker.filesystem.storage import unpack_arrays

# Maps each current key of a component's state to its attribute name in format 2.
_OLD_ATTRIBUTES = {
    "schedules": "paces",
    "has_mind": "taught",
    "episode_rows": "trail",
    "episode_counts": "episodes",
    "total_returns": "earned",
    "untried_values": "untried",
    "largest_news": "largest",
    "largest_changes": "kept",
    "predictors": "own",
    "weight_counts": "work",
    "missing_messages": "missing",
    "known_lessons": "told",
}
# Keys that format 2 lacked, or that are restored separately.
_NEW_KEYS = (
    "subscribers",
    "models",
    "prediction_log",
    "candidate_indices",
    "observer",
    "online_weights",
)
_OLD_CLASSES = ("Traces", "Batches", "Fitness", "Space", "float32", "uint8")


class _OldObject:
    """A placeholder for any of _OLD_CLASSES. A named tuple becomes a list."""

    _make: Any = list


class _OldNames(dict[str, Any]):
    """Resolves the names by which a format 2 student's components referenced objects."""

    def __init__(self, components: list[Any], user_state: UserState, code: list[Any]) -> None:
        super().__init__(
            {k: v for k, v in user_state.known.items() if k.startswith("global ") or " " not in k}
        )
        self._components, self._code, self._old_class_numbers = components, code, list[int]()

    def __missing__(self, key: str) -> Any:
        first, _, second = key.partition(" ")
        if first.isdigit():
            return self._components[int(first)]._injected.get(
                second.replace("_logbook", "_measures")
            )
        if first == "object":
            return _get_user_object(self._components[int(second)]) or self._components[int(second)]
        # Classes and functions were numbered together, ours and the user's.
        index = (
            int(second) - sum(n < int(second) for n in self._old_class_numbers)
            if second.isdigit()
            else -1
        )
        if 0 <= index < len(self._code) and self._code[index].__name__ == first:
            return self._code[index]
        if first not in _OLD_CLASSES:
            raise KeyError(key)
        self._old_class_numbers.append(int(second))
        return self.setdefault(key, _OldObject)


def restore_format_2(actor: Any, state: bytes) -> None:
    user_state, code = UserState([]), []
    if isinstance(actor, UserSeat):
        user_state, code = actor.user_state, [*chain(*actor.user_state.code[bool(actor.agents) :])]
        state = _restore_agents(actor, state) if actor.agents else state
        actor = actor.actor
    if isinstance(actor, AgentStudent | AgentPursuer):
        _restore_agent_actor(actor, unpack_arrays(state))
    elif isinstance(actor, Student):
        _restore_student(actor, state, user_state, code)
    else:
        actor.restore(state)


def _restore_agents(seat: UserSeat, state: bytes) -> bytes:
    """Return the state of the seat's actor. Format 2 stored an evaluated agent's copy."""
    classes, problem, data, (fitness, evaluations, actor_state) = msgpack.unpackb(state)
    seat.user_state.check_classes(classes, seat.agents)
    seat.user_state.load_objects(seat.agents, seat.user_state.deserialize(data, problem))
    seat.restore_surroundings(fitness)
    for lane, (draws, training_state) in evaluations:
        copy = training_state and seat.user_state.serialize_mind(seat.agents[lane])
        if training_state:
            seat.user_state.load_mind(seat.agents[lane], training_state)
        seat.guards["guard 0"].stored_copies = [
            ([lane], [Deserializer({}).deserialize(draws)], copy)
        ]
    return actor_state


def _restore_agent_actor(actor: Any, arrays: dict[str, np.ndarray]) -> None:
    stateful, old_lanes = actor.list_stateful(), arrays["lanes"]
    if arrays["last"]["legal"].size:  # a mentor had no views
        _import(stateful["driver"], [arrays[name] for name in ("last", "actions", "acted")])
    _restore_lanes(stateful, arrays)
    if isinstance(actor, AgentPursuer):
        return
    previous = stateful["previous_steps"][:, 0]
    previous["episode_return"], previous["score"] = arrays["earned"], arrays["scores"]
    if sharing := actor.fitness_sharing:
        sharing.fitness[:] = arrays["fitness"]
        for lane, fitness in enumerate(actor.fitness):
            sharing.known_fitness[lane, [*map(sharing.peers.index, fitness)]] = [*fitness.values()]
    if (schedules := getattr(stateful["perception"], "schedules", None)) is not None:
        schedules["stage"], schedules["step"] = old_lanes["stage"], old_lanes["moves"]


def _restore_student(
    student: Student, state: bytes, user_state: UserState, code: list[Any]
) -> None:
    _, problem, data, packed_arrays = msgpack.unpackb(state)
    assembly, arrays = student.components, unpack_arrays(packed_arrays)
    # A mentor had a learner for each student, and nothing received examples but the student.
    components = [
        assembly.perception,
        *assembly.learners,
        *(binding.method for binding in assembly.bindings[:-1]),
    ]
    components[1:1] = assembly.learners * (
        assembly.is_mentor and len(assembly.peers) - 1 - len(assembly.learners)
    )
    components += [assembly.forecaster, assembly.forecaster.models] if assembly.forecaster else []
    states = user_state.deserialize(data, problem, _OldNames(components, user_state, code))
    for component, (_, saved) in zip(components, states, strict=True):
        user_object = _get_user_object(component)
        is_attributes = not (user_object and has_method(type(user_object), "save"))
        attributes, *falcon = saved if is_attributes and isinstance(saved, tuple) else [saved]
        if is_attributes and component is assembly.learner:
            attributes.pop("watched")
            if assembly.learner.visit_counts:
                _import(assembly.learner.visit_counts, attributes.pop("counts"))
        if user_object:
            user_object.load(saved)
        else:
            _restore_component(component, attributes, falcon)
    stateful = student.list_stateful()
    _restore_lanes(stateful, arrays)
    _import(stateful["previous_steps"], arrays["trails"])
    assembly.lanes["tick"], assembly.outbox.spent_peers[:] = (
        arrays["trails"]["tick"].max(axis=1),
        arrays["spent"],
    )


def _restore_component(component: Any, attributes: dict[str, Any], falcon: list[Any]) -> None:
    """`falcon` holds the arrays of its FALCON pool, and of its MLP models, if it has those."""
    if fitness := attributes.get("fitness"):
        attributes |= {"fitness": fitness.own, "known_fitness": fitness.known}
    if falcon:
        attributes |= {"pool": falcon[0], "trained_models": [*falcon[0].values(), falcon[-1]]}
    attributes["missing"] = [("", "")] * len(component.config.seeds)
    if isinstance(component, Forecaster):
        _restore_predictions(component, attributes)
    current = export_state(component)
    attributes |= {key: current.get(key) for key in _NEW_KEYS}
    _import(component, {key: attributes[_OLD_ATTRIBUTES.get(key, key)] for key in current})


def _restore_predictions(forecaster: Forecaster, attributes: dict[str, Any]) -> None:
    """Format 2 had a predicted signature for each move, and the last model in a lane's record."""
    log, predictors, old = forecaster.prediction_log, attributes["own"], attributes["foretold"]
    *kept_fields, model_field, counts_field = predictors.dtype.names
    attributes["own"] = predictors[[*kept_fields, counts_field]]
    pending, (ticks, signatures) = log.pending[:, :, log.me], (old[n] for n in old.dtype.names)
    pending["tick"], pending["signatures"] = ticks, signatures
    pending["model"] = predictors[model_field][:, None]
    moves = np.arange(signatures.shape[-1])
    pending["answers"] = np.where(signatures == NO_ANSWER, NO_ANSWER, moves)


def _restore_lanes(stateful: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    lanes = stateful["lanes"]
    for name in arrays["lanes"].dtype.names or ():
        if (new_name := name.replace("trials", "evaluation_steps")) in lanes.dtype.names:
            lanes[new_name] = arrays["lanes"][name]
    if "filled" in arrays:
        counter = stateful["advisor"].counter
        counter.finished_count = int(arrays["filled"][0])
        for episodes, old in (
            (counter.current, arrays["open tally"]),
            (counter.finished, arrays["closed tally"]),
        ):
            episodes[["lane", "stage", "episode", "taken"]] = old[
                ["lane", "stage", "episode", "taken"]
            ]
            episodes["counts"][:, :3] = old["of"]


def _get_user_object(component: Any) -> Any:
    return vars(component).get("user_object")


def _import(value: Any, old: Any) -> None:
    import_state(value, _convert(export_state(value), old), "format 2")


def _convert(current: Any, old: Any) -> Any:
    """Return `old` with the keys and the dtypes of `current`. Fields keep their order."""
    if isinstance(current, dict):
        members = old if isinstance(old, list | tuple) else getattr(old, "__dict__", old).values()
        return {
            key: _convert(current[key], member)
            for key, member in zip(current, members, strict=True)
        }
    return old.astype(current.dtype) if isinstance(current, np.ndarray) else old
