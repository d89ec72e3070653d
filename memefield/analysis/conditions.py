"""Loads the conditions of a run or a study, and finds the settings that differ among them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from broker.errors import BadInput
from broker.version import FORMAT
from memefield.studies.directory import StudyDirectory
from world.config.scenario import flatten_table, parse_seeds
from world.games import get_scenario_class
from world.storage.file_digests import check_files
from world.storage.run_directory import RunDirectory

MIND_SOURCE_KEYS = ("minds.load", "minds.label")  # where trained minds come from
# Settings that do not affect a seed's results, or whose value is only a directory name.
INERT_KEYS = {"label", "about", "seeds", "minds.save", *MIND_SOURCE_KEYS} | {
    f"clock.{name}_seconds" for name in ("patience", "silence", "checkpoint")
}


class PlayedCondition(NamedTuple):
    """A condition that has results, with the settings and the code that produced them."""

    game: str
    settings: dict[str, Any]  # by dotted key
    group: str
    against: str  # the label of its baseline, or ""
    minds_from: str  # the label whose trained minds it loads, or ""
    custom_seats: list[str]
    ran_alone: bool  # no other condition was in any of its runs
    code_digests: frozenset[tuple[str, str]]  # the name and digest of each piece of the user's code
    input_digests: frozenset[tuple[str, str]]  # the path and SHA-256 of data files and loaded minds

    @property
    def world(self) -> str:
        return self.settings.get("world.env", self.game)

    @property
    def previous_stage(self) -> str:
        """The label whose training this one continues, or "". A teacher's training is no stage."""
        return self.minds_from if self.settings["minds.use"] in ("start", "mentor") else ""


class StoredResults(NamedTuple):
    record: dict[str, Any]  # study.json; for a single run, an equivalent built from its plan
    runs: list[tuple[RunDirectory, dict[str, Any]]]  # those that have ended, with their summaries
    conditions: dict[str, PlayedCondition]  # of those runs
    is_complete: bool  # every planned run has ended with the status "complete"


def load_stored_results(path: Path) -> StoredResults:
    """Load the study in `path`. A single run is loaded as a study with one run."""
    study = StudyDirectory(path)
    if study.manifest_path.is_file():
        record, run_directories = study.read_manifest(), study.list_finished_runs()
        has_every_run = len(run_directories) == len(record["runs"])
    elif study.summary_path.is_file():
        run_directories = [RunDirectory(study.path)]
        record, has_every_run = _build_run_record(run_directories[0]), True
    else:
        raise BadInput(
            f"{path} is not a study, or a run that has ended: "
            f"expected {study.manifest_path.name} or "
            f"{study.summary_path.name} there, found neither"
        )
    runs = [(run, run.read_summary()) for run in run_directories]
    summaries_by_label: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for _, summary in runs:
        for label in _get_labels(summary):
            summaries_by_label[label].append(summary)
    conditions = {
        label: _build_condition(condition_record, record["format"], summaries_by_label[label])
        for label, condition_record in record["conditions"].items()
        if label in summaries_by_label
    }
    is_complete = has_every_run and all(summary["status"] == "complete" for _, summary in runs)
    return StoredResults(record, runs, conditions, is_complete)


def format_seeds(seeds: Iterable[int]) -> str:
    """Return `seeds` in ascending order, in the syntax of the setting: "0-4,10"."""
    ranges = []
    for _, pairs in groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0]):
        first, *others = (seed for _, seed in pairs)
        ranges.append(f"{first}-{others[-1]}" if others else str(first))
    return ",".join(ranges)


def find_varied_settings(conditions: Mapping[str, PlayedCondition]) -> dict[str, dict[str, Any]]:
    """Return {key: {label: value}} for the settings that differ within a game; None if unset."""
    distinct_values: dict[tuple[str, str], set[str]] = {}
    keys = dict.fromkeys(key for condition in conditions.values() for key in condition.settings)
    for condition in conditions.values():
        for key in keys:
            distinct_values.setdefault((key, condition.game), set()).add(
                repr(condition.settings.get(key))
            )
    varied_keys = {
        key for (key, _), values in distinct_values.items() if len(values) > 1
    } - INERT_KEYS
    return {
        key: _unify_types(
            {label: condition.settings.get(key) for label, condition in conditions.items()}
        )
        for key in keys
        if key in varied_keys
    }


def describe_unread_params(runs: Sequence[tuple[RunDirectory, Mapping[str, Any]]]) -> str:
    """Return a warning that names the parameters that no run's code read, or "".

    A parameter that any of `runs` read is not misspelled, so it is omitted.
    """
    unread_keys = {key for _, summary in runs for key in summary.get("unread_params", ())}
    for run, summary in runs if unread_keys and len(runs) > 1 else ():
        plan = run.load_plan()
        seat_params = (
            scenario.resolve_params(seat) for scenario in plan.scenarios for seat in plan.seats
        )
        keys = {key for params in seat_params for key, _ in flatten_table({"params": params})}
        unread_keys -= keys.difference(summary.get("unread_params", ()))
    if not unread_keys:
        return ""
    return (
        f"No code read {', '.join(sorted(unread_keys))}. Check the spelling, as nothing came of it."
    )


def _unify_types(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with one type, as a column needs: numbers, booleans or else strings."""
    types = {type(value) for value in values.values() if value is not None}
    if types <= {int, float} or types == {bool}:
        return values
    return {
        label: value if value is None or type(value) is str else json.dumps(value)
        for label, value in values.items()
    }


def _build_run_record(run: RunDirectory) -> dict[str, Any]:
    """Return the study record of a study that consists only of `run`."""
    summary = run.read_summary()
    check_files([run.scenario], summary)
    conditions = {
        scenario.label: {"settings": scenario.model_dump(mode="json", exclude_none=True)}
        for scenario in run.load_plan().scenarios
    }
    if conditions.keys() != (expected_labels := _get_labels(summary)):
        raise BadInput(
            f"{run.scenario} has been edited: it has the labels {sorted(conditions)}; expected "
            f"those of the results, {sorted(expected_labels)}"
        )
    return {"name": run.name, "format": FORMAT, "conditions": conditions}


def _get_labels(summary: Mapping[str, Any]) -> set[str]:
    return {lane["label"] for lane in summary["lanes"]}


def _build_condition(
    record: dict[str, Any], version: int, summaries: Sequence[dict[str, Any]]
) -> PlayedCondition:
    """Build a condition from its `record` in a study of format `version`.

    `summaries` are those of every run that holds some of the condition's seeds.
    """
    game = summaries[0]["game"]
    upgraded = get_scenario_class(game).migrate_table(record["settings"], version)
    # Keys under "found." are detected properties of the world, not user settings.
    settings = {
        key: value for key, value in flatten_table(upgraded) if not key.startswith("found.")
    }
    actors = [actor for summary in summaries for actor in summary["actors"]]
    code = [entry for summary in summaries for entry in summary.get("code", ())]
    inputs = {
        (file["path"], file["sha256"])
        for summary in summaries
        for file in summary.get("data_files", ())
    }
    inputs.update(
        (load, digest)
        for summary in summaries
        for load, digest in summary.get("loaded_minds", {}).items()
        if load == settings["minds.load"]
    )
    return PlayedCondition(
        game,
        settings | {"seeds": format_seeds(parse_seeds(settings["seeds"]))},
        record.get("group", ""),
        record.get("against", ""),
        record.get("minds_from", ""),
        list(dict.fromkeys(actor["name"] for actor in actors if actor.get("custom"))),
        ran_alone=all(len(_get_labels(summary)) == 1 for summary in summaries),
        code_digests=frozenset((entry["name"], entry["digest"]) for entry in code),
        input_digests=frozenset(inputs),
    )
