"""Real sockets on loopback, with both ends in one trio loop."""

import socket
from contextlib import closing, suppress
from time import monotonic

import pytest
import trio
import zmq

from broker.message import decode_frame
from broker.network.server_keys import ServerKeys
from broker.network.sockets import ActorSocket, WorldSocket
from broker.protocol.fragmentation import FrameAssembler

MAX_BYTES = 2**20


@pytest.fixture
async def world(monkeypatch):
    monkeypatch.setattr("broker.network.sockets.MAX_FRAME_BYTES", MAX_BYTES)
    with closing(WorldSocket(ServerKeys.generate(), silence_seconds=60, paced=True)) as world:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(world.authenticate_peers)
            yield world
            nursery.cancel_scope.cancel()


@pytest.fixture
def dealer():
    context = zmq.Context()
    dealer = context.socket(zmq.DEALER)
    dealer.reconnect_ivl, dealer.linger = -1, 0
    monitor = dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    yield dealer
    dealer.disable_monitor()
    monitor.close(linger=0)
    context.destroy(linger=0)


def connect_dealer(dealer, ticket, curve=True):
    if curve:
        keys = [key.encode() for key in ticket[1:]]
        dealer.curve_serverkey, dealer.curve_publickey, dealer.curve_secretkey = keys
    dealer.connect(ticket.endpoint)


async def wait_until(condition):
    with trio.fail_after(120):
        while not condition():
            await trio.sleep(0.005)


async def receive_from_actor(world):
    return await world.receive(monotonic() + 120)


async def receive_from_world(actor):
    with trio.fail_after(120):
        while (data := await actor.receive()) is None:
            pass
    return data


@pytest.mark.parametrize("missing", ["encryption", "the actors' keys", "the world's key"])
async def test_peer_without_all_credentials_is_disconnected(world, dealer, missing):
    public_key, secret_key = (key.decode() for key in zmq.curve_keypair())
    foreign_keys = {"public_key": public_key, "secret_key": secret_key}
    ticket = world.keys.create_ticket()._replace(
        **{"server_key": public_key} if "world" in missing else foreign_keys
    )
    connect_dealer(dealer, ticket, curve=missing != "encryption")
    with suppress(zmq.Again):  # if the world has already disconnected
        dealer.send(b"hello", zmq.NOBLOCK)
    await wait_until(lambda: dealer.get_monitor_socket().poll(0))
    assert not dealer.poll(0)
    assert await world.receive(0) is None


async def test_peer_that_does_not_speak_zeromq_is_disconnected(world):
    received = b""
    async with await trio.open_tcp_stream("127.0.0.1", world.keys.port) as stream:
        await stream.send_all(b"GET / HTTP/1.1\r\n\r\n")
        with suppress(trio.BrokenResourceError), trio.fail_after(120):
            async for part in stream:
                received += part
    assert len(received) <= 64  # at most ZeroMQ's greeting


async def test_a_multipart_message_reads_as_an_empty_frame(world, dealer):
    connect_dealer(dealer, world.keys.create_ticket())
    dealer.send_multipart([b"one", b"more"])
    dealer.send(b"next")
    assert [(await receive_from_actor(world))[1] for _ in range(2)] == [b"", b"next"]


async def test_oversized_message_closes_the_connection(world, dealer):
    connect_dealer(dealer, world.keys.create_ticket())
    dealer.send(b"hello")
    peer, _ = await receive_from_actor(world)
    assert world.send(peer, b"")
    dealer.send(bytes(MAX_BYTES + 1))
    with trio.fail_after(120):
        while world.send(peer, b""):
            assert await world.receive(monotonic() + 0.01) is None


async def test_an_actor_sends_a_frame_past_the_limit_in_pieces(world):
    state, assembler, assembled = bytes(range(251)) * (MAX_BYTES // 100), FrameAssembler(), None
    with closing(ActorSocket(world.keys.create_ticket())) as actor:
        actor.send(state)
        while not assembled:
            assembled = assembler.add(decode_frame((await receive_from_actor(world))[1]))
    assert assembled == state


async def test_actor_receives_the_last_frame_before_the_connection_error():
    world = WorldSocket(ServerKeys.generate(), silence_seconds=60, paced=True)
    with closing(ActorSocket(world.keys.create_ticket())) as actor:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(world.authenticate_peers)
            actor.send(b"hello")
            peer, _ = await receive_from_actor(world)
            nursery.cancel_scope.cancel()
        world.send(peer, b"bye")
        world.close()
        assert await receive_from_world(actor) == b"bye"
        with pytest.raises(ConnectionError, match="the world server is gone"):
            await receive_from_world(actor)


def test_unread_monitor_events_do_not_block_the_io_thread(monkeypatch):
    monkeypatch.setattr("broker.network.sockets._RECONNECT_MS", 1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        actor = ActorSocket(
            ServerKeys.generate()._replace(port=listener.getsockname()[1]).create_ticket()
        )
        for _ in range(2100):  # the default queue holds 2,000 events
            listener.accept()[0].close()
        actor.close()
