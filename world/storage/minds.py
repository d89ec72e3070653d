"""Saves the minds that evaders learned in one run, and loads them to begin another.

A mind is the bytes that a seat serializes for one lane. A game may convert it on loading.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgpack

from broker.errors import BadInput
from broker.filesystem.storage import compute_sha256, load_with_format, save_document
from world.config.plan import Plan
from world.config.scenario import Scenario
from world.games import get_role
from world.protocol.observation_ranges import ObservationReader, extract_scaling
from world.scenarios.loading import load_plan
from world.storage.file_digests import check_files
from world.storage.json_files import read_json
from world.storage.study_minds import locate_minds
from world.user_code.digests import compute_digest

type Minds = Mapping[str, Sequence[bytes | None]]  # by seat, then lane
MINDS_FILE_NAME = "minds.msgpack"
CUSTOM_MIND_PREFIX = b"custom mind\0"  # begins a mind that a custom agent saved


def save_minds(run_directory: Path, plan: Plan, minds: Minds) -> None:
    lanes = [
        {
            "label": scenario.label,
            "seed": seed,
            "shape": scenario.describe_mind_shape(saving=True),
            "shapes": {
                seat: scenario.resolve_for_seat(seat).describe_mind_shape(saving=True)
                for seat in scenario.list_evaders()
            },
            "seats": {
                seat: minds[seat][lane]
                for seat in scenario.list_evaders()
                if minds.get(seat) and minds[seat][lane]
            },
            "agents": {seat: scenario.get_agent_name(seat) for seat in scenario.list_evaders()},
            "descriptions": _describe_minds(scenario),
        }
        for lane, (scenario, seed) in enumerate(plan.lanes)
        if scenario.minds.save
    ]
    if lanes:
        save_document(run_directory / MINDS_FILE_NAME, "minds", {"game": plan.game, "lanes": lanes})


def load_initial_minds(plan: Plan, run_directory: Path | None = None) -> Minds:
    """Return the minds that `minds.load` names, checked against the lanes that will use them."""
    read_document = cache(lambda load: _read_minds_file(str(locate_minds(load, run_directory))))
    minds: dict[str, list[bytes | None]] = {}
    for lane, (scenario, seed) in enumerate(plan.lanes):
        if scenario.minds.load:
            saved_lane = _select_saved_lane(scenario, seed, read_document(scenario.minds.load))
            for seat, source_seat in _map_source_seats(scenario, saved_lane).items():
                mind = _convert_mind(scenario, seat, saved_lane, source_seat)
                minds.setdefault(seat, [None] * len(plan.lanes))[lane] = mind
            # A mentor is handed the students' loaded minds later, and must scale inputs as they do.
            if scenario.minds.use == "mentor" and _has_scaled_inputs(scenario, seat, mind):
                minds.setdefault("mentor-0", [None] * len(plan.lanes))[lane] = extract_scaling(mind)
    return minds


def _has_scaled_inputs(scenario: Scenario, seat: str, mind: bytes) -> bool:
    space = scenario.describe_mind(seat).get("observation")
    is_unbounded = space and ObservationReader(space).is_unbounded.any()
    return bool(is_unbounded) and not mind.startswith(CUSTOM_MIND_PREFIX)


def hash_loaded_minds(plan: Plan, run_directory: Path | None) -> dict[str, str]:
    """Return the SHA-256 of the file that each value of `minds.load` names."""
    loads = dict.fromkeys(scenario.minds.load for scenario in plan.scenarios)
    return {
        load: compute_sha256(locate_minds(load, run_directory) / MINDS_FILE_NAME)
        for load in filter(None, loads)
    }


def hash_mind_settings(plan: Plan) -> str:
    """Return a digest of the settings that decide which mind each lane starts with."""
    return compute_digest(
        (lane, seed, minds.load, minds.label, minds.seat, minds.use)
        for lane, (scenario, seed) in enumerate(plan.lanes)
        if (minds := scenario.minds).load
    )


def _describe_minds(scenario: Scenario) -> dict[str, dict[str, Any]]:
    return {
        seat: scenario.resolve_for_seat(seat).describe_mind(seat)
        for seat in scenario.list_evaders()
    }


def _convert_mind(
    scenario: Scenario, seat: str, saved_lane: Mapping[str, Any], source_seat: str
) -> bytes:
    """Return the mind that `source_seat` saved, adapted to `seat`. A custom mind is unchanged."""
    mind = saved_lane["seats"][source_seat]
    if saved_lane.get("agents", {}).get(source_seat):
        return mind
    description = saved_lane.get("descriptions", {}).get(source_seat, {})
    try:
        return scenario.resolve_for_seat(seat).build_mind_converter(seat, description)(mind)
    except BadInput as error:
        setting = _format_setting(scenario)
        raise BadInput(
            f"{setting}: the mind of {source_seat} does not fit {seat}: {error}"
        ) from None


def _has_built_in_learner(mind: bytes) -> bool:
    """Return whether `mind` contains a built-in learner's mind.

    A TeacherRule or an OpponentModel saves that as the last element of its custom mind.
    """
    is_custom = mind.startswith(CUSTOM_MIND_PREFIX)
    return not is_custom or msgpack.unpackb(mind.removeprefix(CUSTOM_MIND_PREFIX))[-1] is not None


def read_teacher_agent_name(scenario: Any, seed: int) -> str:
    """Return the name of the custom agent that saved the teacher's mind, or "" for a built-in."""
    saved_lane = _select_saved_lane(scenario, seed, _read_minds_file(scenario.minds.load))
    return saved_lane.get("agents", {}).get(_map_source_seats(scenario, saved_lane)["mentor-0"], "")


def _map_source_seats(scenario: Any, saved_lane: Mapping[str, Any]) -> dict[str, str]:
    """Return, by seat, the saved seat whose mind it loads: itself, or one source for all seats."""
    setting, saved_minds, selected_seat = (
        _format_setting(scenario),
        saved_lane["seats"],
        scenario.minds.seat,
    )
    if not saved_minds or (selected_seat and selected_seat not in saved_minds):
        available = ", ".join(saved_minds) or "none"
        raise BadInput(
            f"{setting} has no mind of {selected_seat or 'any seat'} (it has {available})"
        )
    if scenario.minds.use == "teacher":
        sources = {"mentor-0": selected_seat or next(iter(saved_minds))}
    else:
        shared_source = selected_seat or (
            len(saved_lane.get("agents", saved_minds)) == 1 and next(iter(saved_minds))
        )
        sources = {seat: shared_source or seat for seat in scenario.list_evaders()}
    for seat, source_seat in sources.items():
        if source_seat not in saved_minds:
            raise BadInput(
                f"{setting} has no mind for {seat}; to give every {get_role(seat)} one of "
                f"{', '.join(saved_minds)}, set minds.seat"
            )
        expected_shape = scenario.resolve_for_seat(seat).describe_mind_shape(saving=False)
        saved_shape = saved_lane.get("shapes", {}).get(source_seat, saved_lane["shape"])
        if saved_shape != expected_shape and _has_built_in_learner(saved_minds[source_seat]):
            raise BadInput(f"{setting} holds minds for {saved_shape}; this needs {expected_shape}")
    return sources


def _select_saved_lane(scenario: Any, seed: int, document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the lane of `document` with `minds.label` and `seed`, or the label's only lane."""
    setting, lanes = _format_setting(scenario), document["lanes"]
    if document["game"] != scenario.game:
        raise BadInput(f"{setting} holds minds for {document['game']}, not {scenario.game}")
    candidates = [lane for lane in lanes if scenario.minds.label in ("", lane["label"])]
    matches = (
        candidates
        if len(candidates) == 1
        else [lane for lane in candidates if lane["seed"] == seed]
    )
    if len(matches) != 1:
        labels = ", ".join(sorted({lane["label"] for lane in lanes}))
        raise BadInput(
            f"{setting} has {len(matches)} minds for seed {seed}, and one is needed; "
            f"check the seeds and minds.label (it has {labels})"
        )
    return matches[0]


def _format_setting(scenario: Any) -> str:
    return f"minds.load = {scenario.minds.load!r}"


def _read_minds_file(run_directory: str) -> dict[str, Any]:
    """Load and check the minds file of `run_directory`, and migrate it to the current format."""
    if not Path(run_directory, MINDS_FILE_NAME).is_file():
        raise BadInput(
            f"minds.load = {run_directory!r} has no {MINDS_FILE_NAME}; "
            "make it with --set minds.save=true"
        )
    if (summary_path := Path(run_directory, "summary.json")).exists():
        check_files([Path(run_directory, MINDS_FILE_NAME)], read_json(summary_path, "summary"))
    document, format = load_with_format(Path(run_directory, MINDS_FILE_NAME), "minds")
    if format == 1:  # its shapes give the team's size, and leave out what the learner sensed
        scenarios = _read_scenarios(run_directory)
        for lane in document["lanes"]:
            lane["shape"] = re.sub(r"^\d+ ", "", lane["shape"])
            if lane["label"] in scenarios:
                lane["shape"] = scenarios[lane["label"]].describe_mind_shape(saving=True)
    if format == 2 and document["game"] == "external":  # its shapes count features, not spaces
        scenarios = _read_scenarios(run_directory)
        for lane in document["lanes"]:
            lane["shape"] = lane["shape"].partition(", for ")[0]
            if lane["label"] in scenarios:
                lane["descriptions"] = _describe_minds(scenarios[lane["label"]])
    return document


def _read_scenarios(run_directory: str) -> dict[str, Scenario]:
    """Return the scenarios of a stored run by label; none if its scenario.toml is missing."""
    path = Path(run_directory, "scenario.toml")
    scenarios = load_plan(path).scenarios if path.is_file() else []
    return {scenario.label: scenario for scenario in scenarios}
