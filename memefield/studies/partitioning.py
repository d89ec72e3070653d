"""Partitions the conditions of a study into runs.

A tick costs about the same for one lane as for hundreds, so runs should be few and large, unless
their world is slow. A lane's results do not depend on the run that contains it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from broker.message import WORLD
from memefield.studies.definition import Condition
from world.config.plan import Plan
from world.config.scenario import MAX_LANES, Scenario, parse_seeds
from world.dqn_memory import compute_study_lane_limit
from world.user_code.requirements import get_required_names

_MIN_LANE_LIMIT = 60
# The messages of one tick cost about as much as the work of this many lanes.
_TICK_OVERHEAD_IN_LANES = 60


def partition_into_runs(conditions: Mapping[str, Condition], jobs: int) -> list[list[str]]:
    """Return the labels of each run, in starting order, for `jobs` concurrent runs.

    Runs that contain the same label divide its seeds between them.
    """
    depth: dict[str, int] = {}  # by label: the length of its chain of `minds_from`
    lanes_by_depth: Counter[int] = Counter()  # runs of one depth can be concurrent
    compatible_groups: dict[tuple[Any, ...], list[Scenario]] = {}
    for label, condition in conditions.items():
        depth[label] = depth[condition.minds_from] + 1 if condition.minds_from else 0
        scenario = condition.scenario
        lanes_by_depth[depth[label]] += _count_lanes(scenario)
        actor_key = len(scenario.list_evaders()), _get_code_key(scenario)
        group_key = scenario.get_run_key(), actor_key, depth[label], condition.alone and label
        compatible_groups.setdefault(group_key, []).append(scenario)

    def get_lane_limit(scenario: Scenario) -> int:
        # A job is sized for two cores. A run with a single evader uses only one, as that actor
        # does most of a tick's work, so twice as many such runs can be concurrent.
        run_count = jobs if len(scenario.list_evaders()) > 1 else 2 * jobs
        return min(
            max(lanes_by_depth[depth[scenario.label]] // run_count, _MIN_LANE_LIMIT), MAX_LANES
        )

    def partition_group(group: list[Scenario]) -> Iterator[list[Scenario]]:
        if not group[0].has_slow_world():
            memory_limit = compute_study_lane_limit(group)
            for run in _pack_into_runs(group, min(get_lane_limit(group[0]), memory_limit)):
                yield from _split_run_to_fit(run, 1) if memory_limit < MAX_LANES else [run]
            return
        # Its world keeps one core busy. A condition that saves minds is not split, as
        # `minds_from` loads from a single run.
        for run in _pack_into_runs(group, MAX_LANES):
            fraction = sum(map(_count_lanes, run)) / lanes_by_depth[depth[run[0].label]]
            yield from _split_run_to_fit(run, math.ceil(2 * jobs * fraction))

    groups = [
        group for scenarios in compatible_groups.values() for group in _group_by_length(scenarios)
    ]
    runs = [run for group in groups for run in partition_group(group)]
    # Dependencies start first, then the longest runs, so that no core idles at the end.
    runs.sort(
        key=lambda run: (not any(scenario.minds.save for scenario in run), -estimate_cost(run))
    )
    return [[scenario.label for scenario in run] for run in runs]


def split_among_runs(runs: list[list[str]], scenario: Scenario) -> dict[int, Scenario]:
    """Return, by index of each run that contains `scenario`, a copy with that run's seeds."""
    indices = [index for index, labels in enumerate(runs) if scenario.label in labels]
    return dict(zip(indices, _split_scenario(scenario, len(indices)), strict=True))


def split_seeds(seeds: list[int], count: int) -> list[list[int]]:
    """Split `seeds` into `count` contiguous lists of nearly equal length."""
    return [seeds[i * len(seeds) // count : (i + 1) * len(seeds) // count] for i in range(count)]


def _split_run_to_fit(run: list[Scenario], min_count: int) -> list[list[Scenario]]:
    """Split `run` into `min_count` runs, or more if one would need too much memory."""
    max_lanes = min(compute_study_lane_limit(run), *(scenario.get_max_lanes() for scenario in run))
    for count in range(min_count, min_count + sum(map(_count_lanes, run))):
        runs = _split_run_by_seeds(run, count)
        if all(sum(map(_count_lanes, scenarios)) <= max_lanes for scenarios in runs):
            break
    return runs


def _split_run_by_seeds(run: list[Scenario], count: int) -> list[list[Scenario]]:
    """Split `run` into at most `count` runs, each with some seeds of every condition."""
    runs: list[list[Scenario]] = [[] for _ in range(count)]
    for scenario in run:
        parts = _split_scenario(
            scenario, 1 if scenario.minds.save else min(count, _count_lanes(scenario))
        )
        runs.sort(key=lambda scenarios: sum(map(_count_lanes, scenarios)))
        for scenarios, part in zip(runs, parts, strict=False):
            scenarios.append(part)
    return [scenarios for scenarios in runs if scenarios]


def _split_scenario(scenario: Scenario, count: int) -> list[Scenario]:
    if count == 1:
        return [scenario]
    parts = split_seeds(parse_seeds(scenario.seeds), count)
    return [scenario.model_copy(update={"seeds": ",".join(map(str, part))}) for part in parts]


def _get_code_key(scenario: Scenario) -> frozenset[Any]:
    """Return which process runs which user code. All lanes of a run must agree on it."""
    plan = Plan([scenario])
    requirements = (
        (process, name)
        for process in (WORLD, *plan.seats)
        for name in get_required_names(plan, process)
    )
    # The seats count too: in a run with more seats, an agent assigned to a role would fill those.
    return frozenset(
        (*requirements, *scenario.agents.items(), *(plan.seats if scenario.agents else ()))
    )


def estimate_cost(run: list[Scenario]) -> float:
    """Return the relative cost of `run`, for ordering runs and weighting their progress."""
    work = sum(_count_lanes(scenario) * _get_length(scenario) for scenario in run)
    seat_count = max(sum(scenario.roles().values()) for scenario in run)
    return seat_count * (work + _TICK_OVERHEAD_IN_LANES * max(map(_get_length, run)))


def _group_by_length(scenarios: list[Scenario]) -> list[list[Scenario]]:
    """Group `scenarios` so that none is shorter than half the longest of its group."""
    groups: list[list[Scenario]] = []
    for scenario in sorted(scenarios, key=_get_length, reverse=True):
        if not groups or 2 * _get_length(scenario) < _get_length(groups[-1][0]):
            groups.append([])
        groups[-1].append(scenario)
    return groups


def _pack_into_runs(scenarios: list[Scenario], max_lanes: int) -> list[list[Scenario]]:
    """Return runs of about equal lane count. A condition is never split, even above `max_lanes`."""
    total_count = sum(map(_count_lanes, scenarios))
    target_count = total_count / math.ceil(total_count / max_lanes)
    runs: list[list[Scenario]] = []
    lane_count = 0
    for scenario in scenarios:
        if (
            not runs
            or lane_count >= target_count
            or lane_count + _count_lanes(scenario) > max_lanes
        ):
            runs.append([])
            lane_count = 0
        runs[-1].append(scenario)
        lane_count += _count_lanes(scenario)
    return runs


def _count_lanes(scenario: Scenario) -> int:
    return len(parse_seeds(scenario.seeds))


def _get_length(scenario: Any) -> int:
    """Return the number of steps, episodes or batches over all stages."""
    return sum(scenario.list_stage_lengths())
