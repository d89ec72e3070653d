"""Runs on a Dask cluster: one task for a whole run, with no shared file system.

The run directory is sent to the worker as bytes, played there by child processes, and sent back.
The children exit with their parent, so a worker that dies leaves no orphans, and Dask reschedules
the task on another worker.
"""

import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic, sleep
from typing import Any, Self

from broker.errors import BadInput, IncompleteRun, RunFailed
from broker.filesystem.storage import replace_atomically
from broker.process.event_logging import log
from broker.version import RELEASE
from deploy.local.launcher import run_processes
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Binding, bind_code
from world.user_code.bundles import pack_code, unpack_code

try:
    import distributed
    from distributed.comm import CommClosedError
except ModuleNotFoundError:
    raise BadInput("--scheduler needs Dask: pip install 'dask[distributed]'") from None

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.1
_PROGRESS_SECONDS = 1.0
_MAX_WORKER_DEATHS = 4  # during one run, after which the run is assumed to be the cause
_MAX_SUBMISSIONS = 10


class Cluster:
    """A connection to the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        if not address:  # Dask would start a local cluster
            raise BadInput("--scheduler needs an address, as in tcp://HOST:8786")
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise BadInput(f"--scheduler {address}: no Dask scheduler answers ({error})") from None
        self._topic = f"memefield-{uuid.uuid4().hex}"
        self._progress: dict[str, float] = {}
        self._start_counts = Counter[str]()
        self._address = address
        self._next_worker_check, self._has_workers = 0.0, True
        self._client.subscribe_topic(self._topic, lambda event: self._record_progress(*event[1]))

    def _record_progress(self, run_id: str, progress: float | None) -> None:
        """Record a worker's event. `progress` is None when the worker starts the run."""
        self._start_counts[run_id] += progress is None
        self._progress[run_id] = progress or 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def count_worker_slots(self) -> int:
        """Return how many runs the connected workers can play concurrently, at least 1."""
        with self._wrap_connection_errors():
            thread_count = sum(self._client.nthreads().values())
        if self._has_workers and not thread_count:
            remedy = f"start one with: dask worker {self._address}"
            log.warning("waiting for workers", reason=f"the cluster has none; {remedy}")
        self._next_worker_check = monotonic() + _PROGRESS_SECONDS
        self._has_workers = bool(thread_count)
        return max(thread_count, 1)

    @contextmanager
    def _wrap_connection_errors(self) -> Iterator[None]:
        """Convert the various errors that Dask raises after losing its scheduler to RunFailed."""
        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CommClosedError):
                raise
            raise RunFailed(
                f"lost the connection to the Dask scheduler at {self._address}"
            ) from None

    def play_run(
        self,
        run_directory: RunDirectory,
        code: Mapping[str, Binding],
        on_status: Callable[[dict[str, Any]], None],
    ) -> None:
        """Like `run_processes`, but on a worker. An interruption discards the worker's progress."""
        run_id = f"memefield-{uuid.uuid4().hex}"
        with run_directory.lock_exclusively():
            files, bundles = _read_files(run_directory.path), pack_code(code)
            play_on_worker = partial(_play_on_worker, RELEASE, files, bundles, self._topic, run_id)
            try:
                with self._wrap_connection_errors():
                    result_files = self._submit_and_wait(run_id, play_on_worker, on_status)
            except (distributed.CancelledError, ImportError) as error:
                raise RunFailed(f"the cluster could not play the run: {error}") from None
            _write_files(result_files, run_directory.path)
            run_directory.remove_resume_files()

    def _submit_and_wait(
        self,
        run_id: str,
        play_on_worker: Callable[[str], dict[str, bytes]],
        on_status: Callable[[dict[str, Any]], None],
    ) -> dict[str, bytes]:
        """Submit the run, and return the contents of its result files by name.

        Dask counts a worker's death against every task that was queued on it. So resubmit after
        KilledWorker, and count only the attempts that started.
        """
        for attempt in range(_MAX_SUBMISSIONS):
            key = f"{run_id}-{attempt}"
            # Use partial, because Dask treats an argument that equals a task key as a dependency.
            task = self._client.submit(partial(play_on_worker, key), key=key)
            try:
                while not task.done():
                    sleep(_POLL_SECONDS)
                    on_status({"progress": self._progress.get(run_id, 0.0)})
                    if monotonic() > self._next_worker_check:
                        self._next_worker_check = inf  # so that other threads skip the check
                        self.count_worker_slots()
                return task.result()
            except distributed.KilledWorker:
                if self._start_counts[run_id] >= _MAX_WORKER_DEATHS:
                    break
            finally:
                task.release()
        raise RunFailed("every worker that was assigned the run died")


def _play_on_worker(
    release: str,
    files: Mapping[str, bytes],
    bundles: Mapping[str, Any],
    topic: str,
    run_id: str,
    key: str,
) -> dict[str, bytes]:
    """Play the run in `files`, publish its progress on `topic` and return its result files.

    Keep this function's module, name and parameters: a worker with another release must be able to
    call it to report the mismatch. `key` is the Dask task's key.
    """
    if release != RELEASE:
        raise BadInput(f"a worker has Memefield {RELEASE}; expected {release}. Install it there")
    worker, next_report_time = distributed.get_worker(), 0.0
    worker.log_event(topic, (run_id, None))

    def on_status(status: dict[str, Any]) -> None:
        nonlocal next_report_time
        task = worker.state.tasks.get(key)
        if task is None or task.state == "cancelled":  # Dask itself never stops a running task
            raise KeyboardInterrupt
        if monotonic() > next_report_time:
            worker.log_event(topic, (run_id, status.get("progress", 0.0)))
            next_report_time = monotonic() + _PROGRESS_SECONDS

    # Dask deletes `local_directory` even after the worker was killed.
    with tempfile.TemporaryDirectory(dir=worker.local_directory) as temporary_directory:
        run_directory = RunDirectory(Path(temporary_directory, "run"))
        _write_files(files, run_directory.path)
        code = bind_code(unpack_code(bundles, Path(temporary_directory, "code")))
        try:
            run_processes(run_directory, code, on_status)
        except IncompleteRun as error:  # a KeyboardInterrupt would end the worker
            raise RunFailed(f"on {worker.address}: {error.reason}") from None
        return _read_files(run_directory.path)


def _read_files(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def _write_files(files: Mapping[str, bytes], directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        with replace_atomically(directory / Path(name).name) as temporary_path:
            temporary_path.write_bytes(content)
