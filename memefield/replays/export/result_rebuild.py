"""Opens a run's result files, and rebuilds them from the log if any is missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from broker.errors import BadInput, translate_disk_full
from broker.message_log.writer import SIZE_LIMIT
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import CodeOption, bind_code


@contextmanager
def open_results(path: Path, code: CodeOption = None) -> Iterator[RunDirectory]:
    """Yield a directory that has summary.json and the episode and cost tables.

    If they are rebuilt from the log, the directory is temporary and is deleted on exit. `code` is
    needed only to rebuild them for a user-defined world.
    """
    run_directory = RunDirectory(path)
    if all(
        file.is_file()
        for file in (run_directory.summary, run_directory.costs, run_directory.episodes)
    ):
        yield run_directory
        return
    with TemporaryDirectory(prefix="memefield-") as temporary_path:
        rebuilt = RunDirectory(Path(temporary_path))
        with translate_disk_full(rebuilt.path):
            _rebuild_results(path, rebuilt, code)
        yield rebuilt


def _rebuild_results(path: Path, run_directory: RunDirectory, code: CodeOption) -> None:
    # Imported here because they load the kernels, which reading stored results does not need.
    from memefield.replays.log.recording import Recording
    from memefield.replays.verification.verifier import Resimulation
    from world.results.writer import write_results

    recording = Recording(path)
    if (
        recording.log.status == SIZE_LIMIT
        and path.is_dir()
        and not RunDirectory(path).start.exists()
    ):
        raise BadInput(
            f"{path} lacks its summary.json or a table, and its log reached the size limit, so "
            "they cannot be made again; restore them, or run its scenario.toml again"
        )
    resimulation = Resimulation(recording, recording.plan.seats, bind_code(code))
    clock = resimulation.clock
    with (
        run_directory.spool.open("wb") as episodes,
        run_directory.measure_spool.open("wb") as measures,
    ):
        difference = resimulation.find_first_difference(
            lambda: (
                episodes.write(clock.game.drain_results().tobytes()),
                measures.write(clock.measures.drain_rows()),
            )
        )
    if difference:
        raise BadInput(f"{recording.log.path} does not verify: {difference}")
    write_results(run_directory, resimulation.clock, {"status": recording.log.status}, {}, {})
