"""Saves and loads a custom agent's mind: the result of its `save`, without injected attributes."""

from collections.abc import Sequence
from typing import Any

import msgpack

from agents.actor import ActorConfig
from agents.checkpoint.user_state import UserState
from agents.core.errors import AgentFault
from agents.custom.base_classes import BatchAgent
from world.storage.minds import CUSTOM_MIND_PREFIX

type Minds = Sequence[bytes | None]


def save_minds(
    config: ActorConfig, agents: Any, user_state: UserState, learner_minds: Minds
) -> list[bytes | None]:
    """Return a mind per lane, which wraps `learner_minds[lane]` if the agent has a learner.

    A BatchAgent has one state for all lanes, which is stored with the first saved lane.
    """
    is_batched, minds = isinstance(agents[0], BatchAgent), list[bytes | None]()
    for lane, settings in enumerate(config.settings):
        is_saved = settings.get("minds", {}).get("save")
        has_state = is_saved and not (is_batched and any(minds))
        state = user_state.serialize_mind(agents[0 if is_batched else lane]) if has_state else None
        head = type(agents[0]).__name__, config.seeds if is_batched else None
        fields = *head, state, learner_minds[lane] if learner_minds else None
        minds.append(CUSTOM_MIND_PREFIX + msgpack.packb(fields) if is_saved else None)
    return minds


def load_minds(config: ActorConfig, agents: Any, user_state: UserState) -> Minds:
    """Load `config.minds` into `agents`, and return the minds for the student's learner."""
    is_batched, learner_minds = isinstance(agents[0], BatchAgent), list(config.minds)
    if any(settings.get("minds", {}).get("save") for settings in config.settings):
        user_state.serialize_mind(agents[0])  # fail now, and not at the end of the run
    for lane, mind in enumerate(config.minds):
        if not mind or not mind.startswith(CUSTOM_MIND_PREFIX):
            continue
        name, seeds, state, learner_minds[lane] = msgpack.unpackb(
            mind.removeprefix(CUSTOM_MIND_PREFIX)
        )
        if name not in (cls.__name__ for cls in type(agents[0]).__mro__):
            raise AgentFault(
                f"minds.load holds a mind of {name}; seat that class, or one derived from it"
            )
        if seeds != (config.seeds if is_batched else None):
            raise AgentFault(
                f"a BatchAgent's mind holds all its seeds, so play just those: {seeds}"
            )
        if state is not None:
            user_state.load_mind(agents[0 if is_batched else lane], state)
    return learner_minds
