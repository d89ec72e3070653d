from pathlib import Path

from broker.process.cli import (
    DEFAULT_MAX_RESTARTS,
    AgentOption,
    CodeSpecsOption,
    InProcessOption,
    RestartsOption,
    SetOption,
    WorldOption,
)
from memefield.monitoring.tensorboard_thread import TensorBoard, select_curve_writer


def resume(
    directory: Path,
    /,
    *,
    assignments: SetOption = (),
    agents: AgentOption = (),
    code: CodeSpecsOption = (),
    world: WorldOption = None,
    from_start: bool = False,
    in_process: InProcessOption = False,
    restarts: RestartsOption = DEFAULT_MAX_RESTARTS,
    tensorboard: TensorBoard = False,
) -> None:
    """Resume an interrupted or failed run from its last checkpoint.

    Parameters
    ----------
    directory
        The run's directory.
    assignments
        KEY=VALUE, for the settings that change no result, such as clock.patience_seconds.
    from_start
        Discard the checkpoint, and play from tick 0.
    """
    from memefield.launch import execute_and_print_summary, reopen_run
    from world.scenarios.loading import parse_overrides

    write_curves = select_curve_writer(tensorboard)
    run = reopen_run(directory, agents, code, world, from_start, parse_overrides(assignments))
    with write_curves(directory):
        execute_and_print_summary(*run, in_process, restarts)
