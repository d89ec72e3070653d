"""Planning, reopening and executing a run, for the commands and the Python API."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from broker.errors import IncompleteRun
from broker.process.signals import interrupt_on_stop_signals
from deploy.agent_assignment import prepare_new_run, reseat_agents
from memefield.console.progress import open_progress_bar
from world.config.plan import Plan
from world.runs.curriculum_rule import CurriculumRule, load_plan_with_curriculum
from world.runs.request import update_timing
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Code, CodeOption, bind_code, get_specs, has_objects
from world.user_code.command_specs import format_code_options
from world.user_code.data_files import find_conflicting_paths
from world.user_code.requirements import bind_world, load_bindings, rebind_world


def plan_new_run(
    scenario: str | Path,
    overrides: Mapping[str, Any],
    curriculum: CurriculumRule | str | None,
    agents: CodeOption,
    code: CodeOption,
    world: Any,
    in_process: bool,
) -> tuple[Plan, Code]:
    """Load and validate a new run without writing files. Return its plan and code bindings."""
    bindings = bind_code(code)
    plan = load_plan_with_curriculum(
        scenario, {**overrides, **bind_world(bindings, world)}, curriculum, bindings
    )
    plan = prepare_new_run(plan, agents, bindings)
    if in_process or has_objects(bindings):
        load_bindings(bindings)  # rejects a command SPEC before the run directory is created
    return plan, bindings


def reopen_run(
    path: Path,
    agents: CodeOption,
    code: CodeOption,
    world: Any,
    from_start: bool,
    settings: Mapping[str, Any] | None = None,
) -> tuple[RunDirectory, Code]:
    """Validate an unfinished run for resumption. Return its directory and code bindings."""
    run_directory, bindings = RunDirectory.open_unfinished(path), bind_code(code)
    plan = update_timing(run_directory, settings or {})
    rebind_world(plan, bindings, world)
    reseat_agents(run_directory, plan, agents, bindings, from_start)
    return run_directory, bindings


def execute_run(
    run_directory: RunDirectory,
    code: Code,
    in_process: bool,
    restarts: int,
    on_progress: Callable[[float, str], None],
) -> None:
    """Run to completion, calling `on_progress(fraction, description)` on each status update.

    If `code` has an object, all seats run in this process, as no other process could load it.
    """

    def on_status(status: dict[str, Any]) -> None:
        on_progress(status.get("progress", 0.0), _describe_status(status))

    if in_process or has_objects(code):
        play_in_process(run_directory, code, on_status)
    else:
        from deploy.local.launcher import run_processes

        run_processes(run_directory, code, on_status, restarts)
    summary = run_directory.read_summary()
    for path in find_conflicting_paths(summary["data_files"]):
        print(f"note: {path} changed during the run; summary.json has the digests", file=sys.stderr)
    for entry in summary["code"]:
        if entry["from_tick"] >= 0:
            change = f"other code played as {entry['name']} from tick {entry['from_tick']}"
            print(f"note: {change}; summary.json has the digests", file=sys.stderr)


def play_in_process(
    run_directory: RunDirectory, code: Code, on_status: Callable[[dict[str, Any]], None]
) -> None:
    from deploy.local.in_process import run_in_process

    run_in_process(run_directory, None, on_status, code)


def execute_and_print_summary(
    run_directory: RunDirectory, code: Code, in_process: bool, restarts: int
) -> None:
    # A progress bar would overwrite a custom agent's output, traceback and debugger prompt.
    with interrupt_on_stop_signals(), open_progress_bar(plain=bool(code)) as on_progress:
        try:
            execute_run(run_directory, code, in_process, restarts, on_progress)
        except IncompleteRun as error:
            error.resume_options += format_code_options(get_specs(code))
            raise
    from memefield.console.run_summary import print_run_summary

    print_run_summary(run_directory)


def _describe_status(status: dict[str, Any]) -> str:
    if status.get("tick", -1) < 0:
        return "starting (a first run compiles for up to a minute)"
    success = "" if status["success"] is None else f", success {status['success']:.0%}"
    return f"tick {status['tick']:,}{success}"
