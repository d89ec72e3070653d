from broker.filesystem.paths import expand_user_path
from broker.process.cli import (
    DEFAULT_MAX_RESTARTS,
    AgentOption,
    CodeSpecsOption,
    CurriculumOption,
    InProcessOption,
    LogOption,
    OutOption,
    RestartsOption,
    SeedsOption,
    SetOption,
    WorldOption,
)
from memefield.monitoring.tensorboard_thread import TensorBoard, select_curve_writer


def run(
    scenario: str,
    /,
    *,
    seeds: SeedsOption = None,
    assignments: SetOption = (),
    out: OutOption = None,
    log: LogOption = None,
    agents: AgentOption = (),
    code: CodeSpecsOption = (),
    world: WorldOption = None,
    curriculum: CurriculumOption = None,
    in_process: InProcessOption = False,
    restarts: RestartsOption = DEFAULT_MAX_RESTARTS,
    tensorboard: TensorBoard = False,
) -> None:
    """Run a scenario: a world server, and one process for each agent.

    Parameters
    ----------
    scenario
        A built-in name or a TOML file.
    """
    from memefield.launch import execute_and_print_summary, plan_new_run
    from world.scenarios.loading import parse_overrides
    from world.storage.run_directory import RunDirectory

    out = out and expand_user_path(out).absolute()  # importing the user's code may call os.chdir
    overrides, write_curves = parse_overrides(assignments, seeds), select_curve_writer(tensorboard)
    plan, bindings = plan_new_run(scenario, overrides, curriculum, agents, code, world, in_process)
    run_directory = RunDirectory.create(plan, out, log)
    with write_curves(run_directory.path):
        execute_and_print_summary(run_directory, bindings, in_process, restarts)
