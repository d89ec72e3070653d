"""A world and actors that are started manually, on this host and in other network namespaces."""

import json
import shlex
import shutil
import socket
import stat
import time

import pytest

from broker.filesystem.storage import load_document
from memefield.console.run_summary import print_run_summary
from tests.deploy import harness
from world.scenarios.loading import load_plan
from world.server.__main__ import app


def parse_printed_commands(text):
    return [shlex.split(line) for line in text.splitlines() if line.startswith("  ")]


def test_printed_commands_join_a_world_and_rejoin_it_after_resume(
    processes, tmp_path, reference_run
):
    run_directory, ticket_copy = (
        harness.RunDirectory(tmp_path / "it's a run"),
        tmp_path / "copy.json",
    )
    options = [*harness.format_set_options(harness.SMALL_SETTINGS), "--out", run_directory.path]
    world = processes.start(harness.build_python_command("world.server", "etl", *options))
    assert "on this host" in world.stdout.readline()
    commands = parse_printed_commands("".join(world.stdout.readline() for _ in range(2)))
    shutil.copy(run_directory.ticket, ticket_copy)
    for secret_path in (run_directory.ticket, run_directory.path / "door.msgpack"):
        assert stat.S_IMODE(secret_path.stat().st_mode) == 0o600
    actors = [processes.start(command) for command in commands]
    harness.wait_until_playing(run_directory, world)
    for process in (*actors, world):  # as `docker compose stop` does
        process.terminate()
    stderr_lines = harness.wait_for_exit(world, 130)
    checkpoint = load_document(run_directory.checkpoint, "checkpoint")
    assert checkpoint["clock"]["tick"] == run_directory.read_summary()["ticks"]
    assert any("waiting for" in line and "navigator-0 predator-0" in line for line in stderr_lines)
    for actor in actors:
        assert "the world was stopped" in harness.wait_for_exit(actor, 1)[-1]

    restart_commands = [
        harness.build_python_command("agents", role, "--ticket", ticket_copy)
        for role in ("navigator", "predator")
    ]
    restart_commands.append(
        harness.build_python_command("world.server", "--resume", run_directory.path)
    )
    for process in [processes.start(command) for command in restart_commands]:
        harness.wait_for_exit(process)
    harness.assert_same_results(run_directory, reference_run)


AGENT_THAT_REQUIRES_TALK_ROUNDS = """
import memefield

class Talker(memefield.Agent):
    def talk(self, view): pass
    def act(self, view): return view.legal[0]
"""


def test_world_refuses_an_unsuitable_agent_and_then_ends_with_a_summary(
    processes, tmp_path, reference_run, capsys
):
    harness.require_ipv6()
    run_directory = harness.RunDirectory(tmp_path / "run")
    (tmp_path / "talker.py").write_text(AGENT_THAT_REQUIRES_TALK_ROUNDS)
    options = [
        *harness.format_set_options(harness.SMALL_SETTINGS),
        "--out",
        run_directory.path,
        "--bind",
        "[::1]:0",
    ]
    world = processes.start(harness.build_python_command("world.server", "etl", *options))

    def start_actor(*arguments):
        return processes.start(
            harness.build_python_command("agents", *arguments, "--ticket", run_directory.ticket)
        )

    predator = start_actor("predator")
    first_line = predator.stdout.readline()
    assert first_line == "Seated as predator-0. The world is waiting for navigator-0.\n"
    lines = harness.wait_for_exit(
        start_actor("navigator", f"--agent={tmp_path}/talker.py:Talker"), 2
    )
    assert lines[-1].startswith("error: cannot play navigator-0: Talker as navigator-0: talk is")
    assert not any("Traceback" in line for line in lines)

    output, _ = start_actor("navigator").communicate(timeout=harness.TIMEOUT_SECONDS)
    assert output == "Seated as navigator-0.\nThe run is complete.\n"
    harness.wait_for_exit(predator)
    output, _ = world.communicate(timeout=harness.TIMEOUT_SECONDS)
    harness.assert_same_results(run_directory, reference_run)
    assert run_directory.scenario.read_text() == reference_run.scenario.read_text()
    print_run_summary(run_directory)
    assert output.endswith(capsys.readouterr().out)


def test_server_takes_a_curriculum_rule_and_names_the_address_for_other_hosts(tmp_path, capsys):
    rule = tmp_path / "rule.py"
    rule.write_text(
        "def remove_mines(task): return {'mines': task['mines'] - 3} if task['mines'] else None"
    )
    address = ["--bind", "0.0.0.0:5555", "--advertise", "head.invalid"]
    curriculum = f"--curriculum={rule}:remove_mines"
    app(["etl", curriculum, "--prepare", *address, f"--out={tmp_path}/run"])
    (scenario,) = load_plan(tmp_path / "run/scenario.toml").scenarios
    assert [stage["mines"] for stage in scenario.stages()] == [0, 3, 6]
    assert "on any host that reaches tcp://head.invalid:5555" in capsys.readouterr().out


def test_server_refuses_a_scenario_whose_named_agents_conflict(tmp_path):
    settings = {"agents.predator-1": "mine", "prediction.candidates": '["true"]'}
    with pytest.raises(ValueError, match="predator-1 is played by another agent"):
        app(["etl-p", *harness.format_set_options(settings), "--prepare", f"--out={tmp_path}/run"])
    assert not any(tmp_path.iterdir())


def test_actor_reports_an_unreachable_world(processes, tmp_path):
    bind = f"127.0.0.1:{harness.find_free_port()}"
    app(["--prepare", "--bind", bind, "--out", str(tmp_path)])
    command = harness.build_python_command(
        "agents", "navigator", "--ticket", tmp_path / "ticket.json", "--wait", 0
    )
    assert (
        f"no world answered at tcp://{bind}"
        in harness.wait_for_exit(processes.start(command), 1)[-1]
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--bind", "5555"], "write HOST:PORT"),
        (["--bind", "127.0.0.1:70000"], "write HOST:PORT"),
        (["--bind", "127.0.0.1:{used_port}"], "Address already in use"),
        (["--advertise", "tcp://head:1"], "a host name or an IP address alone"),
        (["--prepare"], "needs a fixed port"),
    ],
)
def test_invalid_address_is_rejected_and_creates_no_directory(tmp_path, options, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [option.format(used_port=listener.getsockname()[1]) for option in options]
        with pytest.raises(ValueError, match=expected_message):
            app([*options, "--out", str(tmp_path / "run")])
    assert not any(tmp_path.iterdir())


def test_results_across_a_network_partition_match_a_local_run(processes, tmp_path, reference_run):
    harness.require_command(
        "unshare", "-Urn", "ip", "link", "add", "one", "type", "veth", "peer", "two"
    )
    harness.require_command("unshare", "-Urn", "nft", "add", "table", "inet", "partition")
    head = harness.NetworkNamespace(processes, ["unshare", "-Urn"])
    run_directory = harness.create_run(
        tmp_path / "run", harness.SMALL_SETTINGS | {"clock.silence_seconds": 60}
    )
    address = ["--bind", "0.0.0.0:5555", "--advertise", "10.0.0.1"]
    app(["--prepare", "--resume", str(run_directory.path), *address])

    actors = []
    for host_number, seat in enumerate(("navigator-0", "predator-0"), 2):
        node = harness.NetworkNamespace(processes, [*head.enter_command, "unshare", "-n"])
        head.run_command(
            f"ip link add to{host_number} up type veth peer name uplink netns {node.pid}"
        )
        head.run_command(f"ip address add 10.0.0.1 peer 10.0.0.{host_number} dev to{host_number}")
        node.run_command(f"ip address add 10.0.0.{host_number} peer 10.0.0.1 dev uplink")
        node.run_command("ip link set uplink up")
        ticket_copy = shutil.copy(run_directory.ticket, tmp_path / f"{seat}.json")
        actors.append(
            processes.start(
                node.enter_command
                + harness.build_python_command("agents", seat, "--ticket", ticket_copy)
            )
        )
    for actor in actors:
        assert "joining" in actor.stderr.readline()
    world = processes.start(
        head.enter_command
        + harness.build_python_command("world.server", "--resume", run_directory.path)
    )

    harness.wait_until_playing(run_directory, world)
    chain = "chain in { type filter hook input priority 0; ip saddr 10.0.0.2 counter drop; }"
    head.run_command(f"nft 'table inet partition {{ {chain}; }}'")
    harness.wait_until(lambda: run_directory.read_status()["waiting_for"] == ["navigator-0"], world)
    time.sleep(2)
    rule = json.loads(head.run_command("nft --json list ruleset"))["nftables"][-1]["rule"]
    assert rule["expr"][1]["counter"]["packets"] > 0
    head.run_command("nft delete table inet partition")

    assert not any("rolled back" in line for line in harness.wait_for_exit(world))
    for actor in actors:
        harness.wait_for_exit(actor)
    harness.assert_same_results(run_directory, reference_run)
