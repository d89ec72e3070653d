from pathlib import Path
from typing import Any

from broker.process.cli import (
    AgentOption,
    CodeSpecsOption,
    OutOption,
    SeedsOption,
    SetOption,
    WorldOption,
)
from memefield.monitoring.tensorboard_thread import TensorBoard, select_curve_writer


def study(
    name: str | None = None,
    /,
    *,
    seeds: SeedsOption = None,
    assignments: SetOption = (),
    out: OutOption = None,
    agents: AgentOption = (),
    code: CodeSpecsOption = (),
    world: WorldOption = None,
    scheduler: str | None = None,
    jobs: int | None = None,
    in_process: bool = False,
    tensorboard: TensorBoard = False,
) -> None:
    """Run a study and write its report. Repeat the command to continue an unfinished study.

    Parameters
    ----------
    name
        A built-in study or a TOML file. Without it, list the built-in ones.
    scheduler
        The address of a Dask scheduler, to run on its workers.
    jobs
        The number of concurrent runs. The default is one for every two cores, plus two.
    in_process
        Play each run in a single process, one to a core. It gives the same results sooner.
    """
    from broker.errors import BadInput
    from broker.process.signals import interrupt_on_stop_signals
    from deploy.local.launcher import run_processes
    from deploy.local.single_subprocess import run_in_subprocess
    from memefield.console.progress import open_progress_bar
    from memefield.studies.definition import find_built_in_studies
    from memefield.studies.runner import run_study
    from world.scenarios.loading import parse_overrides, read_toml

    if name is None:
        for study_name, path in find_built_in_studies().items():
            print(f"{study_name:18}{read_toml(path)['about']}")
        return
    if in_process and scheduler is not None:
        raise BadInput("--in-process runs on this machine; omit either it or --scheduler")
    overrides = parse_overrides(assignments, seeds)
    out = out or Path("studies", Path(name).stem)
    play: Any = run_in_subprocess if in_process else run_processes
    with (
        interrupt_on_stop_signals(),
        select_curve_writer(tensorboard)(out),
        open_progress_bar(plain=bool(agents or code or world)) as on_progress,
    ):
        study_directory = run_study(
            name,
            overrides,
            out,
            scheduler,
            agents,
            code=code,
            world=world,
            jobs=jobs,
            on_progress=on_progress,
            play=play,
        )
    from memefield.commands.report import report

    report(study_directory.path)
