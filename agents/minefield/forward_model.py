"""A navigator's simulated moves, and what a predator would sense after each.

The input is POSE rows, for this seat's steps and for its students': the navigators in seat order,
including SELF, and then the nearby predators.
"""

from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import create_component
from agents.core.outbox import Outbox
from agents.minefield.lookahead import create_search_state, look_ahead
from agents.minefield.observer import PredatorObserver
from agents.minefield.perception import SonarPerception
from agents.minefield.policies import build_policy_model
from agents.minefield.sonar import PREDATOR_SPACE, compute_sonar_states
from agents.opponents.candidates import Candidates
from agents.opponents.forward_model import OBSERVED_ACTION, make_case_dtype
from agents.opponents.models import LaneModels
from agents.opponents.prediction import Forecaster
from agents.steps import NONE
from broker.jit.decorators import Record, allocate_on_stack, kernel, to_int64
from broker.message import allocate_rows
from broker.protocol.row_keys import find_lane_span
from world.minefield import rules
from world.minefield.rows import ACTIONS, CAPTURE, MOVING, NAVIGATOR, POSE, PREDATOR, SELF, TIMEOUT
from world.minefield.rules import MAX_COORDINATES, compute_pose_distance

_CASE = make_case_dtype(ACTIONS, PREDATOR_SPACE)


class MinefieldForwardModel:
    opponent_space, tie_order = PREDATOR_SPACE, np.array(rules.STRAIGHTEST_FIRST)
    build_policy_model = staticmethod(build_policy_model)
    compute_states = staticmethod(compute_sonar_states)

    def __init__(self, perception: SonarPerception) -> None:
        self._perception, config = perception, perception.config
        self._me, self._sizes = config.index, config.get_stage_values("size")
        self.opponents = config.list_seats("predator")
        self.model_sources = [settings["model_sources"] for settings in config.settings]
        self.meets_opponents = config.get_stage_values("predators").any(axis=1)
        self.meets_opponents &= config.get_stage_values("navigators").max(axis=1) > config.index
        self._search_state = create_search_state()

    def find_threats(self, steps: np.ndarray, first_episodes: np.ndarray) -> np.ndarray:
        nearby = self._perception.nearby
        poses = allocate_rows(len(steps) + len(nearby), POSE)
        count = _find_threats(steps, first_episodes, self._me, nearby, poses)
        return np.frombuffer(poses[:count].tobytes(), POSE)  # read-only, like received rows

    def simulate_moves(self, threats: np.ndarray) -> np.ndarray:
        cases = allocate_rows(len(threats), _CASE)
        return cases[: _simulate_cases(threats, self._sizes, self._perception.lanes, cases)]

    def look_ahead(
        self, steps: np.ndarray, lane_models: LaneModels, predictors: np.ndarray
    ) -> None:
        look_ahead(
            self._search_state, lane_models, predictors, self._sizes, self._perception.nearby, steps
        )

    def create_observer(self) -> PredatorObserver:
        return PredatorObserver(self._perception)

    def list_observed_actions(self) -> np.ndarray:
        rows, nearby = self._perception.observed, self._perception.nearby
        actions = allocate_rows(len(nearby), OBSERVED_ACTION)
        return actions[: _find_observed_actions(rows, nearby, actions)]


def create_forecaster(
    config: ActorConfig,
    perception: SonarPerception,
    outbox: Outbox,
    inbox: Any,
    opponent_models: Any,
) -> Forecaster:
    """`opponent_models` is the class that replaces Candidates, if the user has one."""
    shared = {"config": config, "forward_model": MinefieldForwardModel(perception)}
    models = create_component(opponent_models or Candidates, **shared, kinds=outbox.kinds)
    return create_component(
        Forecaster, **shared, models=models, lanes=perception.lanes, outbox=outbox, inbox=inbox
    )


@kernel
def _find_observed_actions(rows: np.ndarray, nearby: np.ndarray, observed: np.ndarray) -> int:
    """A predator's heading is the signature of its action. Return the count of `observed`."""
    count = stop = 0
    for row in rows:
        if row.event == MOVING or row.event == CAPTURE or row.event == TIMEOUT:
            start, stop = find_lane_span(nearby, stop, row.lane)
            for pose in nearby[start:stop]:
                if pose.role == PREDATOR and pose.final == (row.event != MOVING):
                    action, count = observed[count], count + 1
                    action.lane, action.opponent = row.lane, pose.index
                    action.stage, action.episode = row.stage, row.episode
                    action.move, action.signature = row.action, pose.heading
    return count


@kernel
def _find_threats(
    steps: np.ndarray, first_episodes: np.ndarray, me: int, nearby: np.ndarray, threats: np.ndarray
) -> int:
    """Write the poses that determine each nearby predator's state, and return their count."""
    count = stop = 0
    for step in steps:
        start, stop = find_lane_span(nearby, stop, step.lane)
        while start < stop and nearby[start].final:
            start += 1
        poses, has_written_self = nearby[start:stop], False
        is_enabled = step.episode >= first_episodes[step.lane]
        if not (is_enabled and _is_within_reach(poses, step, step.x, step.y, rules.CAPTURE_RANGE)):
            continue
        for pose in poses:
            if not has_written_self and (pose.role != NAVIGATOR or pose.index > me):
                _write_pose(threats[count], step.lane, SELF, me, step)
                count, has_written_self = count + 1, True
            if pose.role == NAVIGATOR:
                is_relevant = _is_within_reach(
                    poses, step, pose.x, pose.y, rules.PREDATOR_SENSE_RANGE
                )
            else:
                is_relevant = _is_threat(pose, step)
            if is_relevant:
                _write_pose(threats[count], step.lane, pose.role, pose.index, pose)
                count += 1
    return count


@kernel
def _is_threat(pose: Record, step: Record) -> bool:
    return (
        pose.role == PREDATOR and compute_pose_distance(pose, step.x, step.y) <= rules.CAPTURE_RANGE
    )


@kernel
def _is_within_reach(poses: np.ndarray, step: Record, x: int, y: int, reach: int) -> bool:
    """Return whether a predator that threatens `step` is within `reach` of the cell (x, y)."""
    is_within = False
    for pose in poses:
        is_within |= _is_threat(pose, step) and compute_pose_distance(pose, x, y) <= reach
    return is_within


@kernel
def _write_pose(row: Record, lane: int, role: int, index: int, source: Record) -> None:
    row.lane, row.role, row.index = lane, role, index
    row.x, row.y, row.heading = source.x, source.y, source.heading


@kernel
def _simulate_cases(
    poses: np.ndarray, sizes: np.ndarray, lanes: np.ndarray, cases: np.ndarray
) -> int:
    count = stop = 0
    while stop < len(poses):
        lane = to_int64(poses[stop].lane)
        start, stop = find_lane_span(poses, stop, lane)
        for pose in poses[start:stop]:
            if pose.role == PREDATOR:
                cases[count].lane, cases[count].opponent = lane, pose.index
                _simulate_case(
                    poses[start:stop], pose, sizes[lane, lanes[lane].stage], cases[count]
                )
                count += 1
    return count


@kernel
def _simulate_case(poses: np.ndarray, predator: Record, size: int, case: Record) -> None:
    """Algorithm 2, lines 18 and 20: each move of SELF, with the other navigators standing still."""
    prey = allocate_on_stack(MAX_COORDINATES, np.int16)
    count, me, (x, y, heading) = 0, -1, (0, 0, 0)
    for pose in poses:
        if pose.role != PREDATOR and count < rules.MAX_TANKS:
            if pose.role == SELF:
                me, (x, y, heading) = count, _unpack_pose(pose)
            prey[2 * count], prey[2 * count + 1] = pose.x, pose.y
            count += 1
    moves = rules.compute_legal_moves(x, y, heading, size) if me >= 0 else 0
    from_x, from_y, from_heading = _unpack_pose(predator)
    from_heading, case.legal = rules.reverse_if_blocked(from_x, from_y, from_heading, size)
    for move in range(ACTIONS):
        to_x, to_y, _ = rules.move_tank(x, y, heading, move)
        case.capturing_actions[move] = NONE
        for action in range(ACTIONS):
            next_x, next_y, case.signatures[action] = rules.move_tank(
                from_x, from_y, from_heading, action
            )
            if next_x == to_x and next_y == to_y:
                case.capturing_actions[move] = action
        case.is_possible[move] = moves >> move & 1 and not _has_predator(poses, to_x, to_y)
        if case.is_possible[move]:
            prey[2 * me], prey[2 * me + 1] = to_x, to_y
            rules.sense_prey(from_x, from_y, from_heading, prey, count, case.senses[move])
            rules.encode_state(case.senses[move], case.states[move])
            case.situations[move] = rules.pack_predator_input(case.senses[move], case.legal)


@kernel
def _unpack_pose(pose: Record) -> tuple[int, int, int]:
    return to_int64(pose.x), to_int64(pose.y), to_int64(pose.heading)


@kernel
def _has_predator(poses: np.ndarray, x: int, y: int) -> bool:
    is_occupied = False
    for pose in poses:
        is_occupied |= pose.role == PREDATOR and pose.x == x and pose.y == y
    return is_occupied
