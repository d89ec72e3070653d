"""`python -m world.server`: serve one run to actors that are started separately."""

import shlex
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from broker.errors import BadInput
from broker.process.cli import (
    CodeSpecsOption,
    CurriculumOption,
    LogOption,
    OutOption,
    SeedsOption,
    SetOption,
    WorldOption,
    create_app,
    run_command,
)
from broker.process.parent_monitor import exit_immediately, monitor_parent
from broker.process.scheduling import set_batch_scheduling, use_one_thread
from broker.process.signals import handle_stop_signals

if TYPE_CHECKING:
    from broker.network.server_keys import ServerKeys
    from world.config.plan import Plan
    from world.runs.request import RunRequest
    from world.storage.run_directory import RunDirectory

app: App = create_app("python -m world.server")


@app.default
def serve(
    scenario: str | None = None,
    /,
    *,
    seeds: SeedsOption = None,
    assignments: SetOption = (),
    out: OutOption = None,
    log: LogOption = None,
    code: CodeSpecsOption = (),
    world: WorldOption = None,
    curriculum: CurriculumOption = None,
    resume: Path | None = None,
    bind: str | None = None,
    advertise: str | None = None,
    prepare: bool = False,
    lifeline: Annotated[bool, Parameter(show=False)] = False,
    notices: Annotated[int | None, Parameter(show=False)] = None,
) -> None:
    """Serve one run to actors that are started separately.

    Parameters
    ----------
    scenario
        A built-in name or a TOML file; etl-p if not given.
    resume
        Carry on with this run directory from its checkpoint, at its old address and with its
        old ticket.
    bind
        HOST:PORT or [IPV6]:PORT to listen on; port 0 is any free one. The default is 127.0.0.1:0.
    advertise
        The name or IP address that actors should connect to, if not the bound address.
    prepare
        Only write the run directory and its ticket. Serve it later with --resume.
    lifeline
        For a launcher: stay quiet, and stop when stdin closes.
    notices
        For a launcher: the file descriptor to which the run's events are written.
    """
    use_one_thread()
    set_batch_scheduling()
    server = None
    if lifeline:  # before the imports, as loading the game can be slow
        monitor_parent(lambda reason: server.stop(reason) if server else exit_immediately())

    import trio

    from broker.message import WORLD
    from broker.network.server_keys import ServerKeys
    from broker.network.sockets import WorldSocket
    from broker.process.event_logging import (
        configure_events,
        create_file_sink,
        get_recorder,
        is_warning,
    )
    from world.effects.check import check_effects
    from world.protocol.launcher_events import (
        Notify,
        ServerListening,
        WarningLogged,
        open_event_pipe,
    )
    from world.results.summary_output import print_summary
    from world.runs.request import RunRequest
    from world.scenarios.seating import find_seating_conflict
    from world.server.run_server import RunServer
    from world.user_code.pickling import patch_forking_pickler
    from world.user_code.requirements import (
        check_bindings_used,
        get_agent_names,
        get_all_required_names,
        load_bindings,
        select_required_code,
    )

    configure_events(quiet=lifeline)
    with ExitStack() as stack:
        notify: Notify = lambda _: None  # noqa: E731
        if notices is not None:
            notify = stack.enter_context(open_event_pipe(notices))
            get_recorder().sinks = [
                lambda event: notify(WarningLogged(event)) if is_warning(event) else None
            ]
        request = RunRequest(
            scenario, seeds, assignments, out, log, resume, code, world, curriculum
        )
        plan, stored_run = request.plan, request.stored_run
        check_bindings_used(request.code, get_all_required_names(plan))
        if not stored_run:
            check_effects(plan.scenarios, plan.provenances, request.code, has_unknown_actors=True)
        if not stored_run and (conflict := find_seating_conflict(plan, get_agent_names(plan))):
            raise BadInput(conflict)
        if load_bindings(select_required_code(plan, WORLD, request.code)):
            patch_forking_pickler()
        if stored_run:  # lock first, so that a second server fails on the lock and not the port
            stack.enter_context(
                stored_run.lock_for_server() if lifeline else stored_run.lock_exclusively()
            )
        keys_path = stored_run.server_keys if stored_run and not lifeline else None
        keys = (
            ServerKeys.load(keys_path)
            if keys_path and keys_path.exists()
            else ServerKeys.generate()
        )
        keys = keys.replace_address(bind, advertise)
        if prepare:
            _prepare_run(request, keys)
            _warn_if_unreachable(keys)
            return

        # Listen first, so that an address which is refused leaves no directory behind.
        is_paced = bool(plan.clock.deadline_ms or plan.clock.tick_ms)
        socket = stack.enter_context(
            closing(WorldSocket(keys, plan.clock.silence_seconds, is_paced))
        )
        socket.listen_locally()
        run_directory = request.get_or_create_directory()
        if not stored_run:
            stack.enter_context(run_directory.lock_exclusively())
        server = RunServer(run_directory, socket, request.code, notify, is_standalone=not lifeline)
        get_recorder().sinks.append(create_file_sink(run_directory.events))
        get_recorder().context = lambda: run_directory.get_event_context(
            "world", server.run.clock.tick
        )
        _warn_if_unreachable(socket.keys)
        stack.enter_context(handle_stop_signals(server.stop))
        if lifeline:
            socket.keys.create_ticket().write(run_directory.ticket)
        else:
            _publish_ticket(run_directory, plan, socket.keys)
        notify(ServerListening())
        trio.run(server.serve)
        if not lifeline:
            print_summary(run_directory)


def _warn_if_unreachable(keys: ServerKeys) -> None:
    from broker.process.event_logging import log

    if reason := keys.find_address_conflict():
        log.warning("no other host can connect", reason=reason)


def _prepare_run(request: RunRequest, keys: ServerKeys) -> None:
    """Create the run directory and its ticket, and print the commands that start the run."""
    from world.user_code.bindings import get_specs
    from world.user_code.command_specs import format_code_options

    if not keys.port:
        raise BadInput("--prepare needs a fixed port, as in --bind 0.0.0.0:5555")
    run_directory, code = (
        request.get_or_create_directory(),
        format_code_options(get_specs(request.code)),
    )
    _publish_ticket(run_directory, request.plan, keys)
    print("Start the world, before or after them:")
    print(
        " ",
        _format_python_command(
            "world.server", "--resume", str(run_directory.path.resolve()), *code
        ),
    )


def _publish_ticket(run_directory: RunDirectory, plan: Plan, keys: ServerKeys) -> None:
    """Write the server's keys and ticket, and print the command that starts each actor."""
    from world.user_code.requirements import get_required_names

    keys.save(run_directory.server_keys)
    keys.create_ticket().write(run_directory.ticket)
    if keys.is_local():
        print("Start each of these on this host (for other hosts, see --bind and --advertise):")
    else:
        endpoint = keys.create_ticket().endpoint
        print(
            f"Start each of these, with a copy of the ticket, on any host that reaches {endpoint}:"
        )
    for seat in plan.seats:
        code = [f"--code={name}=SPEC" for name in sorted(get_required_names(plan, seat))]
        print(
            " ",
            _format_python_command(
                "agents", seat, "--ticket", str(run_directory.ticket.resolve()), *code
            ),
        )
    sys.stdout.flush()


def _format_python_command(*arguments: str) -> str:
    return shlex.join([sys.executable, "-P", "-m", *arguments])


if __name__ == "__main__":
    run_command(app)
