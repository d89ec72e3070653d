"""`python -m deploy.slurm`: within a Slurm job, run a world here and each seat as a task."""

import os

from cyclopts import App

from broker.errors import BadInput
from broker.process.cli import create_app, run_command
from deploy.remote.run_options import DEFAULT_OPTIONS, RunOptions

app: App = create_app("python -m deploy.slurm")


@app.default
def run(
    scenario: str | None = None,
    /,
    *,
    options: RunOptions = DEFAULT_OPTIONS,
    bind: str | None = None,
    advertise: str | None = None,
) -> None:
    """Within a Slurm job, run a world here, and distribute its seats over the job's nodes.

    Parameters
    ----------
    scenario
        A built-in name or a TOML file; etl-p if not given.
    bind
        HOST:PORT for the world. The default is any free port on all interfaces.
    advertise
        The name by which the other nodes reach this one, if not its host name.
    """
    from deploy.processes.child_process import build_module_command
    from deploy.remote.launcher import RemoteCommand, play_on_hosts

    if not (node_count := os.environ.get("SLURM_JOB_NUM_NODES", "")).isdecimal():
        raise BadInput(
            f"this is not a Slurm job: SLURM_JOB_NUM_NODES is {node_count!r}; expected an integer. "
            "Submit deploy/slurm.sbatch, or use salloc"
        )
    request = options.build_request(scenario)
    remote_commands = {}
    for seat_number, seat in enumerate(request.plan.seats, 1):  # the world has the first node
        node_index = seat_number % int(node_count)
        # Seats take turns, so they share the job's cores and memory.
        srun_command = [
            "srun",
            "--nodes=1",
            "--ntasks=1",
            f"--relative={node_index}",
            "--overlap",
            "--quiet",
        ]
        guest_command = [
            *srun_command,
            "--cpu-bind=none",
            f"--job-name={seat}",
            *build_module_command("deploy.guest"),
        ]
        remote_commands[seat] = RemoteCommand(f"node {node_index} of the job", guest_command)
    play_on_hosts(request, options, remote_commands, bind, advertise)


if __name__ == "__main__":
    run_command(app)
