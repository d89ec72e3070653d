"""Lists the code names that each process of a run requires, and checks that they are bound.

A `process_name` is a seat, or WORLD.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from broker.errors import BadInput, format_suggestion
from broker.message import WORLD
from world.config.plan import Plan
from world.config.scenario import Scenario
from world.games import get_role
from world.learners import LEARNERS
from world.transfer import METHODS
from world.user_code.bindings import Binding, Code, bind_by_object_name, bind_to_stored_name


def get_agent_names(plan: Plan) -> dict[str, str]:
    """Return the agent's name for each seat that has a custom agent."""
    first_scenario = plan.scenarios[0]
    return {seat: name for seat in plan.seats if (name := first_scenario.get_agent_name(seat))}


def get_required_names(plan: Plan, process_name: str) -> set[str]:
    """Return the names that must be bound in the process `process_name`."""
    role = process_name if process_name == WORLD else get_role(process_name)
    names: set[str] = set()
    for scenario in plan.scenarios:
        names |= scenario.resolve_for_seat(process_name).get_code_names(role) - set(
            scenario.agents.values()
        )
        names |= {scenario.get_agent_name(process_name)} - {""}
    return names


def get_all_required_names(plan: Plan) -> set[str]:
    return {
        name
        for process_name in (WORLD, *plan.seats)
        for name in get_required_names(plan, process_name)
    }


def select_required_code(plan: Plan, process_name: str, code: Mapping[str, Binding]) -> Code:
    """Return the bindings in `code` that `process_name` requires. A command needs no others."""
    agent = plan.scenarios[0].get_agent_name(process_name)
    if agent in code and code[agent].is_command:
        return {agent: code[agent]}
    check_names_bound(plan, [process_name], code)
    return {name: code[name] for name in sorted(get_required_names(plan, process_name))}


def load_bindings(code: Mapping[str, Binding]) -> dict[str, Any]:
    return {name: binding.load() for name, binding in code.items()}


def check_names_bound(
    plan: Plan, process_names: Iterable[str], bound_names: Collection[str]
) -> None:
    """Raise BadInput if one of `process_names` requires a name that is not in `bound_names`."""
    for process_name in process_names:
        for name in sorted(get_required_names(plan, process_name).difference(bound_names)):
            is_agent = name == plan.scenarios[0].get_agent_name(process_name)
            alternative = (
                f", or give the same --agent {process_name}=FILE.py:CLASS" if is_agent else ""
            )
            hint = "" if is_agent else format_suggestion(name, [*LEARNERS, *METHODS])
            raise BadInput(
                f"{process_name} needs the code that is named {name!r}, "
                f"and none is bound to that name; add --code {name}=FILE.py:NAME{alternative}{hint}"
            )


def check_bindings_used(code: Collection[str], used_names: Collection[str]) -> None:
    """Raise BadInput if `code` binds a name that is not in `used_names`."""
    for name in code:
        if name not in used_names:
            used_hint = f"they name {', '.join(sorted(used_names))}" if used_names else ""
            remedy = used_hint or f"use it, as in --set agents.ROLE={name}"
            raise BadInput(f"--code binds {name}, which the settings never name; {remedy}")


def check_seats(plan: Plan) -> None:
    """Check that `agents` and `params` name existing seats, and that each seat has one agent."""
    roles = list(dict.fromkeys(map(get_role, plan.seats)))
    for scenario in plan.scenarios:
        table_keys = [key for key, value in scenario.params.items() if isinstance(value, dict)]
        keys = [("params", key) for key in table_keys if scenario.is_seat_or_role(key)]
        for setting, key in keys + [("agents", key) for key in scenario.agents]:
            # A study's shared parameters may be for a role that some conditions leave empty.
            if key not in (*plan.seats, *(roles if setting == "agents" else scenario.roles())):
                expected = ", ".join((*roles, *plan.seats))
                raise BadInput(
                    f"{setting}.{key}: {key!r} is not a seat or a role; expected one of {expected}"
                )
        for seat in plan.seats:
            if scenario.get_agent_name(seat) != plan.scenarios[0].get_agent_name(seat):
                raise BadInput(
                    f"scenarios that share a run need the same agent in {seat}; "
                    "to compare agents, make each a condition of a study"
                )


def replace_agents(scenario: Scenario, names: Mapping[str, str]) -> Scenario:
    """Return `scenario` with agent `names` by seat or role. A role replaces its seats' entries."""
    retained_agents = {
        key: name for key, name in scenario.agents.items() if get_role(key) not in names
    }
    return scenario.model_copy(update={"agents": retained_agents | dict(names)})


def build_plan_with_agents(scenarios: Sequence[Scenario], names: Mapping[str, str]) -> Plan:
    """Return the plan of `scenarios` with the agent `names` by seat or role."""
    return Plan([replace_agents(scenario, names) for scenario in scenarios])


def bind_world(code: Code, world: Any) -> dict[str, str]:
    """Add the `--world SPEC` of a new run to `code`, and return the override that names it."""
    return {} if world is None else {"world.env": bind_by_object_name(code, world)}


def rebind_world(plan: Plan, code: Code, world: Any) -> None:
    """Add the `--world SPEC` of a stored run to `code`, under the name that `plan` has for it."""
    if world is not None:
        names = get_required_names(plan, WORLD)
        if len(names) != 1:
            raise BadInput(
                f"--world expects a run with 1 custom world, but this run has {len(names)}; "
                "use --code NAME=SPEC for each"
            )
        bind_to_stored_name(code, names.pop(), world)
