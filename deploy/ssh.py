"""`python -m deploy.ssh`: run a world here, and its actors on other hosts over ssh."""

import os
import shlex
from pathlib import Path

from cyclopts import App

from broker.errors import check_format
from broker.process.cli import create_app, run_command
from deploy.remote.run_options import DEFAULT_OPTIONS, RunOptions

# These follow the user's options, because ssh uses the first value of each option.
_SSH_OPTIONS = (
    "-T",
    "-oBatchMode=yes",
    "-oConnectTimeout=20",
    "-oServerAliveInterval=15",
    # Override settings in ssh_config that would block the remote command or its stdin.
    "-oRemoteCommand=none",
    "-oIgnoreUnknown=*",  # OpenSSH before 8.7 lacks the rest
    "-oSessionType=default",
    "-oStdinNull=no",
    "-oForkAfterAuthentication=no",
)
# BatchMode does not reach the ssh that connects to a jump host, but its environment does.
_ASKPASS_PREFIX = (
    "env",
    "SSH_ASKPASS_REQUIRE=force",
    f"SSH_ASKPASS={Path(__file__).with_name('askpass.sh')}",
)

app: App = create_app("python -m deploy.ssh")


@app.default
def run(
    scenario: str | None = None,
    /,
    *,
    hosts: Path,
    options: RunOptions = DEFAULT_OPTIONS,
) -> None:
    """Run a world here, and its actors on other hosts over ssh.

    Parameters
    ----------
    scenario
        A built-in name or a TOML file; etl-p if not given.
    hosts
        A TOML file that assigns seats to hosts. The other seats run on this host.
    """
    from deploy.remote.hosts_file import Hosts
    from deploy.remote.launcher import RemoteCommand, play_on_hosts
    from world.scenarios.loading import read_toml, validate_settings

    request = options.build_request(scenario)
    hosts_file = validate_settings(Hosts, read_toml(hosts), hosts)
    check_format(hosts_file.format, hosts)
    has_user_askpass = os.environ.get("SSH_ASKPASS_REQUIRE") in ("prefer", "force")
    ssh_command = ["ssh"] if has_user_askpass else [*_ASKPASS_PREFIX, "ssh"]
    remote_commands = {}
    for seat, host in hosts_file.assign_seats(request.plan.seats, hosts).items():
        guest_command = shlex.join(
            ["exec", host.python.removeprefix("~/"), "-P", "-m", "deploy.guest"]
        )
        login_command = [*ssh_command, *host.options, *_SSH_OPTIONS, "--", host.ssh]
        remote_commands[seat] = RemoteCommand(host.ssh, [*login_command, guest_command])
    play_on_hosts(request, options, remote_commands, hosts_file.bind, hosts_file.advertise)


if __name__ == "__main__":
    run_command(app)
