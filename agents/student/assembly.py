"""Assembling a student from the components that its lanes' settings name."""

from collections.abc import Collection
from pkgutil import resolve_name
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.advice.advisor import Advisor
from agents.advice.binding import STUDENT_HOOKS, MethodBinding
from agents.advice.kinds import add_method_kinds, list_standard_kinds, make_declarations
from agents.core.component import create_component
from agents.core.outbox import Outbox
from agents.core.params import Params
from agents.learners.base import StudentLearner
from agents.perception import create_perception
from agents.student.lanes import create_lane_records
from agents.student.requirements import check_requirements, get_method_class
from agents.transfer.base import Method
from world.games import get_game_spec
from world.transfer import METHODS, TransferSettings


class Components:
    """A student's perception, learner, forecaster and methods, and the advisor that calls those."""

    def __init__(
        self, config: ActorConfig, learner_class: type[StudentLearner], opponent_models: Any = None
    ) -> None:
        check_requirements(config, learner_class)
        self.config, self.is_mentor = config, config.role == "mentor"
        self.peers = config.list_peers()
        self.lanes = config.measures.lanes = create_lane_records(config)
        needs_features = not (learner_class.tabular or learner_class.uses_raw_observations)
        self.perception = perception = create_perception(config, self.lanes, needs_features)
        self.lanes["has_success"] = perception.space.has_success
        self.lanes["bridges_gaps"] = perception.bridges_gaps
        self.has_stages = config.mask_lanes(lambda settings: len(settings["stages"]) > 1)
        self._watched_lanes = np.zeros(len(self.lanes), bool)
        teaches_stages = self.is_mentor and self.has_stages.any() and learner_class.has_values
        count = len(self.peers) - 1 if teaches_stages else 1
        self.learners = [self._create_learner(learner_class) for _ in range(count)]
        self.learner = self.learners[0]

        standard_kinds = list_standard_kinds(config, perception)
        self.outbox = Outbox(config.seat, self.peers, standard_kinds, self.lanes)
        self._inbox: dict[tuple[int, str], np.ndarray] = {}
        self.forecaster = None
        forecaster_path = get_game_spec(config.game).components.get("forecaster")
        if forecaster_path and self.learner.has_values and not self.is_mentor:
            collaborators = perception, self.outbox, self._inbox, opponent_models
            self.forecaster = resolve_name(forecaster_path)(config, *collaborators)

        self.transfers = config.parse_settings(TransferSettings, "transfer")
        self._injected = self._list_method_collaborators()
        self.bindings: list[MethodBinding] = []
        self._bind_methods()
        add_method_kinds(kinds := dict(standard_kinds), self.bindings)
        self.outbox.set_kinds(kinds)
        self.declarations = make_declarations(
            config, standard_kinds, self.bindings, self._is_seated
        )
        self.advisor = Advisor(config, perception, self.outbox, self._inbox, self.bindings)
        for binding in self.bindings:
            self._watched_lanes |= binding.lanes & binding.method.reads_changes
        if any(binding.method.counts_visits for binding in self.bindings):
            visits = ("i8", (perception.space.actions,))
            self.learner.visit_counts = perception.create_visit_table(
                self.learner.tabular, visits=visits
            )

    def _create_learner(self, cls: type[StudentLearner]) -> StudentLearner:
        return create_component(
            cls,
            space=self.perception.space,
            seeds=self.config.seeds,
            params=self.config.params[0],
            config=self.config,
            _measures=self.config.measures,
            frozen=self.config.mask_mind_use("evaluate"),
            perception=self.perception,
            watched_lanes=self._watched_lanes,
        )

    def _list_method_collaborators(self) -> dict[str, Any]:
        config, indices = self.config, np.arange(len(self.peers))
        me, is_taught = self.peers.index(config.seat), config.mask_mind_use("teacher")
        team_sizes = np.array([settings["team"] for settings in config.settings])
        self._is_seated = is_taught | self.has_stages if self.is_mentor else me < team_sizes
        partners = (indices < team_sizes[:, None]) & (indices != me)
        partners &= self.is_mentor or np.isin(self.peers, config.get_team()["seats"])
        groups = (settings.get("method_group", self.peers) for settings in config.settings)
        method_group = np.array([np.isin(self.peers, group) for group in groups])
        partners &= method_group
        is_silent = np.array([not (t.finished_teach or self.is_mentor) for t in self.transfers])
        shared = ("config", "peers", "lanes", "perception", "learner", "learners", "forecaster")
        return {name: getattr(self, name) for name in (*shared, "outbox")} | {
            "me": me,
            "partners": partners,
            "method_group": method_group,
            "teachers": np.where(is_taught[:, None], indices == indices[-1], partners),
            "settings": self.transfers,
            "seeds": config.seeds,
            "silent_when_finished": is_silent if is_silent.any() else None,
            "inbox": self._inbox,
            "_measures": config.measures,
        }

    def _bind_methods(self) -> None:
        """Bind the methods in the order in which their hooks are called."""
        all_lanes = np.ones(len(self.lanes), bool)
        if self.is_mentor:
            self.bind("curriculum", self.has_stages, ("hear", "answer"))
            self.bind_transfer_methods(~self.has_stages, (*STUDENT_HOOKS, "answer"))
        else:
            self.bind("reuse", [transfer.reuse for transfer in self.transfers])
            self.bind("curriculum", self.has_stages)
            self.bind_transfer_methods(all_lanes, (*STUDENT_HOOKS, "answer"))
            self.bind("endings", [transfer.endings for transfer in self.transfers])
            self.bind("intents", [transfer.intents for transfer in self.transfers])
        self.bind("examples", all_lanes)

    def bind_transfer_methods(self, lanes: np.ndarray, hooks: Collection[str]) -> None:
        """Bind one instance per `transfer.method` and, for a user's method, per `params` value."""
        choices = [
            (transfer.method, {} if transfer.method in METHODS else settings.get("params", {}))
            for transfer, settings in zip(self.transfers, self.config.settings, strict=True)
        ]
        for name, params in {repr(choice): choice for choice in choices}.values():
            self.bind(name, lanes & [choice == (name, params) for choice in choices], hooks, params)

    def bind(
        self,
        method: str | type[Method],
        lanes: Any,
        hooks: Collection[str] = STUDENT_HOOKS,
        params: Any = None,
    ) -> None:
        """Create `method`, given by name or as a class, for a mask of `lanes` that is not empty."""
        if np.any(lanes):
            cls = get_method_class(self.config, method) if isinstance(method, str) else method
            params = Params(params or {}, self.config.measures.params_read)
            instance = create_component(cls, **self._injected, params=params)
            self.bindings.append(MethodBinding(instance, np.array(lanes), hooks))

    def list_stateful(self) -> dict[str, Any]:
        """Return the components and arrays that a checkpoint stores, by checkpoint key."""
        return {
            "lanes": self.lanes,
            "perception": self.perception,
            **{f"learner {index}": learner for index, learner in enumerate(self.learners)},
            "visit_counts": self.learner.visit_counts,
            **{f"method {index}": binding.method for index, binding in enumerate(self.bindings)},
            "forecaster": self.forecaster,
            "advisor": self.advisor,
        }
