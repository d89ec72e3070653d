"""The server against slow and faulty actors, on a mock clock and without sockets."""

import json
from collections import defaultdict
from contextlib import suppress
from itertools import count
from math import inf

import msgpack
import polars as pl
import pytest
import trio

from agents.runtime.factory import create_built_in_actor
from agents.runtime.session import ActorSession
from broker.errors import Interrupted, Malformed, RunFailed
from broker.message import Frame, Message, decode_frame, encode_frame
from broker.process.event_logging import record_events_to
from broker.protocol.fragmentation import PIECE, FrameAssembler, split_frame
from broker.version import PROTOCOL, RELEASE
from memefield.replays.export.tables import read_table
from memefield.replays.verification.verifier import verify_log
from tests.deploy import harness
from world.protocol.launcher_events import ActorLost
from world.scenarios.loading import load_plan
from world.server.run_server import RunServer
from world.server.seat_registry import SeatRegistry

NAVIGATOR, PREDATOR = "navigator-0", "predator-0"
SHORT_SETTINGS = harness.SMALL_SETTINGS | {"episodes": 25, "clock.patience_seconds": 6}


class MockSocket:
    """A WorldSocket whose in-process actors reply at once, unless a reply is intercepted."""

    def __init__(self, run_directory, is_standalone=True):
        self.run_directory = run_directory
        self.peers_by_seat, self.launcher_events, self.disconnected_peers = {}, [], set()
        self.sent_frames = defaultdict(list)  # by peer: each frame, and when it was sent
        self._sessions, self._pieces, self._peer_ids = {}, defaultdict(FrameAssembler), count()
        self._reply_sender, self._reply_receiver = trio.open_memory_channel(inf)
        self._predicate = self._intercepted_sender = None
        self._finished = trio.Event()
        self.server = RunServer(run_directory, self, {}, self.launcher_events.append, is_standalone)

    async def authenticate_peers(self):
        await trio.sleep_forever()

    async def receive(self, deadline):
        with trio.move_on_at(deadline):
            return await self._reply_receiver.receive()

    def send(self, peer, data):
        if data and peer not in self.disconnected_peers:
            self.sent_frames[peer].append((frame := decode_frame(data), trio.current_time()))
            if frame.cue == PIECE:
                return self.send(peer, self._pieces[peer].add(frame))
            if frame.cue not in ("bye", "refused"):
                reply = self._sessions[peer].answer(frame)
                if (
                    self._predicate
                    and peer == self.peers_by_seat[NAVIGATOR]
                    and self._predicate(reply)
                ):
                    self._predicate = None
                    self._intercepted_sender.send_nowait(reply)
                else:
                    self._reply_sender.send_nowait((peer, encode_frame(reply)))
        return peer not in self.disconnected_peers

    async def serve(self):
        with record_events_to(self.run_directory.events, dict), suppress(Interrupted):
            try:
                await self.server.serve()
            except RunFailed as error:
                self.failure = str(error)
        self._finished.set()

    def connect(self, first_frame):
        self._sessions[peer := next(self._peer_ids)] = ActorSession(create_built_in_actor)
        self._reply_sender.send_nowait((peer, first_frame))
        return peer

    def fill_seats(self, **details):
        for seat in (NAVIGATOR, PREDATOR):
            if seat not in self.peers_by_seat:
                self.peers_by_seat[seat] = self.connect(encode_hello(seat, **details))

    def send_as_navigator(self, data):
        self._reply_sender.send_nowait((self.peers_by_seat[NAVIGATOR], data))

    async def intercept_reply(self, predicate):
        """Play until a reply of the navigator satisfies `predicate`, and return it undelivered."""
        self._predicate = predicate
        self._intercepted_sender, intercepted = trio.open_memory_channel(1)
        self.fill_seats()
        with trio.fail_after(1000):
            return await intercepted.receive()

    async def intercept_next_act(self):
        tick = self.server.run.clock.tick + 5
        return await self.intercept_reply(lambda reply: reply.tick > tick and has_act(reply))

    def list_losses(self):
        return [event for event in self.launcher_events if isinstance(event, ActorLost)]

    async def wait_for_loss(self):
        """Assert that the navigator's seat is freed within a second, and return the reason."""
        await trio.sleep(1)
        del self.peers_by_seat[NAVIGATOR]
        assert self.run_directory.read_status()["empty"] == [NAVIGATOR]
        return self.list_losses()[-1].reason

    async def disconnect_navigator(self):
        self.disconnected_peers.add(self.peers_by_seat[NAVIGATOR])
        assert "was lost" in await self.wait_for_loss()

    async def finish_run(self, reference_run=None):
        self.fill_seats()
        with trio.fail_after(1000):
            await self._finished.wait()
        if reference_run:
            harness.assert_same_results(self.run_directory, reference_run)


def encode_hello(seat, **details):
    body = {"seat": seat, "release": RELEASE, "custom": False} | details
    return encode_frame(Frame(0, -1, -1, "hello", (), body))


def has_act(reply):
    return any(message.kind == "act" for message in reply.messages)


def encode_with_changed_act(reply, **changes):
    return encode_frame(reply._replace(messages=[reply.messages[-1]._replace(**changes)]))


def encode_with_extra_message(reply, *fields):
    return encode_frame(reply._replace(messages=[Message(*fields), *reply.messages]))


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    return harness.play_reference_run(tmp_path_factory.mktemp("undisturbed"), SHORT_SETTINGS)


@pytest.fixture
def settings():
    return {}


@pytest.fixture
async def mock_socket(settings, reference_run, tmp_path, monkeypatch, nursery):
    for module in ("connections", "run_server"):
        monkeypatch.setattr(f"world.server.{module}.monotonic", trio.current_time)
    mock_socket = MockSocket(harness.create_run(tmp_path, SHORT_SETTINGS | settings))
    nursery.start_soon(mock_socket.serve)
    return mock_socket


DEEPLY_NESTED = b"\x91" * 1000 + b"\x00"


@pytest.mark.parametrize(
    ("first_frame", "reason"),
    [
        (b"\xc1", "not msgpack"),
        (encode_frame(Frame(0, 0, 0, "observe")), "did not begin with a hello"),
        (encode_hello("pilot-0"), "seats are navigator-0, predator-0"),
        (encode_hello(NAVIGATOR), "navigator-0, which is taken"),
        (encode_hello("predator"), "predator, which is taken"),
        (
            encode_hello(NAVIGATOR, release="9.9"),
            f"runs Memefield 9.9, and the world runs {RELEASE}",
        ),
        (
            encode_hello(NAVIGATOR, release="?").replace(b"\xa1?", DEEPLY_NESTED),
            "and the world runs",
        ),
        (msgpack.packb([99]), f"protocol 99, and its peer speaks protocol {PROTOCOL}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_invalid_hello_is_refused_with_its_reason(
    mock_socket, autojump_clock, first_frame, reason
):
    await mock_socket.intercept_next_act()
    peer = mock_socket.connect(first_frame)
    await trio.sleep(1)
    ((refusal, _),) = mock_socket.sent_frames[peer]
    assert refusal.cue == "refused"
    assert reason in refusal.body
    assert reason in harness.read_events(mock_socket.run_directory, "refused an actor")[0]["reason"]
    assert not mock_socket.list_losses()


FAULTS = {
    "not msgpack": lambda reply: b"\xc1garbage",
    "not [protocol,": lambda reply: msgpack.packb({"a": 1}),
    "not rows of 4 bytes": lambda reply: encode_with_changed_act(reply, payload=b"12345"),
    "other than act rows": lambda reply: encode_with_changed_act(reply, width=5, payload=bytes(5)),
    "illegal": lambda reply: encode_with_changed_act(
        reply, payload=reply.messages[-1].payload[:-1] + b"\xff"
    ),
    "unknown or unordered lanes": lambda reply: encode_with_changed_act(
        reply, payload=b"\xff\xff\0\0"
    ),
    "in the name of 'predator-0'": lambda reply: encode_with_changed_act(reply, sender=PREDATOR),
    "acted out of turn": lambda reply: encode_with_extra_message(reply, *reply.messages[-1]),
    "not another seat": lambda reply: encode_with_extra_message(
        reply, "note", NAVIGATOR, "nobody", 3, bytes(3)
    ),
    "kind 'observe'": lambda reply: encode_with_extra_message(
        reply, "observe", NAVIGATOR, PREDATOR, 3, bytes(3)
    ),
    "advice rows of 99 bytes": lambda reply: encode_with_extra_message(
        reply, "advice", NAVIGATOR, PREDATOR, 99, bytes(99)
    ),
    "a piece that is not": lambda reply: encode_frame(reply._replace(cue=PIECE, body=(1, b"more"))),
    "over the limit": lambda reply: encode_frame(reply._replace(cue=PIECE, body=(2**40, b"more"))),
}


async def test_invalid_reply_evicts_its_sender_and_changes_no_result(
    mock_socket, autojump_clock, reference_run
):
    for reason, corrupt in FAULTS.items():
        mock_socket.send_as_navigator(corrupt(await mock_socket.intercept_reply(has_act)))
        assert reason in await mock_socket.wait_for_loss()
    await mock_socket.finish_run(reference_run)
    assert not any(loss.blameless for loss in mock_socket.list_losses())
    assert len(harness.read_events(mock_socket.run_directory, "rolled back")) == len(FAULTS)


async def test_stale_replies_are_ignored(mock_socket, autojump_clock, reference_run):
    reply = await mock_socket.intercept_next_act()
    for stale in (reply._replace(tick=reply.tick - 1), reply._replace(epoch=reply.epoch - 1)):
        mock_socket.send_as_navigator(FAULTS["illegal"](stale))
    mock_socket.send_as_navigator(encode_frame(reply))
    await mock_socket.finish_run(reference_run)
    assert not mock_socket.list_losses()


async def test_actor_loss_during_snapshot_keeps_previous_checkpoint(
    mock_socket, autojump_clock, reference_run
):
    await mock_socket.intercept_next_act()
    await mock_socket.disconnect_navigator()  # as a checkpoint follows every rollback at once
    checkpoint_bytes = mock_socket.run_directory.checkpoint.read_bytes()
    await mock_socket.intercept_reply(lambda reply: reply.cue == "snapshot")
    await mock_socket.disconnect_navigator()
    assert mock_socket.run_directory.checkpoint.read_bytes() == checkpoint_bytes
    await mock_socket.finish_run(reference_run)


async def test_replacement_that_connects_before_loss_detection_gets_the_seat(
    mock_socket, autojump_clock, reference_run
):
    before = await mock_socket.intercept_next_act()
    mock_socket.disconnected_peers.add(mock_socket.peers_by_seat.pop(NAVIGATOR))
    after = await mock_socket.intercept_next_act()
    assert after.epoch == before.epoch + 1
    mock_socket.send_as_navigator(encode_frame(after))
    await mock_socket.finish_run(reference_run)


async def test_reply_timeout_evicts_actor_and_suggests_longer_timeout(mock_socket, autojump_clock):
    await mock_socket.intercept_next_act()
    await trio.sleep(5.5)
    assert not mock_socket.list_losses()
    assert await mock_socket.wait_for_loss() == "did not answer in 6 s (clock.patience_seconds)"
    assert mock_socket.list_losses()[0].resume_options == ["--set", "clock.patience_seconds=600"]


async def fail_welcome(mock_socket, **details):
    """Seat a navigator that reports an exception in place of its reply to the welcome."""
    mock_socket.peers_by_seat[NAVIGATOR] = mock_socket.connect(encode_hello(NAVIGATOR, **details))
    reply = await mock_socket.intercept_reply(lambda reply: reply.cue == "welcome")
    mock_socket.send_as_navigator(encode_frame(reply._replace(cue="failed", body="unsuitable")))
    await trio.sleep(1)
    del mock_socket.peers_by_seat[NAVIGATOR]


async def test_actor_that_fails_its_welcome_is_evicted_and_not_recorded(
    mock_socket, autojump_clock, reference_run
):
    await fail_welcome(mock_socket, custom=True, agent={"object": "Unsuitable", "digest": "0"})
    assert mock_socket.run_directory.read_status()["empty"] == [NAVIGATOR]
    await mock_socket.intercept_next_act()
    assert not harness.read_events(mock_socket.run_directory, "rolled back")
    await mock_socket.disconnect_navigator()
    await fail_welcome(mock_socket)  # a replacement, in the middle of the run
    await mock_socket.finish_run(reference_run)
    refusals = [
        event["reason"]
        for event in harness.read_events(mock_socket.run_directory, "refused an actor")
    ]
    assert refusals == [f"{NAVIGATOR} failed: unsuitable"] * 2
    assert mock_socket.run_directory.scenario.read_text() == reference_run.scenario.read_text()
    assert mock_socket.run_directory.read_summary()["code"] == []


async def test_failed_welcome_fails_a_launched_run(tmp_path, nursery, autojump_clock, mock_socket):
    launched = MockSocket(
        harness.create_run(tmp_path / "launched", SHORT_SETTINGS), is_standalone=False
    )
    nursery.start_soon(launched.serve)
    await fail_welcome(launched)
    assert launched.failure.startswith(f"at tick 0: {NAVIGATOR} failed: unsuitable")


async def test_exception_during_play_fails_a_standalone_run(mock_socket, autojump_clock):
    reply = await mock_socket.intercept_next_act()
    mock_socket.send_as_navigator(
        encode_frame(reply._replace(cue="failed", messages=(), body="KeyError"))
    )
    await trio.sleep(1)
    assert f"{NAVIGATOR} failed: KeyError" in mock_socket.failure


@pytest.mark.parametrize("seat", ["predator-0", "predator-1"])
def test_unnamed_custom_predator_is_refused_if_the_true_model_would_not_hold(seat):
    registry = SeatRegistry(load_plan("etl-p", {"prediction.candidates": ["true"]}))
    with pytest.raises(Malformed, match=f"cannot take {seat}: predator-1 is played by another"):
        registry.assign_seat("custom", decode_frame(encode_hello(seat, custom=True)))
    assert registry.assign_seat("built in", decode_frame(encode_hello(seat))) == seat
    assert (
        registry.assign_seat("navigator", decode_frame(encode_hello(NAVIGATOR, custom=True)))
        == NAVIGATOR
    )


async def test_welcome_has_no_timeout(mock_socket, autojump_clock, reference_run):
    reply = await mock_socket.intercept_reply(lambda reply: reply.cue == "welcome")
    await trio.sleep(8)
    mock_socket.send_as_navigator(encode_frame(reply))
    await mock_socket.finish_run(reference_run)
    assert not mock_socket.list_losses()


async def test_server_suspension_does_not_count_toward_reply_timeout(mock_socket, autojump_clock):
    await mock_socket.intercept_next_act()
    await trio.sleep(3)
    autojump_clock.jump(3600)
    await trio.sleep(2.5)
    assert not mock_socket.list_losses()
    assert "did not answer" in await mock_socket.wait_for_loss()


async def test_each_piece_of_a_snapshot_resets_the_reply_timeout(
    mock_socket, autojump_clock, reference_run, monkeypatch
):
    reply = await mock_socket.intercept_reply(lambda reply: reply.cue == "snapshot")
    for module in ("broker.protocol.fragmentation", "world.server.connections"):
        monkeypatch.setattr(f"{module}.PIECE_BYTES", len(encode_frame(reply)) // 3)
    for piece in split_frame(encode_frame(reply)):
        await trio.sleep(3)
        mock_socket.send_as_navigator(piece)
    await mock_socket.intercept_next_act()
    assert not mock_socket.list_losses()

    await mock_socket.disconnect_navigator()
    mock_socket.fill_seats(pieces=True)
    await mock_socket.finish_run(reference_run)
    cues = {
        seat: {frame.cue for frame, _ in mock_socket.sent_frames[peer]}
        for seat, peer in mock_socket.peers_by_seat.items()
    }
    assert PIECE in cues[NAVIGATOR] - cues[PREDATOR]  # only if its hello accepts pieces


async def test_actor_events_are_logged_under_the_sending_seat(
    mock_socket, autojump_clock, reference_run, capsys
):
    reply = await mock_socket.intercept_next_act()
    event_fields = {"level": "warning", "event": "low\x1b[2J", "seat": PREDATOR, "fuel": 3}
    for body in (json.dumps(event_fields), "[", 7, json.dumps({"level": [], "event": {}})):
        mock_socket.send_as_navigator(encode_frame(Frame(0, reply.tick, -1, "event", (), body)))
    mock_socket.send_as_navigator(encode_frame(reply))
    await mock_socket.finish_run(reference_run)
    (event,) = harness.read_events(mock_socket.run_directory, event_fields["event"])
    assert (event["seat"], event["tick"], event["fuel"]) == (NAVIGATOR, reply.tick, 3)
    assert capsys.readouterr().err == f"warning: low [2J fuel=3 ({NAVIGATOR}, tick {reply.tick})\n"


async def test_stop_waits_three_seconds_for_a_checkpoint(mock_socket, autojump_clock):
    await mock_socket.intercept_next_act()
    mock_socket.server.stop("the launcher's reason")
    stop_time = trio.current_time()
    await mock_socket.finish_run()
    assert 3 <= trio.current_time() - stop_time < 3.5
    assert "the launcher's reason; to carry on" in mock_socket.failure
    assert harness.read_events(mock_socket.run_directory, "ended")[0]["level"] == "error"


@pytest.mark.parametrize("settings", [{"clock.deadline_ms": 50, "clock.checkpoint_seconds": 1e5}])
async def test_paced_clock_skips_a_late_actor_and_detects_a_lost_one(mock_socket, autojump_clock):
    await mock_socket.intercept_next_act()
    await mock_socket.disconnect_navigator()
    late_reply = await mock_socket.intercept_next_act()
    await trio.sleep(0.5)
    assert mock_socket.server.run.clock.tick > late_reply.tick + 2
    mock_socket.send_as_navigator(encode_frame(late_reply))
    await mock_socket.finish_run()
    assert pl.read_parquet(mock_socket.run_directory.costs)["late"].sum() > 0
    assert verify_log(mock_socket.run_directory.path).agrees
    steps = read_table(mock_socket.run_directory.path, "steps").filter(seat=NAVIGATOR)
    lanes = mock_socket.run_directory.read_summary()["lanes"]
    assert steps["action"].null_count() > 0
    for index, lane in enumerate(lanes):
        actions, counts = steps.filter(lane=index)["action"], lane["seats"][NAVIGATOR]
        assert (counts["moves"], counts["missed_moves"]) == (len(actions), actions.null_count())
        assert lane["missed_moves"] == counts["missed_moves"]


@pytest.mark.parametrize("settings", [{"evaluation.every": 2, "evaluation.episodes": 3}])
async def test_every_act_is_timed_once_from_its_request(mock_socket, autojump_clock):
    await mock_socket.intercept_next_act()
    await mock_socket.disconnect_navigator()
    for _ in range(10):
        reply = await mock_socket.intercept_reply(
            lambda reply: reply.cue == "evaluate" and has_act(reply)
        )
        await trio.sleep(1)
        mock_socket.send_as_navigator(encode_frame(reply))
    await mock_socket.finish_run()
    summary = mock_socket.run_directory.read_summary()
    actor = summary["actors"][0]
    (route,) = (r for r in summary["routes"] if (r["kind"], r["sender"]) == ("act", NAVIGATOR))
    assert actor["observe_act"]["count"] + actor["evaluate_act"]["count"] == route["count"]
    assert actor["observe_act"]["p99_ms"] == 0
    assert actor["evaluate_act"]["p50_ms"] == 0
    assert actor["evaluate_act"]["p99_ms"] == pytest.approx(1000, rel=0.03)

    # Each interval counts the acts of its own ticks, although the run went back to a checkpoint.
    path = mock_socket.run_directory.path
    acts = read_table(path, "messages").filter(event="sent", kind="act", sender=NAVIGATOR)
    ticks = acts.unique("message")["tick"]
    latency = read_table(path, "latency").filter(
        pl.col("round_trip") != "ask_advice", seat=NAVIGATOR
    )
    counts = latency.group_by("first_tick", "last_tick").agg(pl.sum("count")).rows()
    assert len(counts) > 1
    assert sum(count for *_, count in counts) == route["count"]
    assert all(count == ticks.is_between(first, last).sum() for first, last, count in counts)


def get_tick_start_times(mock_socket):
    frames = mock_socket.sent_frames[mock_socket.peers_by_seat[PREDATOR]]
    return {frame.tick: time for frame, time in frames if frame.cue == "observe"}


@pytest.mark.parametrize("settings", [{"clock.tick_ms": 100, "clock.checkpoint_seconds": 1e5}])
async def test_real_time_clock_stays_on_schedule_with_a_late_actor(mock_socket, autojump_clock):
    late_reply = await mock_socket.intercept_next_act()
    await trio.sleep(0.98)
    mock_socket.send_as_navigator(encode_frame(late_reply))
    await mock_socket.finish_run()
    start_times = get_tick_start_times(mock_socket)
    assert all(
        -1e-6 < time - start_times[0] - tick / 10 < 0.026 for tick, time in start_times.items()
    )
    observed_ticks = {
        frame.tick for frame, _ in mock_socket.sent_frames[mock_socket.peers_by_seat[NAVIGATOR]]
    }
    assert observed_ticks.isdisjoint(range(late_reply.tick + 1, late_reply.tick + 10))
    assert late_reply.tick + 10 in observed_ticks
    assert verify_log(mock_socket.run_directory.path).agrees


@pytest.mark.parametrize("settings", [{"clock.tick_ms": 100, "clock.checkpoint_seconds": 1e5}])
async def test_messages_of_a_late_reply_are_delivered_in_the_next_tick(mock_socket, autojump_clock):
    late_reply = await mock_socket.intercept_next_act()
    await trio.sleep(0.98)
    hint = Message("hint", NAVIGATOR, PREDATOR, 4, bytes([0, 0, 0, 7]))
    mock_socket.send_as_navigator(
        encode_frame(late_reply._replace(messages=[hint, *late_reply.messages]))
    )
    await mock_socket.finish_run()
    sent_frames = mock_socket.sent_frames[mock_socket.peers_by_seat[PREDATOR]]
    assert [frame.tick for frame, _ in sent_frames if hint in frame.messages] == [
        late_reply.tick + 10
    ]


@pytest.mark.parametrize("settings", [{"clock.tick_ms": 100, "clock.deadline_ms": 0}])
async def test_lock_step_real_time_changes_no_result_and_never_shortens_a_tick(
    mock_socket, autojump_clock, reference_run
):
    late_reply = await mock_socket.intercept_next_act()
    await trio.sleep(5)
    mock_socket.send_as_navigator(encode_frame(late_reply))
    await mock_socket.finish_run(reference_run)
    start_times = get_tick_start_times(mock_socket)
    assert start_times[late_reply.tick + 4] - start_times[late_reply.tick + 1] == pytest.approx(0.3)
