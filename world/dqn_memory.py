"""The memory that deep Q-learners need, and the check that refuses a run in which it cannot fit."""

import math
import os
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from broker.errors import BadInput
from world.config.plan import Plan
from world.config.scenario import MAX_LANES
from world.learners import DqnSettings

MAX_RUN_BYTES = 3 * 2**30  # a checkpoint is one document of at most 4 GiB, with other state in it
_STUDY_RUN_BYTES = 2**30  # lower, as a study plays several runs at once
_DEFAULT_REPLAY_SIZE = 50_000
_DEFAULT_REPLAY_BYTES = 2**25  # of one seat in one lane
_MIN_DEFAULT_REPLAY_SIZE = 1000
_TRANSITION_BYTES = 16  # a reward, an action and the distance to the next state
_PARAMETER_BYTES = 16  # float32 in the online and target networks, and Adam's two moments
_FEATURE_BYTES = 56  # its running statistics
_PEAK_COPY_COUNT = 4  # the arrays, and up to three copies while a checkpoint is sent and written


class InputSize(NamedTuple):
    state_bytes: int
    feature_count: int
    action_count: int


def count_entry_bytes(state_bytes: int, action_count: int) -> int:
    """Return the size of a replay entry: a transition, a state and a bit for each legal action."""
    return _TRANSITION_BYTES + state_bytes + math.ceil(action_count / 8)


def get_replay_size(settings: DqnSettings, state_bytes: int, action_count: int) -> int:
    """Return `replay_size` or its default, which must not depend on the run's other lanes."""
    fitting_count = _DEFAULT_REPLAY_BYTES // count_entry_bytes(state_bytes, action_count)
    default = max(min(fitting_count, _DEFAULT_REPLAY_SIZE), _MIN_DEFAULT_REPLAY_SIZE)
    return settings.replay_size or default


def estimate_lane_bytes(scenario: Any) -> int:
    """Return the size of the networks and full replay buffers in one lane of `scenario`."""
    if not hasattr(scenario, "dqn"):
        return 0
    total, students = 0, scenario.list_evaders()
    # A mentor stores no transitions. In a curriculum it has a network for each student.
    mentor_count = scenario.count_mentors() * (len(students) if len(scenario.stages()) > 1 else 1)
    for seat in [*students, *["mentor-0"] * mentor_count]:
        seat_scenario = scenario.resolve_for_seat(seat)
        if seat_scenario.learner.kind != "dqn" or not (size := scenario.get_input_size(seat)):
            continue
        settings, entry_layout = seat_scenario.dqn, (size.state_bytes, size.action_count)
        layers = pairwise([size.feature_count, *settings.hidden, size.action_count])
        total += _PARAMETER_BYTES * sum((inputs + 1) * units for inputs, units in layers)
        total += _FEATURE_BYTES * size.feature_count
        if seat in students and scenario.minds.use != "evaluate":
            total += get_replay_size(settings, *entry_layout) * count_entry_bytes(*entry_layout)
    return total


def compute_study_lane_limit(scenarios: Iterable[Any]) -> int:
    """Return how many lanes of `scenarios` a study should give one run."""
    lane_bytes = max(map(estimate_lane_bytes, scenarios))
    return min(max(_STUDY_RUN_BYTES // max(lane_bytes, 1), 1), MAX_LANES)


def check_dqn_memory(plan: Plan) -> None:
    """Raise BadInput unless the learners of `plan` fit a checkpoint and this machine's memory."""
    sizes = {id(scenario): estimate_lane_bytes(scenario) for scenario in plan.scenarios}
    total = sum(sizes[id(lane.scenario)] for lane in plan.lanes)
    limit, reason = min(
        (MAX_RUN_BYTES, "which a checkpoint can hold"),
        (
            get_physical_memory_bytes() // _PEAK_COPY_COUNT,
            f"1/{_PEAK_COPY_COUNT} of this machine's memory, as a checkpoint copies them",
        ),
    )
    if total > limit:
        lane_limit = limit // max(sizes.values())
        alternative = f", or run at most {lane_limit} lanes at a time" if lane_limit else ""
        raise BadInput(
            f"the dqn replay buffers and networks of {len(plan.lanes)} lanes would take "
            f"{total / 1e9:.2f} GB; expected at most {limit / 1e9:.2f} GB, {reason}. "
            f"Lower dqn.replay_size or dqn.hidden{alternative}"
        )


def get_physical_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
