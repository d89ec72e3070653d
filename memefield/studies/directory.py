"""The study directory: the manifest study.json, summary.json, and ordinary runs under runs/."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any
from uuid import uuid4

from broker.errors import BadInput
from broker.filesystem.locks import lock_path
from broker.filesystem.paths import expand_user_path
from broker.filesystem.storage import make_directory
from memefield.studies.definition import Condition, Study
from memefield.studies.migrations import (
    compute_format_1_signature,
    upgrade_condition,
    upgrade_format_2_condition,
)
from memefield.studies.run_validation import compare_plan, compare_summary
from world.config.scenario import flatten_table
from world.scenarios.loading import make_scenario
from world.storage.json_files import read_json, write_json
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Code
from world.user_code.data_files import DataFile

_MAX_LISTED_DIFFERENCES = 8


class StudyDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path = expand_user_path(path)
        self.manifest_path = path / "study.json"
        self.summary_path = path / "summary.json"

    def read_manifest(self) -> dict[str, Any]:
        """Return the content of study.json, with the conditions of earlier formats upgraded."""
        manifest = read_json(self.manifest_path, "study")
        try:
            itemgetter("name", "conditions", "runs")(manifest)
            for condition in manifest["conditions"].values() if manifest["format"] == 1 else ():
                upgrade_condition(condition, str(self.manifest_path))
            for condition in manifest["conditions"].values() if manifest["format"] == 2 else ():
                upgrade_format_2_condition(condition, str(self.manifest_path))
        except KeyError, TypeError, AttributeError:
            raise BadInput(
                f"{self.manifest_path} is damaged, or is not a Memefield study"
            ) from None
        return manifest

    def restore_conditions(self, study: Study) -> Study:
        """Return `study` with the stored conditions, if it was already started here.

        A built-in study may change between releases, and must finish with its original conditions.
        """
        stored = self.read_manifest() if self.manifest_path.exists() else {}
        if (stored.get("name"), stored.get("overrides")) != (study.name, study.format_overrides()):
            return study
        conditions = {
            label: Condition(
                make_scenario(
                    condition["settings"] | {"agents": {}}, None, str(self.manifest_path)
                ),
                *itemgetter("group", "against", "minds_from", "alone")(condition),
            )
            for label, condition in stored["conditions"].items()
        }
        return study._replace(conditions=conditions)

    def read_legacy_defaults(self) -> dict[str, dict[str, Any]]:
        """Return by label the dotted defaults of the older release that started the study."""
        conditions = self.read_manifest()["conditions"] if self.manifest_path.exists() else {}
        return {
            label: condition["kept"]
            for label, condition in conditions.items()
            if condition.get("kept")
        }

    def read_summary(self) -> dict[str, Any]:
        summary = read_json(self.summary_path, "summary")
        study_id = self.read_manifest().get("study_id")
        # An earlier release's summary has no id, and is valid until the study is continued.
        has_other_id = summary["format"] >= 3 and summary.get("study_id") != study_id
        if "study" not in summary or has_other_id:
            raise BadInput(
                f"{self.summary_path} and {self.manifest_path} belong to different studies; "
                "restore them, or "
                "run the study again to write its summary"
            )
        return summary

    def get_run_directory(self, index: int) -> RunDirectory:
        return RunDirectory(self.path / "runs" / f"{index + 1:03}")

    def list_finished_runs(self) -> list[RunDirectory]:
        """Return the finished runs. Raises BadInput if one is damaged or from another study."""
        manifest = self.read_manifest()
        indices = range(len(manifest["runs"]))
        return [
            self.get_run_directory(index) for index in indices if self.check_run(manifest, index)
        ]

    def check_run(self, manifest: Mapping[str, Any], index: int) -> bool:
        """Return whether run `index` is finished. Raises BadInput unless it matches `manifest`."""
        run = self.get_run_directory(index)
        if run.is_blank():
            return False
        try:
            if is_finished := not run.start.is_file():
                self._raise_first_difference(
                    run.summary, _compare_finished_run(manifest, index, run)
                )
            if run.scenario.exists():
                self._raise_first_difference(
                    run.scenario, compare_plan(manifest, index, run.load_plan())
                )
        except BadInput as error:
            remedy = f"To have the study play it again, move {run.path} away"
            raise BadInput(f"{error}. {remedy}") from None
        return is_finished

    def _raise_first_difference(self, path: Path, differences: Iterator[str]) -> None:
        if difference := next(differences, None):
            raise BadInput(f"{path} does not fit {self.manifest_path}: {difference:.200}")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory if necessary, and lock it against other studies."""
        make_directory(self.path)
        with lock_path(self.path, f"another study is running in {self.path}"):
            yield

    def create_or_continue(self, manifest: dict[str, Any], code: Code) -> list[list[str]]:
        """Write `manifest`, and return the labels of each run.

        An existing study must have the same conditions, and keeps its id and its partition into
        runs.
        """
        if self.manifest_path.exists():
            stored = self.read_manifest()
            if stored["format"] == 1:
                _upgrade_signatures(stored["conditions"], code)
            changes = list(_describe_differences(stored["conditions"], manifest["conditions"]))
            if len(changes) > _MAX_LISTED_DIFFERENCES:
                changes[_MAX_LISTED_DIFFERENCES:] = [
                    f"and {len(changes) - _MAX_LISTED_DIFFERENCES} more"
                ]
            if changes:
                # A world's data file determines its `found` settings, so it may be the cause.
                runs = map(self.get_run_directory, range(len(stored["runs"])))
                changes[:0] = _describe_changed_data_files(runs, code)
                raise BadInput(
                    f"{self.path} was started with other settings or code, according to "
                    f"{self.manifest_path}; change them back, or give --out a new directory:\n  "
                    + "\n  ".join(changes)
                )
            manifest = manifest | {
                key: stored[key] for key in ("runs", "study_id") if key in stored
            }
        elif any(self.path.iterdir()):
            raise BadInput(f"{self.path} exists and is not a study; give --out a new directory")
        write_json(self.manifest_path, {"study_id": uuid4().hex} | manifest)
        return manifest["runs"]

    def write_summary(self, status: str, seconds: float) -> None:
        """Aggregate the finished runs. `seconds` is added to the time of earlier invocations."""
        manifest = self.read_manifest()
        runs = {run.path.name: run.read_summary() for run in self.list_finished_runs()}
        order = {label: index for index, label in enumerate(manifest["conditions"])}
        lanes = [lane | {"run": name} for name, run in runs.items() for lane in run["lanes"]]
        messages: dict[str, Counter[str]] = {}
        for run in runs.values():
            for kind, totals in run["messages"].items():
                messages.setdefault(kind, Counter()).update(totals)
        with suppress(BadInput):  # there is none yet, or it is damaged and about to be replaced
            seconds += self.read_summary()["wall_seconds"]
        summary = {
            "status": status,
            "study": manifest["name"],
            "study_id": manifest["study_id"],
            "wall_seconds": round(seconds, 3),
            "ticks": sum(run["ticks"] for run in runs.values()),
            "agent_steps": sum(run["agent_steps"] for run in runs.values()),
            "actors": [actor | {"run": name} for name in runs for actor in runs[name]["actors"]],
            "messages": messages,
            "lanes": sorted(lanes, key=lambda lane: order[lane["label"]]),
        }
        write_json(self.summary_path, summary)


def _compare_finished_run(
    manifest: Mapping[str, Any], index: int, run: RunDirectory
) -> Iterator[str]:
    summary = run.read_summary()
    if summary["status"] != "complete":
        raise BadInput(
            f"{run.summary} has the status {summary['status']}, and {run.start} is missing"
        )
    for path in (run.episodes, run.costs):
        if not (path.is_file() and path.stat().st_size):
            raise BadInput(f"{path} is missing or empty")
    return compare_summary(manifest, index, summary)


def _upgrade_signatures(conditions: Mapping[str, Any], code: Code) -> None:
    """Replace the format-1 signature of each unchanged agent in `code` with its current one.

    Format 1 hashed a class object together with that release's base classes. That hash cannot be
    recomputed, so an agent that was passed as an object always counts as changed.
    """
    signatures = {
        compute_format_1_signature(binding.source): str(binding)
        for binding in code.values()
        if not (binding.is_object or binding.is_command)
    }
    for condition in conditions.values():
        agents = condition["agents"]
        condition["agents"] = {seat: signatures.get(old, old) for seat, old in agents.items()}


def _flatten_condition(condition: Mapping[str, Any]) -> dict[str, Any]:
    """Return by dotted key what determines results. An agent counts by seat and code, not name."""
    settings = {
        key: value for key, value in condition["settings"].items() if key not in ("about", "agents")
    }
    execution = {
        "alone": condition["alone"],
        "agent": condition["agents"],
        "code": condition["code"],
    }
    return dict(flatten_table(settings | execution))


def _describe_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> Iterator[str]:
    """Yield the changes that affect results. Grouping and descriptions do not."""
    yield from (f"{label} has been removed" for label in stored if label not in requested)
    yield from (f"{label} is new" for label in requested if label not in stored)
    labels_by_change: dict[str, list[str]] = {}
    for label in filter(stored.__contains__, requested):
        old, new = _flatten_condition(stored[label]), _flatten_condition(requested[label])
        for key in old | new:
            if repr(old.get(key)) != repr(new.get(key)):  # distinguishes 1, 1.0 and true
                change = f"{key} was {old.get(key, 'not set')}, now {new.get(key, 'not set')}"
                labels_by_change.setdefault(change, []).append(label)
    for change, (first, *others) in labels_by_change.items():
        yield f"{change} ({first}{f' and {len(others)} more' if others else ''})"


def _describe_changed_data_files(runs: Iterable[RunDirectory], code: Code) -> list[str]:
    """Return a description of each changed data file that `code` read in one of `runs`."""
    entries = (
        entry for run in runs if not run.is_blank() for entry in run.read_inputs()["data_files"]
    )
    files = (DataFile(**entry) for entry in entries if entry["name"] in code)
    return sorted({change for file in files if (change := file.describe_change(code[file.name]))})
