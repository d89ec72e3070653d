"""Creates a seat's actor: the built-in one, or a wrapper of the user's code."""

from pkgutil import resolve_name
from typing import Any

from agents.actor import Actor, ActorConfig, ActorFactory
from agents.checkpoint.global_state import GlobalStateCheck
from agents.core.errors import AgentFault
from agents.custom.agent_student import make_teacher_class
from agents.custom.base_classes import Agent, BatchAgent
from agents.custom.seat import UserSeat, adapt_components
from agents.custom.validation import check_hooks, load_agent_class
from agents.learners.base import Learner, StudentLearner
from agents.student.requirements import check_requirements, get_learner_class, get_method_class
from agents.transfer.base import Method, Transfer
from broker.errors import BadInput
from broker.jit.disk_cache import lock_compilation
from world.games import STUDENT, get_game_spec


def make_actor_factory(agent: str | type | None = None) -> ActorFactory:
    """Return one run's factory for `agent`: a class, "FILE.py:CLASS", or None for the built-in.

    The factory persists across rollbacks, so it detects global state that a rollback cannot
    restore.
    """
    agent_class: Any = agent and load_agent_class(agent)
    global_checks: dict[tuple[str, type], GlobalStateCheck] = {}

    def create_actor(config: ActorConfig) -> Actor:
        actor_path, components = (
            get_game_spec(config.game).get_role_spec(config.role).actor,
            list_user_components(config),
        )
        classes = [*filter(None, (agent_class, *components.values()))]
        for cls in classes:
            if (config.seat, cls) not in global_checks:
                global_checks[config.seat, cls] = GlobalStateCheck.for_class(cls)
            elif change := global_checks[config.seat, cls].find_change():
                raise AgentFault(f"{cls.__name__} as {config.seat} cannot roll back: {change}")
        scenarios = {
            repr(settings | {"label": None, "stages": None}) for settings in config.settings
        }
        with lock_compilation(
            actor_path.partition(":")[0],
            settings=repr((config.role, sorted(scenarios), any(config.minds), bool(agent))),
        ):
            if not (classes or any(config.minds)):
                return resolve_name(actor_path)(config)
            return UserSeat(
                config, agent_class, components, [global_checks[config.seat, c] for c in classes]
            )

    return agent_class if agent_class and issubclass(agent_class, Actor) else create_actor


def create_built_in_actor(config: ActorConfig) -> Actor:
    return make_actor_factory()(config)


def list_user_components(config: ActorConfig) -> dict[str, type]:
    """Return, by name and checked, the seat's learner and methods that need an adapter."""
    if get_game_spec(config.game).get_role_spec(config.role).actor != STUDENT:
        return {}
    methods = dict.fromkeys(settings["transfer"]["method"] for settings in config.settings)
    named: list[Any] = [(config.settings[0]["learner"]["kind"], get_learner_class(config), Learner)]
    named += [(name, get_method_class(config, name), Transfer) for name in methods]
    components = {}
    for name, cls, base in named:
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise BadInput(f"{name} should be a class derived from memefield.{base.__name__}")
        if name in config.code or not issubclass(cls, StudentLearner | Method):
            check_hooks(cls)
            components[name] = cls
    return components


def check_seat(config: ActorConfig, agent: Any) -> None:
    """Raise BadInput, before a run starts, if a student's classes do not fit its settings."""
    if get_game_spec(config.game).get_role_spec(config.role).actor == STUDENT:
        config = config._replace(code=adapt_components(list_user_components(config), None))
        is_full_agent = isinstance(agent, type) and issubclass(agent, Agent | BatchAgent)
        check_requirements(
            config, make_teacher_class(agent) if is_full_agent else get_learner_class(config)
        )
