"""Runs the user's Agent or BatchAgent in a student's or a mentor's seat, through `Advisor`.

The agent chooses its teachers and its actions. When it teaches, `AgentTeacher` replaces the
learner, so the lane's transfer method decides which of the agent's answers are sent.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import has_method
from agents.custom.agent_driver import AgentDriver
from agents.custom.evaluation import EvaluationGuard
from agents.custom.return_values import check_teachers
from agents.custom.view_builders import StudentViewBuilder, create_view_builder
from agents.learners.base import StudentLearner
from agents.perception import encode_actions
from agents.steps import NONE, find_step_indices
from agents.student.actor import Student
from agents.student.assembly import Components
from agents.transfer.base import Method
from agents.transfer.fitness import FitnessSharing
from broker.message import Message


class AgentTeacher(StudentLearner):
    """A learner without action values that wraps the agent. A subclass sets `user_class`."""

    has_values = False
    user_class: type
    agents: Sequence[Any]
    guard: EvaluationGuard
    announcing_lanes: np.ndarray

    @classmethod
    def implements(cls, method_name: str) -> bool:
        return has_method(cls.user_class, method_name)

    def __init__(self) -> None:
        self.builder: StudentViewBuilder = create_view_builder(self.config, self.perception)
        self.driver = AgentDriver(self.config, self.agents, self.guard, self.builder)
        self.driver.reserved_kinds.add(self.perception.question_kind)

    def fill_values(self, steps: np.ndarray) -> None:
        pass

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        """Do nothing: the same agent object plays all stages."""

    def value_questions(self, student: int, questions: np.ndarray) -> np.ndarray:
        """Make the result of `advise` the only allowed action, with value 1. Drop declined rows."""
        views = self.builder.build_question_views(questions, self.config.list_peers()[student])
        actions = self.driver.get_actions("advise", views)
        questions["values"] = questions["allowed"] = (
            np.arange(self.space.actions) == actions[:, None]
        )
        return questions.compress(actions != NONE)


def make_teacher_class(user_class: type, **members: Any) -> type[AgentTeacher]:
    return type(user_class.__name__, (AgentTeacher,), {"user_class": user_class, **members})


class _AgentQuestions(Method):
    """Sends each question to the seat that the agent's `choose_teacher` returns."""

    learner: AgentTeacher

    def implements(self, hook: str) -> bool:  # type: ignore[override]
        return hook == "ask" or (hook == "take_stale" and self.learner.driver.implements(hook))

    def ask(self, steps: np.ndarray) -> np.ndarray:
        config, driver = self.config, self.learner.driver
        views = driver.views
        views = views if len(views) == len(steps) else views[np.isin(views["lane"], steps["lane"])]
        teachers = driver.call("choose_teacher", views) if len(views) else []
        choices = [*config.list_partners(), *config.list_seats("mentor")]
        asked = check_teachers(teachers, views, self.peers, repeat(choices))
        return asked & self.method_group.take(steps["lane"], 0)

    def send_questions(self, steps: np.ndarray, asked: np.ndarray) -> None:
        """Also send the result of `intend`, in lanes whose method sets `announces`."""
        super().send_questions(steps, asked)
        is_announced = self.learner.announcing_lanes.take(steps["lane"]) & asked.any(axis=1)
        if is_announced.any():
            views = self.learner.driver.views
            views = views[find_step_indices(views, steps[is_announced])]
            actions = self.learner.driver.get_intentions(views)
            rows = self.rows("intended", views, action=actions)[actions != NONE]
            self.send("intended", rows, asked[is_announced][actions != NONE])

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        return self.learner.builder.encode_questions(steps)

    def take_stale(self, states: np.ndarray, ages: np.ndarray) -> None:
        views = self.learner.builder.build_question_views(states, self.config.seat)
        views["advice"] = states["advice"]
        self.learner.driver.call("take_stale", views, ages)


class _AgentFitness(FitnessSharing):
    """Computes fitness in every lane, and sends it where eTL or Advice Exchange ranks teachers."""

    learner: AgentTeacher

    def __init__(self) -> None:
        super().__init__()
        is_ranked = np.array([settings.method in ("etl", "ae") for settings in self.settings])
        self.subscribers &= is_ranked[:, None] & self.learner.implements("advise")
        self._published = np.zeros_like(self.known_fitness)

    def mask_kind_lanes(self, kind: Any) -> Any:
        return False  # the lane's own method declares them

    def publish(self, fitness: Sequence[dict[str, float]]) -> None:
        """Copy the known fitness values into each lane's `fitness` dict, at the start of a tick."""
        self.known_fitness[:, self.me] = self.fitness
        for lane, peer in np.argwhere(self.known_fitness != self._published).tolist():
            fitness[lane][self.peers[peer]] = float(self.known_fitness[lane, peer])
        self._published[:] = self.known_fitness


class _AgentComponents(Components):
    learner: AgentTeacher

    def _bind_methods(self) -> None:
        has_teacher, all_lanes = (
            self.config.mask_mind_use("teacher"),
            np.ones(len(self.lanes), bool),
        )
        # A curriculum's mentor and a trained teacher's student use the default `answer`.
        uses_default_answer = self.has_stages if self.is_mentor else has_teacher
        self.bind(Method, uses_default_answer, ["answer"])
        self.bind_transfer_methods(~uses_default_answer, ["answer"])
        self.bind_transfer_methods(uses_default_answer & has_teacher, ())  # only kinds and flags
        self.learner.announcing_lanes = ~all_lanes
        for binding in self.bindings:
            kinds = binding.method.kinds
            self.learner.announcing_lanes |= binding.lanes & binding.method.announces
            self.learner.driver.reserved_kinds.update(kind.name for kind in kinds)
            if kinds and all(kind.urgent for kind in kinds):  # they are part of a question
                binding.hooks.add("hear")
        self.bind(_AgentFitness, all_lanes & bool(self.config.list_ranked_seats()))
        for lanes in (
            has_teacher,
            ~has_teacher,
        ):  # a game may ask a trained teacher in another kind
            self.bind(_AgentQuestions, lanes & self.learner.implements("choose_teacher"))


class AgentStudent(Student):
    def __init__(
        self, config: ActorConfig, objects: Sequence[Any], guard: EvaluationGuard, fitness: Any
    ) -> None:
        """`fitness` holds the dicts that the agents read, by lane."""
        learner_class = make_teacher_class(type(objects[0]), agents=objects, guard=guard)
        components = _AgentComponents(config, learner_class)
        self._driver = driver = components.learner.driver
        methods = (binding.method for binding in components.bindings)
        self.fitness_sharing = next((m for m in methods if isinstance(m, _AgentFitness)), None)
        self.fitness = fitness
        super().__init__(config, components)
        self._decides_late = driver.implements("choose_teacher") or config.talk_rounds > 0

    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        replies = super().handle(cue, tick, messages)
        index = len(replies) - bool(replies and replies[-1].kind == "act")
        return [*replies[:index], *self._driver.drain_messages(), *replies[index:]]

    def _receive(self, cue: str, messages: Sequence[Message]) -> list[Message]:
        driver = self._driver
        others = super()._receive(cue, [m for m in messages if not driver.is_user_message(m)])
        if cue == "observe" and self.fitness_sharing:
            self.fitness_sharing.publish(self.fitness)
        driver.receive(messages)
        return others

    def _observe(self, tick: int, rows: np.ndarray) -> None:
        self._driver.observe(tick, rows)
        super()._observe(tick, rows)

    def _talk(self) -> None:
        self._driver.views["advice"] = self._steps["advice"]
        if self._driver.implements("talk"):
            self._driver.call("talk", self._driver.views)

    def _choose_actions(self, tick: int) -> None:
        steps, views = self._steps, self._driver.views
        views["advice"] = steps["advice"]
        if on_intended := self._config.on_intended:
            is_advised = steps["advice"] != NONE
            intentions = self._driver.get_intentions(views[is_advised])
        steps["action"] = self._driver.act(tick)
        if on_intended:
            (actions := steps["action"].copy())[is_advised] = intentions
            on_intended(encode_actions(steps, actions)[actions != NONE])

    def _evaluate(self, tick: int, rows: np.ndarray) -> np.ndarray:
        return encode_actions(*self._driver.evaluate(rows))

    def list_stateful(self) -> dict[str, Any]:
        return super().list_stateful() | {"driver": self._driver}

    def minds(self) -> list[bytes | None]:
        return []
