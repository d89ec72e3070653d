"""Checks that a run directory contains the run that a study planned for it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memefield.studies.partitioning import split_seeds
from world.config.plan import Plan
from world.config.scenario import Scenario, flatten_table, parse_seeds
from world.scenarios.loading import make_scenario
from world.scenarios.timing_overrides import TIMING_KEYS
from world.user_code.requirements import get_agent_names

# Seeds and agents are compared separately. The others change no result.
_IGNORED_SETTINGS = {"seeds", "agents", "about"}
_TIMING_KEYS = {f"clock.{name}" for name in TIMING_KEYS}


def compare_summary(
    manifest: Mapping[str, Any], run_index: int, summary: Mapping[str, Any]
) -> Iterator[str]:
    """Yield each way in which a run's lanes and code differ from those in `manifest`."""
    lanes = [(lane["label"], lane["seed"]) for lane in summary["lanes"]]
    yield from _compare_lanes(manifest, run_index, lanes)
    conditions = [manifest["conditions"][label] for label in manifest["runs"][run_index]]
    digests = {
        signature.rpartition(" ")[2]
        for condition in conditions
        for key in ("agents", "code")
        for signature in (condition.get(key) or {}).values()
    }
    for entry in summary.get("code", ()):
        if entry["digest"] not in digests:
            yield f"it was played with other code as {entry['name']}"


def compare_plan(manifest: Mapping[str, Any], run_index: int, plan: Plan) -> Iterator[str]:
    """Yield each way in which a run's lanes, settings and custom seats differ from `manifest`."""
    lanes = [(scenario.label, seed) for scenario, seed in plan.lanes]
    if differences := [*_compare_lanes(manifest, run_index, lanes)]:
        yield from differences
        return
    for scenario in plan.scenarios:
        condition = manifest["conditions"][scenario.label]
        expected = _flatten_settings(make_scenario(condition["settings"], None, "study.json"))
        actual = _flatten_settings(scenario)
        ignored_keys = _TIMING_KEYS | ({"minds.load"} if condition["minds_from"] else set())
        for key in expected | actual:
            if key not in ignored_keys and actual.get(key) != expected.get(key):
                yield f"it has {key} = {actual.get(key)!r}, not {expected.get(key)!r}"
        custom_seats = sorted(get_agent_names(Plan([scenario])))
        if custom_seats != sorted(condition["agents"]):
            yield f"its custom seats are {custom_seats}, not {sorted(condition['agents'])}"


def _compare_lanes(
    manifest: Mapping[str, Any], run_index: int, lanes: Sequence[tuple[str, int]]
) -> Iterator[str]:
    expected_labels, labels = manifest["runs"][run_index], [*dict(lanes)]
    if labels != expected_labels:
        yield f"it holds {', '.join(labels)}, not {', '.join(expected_labels)}"
        return
    for label in labels:
        run_indices = [index for index, run in enumerate(manifest["runs"]) if label in run]
        all_seeds = parse_seeds(manifest["conditions"][label]["settings"]["seeds"])
        expected = split_seeds(all_seeds, len(run_indices))[run_indices.index(run_index)]
        actual = [seed for lane_label, seed in lanes if lane_label == label]
        if actual != expected:
            yield f"{label} has the seeds {actual}, not {expected}"


def _flatten_settings(scenario: Scenario) -> dict[str, Any]:
    settings = scenario.model_dump(mode="json", exclude_none=True, exclude=_IGNORED_SETTINGS)
    return dict(flatten_table(settings))
