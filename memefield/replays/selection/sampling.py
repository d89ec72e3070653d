"""Selects the lanes and the episode traces that a replay shows."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from broker.errors import BadInput
from broker.filesystem.paths import decode_path
from memefield.replays.log.recording import Recording
from memefield.replays.selection.episode_index import LaneLog
from memefield.replays.traces.episode_trace import EpisodeTrace

MAX_LANES = 4
# The lanes of a replay share these budgets equally.
_WINDOW_COUNT = 8
_MAX_TRACES_PER_OUTCOME = 8
_MAX_STEPS = 1200  # not counting the traces added to match another lane's initial state


def select_lanes(runs: Mapping[Path, Recording], requested_lanes: Sequence[int]) -> list[LaneLog]:
    """Return `requested_lanes` of every run.

    If it is empty, return one lane per label, all with the same seed if possible.
    """
    if len({run.plan.game for run in runs.values()}) > 1:
        raise BadInput(f"{' and '.join(map(str, runs))} are runs of different games")
    if (lane_count := len(runs) * max(len(requested_lanes), 1)) > MAX_LANES:
        raise BadInput(
            f"a replay shows at most {MAX_LANES} lanes, counted over all its runs; got {lane_count}"
        )
    if requested_lanes:
        selected = [(path, lane) for path in runs for lane in requested_lanes]
    else:
        groups = [
            (path, lanes_by_seed)
            for path, run in runs.items()
            for lanes_by_seed in _group_lanes_by_label(run)[: MAX_LANES // len(runs)]
        ]
        common_seeds = [seed for seed in groups[0][1] if all(seed in lanes for _, lanes in groups)]
        selected = [(path, lanes[(common_seeds or [*lanes])[0]]) for path, lanes in groups]
    run_names = _make_run_names(list(runs))
    return [LaneLog(runs[path], lane, run_names[path]) for path, lane in selected]


def _make_run_names(paths: list[Path]) -> dict[Path, str]:
    """Return every path relative to the common parent directory, or "" if there is only one."""
    if len(paths) == 1:
        return {paths[0]: ""}
    common_parent = os.path.commonpath([path.absolute() for path in paths])
    return {path: decode_path(os.path.relpath(path, common_parent)) for path in paths}


def _group_lanes_by_label(run: Recording) -> list[dict[int, int]]:
    """Return one {seed: lane} per label."""
    lanes_by_label: dict[str, dict[int, int]] = defaultdict(dict)
    for lane, (scenario, seed) in enumerate(run.plan.lanes):
        lanes_by_label[scenario.label][seed] = lane
    return list(lanes_by_label.values())


def select_traces(lanes: Sequence[LaneLog]) -> dict[LaneLog, list[EpisodeTrace]]:
    """Return early and late traces of every outcome, for every lane.

    A lane also gets the traces that have the same initial state as another lane's samples.
    """
    window_count = max(_WINDOW_COUNT // len(lanes), 3)
    samples = {
        lane: _sample_by_outcome(lane.sample_traces(window_count), len(lanes)) for lane in lanes
    }
    traces_by_lane = {}
    for lane in lanes:
        others = (other for other in lanes if other is not lane and other.seed == lane.seed)
        matches = (_find_matching_trace(lane, t) for other in others for t in samples[other])
        by_tick = {trace.ticks.start: trace for trace in (*samples[lane], *filter(None, matches))}
        traces_by_lane[lane] = [by_tick[tick] for tick in sorted(by_tick)]
    return traces_by_lane


def _find_matching_trace(lane: LaneLog, trace: EpisodeTrace) -> EpisodeTrace | None:
    """Return `lane`'s trace of the same episode as `trace`, if the initial states are equal."""
    if not lane.has_episode(trace.episode, trace.stage):
        return None
    candidate = lane.find_episode_trace(trace.episode, trace.stage)
    return candidate if candidate.initial_state == trace.initial_state else None


def _sample_by_outcome(traces: Sequence[EpisodeTrace], lane_count: int) -> list[EpisodeTrace]:
    """Return a sample of `traces`, stratified by outcome.

    Traces with advice are one more stratum, so that rare advice is not missed.
    """
    indices_by_outcome = defaultdict(list)
    for index, trace in enumerate(traces):
        for outcome in {*trace.outcomes.values()} or {""}:
            indices_by_outcome[outcome].append(index)
    advised_indices = [index for index, trace in enumerate(traces) if trace.has_advice()]
    strata = [*indices_by_outcome.values(), advised_indices]
    for sample_size in range(_MAX_TRACES_PER_OUTCOME // lane_count, 0, -1):
        indices = {
            stratum[position]
            for stratum in filter(None, strata)
            for position in np.linspace(len(stratum) - 1, 0, sample_size, dtype=int)
        }
        if sum(len(traces[index].steps) for index in indices) <= _MAX_STEPS // lane_count:
            break
    return [traces[index] for index in sorted(indices)]
