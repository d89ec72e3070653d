"""The command-line options that `deploy.ssh` and `deploy.slurm` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from broker.process.cli import (
    DEFAULT_MAX_RESTARTS,
    AgentOption,
    CodeSpecsOption,
    CurriculumOption,
    LogOption,
    OutOption,
    RestartsOption,
    SeedsOption,
    SetOption,
    WorldOption,
)

if TYPE_CHECKING:
    from world.runs.request import RunRequest


@Parameter(name="*")  # each field is a top-level option
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    seeds: SeedsOption = None
    assignments: SetOption = ()
    out: OutOption = None
    log: LogOption = None
    agents: AgentOption = ()
    code: CodeSpecsOption = ()
    world: WorldOption = None
    curriculum: CurriculumOption = None
    resume: Annotated[
        Path | None, Parameter(help="Resume this run directory from its checkpoint.")
    ] = None
    restarts: RestartsOption = DEFAULT_MAX_RESTARTS

    def build_request(self, scenario: str | None) -> RunRequest:
        from world.runs.request import RunRequest

        return RunRequest(
            scenario,
            self.seeds,
            self.assignments,
            self.out,
            self.log,
            self.resume,
            self.code,
            self.world,
            self.curriculum,
        )


DEFAULT_OPTIONS = RunOptions()
