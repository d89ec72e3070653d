"""The ssh launcher, against a private sshd on the loopback interface."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path
from unittest.mock import Mock

import pytest
import tomli_w

from broker.errors import BadInput
from broker.network.ticket import Ticket
from deploy.ssh import app
from tests.deploy import harness
from world.user_code.bindings import Binding


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A [[hosts]] table for the sshd, and its pid. The Python's name has shell metacharacters."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd or sys.platform != "linux":
        pytest.skip("needs sshd, on Linux")
    home, port = tmp_path_factory.mktemp("node"), harness.find_free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / name], check=True)
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    (home / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {home}/user.pub\nAuthenticationMethods publickey\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # normally created by the sshd service
    (home / "tmp").mkdir()
    cache_variables = {name: os.environ.get(name, "") for name in ("HOME", "XDG_CACHE_HOME")}
    environment = cache_variables | {"PYTHONPATH": harness.ROOT, "TMPDIR": home / "tmp"}
    command = ["env", *(f"{name}={value}" for name, value in environment.items()), sys.executable]
    python = home / "it's a $(python); really"
    python.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    python.chmod(0o755)
    (home / "ssh_config").write_text(  # each setting would break a login
        "RemoteCommand tmux attach\nSessionType none\nStdinNull yes\nForkAfterAuthentication yes\n"
    )
    options = [
        "-F",
        f"{home}/ssh_config",
        "-p",
        str(port),
        "-i",
        f"{home}/user",
        "-oIdentityAgent=none",
    ]
    with harness.Processes() as processes:
        server = processes.start([sshd, "-D", "-e", "-f", home / "config"])
        assert "listening" in server.stderr.readline()
        options.append(f"-oUserKnownHostsFile={home}/known")
        yield {"ssh": "127.0.0.1", "python": str(python), "options": options}, server.pid


def write_hosts_file(tmp_path, *hosts):
    path = tmp_path / "hosts.toml"
    path.write_text(tomli_w.dumps({"bind": "127.0.0.1:0", "hosts": hosts}))
    return path


def start_launcher(processes, tmp_path, host, *options):
    return processes.start(
        harness.build_python_command(
            "deploy.ssh", "--hosts", write_hosts_file(tmp_path, host), *options
        )
    )


def assert_host_is_clean(host, sshd):
    harness.wait_until(lambda: not harness.list_descendants(sshd))
    harness.wait_until(lambda: not any(Path(host["python"]).with_name("tmp").iterdir()))


def test_seats_are_played_over_ssh_through_a_kill_and_a_dropped_login(
    processes, node, tmp_path, run_directory, reference_run
):
    host, sshd = node
    host_with_seats = host | {"seats": ["navigator", "predator-0"]}
    launcher = start_launcher(processes, tmp_path, host_with_seats, "--resume", run_directory.path)
    harness.wait_until_playing(run_directory, launcher)
    secret = Ticket.read(run_directory.ticket).secret_key
    remote_processes = harness.list_descendants(sshd)
    local_processes = harness.list_descendants(launcher.pid)
    os.kill(harness.find_descendant(sshd, "predator-0"), signal.SIGKILL)
    harness.wait_until_playing(run_directory, launcher, min_losses=1)
    (login_pid,) = (
        pid
        for pid, arguments in local_processes.items()
        if arguments[0] == "ssh" and harness.is_alive(pid)
    )
    os.kill(login_pid, signal.SIGKILL)
    stderr_lines = harness.wait_for_exit(launcher)
    assert sum("restarting" in line for line in stderr_lines) == 2
    restarted = [
        event["seat"] for event in harness.read_events(run_directory, "restarting an actor")
    ]
    assert sorted(restarted) == ["navigator-0", "predator-0"]
    assert not any(
        secret in argument
        for arguments in (local_processes | remote_processes).values()
        for argument in arguments
    )
    harness.wait_until_exited(remote_processes)
    assert_host_is_clean(host, sshd)
    harness.assert_same_results(run_directory, reference_run)


def test_custom_agent_files_are_sent_to_the_host(processes, node, tmp_path):
    host, sshd = node
    source = tmp_path / "my $(agent).py"
    source.write_text(
        "import memefield, moves\n"
        "print('loaded from', moves.__file__, flush=True)\n"
        "class First(memefield.Agent):\n"
        "    def act(self, view): return view.legal[moves.FIRST]\n"
    )
    (tmp_path / "moves.py").write_text("FIRST = 0")
    settings = harness.SMALL_SETTINGS | {"world.predators": 0, "episodes": 5}
    options = [*harness.format_set_options(settings), "--out", tmp_path / "run"]
    host_with_seats, agent = host | {"seats": ["navigator-0"]}, f"--agent=navigator={source}:First"
    stderr_lines = harness.wait_for_exit(
        start_launcher(processes, tmp_path, host_with_seats, "conv", agent, *options)
    )
    assert any(
        f"loaded from {Path(host['python']).with_name('tmp')}/" in line for line in stderr_lines
    )
    (code_entry,) = harness.RunDirectory(tmp_path / "run").read_summary()["code"]
    assert code_entry["digest"] == Binding(f"{source}:First").signature["digest"]
    assert_host_is_clean(host, sshd)


def test_missing_remote_python_fails_the_run_and_names_the_host(
    processes, node, tmp_path, run_directory
):
    host = node[0] | {"seats": ["navigator", "predator"], "python": "/no/such/python"}
    stderr_lines = harness.wait_for_exit(
        start_launcher(processes, tmp_path, host, "--resume", run_directory.path), 1
    )
    assert any("/no/such/python" in line for line in stderr_lines)
    assert "-0 on 127.0.0.1 exited with 127" in stderr_lines[-1]


def test_jump_host_prompt_is_reported_instead_of_awaited(processes, node, tmp_path, run_directory):
    host, config = node[0], tmp_path / "ssh_config"
    port = host["options"][host["options"].index("-p") + 1]
    config.write_text(f"UserKnownHostsFile {tmp_path}/empty\nIdentityAgent none\n")
    options = ["-F", str(config), "-J", f"127.0.0.1:{port}"]
    host_with_seats = host | {"ssh": "node.invalid", "seats": ["navigator"], "options": options}
    launcher = start_launcher(processes, tmp_path, host_with_seats, "--resume", run_directory.path)
    lines = "".join(takewhile(lambda line: "trying a login again" not in line, launcher.stderr))
    assert "ssh needs an answer to the prompt below" in lines
    assert f"The authenticity of host '[127.0.0.1]:{port}" in lines


@pytest.mark.parametrize(("advertise", "bind"), [("::1", "[::]:0"), (None, "0.0.0.0:0")])
def test_default_bind_address_has_the_advertised_address_family(
    tmp_path, monkeypatch, advertise, bind
):
    monkeypatch.setattr("deploy.remote.launcher.WorldSocket", Mock())
    monkeypatch.setattr("deploy.remote.launcher.print_summary", Mock())
    monkeypatch.setattr("deploy.remote.launcher.run_processes", run_processes := Mock())
    settings = {"hosts": [{"ssh": "node.invalid", "seats": ["predator"]}]}
    hosts = tmp_path / "hosts.toml"
    hosts.write_text(tomli_w.dumps(settings | ({"advertise": advertise} if advertise else {})))
    app(["etl", f"--hosts={hosts}", f"--out={tmp_path}/run"])
    assert run_processes.call_args.args[-1][0] == f"--bind={bind}"


@pytest.mark.parametrize(
    ("host", "expected_message"),
    [
        ({"seats": ["navigater"]}, "'navigater' is not a seat or a role .*; did you mean navi"),
        ({"seats": ["predator-0", "predator-0"]}, "predator-0 is assigned twice"),
        ({"seats": ["predator"], "pyton": "x"}, "hosts can set only .*did you mean python"),
        ({}, r"hosts\[0\].seats is missing"),
    ],
)
def test_invalid_hosts_file_is_rejected_before_anything_starts(tmp_path, host, expected_message):
    hosts = write_hosts_file(tmp_path, {"ssh": "127.0.0.1"} | host)
    with pytest.raises(BadInput, match=expected_message):
        app(["--hosts", str(hosts), "--out", str(tmp_path / "run")])
    assert not (tmp_path / "run").exists()


def test_remote_seat_in_an_outside_world_matches_a_local_run(processes, node, tmp_path, play):
    settings = {"world.env": "FrozenLake-v1", "world.copies": 2, "episodes": 10}
    options = [*harness.format_set_options(settings), "--out", tmp_path / "run"]
    harness.wait_for_exit(
        start_launcher(processes, tmp_path, node[0] | {"seats": ["agent-1"]}, "external", *options)
    )
    remote_run, local_run = harness.RunDirectory(tmp_path / "run"), play("external", settings)
    assert remote_run.read_summary()["lanes"] == local_run.read_summary()["lanes"]
