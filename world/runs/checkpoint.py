"""Loads a run's checkpoint, checks it against the other files of the run, and migrates it."""

from typing import Any
from zipfile import BadZipFile

from broker.errors import BadInput
from broker.filesystem.storage import has_prefix_checksum, load_with_format
from world.scenarios.timing_overrides import parse_without_timing
from world.simulation.clock import Clock
from world.storage.run_directory import RunDirectory

_REMEDY = "with memefield resume --from-start, the run starts again at tick 0"


def restore_checkpoint(
    run_directory: RunDirectory, clock: Clock, run_id: str | None, scenario_text: str
) -> tuple[dict[str, Any], list[str]]:
    """Restore `clock`, and return the checkpoint and its seats with custom agents.

    Raise BadInput unless the checkpoint was written for `run_id` and `scenario_text`. One of
    format 1 is returned empty: actors cannot restore it, and playing again reaches the same state.
    """
    path = run_directory.checkpoint
    try:
        checkpoint, format = load_with_format(path, "checkpoint")
        if checkpoint.get("run_id") != run_id:
            raise BadInput(f"{path} and {run_directory.start} belong to different runs")
        if parse_without_timing(checkpoint["scenario"]) != parse_without_timing(scenario_text):
            raise BadInput(
                f"{run_directory.scenario} has changed since the checkpoint; change it back"
            )
        if format <= 1:
            return {}, checkpoint["custom"]
        if format == 2:
            checkpoint = _migrate_format_2(checkpoint)
        _check_appended_files(run_directory, checkpoint)
        clock.restore(checkpoint["clock"])
        return checkpoint, checkpoint["custom"]
    except BadInput as error:
        raise BadInput(f"{error}; {_REMEDY}") from None
    except LookupError, TypeError, ValueError, AttributeError, EOFError, BadZipFile:
        raise BadInput(f"{path} does not fit this run; {_REMEDY}") from None


def _check_appended_files(run_directory: RunDirectory, checkpoint: dict[str, Any]) -> None:
    """Raise BadInput unless the spools and the log begin with the bytes that were checkpointed."""
    for path, state in (
        (run_directory.spool, checkpoint["spool"]),
        (run_directory.measure_spool, checkpoint["measure_spool"]),
        (run_directory.log, checkpoint["log"]),
    ):
        if state is not None and not has_prefix_checksum(path, state["size"], state["checksum"]):
            raise BadInput(f"{path} is damaged, missing or shorter than at the checkpoint")


def _migrate_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Add the round trips and missed moves that format 2 lacks.

    The clock keeps format 2, so that the run follows the rules by which its log began.
    """
    clock = checkpoint["clock"] | {"format": 2, "missed_moves": None}
    return checkpoint | {"clock": clock, "round_trips": (), "state_format": 2}
