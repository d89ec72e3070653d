"""Expands a user's curriculum rule into stages. The run stores those stages, and not the rule."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any, get_args

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from world.config.plan import Plan
from world.config.scenario import build_curriculum
from world.config.stages import MAX_EARLIER_STAGES
from world.scenarios.loading import load_plan
from world.storage.study_minds import resolve_mind_paths
from world.user_code.bindings import Code
from world.user_code.importer import load_object
from world.user_code.tracebacks import print_user_traceback

type Task = dict[str, Any]
type CurriculumRule = Callable[[Task], Task | None]


def load_plan_with_curriculum(
    scenario: str | Path,
    overrides: Mapping[str, Any],
    rule: CurriculumRule | str | None,
    code: Code | None = None,
) -> Plan:
    """Load a new run's plan, with the curriculum that `rule` builds, if one is given.

    `rule` is a function or FILE.py:FUNCTION. Given a task, it returns the settings to change for an
    easier task, or None for the easiest.
    """
    plan = _load_new_plan(scenario, overrides, code)
    if rule is None:
        return plan
    target, *other_targets = map(_get_target_task, plan.scenarios)
    if any(other != target for other in other_targets):
        raise BadInput(f"a curriculum rule needs one target task, and {scenario} has several")
    stages = _build_stages(load_object(rule) if isinstance(rule, str) else rule, target)
    stage_overrides = {"curriculum.rule": "none", "curriculum.stages": stages}
    return _load_new_plan(scenario, {**overrides, **stage_overrides}, code)


def _load_new_plan(scenario: str | Path, overrides: Mapping[str, Any], code: Code | None) -> Plan:
    plan, path = load_plan(scenario, overrides, code), expand_user_path(scenario)
    if path.name == "scenario.toml" and "minds.load" not in overrides:
        return resolve_mind_paths(plan, path.parent)
    return plan


def _get_target_task(scenario: Any) -> Task:
    """Return the task that a rule is first given: the stage's short keys, such as `mines`."""
    (stage_model,) = get_args(type(scenario.curriculum).model_fields["stages"].annotation)
    return scenario.world.model_dump(include=set(stage_model.short_keys))


def _build_stages(rule: CurriculumRule, target: Task) -> list[Task]:
    """Return the tasks that precede `target`, easiest first."""
    call_counter = count()

    def simplify(task: Task) -> Task | None:
        if next(call_counter) > MAX_EARLIER_STAGES:
            raise BadInput(
                f"the curriculum rule never ends, or makes more than {MAX_EARLIER_STAGES} stages; "
                "return None when a task is the easiest"
            )
        try:
            changes = rule(dict(task))
        except Exception as error:
            raise BadInput(f"the curriculum rule raised {print_user_traceback(error)}") from error
        if changes is not None and not isinstance(changes, dict):
            raise BadInput(f"the curriculum rule returned {changes!r:.60}; return a dict or None")
        return None if changes is None else task | changes

    return build_curriculum(target, simplify)[:-1]
