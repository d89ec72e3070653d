"""Log verification: intact logs pass, and an edit is reported at its tick, lane and actor."""

import random
import signal
from contextlib import suppress

import numpy as np
import pytest

from agents.actor import Actor
from agents.runtime.factory import create_built_in_actor
from agents.runtime.session import ActorSession
from broker.errors import Interrupted, RunFailed
from broker.message import ACT
from broker.message_log.reader import LogReader
from broker.message_log.writer import END, RUN, TICK, LogWriter
from deploy.local.in_process import exchange_frames, run_in_process
from deploy.local.launcher import run_processes
from memefield.replays.log.messages import read_messages
from memefield.replays.log.recording import Recording
from memefield.replays.selection.episode_index import LaneLog
from memefield.replays.verification.verifier import verify_log
from world.minefield.rows import PREDATOR
from world.runs.run import Run
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

SHORT_RUN = {"episodes": 15, "predator.drill_episodes": 50}


def rewrite_log(run_directory, path, edit, end_overrides=None):
    """Copy a run's log to `path` with valid checksums, applying `edit(tick, journal)`.

    A tick is dropped if `edit` returns None. `end_overrides` replaces fields of the end record.
    """
    log = LogReader(run_directory.log)
    writer = LogWriter(path, np.zeros(len(log.end["fingerprints"])), None)
    writer.append(RUN, -1, log.header)
    for tick in log.iter_ticks():
        if (journal := edit(tick.number, tick.decode_journal())) is not None:
            writer.append(TICK, tick.number, (tick.number, journal))
    writer.append(END, log.end["ticks"], log.end | (end_overrides or {}))
    writer.finish()
    return path


def make_byte_edit(target, change):
    """Return an edit that applies `change` to the last payload byte of the message `target`."""

    def edit(tick, journal):
        for entry in journal if tick == target.tick else ():
            for index, message in enumerate(entry.items):
                if (entry.event, *message[:3]) == target[2:6]:
                    payload = message.payload[:-1] + bytes([change(message.payload[-1])])
                    entry.items[index] = message._replace(payload=payload)
        return journal

    return edit


def find_first_message(run_directory, kind, sender, after_tick=20):
    messages = read_messages(run_directory.path, kinds=[kind])
    return next(
        message
        for message in messages
        if message.tick > after_tick and message.sender.startswith(sender)
    )


@pytest.mark.parametrize("run", ["minefield", "lossy", "attack", "custom"], indirect=True)
def test_log_verifies_without_its_run_directory(run, tmp_path):
    log_copy = tmp_path / "alone.mcap"
    log_copy.write_bytes(run.log.read_bytes())
    verdict = verify_log(log_copy)
    assert (verdict.difference, verdict.status) == (None, "complete")
    assert verdict.ticks == run.read_summary()["ticks"]
    assert verdict.trusted == [
        actor["name"] for actor in run.read_summary()["actors"] if actor["custom"]
    ]


@pytest.mark.parametrize(
    ("run", "kind", "sender"),
    [
        ("minefield", "act", "navigator-1"),
        ("minefield", "act", "predator-2"),
        ("minefield", "advice", "navigator"),
        ("minefield", "observe", "world"),
        ("minefield", "placement", "world"),
        ("attack", "act", "learner-0"),
        ("attack", "act", "attacker-1"),
        ("attack", "advice", "mentor-0"),
    ],
    indirect=["run"],
)
def test_an_edit_fails_at_its_tick_lane_and_actor(run, kind, sender, tmp_path):
    target = find_first_message(run, kind, sender)
    edited = rewrite_log(
        run, tmp_path / "e.mcap", make_byte_edit(target, lambda byte: (byte + 1) % 5)
    )
    difference = verify_log(edited).difference
    assert difference[:3] == (target.tick, target.rows["lane"][-1], target.sender)
    assert kind in difference.what


def test_illegal_action_is_attributed_to_the_custom_seat(custom, tmp_path):
    target = find_first_message(custom, "act", "navigator-0", after_tick=3)
    edited = rewrite_log(custom, tmp_path / "e.mcap", make_byte_edit(target, lambda _: 9))
    expected = target.tick, target.rows["lane"][-1], "navigator-0"
    assert verify_log(edited).difference[:3] == expected


@pytest.mark.parametrize(
    ("format", "kind", "sender", "has_hint"),
    [(2, "act", "learner-0", True), (2, "observe", "world", False), (3, "act", "learner-0", False)],
)
def test_agent_difference_in_an_earlier_release_s_log_suggests_world_only(
    attack, tmp_path, monkeypatch, format, kind, sender, has_hint
):
    monkeypatch.setattr("broker.message_log.writer.FORMAT", format)
    edit = make_byte_edit(
        find_first_message(attack, kind, sender, after_tick=0), lambda byte: (byte + 1) % 5
    )
    verdict = verify_log(rewrite_log(attack, tmp_path / "e.mcap", edit))
    assert verdict.difference.actor == sender
    assert ("--world-only" in str(verdict)) == has_hint


def test_world_only_detects_an_edited_action_by_the_next_tick(attack, tmp_path):
    target = find_first_message(attack, "act", "learner-0", after_tick=22)
    edited = rewrite_log(
        attack, tmp_path / "e.mcap", make_byte_edit(target, lambda byte: (byte + 1) % 5)
    )
    difference = verify_log(edited, world_only=True).difference
    assert difference.tick - target.tick in (0, 1)
    assert difference[1:3] == (target.rows["lane"][-1], "world")


def test_deleted_message_is_attributed_to_its_sender(minefield, tmp_path):
    target = find_first_message(minefield, "advice", "navigator")

    def edit(tick, journal):
        return [
            entry
            for entry in journal
            if (tick, entry.round, entry.items[0].sender) != (*target[:2], target.sender)
        ]

    difference = verify_log(rewrite_log(minefield, tmp_path / "e.mcap", edit)).difference
    assert (difference.tick, difference.actor) == (target.tick, target.sender)


@pytest.mark.parametrize("missing_ticks", [range(30, 31), range(30, 10**6)])
def test_missing_ticks_fail(minefield, tmp_path, missing_ticks):
    edited = rewrite_log(
        minefield,
        tmp_path / "e.mcap",
        lambda tick, journal: None if tick in missing_ticks else journal,
    )
    assert verify_log(edited).difference.tick == 30


def test_a_wrong_fingerprint_fails(minefield, tmp_path):
    fingerprints = LogReader(minefield.log).end["fingerprints"]
    end = {"fingerprints": [fingerprints[0], 1, fingerprints[2]]}
    assert (
        verify_log(
            rewrite_log(minefield, tmp_path / "e.mcap", lambda _, journal: journal, end)
        ).difference.lane
        == 1
    )


def test_verify_command_reports_intact_truncated_and_edited_logs(minefield, tmp_path, command):
    status, out, _ = command("replay", minefield.path, "--verify")
    assert (status, out.split(":")[0]) == (0, "All agree")

    truncated_log = tmp_path / "cut.mcap"
    truncated_log.write_bytes(minefield.log.read_bytes()[: minefield.log.stat().st_size // 2])
    status, out, _ = command("replay", truncated_log, "--verify")
    assert status == 0
    assert f"{LogReader(truncated_log).chunks[-1].last_tick + 1} ticks" in out
    assert "incomplete" in out

    target = find_first_message(minefield, "act", "predator-0")
    edited = rewrite_log(
        minefield, tmp_path / "e.mcap", make_byte_edit(target, lambda byte: byte ^ 1)
    )
    status, out, _ = command("replay", edited, "--verify")
    assert status == 1
    assert f"tick {target.tick}, lane {target.rows['lane'][-1]}, predator-0" in out


def make_wrapped_factory(transform):
    """Return a factory of built-in actors whose replies pass through `transform(tick, replies)`."""

    def make_actor(config):
        actor: Actor = create_built_in_actor(config)
        handle = actor.handle
        actor.handle = lambda cue, tick, messages: transform(tick, handle(cue, tick, messages))
        return actor

    return make_actor


def test_a_run_that_failed_within_a_tick_verifies_up_to_it(tmp_path):
    def send_illegal_action(tick, replies):
        illegal = np.array([(0, 0, 9)], ACT).tobytes()
        return [reply._replace(payload=illegal) for reply in replies] if tick >= 12 else replies

    run_directory = RunDirectory.create(load_plan("conv", SHORT_RUN), tmp_path, "all")
    with pytest.raises(RunFailed, match="illegal"):
        run_in_process(run_directory, {"predator-1": make_wrapped_factory(send_illegal_action)})
    verdict = verify_log(tmp_path)
    assert (verdict.agrees, verdict.status) == (True, "failed")
    assert verdict.ticks == run_directory.read_summary()["ticks"] >= 12


def test_a_resumed_run_verifies(tmp_path):
    signals = [signal.SIGTERM]

    def interrupt_once(tick, replies):
        if tick >= 20 and signals:
            signal.raise_signal(signals.pop())
        return replies

    run_directory = RunDirectory.create(load_plan("etl-p", SHORT_RUN), tmp_path, "all")
    agents = {"predator-1": make_wrapped_factory(interrupt_once)}
    with pytest.raises(Interrupted):
        run_in_process(run_directory, agents)
    assert verify_log(tmp_path)[:2] == (None, "interrupted")
    run_in_process(run_directory, agents)
    assert verify_log(tmp_path)[:2] == (None, "complete")


def test_a_paced_run_with_late_actors_verifies(tmp_path, command):
    # No process answers in a microsecond, so seats are late however fast the machine is.
    settings = SHORT_RUN | {"world": {"navigators": 2, "predators": 1}, "clock.deadline_ms": 0.001}
    run_directory = RunDirectory.create(
        load_plan("etl-p", settings | {"episodes": 150}), tmp_path, "all"
    )
    run_processes(run_directory)
    events = {
        entry.event
        for tick in LogReader(run_directory.log).iter_ticks()
        for entry in tick.decode_journal()
    }
    assert {"missed", "skipped"} <= events
    verdict = verify_log(tmp_path)
    assert (verdict.difference, verdict.status, verdict.trusted) == (None, "complete", [])
    assert "is late, and by default goes" in command("replay", tmp_path, "--episode", 0)[1]


def test_paced_run_verifies_with_random_missed_deadlines(tmp_path):
    plan = load_plan("etl-p", SHORT_RUN | {"seeds": "0-1", "clock.deadline_ms": 5.0})
    run, rng = Run(RunDirectory.create(plan, tmp_path, "all")), random.Random(0)
    run.actors = {seat: {"custom": False} for seat in plan.seats}
    sessions, rounds = (
        {seat: ActorSession(create_built_in_actor) for seat in plan.seats},
        run.generate_rounds(),
    )
    with suppress(StopIteration):
        round_ = next(rounds)
        while True:
            paced_seats = round_.messages_by_seat if min(round_.tick, round_.number) >= 0 else ()
            late = {
                seat: rng.choice(["missed", "skipped"])
                for seat in paced_seats
                if rng.random() < 0.15
            }
            messages_by_seat = {
                seat: messages
                for seat, messages in round_.messages_by_seat.items()
                if late.get(seat) != "skipped"
            }
            round_ = rounds.send(
                exchange_frames(sessions, round_._replace(messages_by_seat=messages_by_seat)) | late
            )
    run.finalize(None)
    assert verify_log(tmp_path)[:2] == (None, "complete")
    # The trace computes a late predator's default move; `nearby` has the true pose.
    log = LaneLog(Recording(tmp_path), 0)
    for episode in range(15):
        for tick_messages, picture, _ in log.find_episode_trace(episode).steps:
            for pose in (
                row for message in tick_messages.get_sent("nearby") for row in message.values()
            ):
                if pose["role"] == PREDATOR and not pose["final"]:
                    assert picture["predators"][pose["index"]][:2] == (pose["x"], pose["y"])
