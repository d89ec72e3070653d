"""Executes a study's runs concurrently, each as soon as the minds that it loads are saved."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

from broker.errors import BadInput, Interrupted, RunFailed
from broker.filesystem.paths import expand_user_path
from deploy.local.launcher import StatusCallback, run_processes
from deploy.local.single_subprocess import run_in_subprocess
from deploy.processes.child_process import forward_suspend_signal
from deploy.processes.cpu_count import count_usable_cpus
from memefield.studies.definition import Study, find_built_in_studies, load_study
from memefield.studies.directory import StudyDirectory
from memefield.studies.inputs import RunInputs
from memefield.studies.partitioning import estimate_cost, partition_into_runs, split_among_runs
from memefield.studies.user_code import (
    assign_study_agents,
    bind_run_code,
    check_code_unchanged,
    collect_signatures,
)
from world.config.plan import Plan
from world.storage.run_directory import RunDirectory
from world.storage.study_minds import format_sibling_path, replace_mind_settings
from world.user_code.bindings import Code, CodeOption, bind_code, get_specs
from world.user_code.command_specs import format_code_options
from world.user_code.requirements import bind_world

type RunExecutor = Callable[[RunDirectory, Code, StatusCallback], None]
type OnProgress = Callable[[float, str], None]

_POLL_SECONDS = 0.2
_CONTINUE_HINT = "repeat the same command to continue"


def run_study(
    study: str | Path,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    scheduler: str | None = None,
    agents: CodeOption = (),
    *,
    code: CodeOption = (),
    world: Any = None,
    jobs: int | None = None,
    on_progress: OnProgress = lambda fraction, description: None,
    play: RunExecutor = run_processes,
) -> StudyDirectory:
    """Execute the unfinished runs of a built-in study or a TOML file, in `out` or studies/NAME.

    `agents`, `code` and `world` are the command's options. `jobs` runs are concurrent; each is
    executed by `play`, or on the Dask cluster at `scheduler`. `on_progress` receives the completed
    fraction and a description. Raises BadInput, RunFailed or Interrupted.
    """
    if jobs is not None and jobs < 1:
        raise BadInput(f"--jobs {jobs}: should be at least 1")
    bindings = bind_code(code)
    definition = load_study(study, {**(overrides or {}), **bind_world(bindings, world)}, bindings)
    study_directory = StudyDirectory(
        expand_user_path(out or Path("studies", definition.name)).absolute()
    )
    if str(study) in find_built_in_studies():
        definition = study_directory.restore_conditions(definition)
    assign_study_agents(definition, agents, bindings)
    if not study_directory.manifest_path.exists():  # a started study keeps its settings
        definition.check_effects(bindings)
    with ExitStack() as stack:
        # A run's seats compute in parallel for part of each tick, so it uses one to two cores.
        # Two extra runs use the remaining idle time.
        cpu_count = count_usable_cpus()
        slot_count, extra_count = (
            (cpu_count, 0) if play is run_in_subprocess else (max(1, cpu_count // 2), 2)
        )
        slot_count = jobs or slot_count
        if scheduler is not None:
            from deploy.cluster import Cluster

            cluster = stack.enter_context(Cluster(scheduler))
            play, slot_count = cluster.play_run, jobs or cluster.count_worker_slots()
        stack.enter_context(study_directory.lock())
        stack.enter_context(forward_suspend_signal())
        legacy_defaults = study_directory.read_legacy_defaults()
        for label in legacy_defaults.keys() & definition.conditions.keys():
            definition.conditions[label] = definition.conditions[label].with_defaults(
                legacy_defaults[label]
            )
        partition = partition_into_runs(definition.conditions, slot_count)
        runs = study_directory.create_or_continue(
            _build_manifest(definition, bindings, legacy_defaults, partition), bindings
        )
        # A cluster may grow, so all runs are submitted to it.
        concurrency = jobs or (slot_count + extra_count if scheduler is None else len(runs))
        run_scheduler = _RunScheduler(definition, bindings, study_directory, runs, play)
        start_time, status = monotonic(), "failed"
        try:
            run_scheduler.run_all(concurrency, on_progress)
            status = "complete"
        except KeyboardInterrupt:
            status = "interrupted"
            finished = f"{len(study_directory.list_finished_runs())} of {len(runs)} runs finished"
            raise Interrupted(f"interrupted with {finished}; {_CONTINUE_HINT}") from None
        finally:
            study_directory.write_summary(status, monotonic() - start_time)
    return study_directory


class _RunScheduler:
    """Executes the unfinished runs of a study. Each item of `runs` is one run's labels."""

    def __init__(
        self,
        study: Study,
        code: Code,
        study_directory: StudyDirectory,
        runs: list[list[str]],
        play: RunExecutor,
    ) -> None:
        self._conditions = study.conditions
        self._code = code
        self._study_directory = study_directory
        self._runs = runs
        self._play = play
        self._run_indices = {label: index for index, run in enumerate(runs) for label in run}
        self._scenarios_by_run = {
            label: split_among_runs(runs, condition.scenario)
            for label, condition in study.conditions.items()
        }
        self._manifest = study_directory.read_manifest()
        self._inputs: dict[int, RunInputs] = {}  # by index of each started run
        self._unfinished = [index for index in range(len(runs)) if not self._check_run(index)]
        self._check_inputs()
        self._progress = dict.fromkeys(self._unfinished, 0.0)
        self._costs = {
            index: estimate_cost([self._scenarios_by_run[label][index] for label in runs[index]])
            for index in self._unfinished
        }
        self._stop = threading.Event()

    def run_all(self, concurrency: int, on_progress: OnProgress) -> None:
        """Execute all unfinished runs. If one fails, the others checkpoint and stop."""
        running: dict[Future[None], int] = {}
        with ThreadPoolExecutor(concurrency) as pool:
            try:
                while self._unfinished:
                    for index in self._unfinished:
                        is_waiting = index not in running.values()
                        if len(running) < concurrency and is_waiting and self._is_ready(index):
                            running[pool.submit(self._play_run, index)] = index
                    for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                        future.result()
                        self._unfinished.remove(index := running.pop(future))
                        self._check_run(index)
                        self._check_inputs()
                    self._report_progress(on_progress, len(running))
            finally:
                self._stop.set()
        for index, labels in enumerate(self._runs):
            if not self._study_directory.check_run(self._manifest, index):
                run = f"{self._study_directory.get_run_directory(index).path} ({', '.join(labels)})"
                raise RunFailed(f"{run} was moved or damaged during the study; {_CONTINUE_HINT}")

    def _check_run(self, index: int) -> bool:
        """Return whether a run is finished, and record its inputs. Raises if it does not match."""
        run = self._study_directory.get_run_directory(index)
        is_finished = self._study_directory.check_run(self._manifest, index)
        if not run.is_blank():
            scenario = self._conditions[self._runs[index][0]].scenario
            self._inputs[index] = RunInputs(run, scenario, self._code)
        return is_finished

    def _check_inputs(self) -> None:
        for inputs in self._inputs.values():
            inputs.check_unchanged()

    def _is_ready(self, index: int) -> bool:
        """Return whether every run that run `index` loads minds from has finished."""
        sources = (self._conditions[label].minds_from for label in self._runs[index])
        return not any(
            self._run_indices[source] in self._unfinished for source in sources if source
        )

    def _report_progress(self, on_progress: OnProgress, running_count: int) -> None:
        # Count only this invocation's runs: skipped runs would bias the estimated time remaining.
        completed_cost = sum(self._progress[index] * cost for index, cost in self._costs.items())
        finished_count = len(self._runs) - len(self._unfinished)
        description = (
            f"{finished_count} of {len(self._runs)} runs finished, {running_count} under way"
        )
        on_progress(completed_cost / sum(self._costs.values()), description)

    def _play_run(self, index: int) -> None:
        def on_status(status: dict[str, Any]) -> None:
            self._progress[index] = status.get("progress", self._progress[index])
            if self._stop.is_set():
                raise KeyboardInterrupt

        run, labels = self._study_directory.get_run_directory(index), self._runs[index]
        if not run.start.is_file():
            run.clear_if_blank()
            RunDirectory.create(self._build_plan(index), run.path, "none")
        code = bind_run_code(run, self._conditions[labels[0]].scenario, self._code)
        try:
            check_code_unchanged(code)
            self._play(run, code, on_status)
        except RunFailed as error:
            if error.resume_options:  # without them it would fail again
                error.resume_options += format_code_options(get_specs(code))
                raise RunFailed(f"{run.path}: {error}, then {_CONTINUE_HINT}") from None
            reason = f"{run.path} ({', '.join(labels)}): {error.reason}"
            raise RunFailed(f"{reason}; {_CONTINUE_HINT}") from None
        self._progress[index] = 1.0

    def _build_plan(self, index: int) -> Plan:
        scenarios = []
        for label in self._runs[index]:
            condition, scenario = self._conditions[label], self._scenarios_by_run[label][index]
            if condition.minds_from:
                source = self._study_directory.get_run_directory(
                    self._run_indices[condition.minds_from]
                )
                scenario = replace_mind_settings(scenario, load=format_sibling_path(source.path))
            scenarios.append(scenario)
        return Plan(scenarios)


def _build_manifest(
    study: Study, code: Code, legacy_defaults: Mapping[str, Any], runs: list[list[str]]
) -> dict[str, Any]:
    conditions = {
        label: {
            "group": condition.group,
            "against": condition.against,
            "minds_from": condition.minds_from,
            "alone": condition.alone,
            **collect_signatures(condition.scenario, code),
            "kept": legacy_defaults.get(label, {}),
            "settings": condition.scenario.model_dump(mode="json", exclude_none=True),
        }
        for label, condition in study.conditions.items()
    }
    return study._asdict() | {
        "overrides": study.format_overrides(),
        "conditions": conditions,
        "runs": runs,
    }
