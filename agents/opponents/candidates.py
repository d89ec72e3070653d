"""Which models each student holds: its share of the candidates, or of their Top-K."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from time import thread_time
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import Component
from agents.learners.falcon.pool import export_falcon, import_falcon
from agents.opponents.forward_model import ForwardModel
from agents.opponents.models import (
    SLOT,
    LaneModels,
    ModelStore,
    TrainingData,
    learn_steps,
    predict_cases,
)
from agents.steps import NONE
from broker.jit.decorators import specialize_kernel
from broker.message import Message, create_empty_rows
from broker.protocol.kinds import Kind
from world.prediction import PredictionSettings, needs_demonstrations


class Candidates(Component):
    """A lane has `counts[lane]` models for each source: each seat that supplies opponents' data.

    The models of an opponent begin at `slots[lane, offsets[lane, opponent]]`.
    """

    config: ActorConfig
    forward_model: ForwardModel
    kinds: Mapping[str, Kind]
    state_keys = (
        "counts",
        "weight_counts",
        "slots",
        "candidate_indices",
        "seconds",
        "missing_messages",
        "trained_models",
        "online_weights",
    )
    _compiled_predict: Any = None

    def __init__(self) -> None:
        self.settings = parse_prediction_settings(self.config)
        self.is_enabled = [bool(settings.candidates) for settings in self.settings]
        lane_count = len(self.settings)
        self.max_count = max(len(settings.candidates) for settings in self.settings)
        self.counts = np.zeros(lane_count, np.int64)
        self.weight_counts = np.zeros(lane_count, np.int64)  # weights read by predictions
        self._sources = [[*dict.fromkeys(seats)] for seats in self.forward_model.model_sources]
        self.source_count = max(1, *map(len, self._sources))
        self.offsets = np.zeros((lane_count, max(len(self.forward_model.opponents), 1)), np.int64)
        for lane, seats in enumerate(self.forward_model.model_sources):
            self.offsets[lane, : len(seats)] = [*map(self._sources[lane].index, seats)]
        self.offsets *= self.max_count
        self.slots = np.zeros((lane_count, self.source_count * self.max_count), SLOT)
        self.observes_actions = any("online" in settings.candidates for settings in self.settings)
        self._online_rates = np.array([settings.online_rate for settings in self.settings])
        self.candidate_indices = np.full(self.slots.shape, NONE)  # of each slot, in the settings
        self.seconds = {name: np.zeros(lane_count) for name in ("training", "selection")}
        self.store = ModelStore(self.forward_model)
        self._model_cache: dict[Any, tuple[tuple[int, ...], float]] = {}
        self._selection_cache: dict[Any, tuple[list[int], float]] = {}
        self._received: dict[tuple[str, str], list[np.ndarray]] = {}  # (sender, kind): by lane
        self.missing_messages = [("", "")] * lane_count  # by lane: a sender and a kind
        self._warm_up_kernels()

    def predict(self, cases: np.ndarray, is_training: bool) -> None:
        weight_counts = self.weight_counts if is_training else self.weight_counts.copy()
        arguments = self.store.models, self.slots, cases, weight_counts
        self._compiled_predict = self._compiled_predict or specialize_kernel(
            predict_cases, *arguments
        )
        self._compiled_predict(*arguments)

    def get_lane_models(self, indices: np.ndarray) -> LaneModels:
        """Return, for each opponent, the model number `indices[lane, source]` of its source."""
        lanes = np.arange(len(indices))[:, None]
        slots = self.slots[lanes, self.offsets + indices[lanes, self.offsets // self.max_count]]
        return LaneModels(self.store.models, slots, self.counts)

    def observe_actions(self, opponent_steps: np.ndarray) -> None:
        slots = self.slots.reshape(len(self.slots), self.source_count, self.max_count)
        learn_steps(self.store.models, slots, self.offsets, self._online_rates, opponent_steps)

    def get_model_name(self, lane: int, model: int) -> str:
        """Return a candidate's name, or its vigilance as in "falcon 0.5". "" if it is unknown."""
        if (index := self.candidate_indices[lane, model]) == NONE:
            return ""
        candidate = self.settings[lane].candidates[index]
        if isinstance(candidate, str):
            return candidate
        values = candidate[:1] if len(set(candidate)) == 1 else candidate
        return "falcon " + "/".join(f"{value:g}" for value in values)

    def set_up(self, messages: Sequence[Message]) -> list[Message]:
        """Build the models of each lane whose required messages have now arrived."""
        for message in messages:
            if message.kind in ("demonstrations", "model", "share"):
                rows = message.rows(self.kinds[message.kind].row)
                starts = np.searchsorted(rows["lane"], range(1, len(self.settings)))
                self._received[message.sender, message.kind] = np.split(rows, starts)
        config, share_rows = self.config, defaultdict[str, list[tuple[int, int, int]]](list)
        for lane, settings in enumerate(config.settings):
            if not self.counts[lane] and config.index < settings["team"] and self._sources[lane]:
                for partner, candidates in self._set_up_lane(lane).items():
                    share_rows[partner] += [(lane, 0, candidate) for candidate in candidates]
        return [
            Message.of("share", config.seat, partner, np.array(rows, self.kinds["share"].row))
            for partner, rows in share_rows.items()
        ]

    def _get_rows(self, sender: str, kind: str, lane: int) -> np.ndarray:
        by_lane = self._received.get((sender, kind))
        return by_lane[lane] if by_lane else create_empty_rows(self.kinds[kind].row)

    def _has_received(self, lane: int, senders: Sequence[str], kind: str) -> bool:
        """Return whether all `senders` have sent `kind`, and record the first that has not."""
        missing = [(seat, kind) for seat in senders if not len(self._get_rows(seat, kind, lane))]
        self.missing_messages[lane] = next(iter(missing), ("", ""))
        return not missing

    def _set_up_lane(self, lane: int) -> dict[str, list[int]]:
        """Build its models if it can. Return each partner's share, for one source after another."""
        config, settings, sources = self.config, self.settings[lane], self._sources[lane]
        team_size, uses_top_k = config.settings[lane]["team"], settings.select != "all"
        data = [
            TrainingData(
                config.seeds[lane],
                self._get_rows(source, "demonstrations", lane),
                self._get_rows(source, "model", lane),
                settings.answer == "value",
                settings.mlp_epochs,
            )
            for source in sources
        ]
        if uses_top_k and not self._has_received(lane, sources, "demonstrations"):
            return {}
        if uses_top_k and config.index:
            if self._has_received(lane, config.seats[:1], "share"):
                share = self._get_rows(config.seats[0], "share", lane)["candidate"]
                parts = np.array_split(share, len(sources))
                self._build_models(lane, [part.tolist() for part in parts], data)
            return {}
        selections, seconds = zip(*(self._select_candidates(lane, d) for d in data), strict=True)
        if not all(selections):
            return {}
        self.seconds["selection"][lane] = sum(seconds)
        shares = [  # [student][source]
            [get_share(s, index, team_size) if settings.share == "split" else s for s in selections]
            for index in range(team_size)
        ]
        self._build_models(lane, shares[config.index], data)
        if not uses_top_k:
            return {}
        return {config.seats[index]: [*chain(*shares[index])] for index in range(1, team_size)}

    def _select_candidates(self, lane: int, data: TrainingData) -> tuple[list[int], float]:
        """Return the indices of the candidates that the team uses, and the CPU seconds taken."""
        candidates, rule = self.settings[lane].candidates, self.settings[lane].select
        if rule == "all":
            return list(range(len(candidates))), 0.0
        count = self.settings[lane].top_k or max(len(candidates) // 10, 1)
        key = (_make_cache_key(data), str(candidates), count, rule)
        if key not in self._selection_cache:
            start, selected = thread_time(), self._select_top_k(candidates, count, rule, data)
            self._selection_cache[key] = selected, thread_time() - start
        return self._selection_cache[key]

    def _select_top_k(
        self, candidates: list[Any], count: int, rule: str, data: TrainingData
    ) -> list[int]:
        """Return the Top-K by ascending vigilance. They are compared on the demonstrations."""
        from agents.opponents import topk  # kmedoids is imported only where it is used

        store = ModelStore(self.forward_model)
        slots = np.array([store.add_model(candidate, data)[0] for candidate in candidates], SLOT)
        similarity = topk.compute_similarities(store.predict_actions(slots, data.demonstrations))
        clusters = topk.cluster_models(similarity, count) if rule == "ms-cd" else None
        indices = topk.select_top_k(similarity, count, clusters)
        return sorted(indices, key=lambda i: (isinstance(candidates[i], str), tuple(candidates[i])))

    def _build_models(self, lane: int, shares: list[list[int]], data: list[TrainingData]) -> None:
        """Train the candidates in each source's share, unless that source's `data` is lacking."""
        known = self.settings[lane].candidates
        shares = [[i for i in share if i < len(known) and known[i] != "none"] for share in shares]
        self.missing_messages[lane] = "", ""
        for source, share in zip(self._sources[lane], shares, strict=True):
            for candidate in (known[index] for index in share):
                kind = "model" if candidate == "true" else "demonstrations"
                needs_message = candidate == "true" or needs_demonstrations(candidate)
                if needs_message and not self._has_received(lane, [source], kind):
                    return
        self.counts[lane] = count = min(len(known), *map(len, shares))
        for source_index, (share, source_data) in enumerate(zip(shares, data, strict=True)):
            data_key = _make_cache_key(source_data)
            for model, index in enumerate(share[:count], source_index * self.max_count):
                # Equal lanes share their models, apart from those that go on learning.
                key = data_key, str(known[index])
                if key not in self._model_cache or known[index] == "online":
                    self._model_cache[key] = self.store.add_model(known[index], source_data)
                self.slots[lane, model], seconds = self._model_cache[key]
                self.candidate_indices[lane, model] = index
                self.seconds["training"][lane] += seconds

    def _warm_up_kernels(self) -> None:
        """Load the kernels that the candidates need, so that compiling is not timed as training."""
        data = TrainingData(
            0, np.ones(1, self.kinds["demonstrations"].row), self._get_rows("", "model", 0)
        )
        candidates = (candidate for settings in self.settings for candidate in settings.candidates)
        for candidate in {c if isinstance(c, str) else (0, 0, 0) for c in candidates} - {"none"}:
            ModelStore(self.forward_model).add_model(candidate, data)
        if not self.config.index and any(settings.select != "all" for settings in self.settings):
            self._select_top_k([(0, 0, 0)], 1, "ms-cd", data)

    def report(self) -> dict[str, Any]:
        model_counts = self.counts * [*map(len, self._sources)]
        report = {"models": model_counts.tolist(), "prediction_work": self.weight_counts.tolist()}
        return report | {f"{name}_seconds": times.tolist() for name, times in self.seconds.items()}

    @property
    def trained_models(self) -> dict[str, np.ndarray]:
        return export_falcon(self.store.models.falcon) | {"mlps": self.store.models.mlps}

    @trained_models.setter
    def trained_models(self, arrays: dict[str, np.ndarray]) -> None:
        falcon, mlps = import_falcon(arrays), arrays["mlps"]
        self.store.models = self.store.models._replace(falcon=falcon, mlps=mlps)

    @property
    def online_weights(self) -> np.ndarray:
        return self.store.models.online_weights

    @online_weights.setter
    def online_weights(self, weights: np.ndarray) -> None:
        self.store.models = self.store.models._replace(online_weights=weights)


def parse_prediction_settings(config: ActorConfig) -> list[PredictionSettings]:
    """Return the settings by lane, unvalidated, as `candidates` includes those of a sweep."""
    return [PredictionSettings.model_construct(**lane["prediction"]) for lane in config.settings]


def get_share(models: Sequence[int], student: int, team_size: int) -> list[int]:
    """Return the part of `student` in an even split. Too few `models` are assigned round-robin."""
    if len(models) < team_size:
        return [models[student % len(models)]]
    return np.array_split(models, team_size)[student].tolist()


def _make_cache_key(data: TrainingData) -> tuple[int, ...]:
    """Return a key that is equal for lanes that would train the same models."""
    demonstrations, model = data.demonstrations.copy(), data.model.copy()
    demonstrations["lane"] = model["lane"] = 0
    return data.seed, data.by_value, data.epochs, hash(demonstrations.tobytes() + model.tobytes())
