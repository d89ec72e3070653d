"""Studies on a real Dask scheduler with two worker processes on 127.0.0.1."""

import os
import socket
import sys
import time
from functools import partial
from unittest.mock import Mock

import polars as pl
import psutil
import pytest

from broker.errors import BadInput, Interrupted, RunFailed
from memefield.launch import play_in_process
from memefield.studies.runner import run_study
from tests.deploy import harness

distributed = pytest.importorskip("distributed")

STUDY = """
seeds = "0-1"
settings = { episodes = 40, world = { navigators = 1, predators = 0 } }
[[conditions]]
label = "first"
[[conditions]]
label = "taught"
minds_from = "first"
[[conditions]]
label = "mine"
agents = true
"""
AGENT = """
import memefield
class First(memefield.Agent):
    def act(self, view):
        return view.legal[0]
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local_directory = tmp_path_factory.mktemp("cluster")
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=local_directory,
    ) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--no-nanny", "--nthreads=1", f"--local-directory={local_directory}"]
        environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
        workers = [
            psutil.Popen(command, cwd=local_directory, env=os.environ | environment)
            for _ in range(2)
        ]
        try:
            wait_until(lambda: len(scheduler.scheduler.workers) == 2)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                if worker.poll() is None:
                    worker.kill()
                    worker.wait()


def test_interrupted_study_stops_its_runs_on_the_workers(cluster, tmp_path):
    address, workers = cluster
    (tmp_path / "long.toml").write_text(STUDY.partition('[[conditions]]\nlabel = "taught"')[0])
    worker_children = []

    def interrupt_after_progress(progress, _):
        if progress > 0:
            worker_children.extend(
                child for worker in workers for child in worker.children(recursive=True)
            )
            raise KeyboardInterrupt

    long_settings = {"episodes": 10_000_000}
    with pytest.raises(Interrupted):
        run_study(
            tmp_path / "long.toml",
            long_settings,
            tmp_path / "out",
            address,
            on_progress=interrupt_after_progress,
        )
    assert worker_children
    wait_until(lambda: not any(map(is_alive, worker_children)))
    assert all(map(is_alive, workers))


def test_custom_world_is_sent_to_the_workers(cluster, tmp_path):
    (tmp_path / "mine.toml").write_text('seeds = "0-1"\n[[conditions]]\nbase = "external"')
    (tmp_path / "pond.py").write_text(
        "import gymnasium\ndef pond(): return gymnasium.make('FrozenLake-v1', desc=['SF', 'FG'])"
    )
    study = partial(
        run_study, tmp_path / "mine.toml", {"episodes": 9}, world=f"{tmp_path}/pond.py:pond"
    )
    remote_study, local_study = (
        study(tmp_path / "remote", cluster[0]),
        study(tmp_path / "local", play=play_in_process, jobs=1),
    )
    expected_fingerprints = set(harness.list_fingerprints(local_study))
    assert set(harness.list_fingerprints(remote_study)) == expected_fingerprints
    assert len(expected_fingerprints) == 2


def test_worker_loss_preserves_results_and_leaves_no_orphan(cluster, tmp_path):
    address, workers = cluster
    (tmp_path / "mine.toml").write_text(STUDY)
    (tmp_path / "mine.py").write_text(f"import beside\n{AGENT}")
    (tmp_path / "beside.py").touch()
    agents = [f"navigator={tmp_path / 'mine.py'}:First"]
    orphans, busy_pids = [], set()

    def kill_busy_worker(*_):
        busy_pids.update(worker.pid for worker in workers if is_alive(worker) and worker.children())
        if (
            not orphans
            and len(busy_pids) == 2
            and len(children := workers[0].children(recursive=True)) > 1
        ):
            orphans.extend(children)
            workers[0].kill()
            workers[0].wait()

    remote_study = run_study(
        tmp_path / "mine.toml",
        None,
        tmp_path / "remote",
        address,
        agents,
        on_progress=kill_busy_worker,
    )
    local_study = run_study(
        tmp_path / "mine.toml", None, tmp_path / "local", None, agents, jobs=1, play=play_in_process
    )

    assert orphans
    wait_until(lambda: not any(map(is_alive, orphans)))
    assert not workers[1].children()
    assert len(remote_study.list_finished_runs()) == 3
    for remote_run, local_run in zip(
        remote_study.list_finished_runs(), local_study.list_finished_runs(), strict=True
    ):
        for table in ("episodes", "costs"):
            assert pl.read_parquet(getattr(remote_run, table)).equals(
                pl.read_parquet(getattr(local_run, table))
            )
    expected_fingerprints = harness.list_fingerprints(local_study)
    assert harness.list_fingerprints(remote_study) == expected_fingerprints
    assert len(set(expected_fingerprints)) == 6


def test_study_reports_missing_workers_and_a_lost_scheduler(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("deploy.cluster._CONNECT_SECONDS", 1)
    (tmp_path / "mine.toml").write_text(STUDY.partition('[[conditions]]\nlabel = "taught"')[0])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=0, **options) as empty_cluster:
        address = empty_cluster.scheduler_address
        with pytest.raises(
            RunFailed, match=f"lost the connection to the Dask scheduler at {address}"
        ):
            run_study(
                tmp_path / "mine.toml",
                None,
                tmp_path / "out",
                address,
                on_progress=lambda *_: empty_cluster.close(),
            )
    assert capsys.readouterr().err.count("waiting for workers") == 1


@pytest.mark.parametrize(("start_count", "expected_submissions"), [(0, 10), (2, 2)])
def test_worker_death_counts_only_against_a_started_run(
    start_count, expected_submissions, run_directory, monkeypatch
):
    from deploy.cluster import Cluster  # requires Dask

    def submit(play, key):
        for _ in range(start_count):
            client.subscribe_topic.call_args.args[1]((0, (key.rpartition("-")[0], None)))
        return Mock(**{"result.side_effect": distributed.KilledWorker(key, Mock(), 3)})

    client = Mock(status="running", **{"submit.side_effect": submit})
    monkeypatch.setattr(distributed, "Client", lambda *_, **__: client)
    with pytest.raises(RunFailed, match="every worker that was assigned the run died"):
        Cluster("mock").play_run(run_directory, {}, print)
    assert client.submit.call_count == expected_submissions


def test_unreachable_scheduler_is_reported_and_creates_no_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("deploy.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        with pytest.raises(BadInput, match=f"{address}: no Dask scheduler answers"):
            run_study("price-of-advice", out=tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()
