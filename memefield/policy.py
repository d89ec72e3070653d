"""A saved mind as a function from an observation to an action, for the user's own loop."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.student.actor import Student
from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from memefield.studies.directory import StudyDirectory
from world.config.plan import Lane, Plan
from world.config.scenario import MindSettings
from world.external.action_spaces import combine_masks, list_env_actions, read_mask_flags
from world.external.scenario import ExternalScenario
from world.learners import LEARNERS
from world.protocol.observation_codec import iterate_leaves, make_encoder
from world.storage.minds import load_initial_minds
from world.storage.run_directory import RunDirectory


class Policy:
    """The greedy policy of one seat's built-in learner. It never learns or explores."""

    def __init__(self, scenario: ExternalScenario, seed: int, seat: str, mind: bytes) -> None:
        self.label, self.seed, self.seat = scenario.label, seed, seat
        self._team = team = scenario.environment_info.get_seat_team(seat)
        self._encode_observation = make_encoder(team.observation)
        leaves = iterate_leaves(team.observation)
        self._float_leaves = [leaf for leaf in leaves if leaf.dtype.kind == "f"]
        self._env_actions = list_env_actions(team)
        observation_keys = team.observation.get("keys", ())
        self._observes_mask = scenario.world.masks and "action_mask" in observation_keys
        self._components = _create_frozen_student(scenario, seed, seat, mind).components

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the legal action of highest value, as the environment's `step` takes it.

        Of equal values, the first is chosen. `action_mask` defaults to the observation's own.
        """
        values = self.get_action_values(observation)
        if action_mask is None and self._observes_mask:
            action_mask = observation["action_mask"]
        if action_mask is not None and (is_legal := self._read_mask(action_mask)).any():
            values[~is_legal] = -np.inf
        return self._env_actions[int(values.argmax())]

    def get_action_values(self, observation: Any) -> np.ndarray:
        """Return the value of each action, legal or not, in the order of the action space."""
        try:
            senses = self._encode_observation(observation)
        except (ValueError, TypeError, LookupError) as error:
            raise BadInput(
                f"{observation!r:.80} is not an observation of {self.seat}: {error}"
            ) from None
        for leaf in self._float_leaves:
            if not np.isfinite(np.frombuffer(senses, leaf.dtype, len(leaf.low), leaf.offset)).all():
                raise BadInput(
                    f"the observation {observation!r:.80} holds NaN or infinity as {leaf.dtype}; "
                    "expected finite values"
                )
        perception = self._components.perception
        rows = np.zeros(1, perception.step_type)
        rows["senses"][0, : len(senses)] = np.frombuffer(senses, np.uint8)
        values = self._components.learner.value_evaluation_steps(perception.states(rows))
        return np.array(values[0, : self._team.actions], float)

    def _read_mask(self, action_mask: Any) -> np.ndarray:
        array = self._team.action_array
        try:
            flags = (
                combine_masks(action_mask, array.sizes) if array else read_mask_flags(action_mask)
            )
        except BadInput as error:
            raise BadInput(f"the environment {error}") from None
        if (is_legal := flags.ravel()).size != self._team.actions:
            expected = sum(array.sizes) if array else self._team.actions
            raise BadInput(f"action_mask has {is_legal.size} entries; expected {expected}")
        return is_legal

    def __repr__(self) -> str:
        return f"Policy(label={self.label!r}, seed={self.seed}, seat={self.seat!r})"


def load_policy(
    directory: str | Path,
    *,
    seed: int | None = None,
    seat: str | None = None,
    label: str | None = None,
) -> Policy:
    """Load a mind that a run or a study in an external world saved with `minds.save`.

    `label`, `seed` and `seat` select it. Each may be omitted if there is only one choice.
    """
    path = expand_user_path(directory)
    saved_lanes = {
        (lane.scenario.label, lane.seed): (run, lane)
        for run in _list_finished_runs(path)
        for lane in run.load_plan().lanes
        if lane.scenario.minds.save
    }
    if not saved_lanes:
        raise BadInput(f"{path} has no saved minds; train with --set minds.save=true")
    label = _select_value("label", label, (key[0] for key in saved_lanes))
    seed = _select_value("seed", seed, (key[1] for key in saved_lanes if key[0] == label))
    run, lane = saved_lanes[label, seed]
    seat = _select_value("seat", seat, lane.scenario.list_evaders())
    _check_loadable(lane.scenario, seat)
    return Policy(lane.scenario, lane.seed, seat, _read_mind(run, lane, seat))


def _list_finished_runs(path: Path) -> list[RunDirectory]:
    if (study := StudyDirectory(path)).manifest_path.exists():
        return study.list_finished_runs()
    if not (run := RunDirectory(path)).summary.is_file() or run.start.exists():
        raise BadInput(f"{path} is not the directory of a finished run or of a study")
    return [run]


def _select_value[Value](name: str, value: Value | None, values: Iterable[Value]) -> Value:
    choices = list(dict.fromkeys(values))
    if value is None and len(choices) == 1:
        return choices[0]
    if value is None or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise BadInput(f"load_policy got {name}={value!r}; expected one of {listed:.400}")
    return value


def _check_loadable(scenario: Any, seat: str) -> None:
    remedy = 'To play it frozen, use minds.load with minds.use = "evaluate"'
    if not isinstance(scenario, ExternalScenario):
        raise BadInput(
            f"{scenario.label} is a scenario of {scenario.game}; load_policy expects a Gymnasium "
            f"or PettingZoo world. {remedy}"
        )
    kind = scenario.get_agent_name(seat) or scenario.resolve_for_seat(seat).learner.kind
    if kind not in LEARNERS or scenario.get_agent_name(seat):
        raise BadInput(
            f"{seat} was played by your own code, {kind!r}; load_policy expects one of "
            f"{', '.join(LEARNERS)}. {remedy}"
        )


def _read_mind(run: RunDirectory, lane: Lane, seat: str) -> bytes:
    minds = MindSettings(load=str(run.path), label=lane.scenario.label)
    scenario = lane.scenario.model_copy(update={"seeds": str(lane.seed), "minds": minds})
    mind = load_initial_minds(Plan([scenario]))[seat][0]
    assert mind is not None
    return mind


def _create_frozen_student(scenario: Any, seed: int, seat: str, mind: bytes) -> Student:
    """Return the student of `seat` in a run of one lane, with no advice and no curriculum."""
    scenario = scenario.resolve_for_seat(seat)
    changes = {name: type(getattr(scenario, name))() for name in ("transfer", "curriculum")}
    changes |= {"seeds": str(seed), "minds": MindSettings(load="policy", use="evaluate")}
    welcome = Plan([scenario.model_copy(update=changes)]).build_welcome(seat, {seat: [mind]})
    return Student(ActorConfig.from_welcome(welcome))
