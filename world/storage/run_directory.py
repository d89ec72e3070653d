"""The run directory: its creation, the paths of its files, and its locks."""

import itertools
import json
import os
import re
import shlex
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from broker.errors import BadInput, DiskFull, RunFailed, format_resume_hint, translate_disk_full
from broker.filesystem.locks import lock_path
from broker.filesystem.paths import decode_path, expand_user_path
from broker.filesystem.storage import (
    is_same_file,
    load_document,
    load_with_format,
    make_directory,
    replace_atomically,
    save_document,
)
from broker.version import RELEASE
from world.config.plan import Plan
from world.dqn_memory import check_dqn_memory
from world.scenarios.loading import load_plan
from world.scenarios.toml_writer import format_plan_as_toml, read_written_format
from world.storage.file_digests import check_files
from world.storage.json_files import read_json
from world.storage.minds import (
    MINDS_FILE_NAME,
    hash_loaded_minds,
    hash_mind_settings,
    load_initial_minds,
)
from world.user_code.bindings import Signature
from world.user_code.data_files import FileUsage
from world.user_code.provenance import find_changed_names

type LogChoice = Literal["all", "none"]
_DEFAULT_LOG_LIMIT = 2 * 10**9


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path = expand_user_path(path).absolute()  # the user's code may call os.chdir
        self.name = decode_path(path.resolve().name)
        self._pinned_stat: os.stat_result | None = None
        self.events = path / "events.jsonl"
        self.scenario = path / "scenario.toml"
        self.log = path / "messages.mcap"
        self.episodes = path / "episodes.parquet"
        self.costs = path / "costs.parquet"
        self.measures = path / "measures.parquet"
        self.latency = path / "latency.parquet"
        self.tables = (self.episodes, self.measures, self.costs, self.latency)
        self.minds = path / MINDS_FILE_NAME
        self.summary = path / "summary.json"
        # These files are removed when the run is complete.
        self.start = path / "start.msgpack"
        self.checkpoint = path / "checkpoint.msgpack"
        self.spool = path / "episodes.spool"
        self.measure_spool = path / "measures.spool"
        self.reply_checksums = path / "replies.trail"
        self.server_keys = path / "door.msgpack"  # of a server that no launcher started
        self.ticket = path / "ticket.json"
        self.status = path / "status.json"

    @classmethod
    def create(cls, plan: Plan, path: Path | None, log: LogChoice | None) -> RunDirectory:
        """Create a run at `path`, or under runs/ if it is None. No file is overwritten.

        If `log` is None, messages are logged up to the default size limit.
        """
        check_dqn_memory(plan)
        if log is None and plan.estimate_log_bytes() > _DEFAULT_LOG_LIMIT:
            raise BadInput(
                f"the message log would take about {plan.estimate_log_bytes() / 1e9:.1f} GB; "
                "say --log all to keep it, or --log none"
            )
        start = {
            "release": RELEASE,
            "run_id": uuid4().hex,
            "log": log != "none",
            "log_limit": None if log else _DEFAULT_LOG_LIMIT,
            "minds": load_initial_minds(plan, path),
            "loaded_minds": hash_loaded_minds(plan, path),
            "mind_settings": hash_mind_settings(plan),
        }
        try:
            run_directory = cls(
                path or create_unique_directory(Path("runs"), plan.scenarios[0].label)
            )
            with translate_disk_full(run_directory.path):
                run_directory.path.mkdir(parents=True, exist_ok=True)
                if any(run_directory.path.iterdir()):
                    raise FileExistsError
                run_directory.scenario.touch(exist_ok=False)
        except FileExistsError:
            raise BadInput(f"{path} already exists; give --out a new directory") from None
        except DiskFull:
            raise
        except OSError as error:
            raise BadInput(f"cannot create {error.filename}: {error.strerror}") from None
        run_directory._pin_inode()
        try:
            run_directory.write_scenario(plan)
            save_document(run_directory.start, "start", start)
        except UnicodeEncodeError:
            raise BadInput(
                "a setting is not valid text in this locale; set PYTHONUTF8=1, or use ASCII"
            ) from None
        finally:
            run_directory.clear_if_blank()  # after a failure, so that `path` can be reused
        return run_directory

    @classmethod
    def open_unfinished(cls, path: Path) -> RunDirectory:
        """Open the run at `path`. Raise BadInput unless it can be resumed."""
        run_directory = cls(path)
        if run_directory.start.is_file():
            run_directory._pin_inode()
            return run_directory
        if run_directory.summary.exists():
            run_directory.read_summary()  # raises an error that names a damaged file
        problem = "is already complete" if run_directory.is_complete() else "is not a run directory"
        if run_directory.scenario.is_file() and not run_directory.is_complete():
            quoted_path = shlex.quote(str(run_directory.scenario))
            raise BadInput(f"{path} has lost files; to play it again: memefield run {quoted_path}")
        raise BadInput(f"{path} {problem}, so there is nothing to resume")

    def write_scenario(self, plan: Plan) -> None:
        with replace_atomically(self.scenario) as temporary_path:
            temporary_path.write_text(format_plan_as_toml(plan), "utf-8")

    def is_complete(self) -> bool:
        with suppress(BadInput, OSError):
            has_tables = all(path.stat().st_size for path in (self.episodes, self.costs))
            is_complete = has_tables and self.read_summary().get("status") == "complete"
            return is_complete and not self.start.exists()
        return False

    def is_blank(self) -> bool:
        """Return whether the directory holds only what an interrupted `create` leaves."""
        return {*self.path.glob("*")} <= {self.scenario, *self.path.glob(".*.part")}

    def clear_if_blank(self) -> None:
        for path in self.path.glob("*") if self.is_blank() else ():
            path.unlink()

    def remove_resume_files(self) -> None:
        """Remove the files that only an unfinished run needs.

        The start document is removed first, as its presence marks the run as unfinished.
        """
        self.check_not_replaced()
        state_paths = (
            self.start,
            self.checkpoint,
            self.spool,
            self.measure_spool,
            self.reply_checksums,
            self.status,
        )
        for path in (*state_paths, self.ticket, self.server_keys, *self.path.glob(".*.part")):
            path.unlink(missing_ok=True)

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Lock out other commands. A launcher holds this lock while its server runs."""
        self._pin_inode()
        with lock_path(self.path, f"another world is running in {self.path}"):
            yield

    @contextmanager
    def lock_for_server(self) -> Iterator[None]:
        """Lock out other servers. The server holds this lock, as it may outlive its launcher."""
        self.check_not_replaced()
        self.open_unfinished(self.path)  # another server may have completed the run meanwhile
        self._pin_inode()
        with lock_path(self.start, f"another world is running in {self.path}"):
            yield

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        """Hold both the directory lock and the server lock."""
        with self.lock_directory(), self.lock_for_server():
            yield

    def _pin_inode(self) -> None:
        """Record which directory is now at `path`, for `check_not_replaced`."""
        if self._pinned_stat is None:
            descriptor = os.open(self.path, os.O_RDONLY)  # while open, its inode is not reused
            weakref.finalize(self, os.close, descriptor)
            self._pinned_stat = os.fstat(descriptor)

    def check_not_replaced(self) -> None:
        """Raise RunFailed if `path` no longer leads to the directory of the run being played."""
        if self._pinned_stat and not is_same_file(self.path, self._pinned_stat):
            suffix = ", and what is there now is left as it is" if self.path.exists() else ""
            raise RunFailed(f"{self.path} was moved or deleted during the run{suffix}")

    def check_built_in_seats(self, seats: Collection[str]) -> None:
        """Raise BadInput if custom agents would take `seats` from checkpointed built-in agents."""
        if seats and self.checkpoint.exists():
            raise BadInput(
                f"this run has a built-in agent in {', '.join(seats)}; give the same --agent "
                "as when it began, or start a new run"
            )

    def list_resume_warnings(self, code: Mapping[str, Signature]) -> list[str]:
        """Return the warnings to show before the run is resumed with `code`."""
        try:
            checkpoint, format = load_with_format(self.checkpoint, "checkpoint")
            if format == 1:
                return ["an earlier release wrote the checkpoint, so this plays again from tick 0"]
            changed_names, tick = (
                find_changed_names(checkpoint["code"], code),
                checkpoint["clock"]["tick"],
            )
        except BadInput, LookupError, TypeError:
            return []  # there is no checkpoint, or opening the run will report its fault
        return [
            f"the code of {name} has changed. It plays on from tick {tick} with the attributes "
            "in the checkpoint, whatever its __init__ now sets; to play all the run with it, "
            "give memefield resume --from-start"
            for name in changed_names
        ]

    def get_event_context(self, process: str, tick: int) -> dict[str, Any]:
        """Return the fields that `process` adds to each of its log events."""
        return {"run": self.name, "process": process, "tick": tick}

    def format_resume_hint(self) -> str:
        return format_resume_hint(self.path)

    def read_summary(self) -> dict[str, Any]:
        """Return summary.json, once it and the tables beside it are known to belong together."""
        try:
            summary = read_json(self.summary, "summary")
            check_files(self.tables, summary)
        finally:
            self.check_not_replaced()
        # Only a run of format 3 or later ends with a scenario.toml of such a format.
        is_finished = self.scenario.is_file() and not self.start.exists()
        is_foreign = "study" in summary or summary["format"] < 3
        if is_finished and is_foreign and (read_written_format(self.scenario) or 0) >= 3:
            raise BadInput(f"{self.summary} does not belong to {self.scenario}; restore it")
        return summary

    def has_measures(self, summary: Mapping[str, Any]) -> bool:
        """Return whether the run with `summary` wrote measures.parquet. Release 0.1.0 did not."""
        return summary["format"] > 1 or self.measures.is_file()

    def check_finished_files(self, *paths: Path) -> dict[str, Any] | None:
        """If the run is finished, check `paths` against its summary, and return the summary.

        Until then its scenario and log may change, and are checked against its checkpoint instead.
        """
        if self.start.exists() or not self.summary.exists():
            return None
        summary = self.read_summary()
        if summary["status"] == "complete":
            check_files(paths, summary)
        return summary

    def load_plan(self) -> Plan:
        """Return the plan that the run was played with."""
        self.check_finished_files(self.scenario)
        return load_plan(self.scenario)

    def read_inputs(self) -> dict[str, Any]:
        """Return `data_files` and `loaded_minds` as in a summary, for an unfinished run too."""
        if not self.start.exists():
            source = self.read_summary()
        else:
            source = load_document(self.start, "start")
            with suppress(BadInput, KeyError):  # it is missing, or a resume reports its fault
                checkpoint = load_document(self.checkpoint, "checkpoint")
                files = FileUsage.from_json(checkpoint["file_usage"]).list_data_files()
                source["data_files"] = [file._asdict() for file in files]
        defaults: dict[str, Any] = {"data_files": [], "loaded_minds": {}}
        return {key: source.get(key, default) for key, default in defaults.items()}

    def read_status(self) -> dict[str, Any]:
        """Return status.json, or `{}` before the run starts and after it is complete."""
        try:
            return json.loads(self.status.read_bytes())
        except FileNotFoundError, ValueError:  # a power cut may leave it empty
            return {}


def create_unique_directory(parent: Path, label: str) -> Path:
    """Create a new directory in `parent`, named for `label` and the current time."""
    name = re.sub(r"\W+", "-", label)[:40].strip("-") + time.strftime("-%Y%m%d-%H%M%S")
    make_directory(parent)
    for attempt in itertools.count(1):
        path = parent / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            with translate_disk_full(path):
                path.mkdir()
        except FileExistsError:
            continue
        break
    return path
