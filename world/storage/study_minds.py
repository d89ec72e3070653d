"""`minds.load` in a run of a study, which names the run with its minds as "../001".

That path is relative to the run's directory, so that the study can be moved. Releases before
0.3.0 stored an absolute path, of which only the last part is used.
"""

from pathlib import Path
from typing import Any

from world.config.plan import Plan
from world.config.scenario import Scenario
from world.storage.json_files import read_json


def format_sibling_path(source_run_directory: Path) -> str:
    return f"../{source_run_directory.name}"


def locate_minds(load: str, run_directory: Path | None) -> Path:
    """Return the directory that `minds.load` = `load` names in the run at `run_directory`."""
    if run_directory is not None and _has_minds_from(run_directory := run_directory.resolve()):
        return run_directory.with_name(Path(load).name)
    return Path(load)


def resolve_mind_paths(plan: Plan, run_directory: Path) -> Plan:
    """Return the `plan` of `run_directory` with `minds.load` resolved, for a run elsewhere."""
    if not _has_minds_from(run_directory.resolve()):
        return plan
    scenarios = [
        replace_mind_settings(scenario, load=str(locate_minds(scenario.minds.load, run_directory)))
        for scenario in plan.scenarios
    ]
    return Plan(scenarios, plan.provenances)


def replace_mind_settings(scenario: Scenario, **changes: Any) -> Scenario:
    return scenario.model_copy(update={"minds": scenario.minds.model_copy(update=changes)})


def _has_minds_from(run_directory: Path) -> bool:
    """Return whether it is a study's run whose conditions have `minds_from`. All or none do."""
    record_path = run_directory.parent.parent / "study.json"
    is_numbered = run_directory.parent.name == "runs" and run_directory.name.isdecimal()
    if not (is_numbered and record_path.is_file()):
        return False
    record = read_json(record_path, "study")
    labels = dict(enumerate(record["runs"], 1)).get(int(run_directory.name), ())
    return any(record["conditions"][label]["minds_from"] for label in labels)
