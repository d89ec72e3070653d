"""Assigns the user's code to the conditions of a study, and checks that it does not change."""

from broker.errors import BadInput, RunFailed
from deploy.agent_assignment import check_code, read_saved_teacher_name, seat_agents
from memefield.studies.definition import Study
from world.config.plan import Plan
from world.config.scenario import Scenario
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Binding, Code, CodeOption
from world.user_code.requirements import (
    check_bindings_used,
    get_agent_names,
    get_all_required_names,
)


def assign_study_agents(study: Study, agents: CodeOption, code: Code) -> None:
    """Assign `agents` to the conditions with `agents = true`, or else to all that omit the key."""
    conditions, used_names = study.conditions, set()
    opted_in_labels = [label for label, condition in conditions.items() if condition.agents]
    target_labels = opted_in_labels or [
        label for label, condition in conditions.items() if condition.agents is None
    ]
    if opted_in_labels and not agents:
        raise BadInput(f"{opted_in_labels[0]} has agents = true; give --agent SEAT=FILE.py:CLASS")
    if agents and not target_labels:
        raise BadInput(
            "every condition has agents = false or an agents table, so --agent would apply to none"
        )

    def get_trainer_name(consumer: Scenario) -> str:
        """Return the name of the agent whose minds `consumer` loads.

        The minds of another condition are not saved yet, but its agents are already assigned.
        """
        if not (source := conditions[consumer.label].minds_from):
            return read_saved_teacher_name(consumer)
        source_scenario = conditions[source].scenario
        return source_scenario.get_agent_name(
            consumer.minds.seat or source_scenario.list_evaders()[0]
        )

    for label, condition in conditions.items():
        try:
            condition_agents = agents if label in target_labels else ()
            plan = seat_agents(Plan([condition.scenario]), condition_agents, code, get_trainer_name)
            names = get_all_required_names(plan)
            check_code(plan, {name: code[name] for name in names & code.keys()})
        except BadInput as error:
            raise BadInput(f"{label}: {error}") from None
        conditions[label] = condition._replace(scenario=plan.scenarios[0])
        used_names |= names
    check_bindings_used(code, used_names)


def collect_signatures(scenario: Scenario, code: Code) -> dict[str, dict[str, str]]:
    """Return the signatures for study.json: of agents by seat, and of other code by name."""
    plan = Plan([scenario])
    agents = get_agent_names(plan)
    other_names = sorted(get_all_required_names(plan).difference(agents.values()))
    return {
        "agents": {seat: str(code[name]) for seat, name in agents.items()},
        "code": {name: str(code[name]) for name in other_names},
    }


def bind_run_code(run: RunDirectory, scenario: Scenario, code: Code) -> Code:
    """Return `code` under the names stored in `run`, which may be an earlier invocation's."""
    plan = load_plan(run.scenario)
    current_names = {
        name: scenario.get_agent_name(seat) for seat, name in get_agent_names(plan).items()
    }
    return {name: code[current_names.get(name, name)] for name in get_all_required_names(plan)}


def check_code_unchanged(code: Code) -> None:
    """Raise RunFailed if the source files of a binding have changed since it was created."""
    for name, binding in code.items():
        if not binding.is_object and Binding(binding.source).signature != binding.signature:
            raise RunFailed(f"the code of {name} has changed since the study began; change it back")
