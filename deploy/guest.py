"""`python -m deploy.guest`: the entry point that a launcher runs on a remote host.

It reads one line of JSON with the seat, the ticket and the seat's user code, and starts the actor
as a child process. End of file on stdin kills the actor. The actor is a separate process so that it
can be killed when it stalls, and so that the ticket is deleted however it exits.
"""

import json
import signal
import sys
import tempfile
from pathlib import Path

import trio

from broker.errors import BadInput, exit_on_failure, translate_disk_full
from broker.process.parent_monitor import monitor_parent
from broker.version import RELEASE
from deploy.processes.child_process import spawn_actor
from world.user_code.bundles import unpack_code


async def main() -> int:
    request = json.loads(sys.stdin.buffer.readline())
    if request["release"] != RELEASE:
        raise BadInput(
            f"this host has Memefield {RELEASE}; expected the world's release, {request['release']}"
        )
    with tempfile.TemporaryDirectory(prefix="memefield-") as private_directory:
        ticket_path = Path(private_directory, "ticket.json")
        with translate_disk_full(ticket_path):
            ticket_path.write_text(request["ticket"])
        code = unpack_code(request["code"], Path(private_directory, "code"))
        actor = await spawn_actor(request["seat"], ticket_path, code, request["launch"])
        monitor_parent(lambda _: actor.send_signal(signal.SIGKILL))
        status = await actor.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    with exit_on_failure():
        sys.exit(trio.run(main))
