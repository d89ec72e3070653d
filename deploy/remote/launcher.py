"""Runs a world on this host, and starts seats on other hosts through a command such as ssh."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from broker.network.addresses import (
    ALL_INTERFACES,
    ALL_IPV4_INTERFACES,
    format_address,
    is_ipv6,
    parse_host,
)
from broker.network.server_keys import ServerKeys
from broker.network.sockets import WorldSocket
from broker.process.signals import interrupt_on_stop_signals
from broker.version import RELEASE
from deploy.agent_assignment import prepare_new_run, reseat_agents
from deploy.local.launcher import run_processes
from deploy.local.supervisor import SeatLauncher
from deploy.processes.child_process import ChildProcess, spawn_child
from deploy.remote.run_options import RunOptions
from world.results.summary_output import print_summary
from world.runs.request import RunRequest
from world.user_code.bundles import pack_code
from world.user_code.requirements import select_required_code


class RemoteCommand(NamedTuple):
    host: str
    command: list[str]  # runs `python -m deploy.guest` on `host`, and forwards stdin to it


def play_on_hosts(
    request: RunRequest,
    options: RunOptions,
    remote_commands: Mapping[str, RemoteCommand],
    bind: str | None,
    advertise: str | None,
) -> None:
    """Prepare and play the run of `request`. Seats not in `remote_commands` run locally.

    `bind` is the world's HOST:PORT, and `advertise` the name by which other hosts reach it.
    """
    if request.stored_run:
        request.plan = reseat_agents(request.stored_run, request.plan, options.agents, request.code)
    else:
        request.plan = prepare_new_run(request.plan, options.agents, request.code)
    bundles = {
        seat: pack_code(select_required_code(request.plan, seat, request.code))
        for seat in remote_commands
    }
    if bind is None:
        has_ipv6_address = is_ipv6(parse_host(advertise or "") or "")
        bind = format_address(ALL_INTERFACES if has_ipv6_address else ALL_IPV4_INTERFACES, 0)
    # Reject a bad address before the run directory is created.
    WorldSocket(
        ServerKeys.generate().replace_address(bind, advertise), silence_seconds=1, paced=False
    ).close()

    run_directory = request.get_or_create_directory()
    launchers = {
        seat: SeatLauncher(
            partial(_start_remote_actor, command, seat, run_directory.ticket, bundles[seat]), host
        )
        for seat, (host, command) in remote_commands.items()
    }
    address_options = [f"--bind={bind}"]
    if advertise:
        address_options.append(f"--advertise={advertise}")
    with interrupt_on_stop_signals():
        run_processes(
            run_directory,
            request.code,
            _make_progress_printer(),
            options.restarts,
            launchers,
            address_options,
        )
    print_summary(run_directory)


async def _start_remote_actor(
    command: list[str], seat: str, ticket_path: Path, bundles: dict[str, Any], launch_id: str
) -> ChildProcess:
    # Send the request on stdin, where ps cannot show the ticket and no shell interprets it.
    guest_request = {"release": RELEASE, "seat": seat, "launch": launch_id, "code": bundles}
    line = json.dumps(guest_request | {"ticket": ticket_path.read_text()})
    child = await spawn_child(command, has_terminal=False)
    try:
        await child.write_stdin(line + "\n")
    except BaseException:
        await child.terminate()
        raise
    return child


def _make_progress_printer() -> Callable[[dict[str, Any]], None]:
    """Return a status callback that prints a line for each tenth of the run."""
    printed_tenths = -1

    def print_progress(status: dict[str, Any]) -> None:
        nonlocal printed_tenths
        if status.get("tick", -1) > 0 and (tenths := int(10 * status["progress"])) > printed_tenths:
            printed_tenths = tenths
            print(f"{status['progress']:4.0%} tick {status['tick']:,}", file=sys.stderr)

    return print_progress
