"""An actor's first connection, to loopback servers that the tests start."""

import os
import socket
import tempfile
from contextlib import asynccontextmanager, closing
from math import inf
from pathlib import Path
from time import monotonic

import pytest
import trio
import zmq

from broker.errors import BadInput
from broker.network.connecting import WorldUnreachable, connect_to_world
from broker.network.server_keys import ServerKeys
from broker.network.sockets import WorldSocket
from broker.process.event_logging import record_events_to
from tests.deploy import harness
from world.storage.run_directory import RunDirectory


@asynccontextmanager
async def open_world(keys):
    with closing(WorldSocket(keys, silence_seconds=60, paced=True)) as world:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(world.authenticate_peers)
            yield world
            nursery.cancel_scope.cancel()


@pytest.fixture
def hosts(monkeypatch):
    """Replace the resolver with a dict of IP addresses by name."""
    addresses_by_name = {"127.0.0.1": ["127.0.0.1"], "::1": ["::1"]}

    async def getaddrinfo(host, port, **_):
        if host not in addresses_by_name:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [
            socket.getaddrinfo(ip, port, type=socket.SOCK_STREAM)[0]
            for ip in addresses_by_name[host]
        ]

    monkeypatch.setattr("trio.socket.getaddrinfo", getaddrinfo)
    monkeypatch.setattr("broker.network.connecting._RETRY_SECONDS", 0.01)
    return addresses_by_name


@pytest.mark.parametrize(
    ("bind", "addresses"),
    [("[::1]:0", None), ("[::1]:0", ["127.0.0.1", "::1"]), ("127.0.0.1:0", ["::1", "127.0.0.1"])],
)
async def test_actor_connects_at_whichever_address_has_the_world(hosts, bind, addresses):
    harness.require_ipv6()
    hosts["head.invalid"] = addresses
    async with open_world(
        ServerKeys.generate().replace_address(bind, addresses and "head.invalid")
    ) as world:
        with closing(await connect_to_world(world.keys.create_ticket(), deadline=0)) as actor:
            actor.send(b"hello")
            assert (await world.receive(monotonic() + 120))[1] == b"hello"


@pytest.mark.parametrize("field", ["world_key", "actor_key"])
async def test_refused_handshake_raises_without_a_deadline(hosts, field):
    async with open_world(ServerKeys.generate()) as world:
        ticket = world.keys._replace(**{field: zmq.curve_keypair()[1].decode()}).create_ticket()
        with trio.fail_after(120), pytest.raises(BadInput, match="refused this ticket"):
            await connect_to_world(ticket, deadline=inf)


async def test_each_cause_is_logged_once_until_the_world_is_reachable(hosts, tmp_path):
    keys = ServerKeys.generate().replace_address(
        f"127.0.0.1:{harness.find_free_port()}", "head.invalid"
    )
    run_directory = RunDirectory(tmp_path)
    run_directory.events.touch()

    async def wait_for_causes(count):
        while len(harness.read_events(run_directory, "waiting for the world")) < count:
            await trio.sleep(0.05)

    async def connect():
        (await connect_to_world(keys.create_ticket(), deadline=inf)).close()
        connected.set()

    connected = trio.Event()
    with record_events_to(run_directory.events, dict), trio.fail_after(120):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connect)
            await wait_for_causes(1)
            hosts["head.invalid"] = ["127.0.0.1"]
            await wait_for_causes(2)
            async with open_world(keys):
                await connected.wait()
    unresolved, refused = (
        event["reason"] for event in harness.read_events(run_directory, "waiting for the world")
    )
    assert "the host name head.invalid does not resolve" in unresolved
    assert refused == f"cannot connect to 127.0.0.1:{keys.port}: Connection refused"


async def test_unreachable_timeout_applies_without_a_deadline(hosts, autojump_clock):
    ticket = ServerKeys.generate().replace_address("127.0.0.1:5555", "head.invalid").create_ticket()
    with pytest.raises(WorldUnreachable, match=r"in 5 s: the host name head\.invalid does not"):
        await connect_to_world(ticket, deadline=inf, unreachable_timeout=5)


async def test_busy_world_is_waited_for_past_the_unreachable_timeout(hosts, monkeypatch):
    monkeypatch.setattr("broker.network.connecting._HANDSHAKE_SECONDS", 0.05)
    with closing(WorldSocket(ServerKeys.generate(), silence_seconds=60, paced=True)) as world:
        deadline = trio.current_time() + 0.5
        with pytest.raises(WorldUnreachable, match="has not finished the handshake"):
            await connect_to_world(world.keys.create_ticket(), deadline, unreachable_timeout=0.01)
        assert trio.current_time() >= deadline


async def test_port_forwarder_without_a_world_is_not_reported_as_a_refusal(hosts, nursery):
    async def close_connection(_):
        pass

    server = trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0)))
    listener = trio.SocketListener(server)
    await nursery.start(trio.serve_listeners, close_connection, [listener])
    ticket = ServerKeys.generate()._replace(port=listener.socket.getsockname()[1]).create_ticket()
    with pytest.raises(WorldUnreachable, match="accepts connections but is not a world server"):
        await connect_to_world(ticket, trio.current_time() + 0.2)


@pytest.fixture
def socket_directory(monkeypatch):
    with tempfile.TemporaryDirectory() as directory:  # `tmp_path` is too long for a socket
        monkeypatch.setattr(tempfile, "tempdir", directory)
        yield Path(directory, f"memefield-sockets-{os.getuid()}")


async def test_local_actor_uses_a_private_unix_socket(socket_directory, hosts):
    async with open_world(ServerKeys.generate()) as world:
        world.listen_locally()
        assert [path.is_socket() for path in socket_directory.iterdir()] == [True]
        assert socket_directory.stat().st_mode & 0o777 == 0o700
        hosts.clear()  # so that TCP fails
        with closing(await connect_to_world(world.keys.create_ticket(), deadline=0)) as actor:
            actor.send(b"hello")
            assert (await world.receive(monotonic() + 120))[1] == b"hello"
    assert not list(socket_directory.iterdir())


async def test_shared_socket_directory_is_not_used(socket_directory):
    socket_directory.mkdir()
    socket_directory.chmod(0o755)
    async with open_world(ServerKeys.generate()) as world:
        world.listen_locally()
        assert not list(socket_directory.iterdir())
        (await connect_to_world(world.keys.create_ticket(), deadline=0)).close()


async def test_tcp_requires_the_ticket_beside_a_unix_socket(socket_directory, monkeypatch):
    monkeypatch.setattr("broker.network.connecting._RETRY_SECONDS", 0.01)
    async with open_world(ServerKeys.generate()) as world:
        world.listen_locally()
        ticket = world.keys._replace(actor_key=ServerKeys.generate().actor_key).create_ticket()
        with pytest.raises(BadInput, match="refused this ticket"):
            await connect_to_world(ticket, deadline=inf)
        with zmq.Context() as context, context.socket(zmq.DEALER) as unencrypted_dealer:
            unencrypted_dealer.linger = 0
            unencrypted_dealer.connect(ticket.endpoint)
            unencrypted_dealer.send(b"hello")
            assert await world.receive(monotonic() + 0.2) is None
