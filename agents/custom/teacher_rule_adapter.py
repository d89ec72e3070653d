"""The user's TeacherRule, as the choice of teacher in eTL and Advice Exchange."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import has_method
from agents.core.errors import AgentFault
from agents.core.view import View
from agents.custom.base_classes import TeacherRule
from agents.custom.return_values import check_teachers
from agents.custom.view_builders import create_view_builder
from agents.steps import NONE
from agents.transfer.advice_exchange import AdviceExchange
from agents.transfer.etl import Evolutionary


class _TeacherRuleAdapter(Evolutionary):
    teacher_rules: Sequence[TeacherRule]  # by lane

    def __init__(self) -> None:
        super().__init__()
        self._builder = create_view_builder(self.config, self.perception)

    def ask(self, steps: np.ndarray) -> np.ndarray:
        teachers, choices = [], []
        for lane, row in zip(
            steps["lane"].tolist(), self._builder.build_views(steps, None)[0], strict=True
        ):
            rule, has_started = (
                self.teacher_rules[lane],
                row["episode"] >= self.settings[lane].first_episode,
            )
            rule.fitness.update(
                zip([*rule.fitness], self.known_fitness[lane].tolist(), strict=False)
            )
            teachers.append(rule.choose_teacher(View(row)) if has_started else None)
            choices.append([seat for seat in rule.fitness if seat != self.config.seat])
        return check_teachers(teachers, steps, self.peers, choices)


class _ObservingTeacherRuleAdapter(_TeacherRuleAdapter):
    """The adapter of a rule that has `observe_outcome`."""

    state_keys = (*Evolutionary.state_keys, "last_views", "last_teachers")  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        # By lane: the last step's view, and the peer whose advice it took, or NONE.
        self.last_views = np.zeros(len(self.lanes), self._builder.view_dtype)
        self.last_teachers = np.full(len(self.lanes), NONE)
        self._is_frozen = self.config.mask_mind_use("evaluate")

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        super().share(transitions, steps)
        rows = self.perception.build_observed_steps()  # type: ignore[attr-defined]
        views = self._builder.build_views(rows, None)[0]
        next_views = {int(view["lane"]): view for view in views[~rows["first"]]}
        for lane, action, reward in transitions[["lane", "action", "reward"]].tolist():
            if (teacher := self.last_teachers[lane]) != NONE and not self._is_frozen[lane]:
                view, next_view = View(self.last_views[lane].copy()), View(next_views[lane])
                self.teacher_rules[lane].observe_outcome(
                    self.peers[teacher], view, action, reward, next_view
                )
        self.last_teachers[transitions["lane"]] = self.last_teachers[steps["lane"]] = NONE
        self.last_views[views["lane"][~views["done"]]] = views[~views["done"]]

    def take(self, steps: np.ndarray, answers: np.ndarray) -> None:
        indices, teachers = np.nonzero(answers["asked"] & (answers["action"] != NONE))
        self.last_teachers[steps["lane"][indices]] = teachers
        self.last_views["advice"][steps["lane"][indices]] = answers["action"][indices, teachers]
        super().take(steps, answers)


def make_ruled_methods(config: ActorConfig, teacher_rules: Sequence[Any]) -> dict[str, type]:
    """Return, by name, the methods that take their choice of teacher from `teacher_rules`."""
    methods = {"etl": Evolutionary, "ae": AdviceExchange}
    if not config.mask_lanes(lambda settings: settings["transfer"]["method"] in methods).any():
        raise AgentFault(f"no {config.role} asks a teacher here; --set transfer.method=etl")
    observes = has_method(type(teacher_rules[0]), "observe_outcome")
    adapter = _ObservingTeacherRuleAdapter if observes else _TeacherRuleAdapter
    members = {"teacher_rules": teacher_rules}
    return {name: type(cls.__name__, (adapter, cls), members) for name, cls in methods.items()}
