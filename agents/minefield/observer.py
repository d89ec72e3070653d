"""What a nearby predator sensed and did, inferred from two of a navigator's own observations.

Navigators stand still while predators move. So the partners' new poses and the predator's previous
one give the predator's senses, and the change of its heading gives its action. A step is reported
only if the navigator has seen all that those senses depend on.
"""

import numpy as np

from agents.minefield.perception import SonarPerception
from agents.minefield.sonar import PREDATOR_SPACE
from agents.opponents.forward_model import make_opponent_step_dtype
from agents.steps import make_record_dtype
from broker.jit.decorators import Record, allocate_on_stack, kernel, to_int64
from broker.message import NEVER, allocate_rows
from broker.protocol.row_keys import find_lane_span
from world.minefield import rules
from world.minefield.rows import CAPTURE, MOVING, NAVIGATOR, PREDATOR, TIMEOUT
from world.minefield.rules import MAX_COORDINATES, compute_pose_distance

_OPPONENT_STEP = make_opponent_step_dtype(PREDATOR_SPACE)
_SIGHTING = make_record_dtype(dict.fromkeys(("tick", "x", "y", "heading"), "i8"))


class PredatorObserver:
    state_keys = ("sightings",)

    def __init__(self, perception: SonarPerception) -> None:
        self._perception, config = perception, perception.config
        self._me, self._sizes = config.index, config.get_stage_values("size")
        tank_count = max(len(config.list_seats(role)) for role in ("navigator", "predator"))
        # [lane, role, index]: each tank's last known pose, the navigator's own included.
        self.sightings = np.zeros((len(config.seeds), 2, tank_count), _SIGHTING)
        self.sightings["tick"] = NEVER

    def list_opponent_steps(self, tick: int) -> np.ndarray:
        perception = self._perception
        steps = allocate_rows(len(perception.nearby), _OPPONENT_STEP)
        observed = perception.observed, perception.nearby, perception.lanes, self._sizes
        return steps[: _infer_steps(*observed, self.sightings, self._me, tick, steps)]


@kernel
def _infer_steps(
    rows: np.ndarray,
    nearby: np.ndarray,
    lanes: np.ndarray,
    sizes: np.ndarray,
    sightings: np.ndarray,
    me: int,
    clock_tick: int,
    steps: np.ndarray,
) -> int:
    """Fill `steps` from OBSERVE `rows`, and return their count. Then update `sightings`."""
    count = stop = 0
    for row in rows:
        tick, seen = clock_tick - lanes[row.lane].paused, sightings[row.lane]
        start, stop = _find_pose_span(nearby, stop, row)
        poses = nearby[start:stop]
        if _saw_predators_move(row, seen, me, tick - 1):
            for pose in poses:
                before = seen[PREDATOR, pose.index]
                if (
                    pose.role == PREDATOR
                    and before.tick == tick - 1
                    and compute_pose_distance(before, row.x, row.y) <= rules.CAPTURE_RANGE
                    and not _may_have_sensed_lost_partner(before, poses, seen, me)
                ):
                    size = sizes[row.lane, row.stage]
                    _write_step(steps[count], row, me, before, pose, poses, size)
                    count += 1
        if row.event <= MOVING:
            _record_sighting(seen[NAVIGATOR, me], row, tick)
            for pose in poses:
                _record_sighting(seen[pose.role, pose.index], pose, tick)
    return count


@kernel
def _find_pose_span(nearby: np.ndarray, start: int, row: Record) -> tuple[int, int]:
    """Return the span in `nearby[start:]` that goes with `row`. A lane's final poses come first."""
    start, stop = find_lane_span(nearby, start, row.lane)
    middle = start
    while middle < stop and nearby[middle].final:
        middle += 1
    return (start, middle) if row.event > MOVING else (middle, stop)


@kernel
def _saw_predators_move(row: Record, seen: np.ndarray, me: int, tick: int) -> bool:
    """Return whether the navigator observed `tick`, and was still there in the predators' turn."""
    has_survived = row.event == MOVING or row.event == CAPTURE or row.event == TIMEOUT
    for predator in seen[PREDATOR]:
        has_survived &= predator.tick != tick or compute_pose_distance(predator, row.x, row.y) > 0
    return has_survived and seen[NAVIGATOR, me].tick == tick


@kernel
def _may_have_sensed_lost_partner(
    before: Record, poses: np.ndarray, seen: np.ndarray, me: int
) -> bool:
    """Return whether a partner that is now gone may have been captured within range of `before`."""
    is_possible = False
    for captor in poses:
        distance = compute_pose_distance(before, captor.x, captor.y)
        if captor.role != PREDATOR or distance > rules.PREDATOR_SENSE_RANGE:
            continue
        own_distance = compute_pose_distance(seen[NAVIGATOR, me], captor.x, captor.y)
        is_possible |= own_distance >= rules.POSE_RANGE  # a partner may have come from out of sight
        for index, partner in enumerate(seen[NAVIGATOR]):
            is_gone = index != me and partner.tick == before.tick
            for pose in poses:
                is_gone &= pose.role != NAVIGATOR or pose.index != index
            is_possible |= is_gone and compute_pose_distance(partner, captor.x, captor.y) == 1
    return is_possible


@kernel
def _write_step(
    step: Record, row: Record, me: int, before: Record, after: Record, poses: np.ndarray, size: int
) -> None:
    prey, count, own_index = allocate_on_stack(MAX_COORDINATES, np.int16), 0, 0
    for pose in poses:  # in seat order, which breaks a tie for the nearest
        if pose.role == NAVIGATOR:
            index = count + (pose.index > me)
            prey[2 * index], prey[2 * index + 1] = pose.x, pose.y
            count, own_index = count + 1, own_index + (pose.index < me)
    prey[2 * own_index], prey[2 * own_index + 1] = row.x, row.y
    heading, step.legal = rules.reverse_if_blocked(before.x, before.y, before.heading, size)
    rules.sense_prey(before.x, before.y, heading, prey, count + 1, step.senses)
    rules.encode_state(step.senses, step.state)
    step.lane, step.opponent = row.lane, after.index
    step.action = (to_int64(after.heading) - heading + 2) & 7


@kernel
def _record_sighting(sighting: Record, pose: Record, tick: int) -> None:
    sighting.tick, sighting.x, sighting.y, sighting.heading = tick, pose.x, pose.y, pose.heading
