"""The user's OpponentModel, in place of a student's candidate models."""

from collections.abc import Sequence
from time import thread_time
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import Component, has_method
from agents.core.errors import AgentFault
from agents.core.view import View
from agents.custom.base_classes import OpponentModel
from agents.custom.evaluation import EvaluationGuard
from agents.custom.return_values import check_action
from agents.custom.view_builders import create_view_builder
from agents.opponents.candidates import parse_prediction_settings
from agents.opponents.forward_model import NO_ANSWER, make_opponent_step_dtype
from agents.steps import NONE
from broker.message import Message
from world.prediction import needs_demonstrations


class OpponentModelAdapter(Component):
    """A subclass sets the `models`, one for each lane, and their `guard`."""

    config: ActorConfig
    forward_model: Any
    kinds: Any
    models: Sequence[OpponentModel]
    guard: EvaluationGuard
    state_keys = ("seconds", "missing_messages")
    max_count = source_count = 1

    def __init__(self) -> None:
        predictions = parse_prediction_settings(self.config)
        if any(prediction.select != "all" for prediction in predictions):
            raise AgentFault("Top-K selects among built-in models; --set prediction.select=all")
        if any(prediction.lookahead > 1 for prediction in predictions):
            raise AgentFault("only built-in models can look ahead; --set prediction.lookahead=1")
        candidates = (name for prediction in predictions for name in prediction.candidates)
        self._trains = has_method(type(self.models[0]), "train")
        if self._trains and not any(map(needs_demonstrations, candidates)):
            raise AgentFault(
                "train needs demonstrations, which predators send only to learned models; "
                "--set prediction.candidates=[0.5]"
            )
        lane_count, self._builder = len(predictions), create_view_builder(self.config)
        self.is_enabled, self.counts = [True] * lane_count, np.ones(lane_count, np.int64)
        self.seconds = np.zeros(lane_count)
        self.offsets = np.zeros((lane_count, max(len(self.forward_model.opponents), 1)), np.int64)
        self.observes_actions = has_method(type(self.models[0]), "observe_action")
        self._is_frozen = self.config.mask_mind_use("evaluate")
        self._row_dtype = make_opponent_step_dtype(self.forward_model.opponent_space)
        # By lane, the source of each opponent whose demonstrations `train` is given.
        self._sources: list[list[str]] = [
            (sources if prediction.per_predator else sources[:1]) if self._trains else []
            for sources, prediction in zip(
                self.forward_model.model_sources, predictions, strict=True
            )
        ]
        self._demonstrations: dict[tuple[int, str], np.ndarray] = {}  # by lane and sender
        self.missing_messages = [*map(self._find_missing_message, range(lane_count))]

    def _find_missing_message(self, lane: int) -> tuple[str, str]:
        missing = (seat for seat in self._sources[lane] if (lane, seat) not in self._demonstrations)
        return next(((seat, "demonstrations") for seat in missing), ("", ""))

    def set_up(self, messages: Sequence[Message]) -> list[Message]:
        """Train the model of each lane whose last demonstrations have now arrived."""
        for message in (m for m in messages if m.kind == "demonstrations" and self._trains):
            rows = message.rows(self.kinds[message.kind].row)
            lanes, starts = np.unique(rows["lane"], return_index=True)
            for lane, lane_rows in zip(lanes.tolist(), np.split(rows, starts[1:]), strict=True):
                self._demonstrations[lane, message.sender] = lane_rows
        for lane, (_, missing_kind) in enumerate(self.missing_messages):
            self.missing_messages[lane] = self._find_missing_message(lane)
            if missing_kind and not self.missing_messages[lane][1]:
                self._train_model(lane)
        return []

    def _train_model(self, lane: int) -> None:
        parts = [self._demonstrations[lane, source] for source in self._sources[lane]]
        demonstrations = np.concatenate(parts)
        rows = np.zeros(len(demonstrations), self._row_dtype)
        for field in ("lane", "legal", "senses"):
            rows[field] = demonstrations[field]
        rows["opponent"] = np.repeat(range(len(parts)), [*map(len, parts)])
        views, start = [*map(View, self._builder.build_opponent_views(rows))], thread_time()
        self.models[lane].train(views, demonstrations["action"].tolist())
        self.seconds[lane] += thread_time() - start

    def predict(self, cases: np.ndarray, is_training: bool) -> None:
        cases["answers"] = NO_ANSWER
        indices, moves = np.nonzero(cases["is_possible"] & (cases["model"] != NONE)[:, None])
        rows = np.zeros(len(indices), self._row_dtype)
        rows["opponent"] = cases["opponent"][indices]
        rows["lane"], rows["legal"] = cases["lane"][indices], cases["legal"][indices]
        rows["senses"] = cases["senses"][indices, moves]
        views, actions = self._builder.build_opponent_views(rows), np.zeros(len(rows), np.int64)
        predicted = (
            self._predict(views) if is_training else self.guard.call(self._predict, views, actions)
        )
        cases["answers"][indices, moves] = predicted

    def _predict(self, views: np.ndarray) -> list[int]:
        pairs = zip(views["lane"].tolist(), map(View, views), strict=True)
        return [
            check_action("predict", self.models[lane].predict(view), view) for lane, view in pairs
        ]

    def observe_actions(self, opponent_steps: np.ndarray) -> None:
        views = self._builder.build_opponent_views(opponent_steps)
        for (lane, action), view in zip(
            opponent_steps[["lane", "action"]].tolist(), views, strict=True
        ):
            if not self._is_frozen[lane]:
                self.models[lane].observe_action(View(view), action)

    def get_model_name(self, lane: int, model: int) -> str:
        return type(self.models[lane]).__name__

    def report(self) -> dict[str, Any]:
        return {"models": self.counts.tolist(), "training_seconds": self.seconds.tolist()}
