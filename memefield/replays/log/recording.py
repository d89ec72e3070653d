"""Opens a message log, and reconstructs the plan of the run from its header."""

import warnings
from functools import cache, cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from broker.message import ACT, KEY, RESUMED, WORLD, Message, row_type
from broker.message_log.reader import DamagedLog, LogReader
from broker.message_log.writer import SIZE_LIMIT
from broker.protocol.kinds import DECLARE, Kind, decode_declaration
from world.config.plan import Plan
from world.games import get_game_spec
from world.scenarios.loading import make_scenario
from world.scenarios.timing_overrides import parse_without_timing
from world.scenarios.toml_writer import format_plan_as_toml
from world.storage.run_directory import RunDirectory
from world.user_code.migrations import build_agent_settings

type Source = str | PathLike[str]  # a run directory or a log file


class Recording:
    """An open log with its run's plan. `source` is a run directory or a log file."""

    def __init__(self, source: Source) -> None:
        path = _find_log(source := expand_user_path(source))
        run_directory = RunDirectory(path.parent)
        is_in_run = path.name == run_directory.log.name and (
            source.is_dir() or run_directory.scenario.exists()
        )
        summary = (
            run_directory.check_finished_files(
                run_directory.log, run_directory.scenario, run_directory.minds
            )
            if is_in_run
            else None
        )
        self.summary = summary  # None unless the log is in the directory of a finished run
        self.log = log = LogReader(path)
        if summary and summary["status"] == "complete" and log.status == "incomplete":
            raise DamagedLog(
                path, f"it is truncated, but {run_directory.summary} has status 'complete'"
            )
        self.get_row_dtype = cache(self._find_row_dtype)
        match log.header:
            case None:
                raise BadInput(f"{log.path} is incomplete: it stops before its run began")
            case {"scenarios": [_, *_] as tables, "custom": [*custom], "minds": dict(minds)} if all(
                type(table) is dict and "base" not in table for table in tables
            ):
                if log.format == 1:
                    tables = [table | build_agent_settings(custom) for table in tables]
                self.plan = Plan(
                    [make_scenario(table, None, str(log.path), log.format) for table in tables]
                )
                self.custom_seats: list[str] = custom
                self.minds: dict[str, list[bytes | None]] = minds
            case _:
                raise DamagedLog(log.path, "its first record does not describe a run")
        if is_in_run and run_directory.start.exists() and log.format >= 3:
            _check_settings(run_directory, self.plan)

    @cached_property
    def declared_kinds(self) -> dict[str, Kind]:
        """The message kinds that actors declared during setup, by name."""
        setup_tick = next(self.log.iter_ticks(), None)
        entries = setup_tick.decode_journal() if setup_tick else ()
        messages = (item for _, _, items in entries for item in items if isinstance(item, Message))
        kinds = (
            decode_declaration(message)
            for message in messages
            if (message.kind, message.receiver) == (DECLARE, WORLD)
        )
        return {kind.name: kind for kind in kinds}

    def _find_row_dtype(self, kind: str, role: str, width: int) -> np.dtype:
        """Return the row dtype of `kind` when sent to `role`. Only a custom kind uses `width`."""
        dtypes = {name: declared_kind.row for name, declared_kind in self.declared_kinds.items()}
        dtypes |= {"act": ACT, "resumed": RESUMED, **self.plan.scenarios[0].get_row_types()}
        dtype = dtypes.get(kind) or get_game_spec(self.plan.game).get_row_type(kind, role)
        return row_type(data=f"V{width - KEY.itemsize}") if dtype is None else dtype

    def describe_incompleteness(self) -> str:
        """Return a warning, or "" if this is the whole log of a complete run."""
        last_tick = max(self.log.chunks[-1].last_tick, 0)
        if self.log.status == "incomplete":
            return f"{self.log.path} is incomplete: its valid prefix ends at tick {last_tick:,}"
        if self.log.status == SIZE_LIMIT:
            return f"{self.log.path} is incomplete: it reached its size limit at tick {last_tick:,}"
        if self.log.status != "complete":
            return (
                f"the run is incomplete: it ended as {self.log.status!r:.20} at tick {last_tick:,}"
            )
        return ""

    def warn_if_incomplete(self) -> None:
        if warning := self.describe_incompleteness():
            warnings.warn(warning, stacklevel=3)


def check_lane(lane: int | None, lane_count: int) -> None:
    if lane is not None and not 0 <= lane < lane_count:
        raise BadInput(f"there is no lane {lane}: the run's lanes are 0 to {lane_count - 1}")


def _check_settings(run_directory: RunDirectory, logged_plan: Plan) -> None:
    """Raise BadInput unless `logged_plan` equals the stored plan of `run_directory`.

    An unfinished run has no summary with which to check its log, so the header is compared instead.
    """
    logged, stored = (
        parse_without_timing(format_plan_as_toml(p))
        for p in (logged_plan, run_directory.load_plan())
    )
    if logged != stored:
        raise BadInput(
            f"the settings in {run_directory.log} differ from {run_directory.scenario}; "
            "restore them, or copy the log elsewhere to read it without its run directory"
        )


def _find_log(path: Path) -> Path:
    if not path.is_dir():
        return path
    run_directory = RunDirectory(path)
    if run_directory.log.exists():
        return run_directory.log
    if run_directory.scenario.exists():
        raise BadInput(
            f"{path} has no {run_directory.log.name}; run its scenario.toml with --log all"
        )
    if (path / "runs").is_dir():
        raise BadInput(f"{path} is not a run directory; give one of those in {path / 'runs'}")
    raise BadInput(f"{path} is not a run directory: it has no {run_directory.log.name}")
