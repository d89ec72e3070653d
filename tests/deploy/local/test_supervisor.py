"""The supervisor on a mock clock, with fake actor and world processes."""

import signal
from collections import defaultdict
from functools import partial

import pytest
import trio
from trio.testing import MemorySendStream

from deploy.local.supervisor import (
    LOGIN_RETRY_DELAYS,
    MAX_CONCURRENT_LOGINS,
    SeatLauncher,
    Supervisor,
)
from deploy.processes.child_process import ChildProcess
from world.protocol.launcher_events import ActorLost, ActorSeated, ServerClosing, ServerListening

SEAT = "navigator-0"


class FakeProcess(ChildProcess):
    """Exits when the test calls `exit`, or on any signal."""

    def __init__(self, launch_id=""):
        self.launch_id, self.stdin, self._exited = launch_id, MemorySendStream(), trio.Event()
        super().__init__(0, self.stdin, self._wait_for_status)

    async def _wait_for_status(self):
        await self._exited.wait()
        return self._exit_status

    def exit(self, status):
        if not self._exited.is_set():
            self._exit_status = status
            self._exited.set()

    def send_signal(self, signal_number):
        self.exit(-signal_number)


class FakeJob:
    def __init__(self, seats, host):
        self.world, self.finished = FakeProcess(), trio.Event()
        self.actors_by_seat = defaultdict(list)
        launchers = {seat: SeatLauncher(partial(self._start_actor, seat), host) for seat in seats}
        self.supervisor = Supervisor(launchers, max_restarts=1, silence_seconds=10)

    async def _start_actor(self, seat, launch_id):
        self.actors_by_seat[seat].append(FakeProcess(launch_id))
        return self.actors_by_seat[seat][-1]

    async def _read_world_events(self, notify):
        self._notify = notify

    async def run(self):
        await self.supervisor.run(self.world, self._read_world_events, {})
        self.finished.set()

    async def send_event(self, event):
        self._notify(event)
        await trio.sleep(0.01)

    async def seat_actor(self, seat=SEAT):
        await self.send_event(ActorSeated(seat, self.actors_by_seat[seat][-1].launch_id))
        return self.actors_by_seat[seat][-1]

    async def lose_actor(self, status, blameless=True, resume_options=()):
        actor = await self.seat_actor()
        if status is not None:
            actor.exit(status)
        await self.send_event(
            ActorLost(SEAT, actor.launch_id, "was lost", blameless, resume_options)
        )
        await trio.sleep(2)

    @property
    def failure(self):
        return self.supervisor.failure and self.supervisor.failure.reason


@pytest.fixture
def start_job(nursery):
    async def start_job(seats=(SEAT,), host=""):
        job = FakeJob(seats, host)
        nursery.start_soon(job.run)
        await trio.sleep(200)
        assert not job.actors_by_seat  # there is no ticket yet
        await job.send_event(ServerListening())
        return job

    return start_job


async def test_lost_actor_is_restarted_up_to_the_limit(start_job, autojump_clock, capsys):
    job = await start_job()
    await job.lose_actor(-signal.SIGKILL)
    assert (len(job.actors_by_seat[SEAT]), job.failure) == (2, None)
    assert f"restarting an actor: {SEAT} was killed by SIGKILL" in capsys.readouterr().err
    await job.lose_actor(None, resume_options=["--set", "more"])
    assert job.actors_by_seat[SEAT][1].returncode == -signal.SIGKILL  # it had stalled
    assert job.world.stdin.get_data_nowait() == f"{SEAT} was lost".encode()
    assert job.supervisor.failure.resume_options == ["--set", "more"]


async def test_an_actor_that_broke_the_protocol_is_not_restarted(start_job, autojump_clock):
    job = await start_job()
    await job.lose_actor(1, blameless=False)
    assert (len(job.actors_by_seat[SEAT]), job.failure) == (1, f"{SEAT} was lost")


async def test_late_loss_event_counts_as_one_restart(start_job, autojump_clock):
    job = await start_job()
    first = await job.seat_actor()
    first.exit(-signal.SIGKILL)
    await trio.sleep(14)
    assert len(job.actors_by_seat[SEAT]) == 1  # its seat is still occupied
    await trio.sleep(2)
    second = await job.seat_actor()
    await job.send_event(ActorLost(SEAT, first.launch_id, "was lost", True))
    await trio.sleep(200)
    assert (second.returncode, job.failure) == (None, None)


@pytest.mark.parametrize(
    ("status", "expected_reason"),
    [(0, "exited without playing its seat"), (255, "exited with 255"), (None, "did not join")],
)
async def test_an_actor_that_never_takes_its_seat_fails_the_run(
    start_job, autojump_clock, status, expected_reason
):
    job = await start_job()
    if status is None:
        await trio.sleep(119)
        assert not job.failure
    else:
        job.actors_by_seat[SEAT][0].exit(status)
    await trio.sleep(3)
    assert job.failure.startswith(f"{SEAT} {expected_reason}")


async def test_suspension_counts_toward_neither_restart_limit_nor_join_timeout(
    start_job, autojump_clock, capsys
):
    job = await start_job()
    for _ in range(3):
        autojump_clock.jump(3600)
        await trio.sleep(1)
        await job.lose_actor(1)
    assert (len(job.actors_by_seat[SEAT]), job.failure) == (4, None)
    assert capsys.readouterr().err.count("while the whole job was suspended") == 3
    await trio.sleep(20)
    for _ in range(2):
        await job.lose_actor(1)
    assert job.failure


async def test_failed_login_is_retried_with_backoff(start_job, autojump_clock):
    job = await start_job(host="node1")
    for delay in (*LOGIN_RETRY_DELAYS, 0):
        assert not job.failure
        job.actors_by_seat[SEAT][-1].exit(255)
        await trio.sleep(delay + 1.5)
    assert job.failure == f"{SEAT} on node1 exited with 255"
    assert len(job.actors_by_seat[SEAT]) == len(LOGIN_RETRY_DELAYS) + 1


async def test_concurrent_logins_are_limited(start_job, autojump_clock):
    job = await start_job([f"navigator-{index}" for index in range(20)], "node1")
    assert len(job.actors_by_seat) == MAX_CONCURRENT_LOGINS
    await job.seat_actor(next(iter(job.actors_by_seat)))
    assert len(job.actors_by_seat) == MAX_CONCURRENT_LOGINS + 1


async def test_dismissed_actors_are_not_restarted_and_exit_with_the_world(
    start_job, autojump_clock
):
    job = await start_job([SEAT, "predator-0"])
    exiting_actor, hanging_actor = await job.seat_actor(), await job.seat_actor("predator-0")
    await job.send_event(ServerClosing())
    exiting_actor.exit(1)
    await trio.sleep(50)
    job.world.exit(0)
    await job.finished.wait()
    assert (job.failure, len(job.actors_by_seat[SEAT]), hanging_actor.returncode) == (
        None,
        1,
        -signal.SIGKILL,
    )


async def test_world_is_killed_after_the_shutdown_timeout(start_job, autojump_clock):
    job = await start_job()
    actor = await job.seat_actor()
    job.supervisor.stop_requested.set()
    await trio.sleep(59)
    assert (job.world.returncode, actor.returncode) == (None, None)
    await job.finished.wait()
    assert job.world.returncode == actor.returncode == -signal.SIGKILL
