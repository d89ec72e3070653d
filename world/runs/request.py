"""Resolves the options of a command line into a new run, or a stored run to resume."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from broker.filesystem.storage import replace_atomically
from world.config.plan import Plan
from world.runs.curriculum_rule import load_plan_with_curriculum
from world.scenarios.loading import load_plan, parse_overrides
from world.scenarios.timing_overrides import TIMING_KEYS, set_timing
from world.storage.run_directory import LogChoice, RunDirectory
from world.user_code.bindings import bind_code
from world.user_code.requirements import bind_world, rebind_world


class RunRequest:
    """Creates no directory until it is asked for one, so other input can be checked first."""

    def __init__(
        self,
        scenario: str | None,
        seeds: str | None,
        assignments: Sequence[str],
        out: Path | None,
        log: LogChoice | None,
        resume: Path | None,
        code: Sequence[str],
        world: str | None,
        curriculum: str | None,
    ) -> None:
        self._out, self._log = (
            out and expand_user_path(out).absolute(),
            log,
        )  # imports may call os.chdir
        self.code = bind_code(code)
        self.stored_run: RunDirectory | None = None
        if resume is None:
            overrides = parse_overrides(assignments, seeds) | bind_world(self.code, world)
            self.plan = load_plan_with_curriculum(
                scenario or "etl-p", overrides, curriculum, self.code
            )
        elif scenario or seeds or out or log or curriculum:
            raise BadInput("--resume takes its settings from the directory; give no others")
        else:
            self.stored_run = RunDirectory.open_unfinished(resume)
            self.plan = update_timing(self.stored_run, parse_overrides(assignments))
            rebind_world(self.plan, self.code, world)

    def get_or_create_directory(self) -> RunDirectory:
        return self.stored_run or RunDirectory.create(self.plan, self._out, self._log)


def update_timing(run_directory: RunDirectory, overrides: Mapping[str, Any]) -> Plan:
    """Write `overrides`, which must be timing settings, to a stored run, and return its plan."""
    if not overrides:
        return load_plan(run_directory.scenario)
    allowed_keys = [f"clock.{name}" for name in TIMING_KEYS]
    for key in overrides:
        if key not in allowed_keys:
            raise BadInput(f"--set {key}: a resume can change only {', '.join(allowed_keys)}")
    clock = load_plan(run_directory.scenario, overrides).clock
    timing = {name: getattr(clock, name) for name in TIMING_KEYS if f"clock.{name}" in overrides}
    with (
        run_directory.lock_exclusively(),
        replace_atomically(run_directory.scenario) as temporary_path,
    ):
        temporary_path.write_text(
            set_timing(run_directory.scenario.read_text("utf-8"), timing), "utf-8"
        )
    return load_plan(run_directory.scenario)
