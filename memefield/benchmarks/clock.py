"""Times a clock round with six idle actors, against other ways to synchronize six processes."""

import math
import multiprocessing
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import zmq

from broker.errors import RunFailed
from broker.message import ACT, WORLD, Frame, Message, encode_frame
from deploy.processes.child_process import build_module_command
from memefield.benchmarks.fixtures import echo_peers
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.throughput import REPEAT_COUNT, measure_rate
from world.minefield.rows import OBSERVE
from world.storage.run_directory import RunDirectory

ACTOR_COUNT = 6
_MEMEFIELD_LABEL, _ZMQ_LABEL = "Memefield, one lane, no log", "bare pyzmq with CURVE (the floor)"
_SEAT = "navigator-0"
_OBSERVATION = Message("observe", WORLD, _SEAT, OBSERVE.itemsize, bytes(OBSERVE.itemsize))
_ACTION = Message("act", _SEAT, WORLD, ACT.itemsize, bytes(ACT.itemsize))
_REQUEST, _REPLY = (
    encode_frame(Frame(0, 1000, 0, "observe", [message])) for message in (_OBSERVATION, _ACTION)
)

RoundWorkload = Callable[[], int]


def build_tables(scale: float) -> Iterator[ResultTable]:
    table = ResultTable(
        f"The clock: a request and a reply with each of {ACTOR_COUNT} idle processes",
        ("system", "processes", "ms a round", "times the floor", "times Memefield"),
    )
    table.notes += [
        "Memefield's round includes the minefield's step, the ledger and every check.",
        "The floor sends frames of the same size. Gymnasium and Dask do not encrypt.",
        "`memefield run` forks its processes; by hand or on other hosts they are spawned.",
        "Ratios are between rows whose processes start alike.",
    ]
    peers = {
        "gymnasium": ("Gymnasium AsyncVectorEnv", _start_gymnasium),
        "distributed": ("Dask actors", _start_dask),
    }
    installed_peers = [peer for name, peer in peers.items() if table.check_peer(name)]
    round_count = max(int(5000 * scale), 100)
    for start_method, compared_peers in (("fork", []), ("spawn", installed_peers)):
        # Interleaved, so that a change in the machine's load affects both.
        samples = [
            (
                _measure_memefield(start_method, round_count),
                _measure_system(_start_zmq_baseline(start_method), scale),
            )
            for _ in range(math.ceil(REPEAT_COUNT * scale))
        ]
        memefield_rate, zmq_rate = map(median, zip(*samples, strict=True))
        rates = {_MEMEFIELD_LABEL: memefield_rate, _ZMQ_LABEL: zmq_rate}
        rates |= {
            name: _measure_system(start_system(), 2 * scale)
            for name, start_system in compared_peers
        }
        for name, rate in rates.items():
            table.add_row(
                name, f"{start_method}ed", 1000 / rate, zmq_rate / rate, memefield_rate / rate
            )
    yield table


def _measure_system(system: AbstractContextManager[RoundWorkload], seconds: float) -> float:
    """Start `system`, and return its median rounds per second over `seconds`.

    Only one system runs at a time, as Dask's idle workers would slow the others.
    """
    with system as run_round:
        run_round()
        return median(measure_rate(run_round, seconds / REPEAT_COUNT) for _ in range(REPEAT_COUNT))


def _measure_memefield(start_method: str, round_count: int) -> float:
    """Return the rounds per second of a real run: one long mission of CirclingActors."""
    world = {"navigators": ACTOR_COUNT, "size": 120, "mines": 0, "steps": round_count}
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        run_directory = RunDirectory(Path(temporary_directory))
        if start_method == "fork":
            arguments = [
                "memefield",
                "run",
                f"--agent=navigator={echo_peers.__file__}:CirclingActor",
            ]
        else:
            arguments = ["world.server"]
            stack.enter_context(
                _start_processes(start_method, echo_peers.play_navigator, run_directory.ticket)
            )
        arguments += [
            "classic-conv",
            f"--out={temporary_directory}",
            "--log=none",
            "--set=episodes=1",
        ]
        arguments += [f"--set=world.{key}={value}" for key, value in world.items()]
        process = subprocess.run(build_module_command(*arguments), capture_output=True, text=True)
        if process.returncode:
            raise RunFailed(
                f"the run exited with status {process.returncode}; expected 0:\n"
                f"{process.stderr[-2000:]}"
            )
        summary = run_directory.read_summary()
    if summary["agent_steps"] != ACTOR_COUNT * round_count:
        raise RunFailed(
            f"the run took {summary['agent_steps']} agent-steps; expected "
            f"{ACTOR_COUNT * round_count}. A tank left the field, so some rounds lacked an actor"
        )
    return round_count / summary["wall_seconds"]


@contextmanager
def _start_zmq_baseline(start_method: str) -> Iterator[RoundWorkload]:
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        server_key, socket.curve_secretkey = zmq.curve_keypair()
        socket.curve_server, socket.linger, socket.rcvtimeo = True, 0, 120_000
        endpoint = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        with _start_processes(start_method, echo_peers.run_echo_peer, endpoint, server_key, _REPLY):
            routing_ids = [socket.recv_multipart()[0] for _ in range(ACTOR_COUNT)]
            send, receive, send_more = socket.send, socket.recv, int(zmq.SNDMORE)

            def run_round() -> int:
                for routing_id in routing_ids:
                    send(routing_id, send_more)
                    send(_REQUEST)
                for _ in routing_ids:
                    receive()
                    receive()
                return 1

            yield run_round


@contextmanager
def _start_gymnasium() -> Iterator[RoundWorkload]:
    from gymnasium.vector import AsyncVectorEnv

    from memefield.benchmarks.fixtures.noop_env import IdleEnv

    envs = AsyncVectorEnv([IdleEnv] * ACTOR_COUNT, context="spawn")
    try:
        envs.reset()
        actions = envs.action_space.sample()

        def run_round() -> int:
            envs.step(actions)
            return 1

        yield run_round
    finally:
        envs.close(terminate=True)


@contextmanager
def _start_dask() -> Iterator[RoundWorkload]:
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=ACTOR_COUNT, **options) as cluster, Client(cluster) as client:
        actors = [
            client.submit(
                echo_peers.DaskEchoActor, _REPLY, actor=True, workers=worker, pure=False
            ).result()
            for worker in client.nthreads()
        ]

        def run_round() -> int:
            for reply in [actor.reply(_REQUEST) for actor in actors]:
                reply.result()
            return 1

        yield run_round


@contextmanager
def _start_processes(
    start_method: str, target: Callable[..., None], *arguments: Any
) -> Iterator[None]:
    context: Any = multiprocessing.get_context(start_method)
    children = [
        context.Process(target=target, args=arguments, daemon=True) for _ in range(ACTOR_COUNT)
    ]
    for child in children:
        child.start()
    try:
        yield
    finally:
        for child in children:
            child.kill()
            child.join()
