"""Assigns the agents of `--agent SEAT=SPEC` to seats, and validates all user code of a run."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from agents.custom.validation import check_role
from broker.errors import BadInput
from broker.message import WORLD
from world.config.plan import Plan
from world.config.scenario import Scenario, parse_seeds
from world.effects.check import check_effects
from world.games import get_role
from world.scenarios.seating import find_seating_conflict
from world.storage.minds import read_teacher_agent_name
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import (
    Binding,
    Code,
    CodeOption,
    bind_by_object_name,
    bind_to_stored_name,
    parse_keyed_specs,
)
from world.user_code.requirements import (
    build_plan_with_agents,
    check_bindings_used,
    get_agent_names,
    get_all_required_names,
    load_bindings,
    replace_agents,
    select_required_code,
)


def assign_agents(specs: CodeOption, seats: Sequence[str]) -> dict[str, Any]:
    """Return the validated agent of each custom seat: a class, or a SPEC with an absolute path.

    `specs` is a list of SEAT=SPEC, or a mapping. SEAT may be a role; a seat's spec overrides its
    role's.
    """
    bindings = _parse_agent_specs(specs, seats)
    keys = {seat: seat if seat in bindings else get_role(seat) for seat in seats}
    return {seat: bindings[key].source for seat, key in keys.items() if key in bindings}


def read_saved_teacher_name(scenario: Scenario) -> str:
    """Return the name of the agent that trained the teacher of `scenario`, from its saved minds."""
    return read_teacher_agent_name(scenario, parse_seeds(scenario.seeds)[0])


def seat_agents(
    plan: Plan,
    specs: CodeOption,
    code: Code,
    get_teacher_name: Callable[[Scenario], str] = read_saved_teacher_name,
) -> Plan:
    """Return a new run's `plan` with the agents of `specs`, and add their bindings to `code`."""
    bindings = _parse_agent_specs(specs, plan.seats)
    names = {key: bind_by_object_name(code, binding.source) for key, binding in bindings.items()}
    plan = build_plan_with_agents(plan.scenarios, names) if names else plan
    if "mentor-0" not in plan.seats:
        return plan
    return Plan([_assign_teacher_agent(scenario, get_teacher_name) for scenario in plan.scenarios])


def prepare_new_run(plan: Plan, specs: CodeOption, code: Code) -> Plan:
    """Return `plan` with the agents of `specs`, once its code and settings are validated."""
    seated_plan = seat_agents(plan, specs, code)
    check_code(seated_plan, code)
    check_effects(seated_plan.scenarios, plan.provenances, code)
    return seated_plan


def _assign_teacher_agent(
    scenario: Scenario, get_teacher_name: Callable[[Scenario], str]
) -> Scenario:
    """Give the mentor seat the agent that trained its mind, unless the user assigned another."""
    if scenario.minds.use != "teacher" or {"mentor", "mentor-0"} & scenario.agents.keys():
        return scenario
    name = get_teacher_name(scenario)
    return replace_agents(scenario, {"mentor": name}) if name else scenario


def reseat_agents(
    run_directory: RunDirectory, plan: Plan, specs: CodeOption, code: Code, from_start: bool = False
) -> Plan:
    """Bind `specs` to the agent names of a stored run, validate all its code and return its plan.

    With `from_start`, delete the checkpoint once the validation has passed.
    """
    names, agents = get_agent_names(plan), assign_agents(specs, plan.seats)
    for seat in agents.keys() & names.keys():
        bind_to_stored_name(code, names[seat], agents.pop(seat))
    if not from_start:
        run_directory.check_built_in_seats(agents)
    plan = seat_agents(plan, agents, code, lambda _: "")  # the stored plan has its teacher
    check_code(plan, code)
    if agents or from_start:
        with run_directory.lock_exclusively():
            run_directory.checkpoint.unlink(missing_ok=True)
            run_directory.write_scenario(plan)
    for note in run_directory.list_resume_warnings(
        {name: binding.signature for name, binding in code.items()}
    ):
        print(f"note: {note}", file=sys.stderr)
    return plan


def check_code(plan: Plan, code: Mapping[str, Binding]) -> None:
    """Raise BadInput unless every name is bound to valid code, and every binding is used."""
    check_bindings_used(code, get_all_required_names(plan))
    agents = get_agent_names(plan)
    if conflict := find_seating_conflict(plan, agents):
        raise BadInput(conflict)
    for scenario in plan.scenarios:
        _check_teacher_is_asked(scenario, agents.keys() - {"mentor-0"})
    for process_name in (WORLD, *plan.seats):
        required_code = select_required_code(plan, process_name, code)
        if process_name in agents:
            _check_role(required_code[agents[process_name]], get_role(process_name))
        if not any(binding.is_command for binding in required_code.values()):
            loaded_code = load_bindings(required_code)
            if loaded_code and process_name != WORLD:
                _check_seat(
                    plan, process_name, loaded_code, loaded_code.get(agents.get(process_name, ""))
                )


def _check_seat(plan: Plan, seat: str, code: Mapping[str, Any], agent: Any) -> None:
    # These import numba, which the launcher does not need for a run without user code.
    from agents.actor import ActorConfig
    from agents.runtime.factory import check_seat

    check_seat(ActorConfig.from_welcome(plan.build_welcome(seat))._replace(code=code), agent)


def _check_teacher_is_asked(scenario: Any, custom_seats: Collection[str]) -> None:
    methods = {scenario.resolve_for_seat(seat).transfer.method for seat in scenario.list_evaders()}
    if scenario.minds.use == "teacher" and methods == {"none"} and not custom_seats:
        raise BadInput(
            'minds.use = "teacher" has no effect with transfer.method = "none"; '
            "choose a method that asks for advice, such as early"
        )


def _parse_agent_specs(specs: CodeOption, seats: Sequence[str]) -> dict[str, Binding]:
    """Return a binding for each seat or role that `specs` names."""
    roles, bindings = list(dict.fromkeys(map(get_role, seats))), {}
    for key, source in parse_keyed_specs(specs, "--agent", "the seat is missing", seats[0]).items():
        if key not in (*seats, *roles):
            expected = ", ".join((*roles, *seats))
            raise BadInput(f"{key!r} is not a seat or a role; expected one of {expected}")
        bindings[key] = Binding(source)
        _check_role(bindings[key], key if key in roles else get_role(key))
    return bindings


def _check_role(agent: Binding, role: str) -> None:
    if not agent.is_command:
        check_role(agent.source, role)
