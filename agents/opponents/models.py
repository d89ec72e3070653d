"""Opponent models: their training (Algorithm 2, lines 2 to 5) and their predictions (line 19)."""

from time import thread_time
from typing import Any, NamedTuple

import numpy as np

from agents.learners.falcon.art import learn_example, select_greedy_action
from agents.learners.falcon.pool import (
    FEATURE_MAX,
    Falcon,
    create_falcon,
    create_networks,
    reserve_capacity,
)
from agents.learners.falcon.scan import prefetch_scans
from agents.learners.falcon.serialization import import_categories
from agents.learners.mlp import network as mlp
from agents.opponents import online
from agents.opponents.forward_model import NO_ANSWER, ForwardModel
from agents.steps import NONE
from broker.jit.counter_rng import derive_stream_key, mix_hash
from broker.jit.decorators import Record, inline_kernel, kernel, to_int64
from world.prediction import SCRIPTED_MODELS

# A FALCON candidate predicts the action of highest category choice, or of highest value.
TRUE, BY_CHOICE, MLP, CAUTIOUS, BY_VALUE, ONLINE = _KINDS = tuple(range(6))
# A reference to a model in `Models`.
SLOT = np.dtype([(name, "i8") for name in ("kind", "index", "weight_count")])
# An earlier prediction. The cache is direct-mapped, so a collision evicts.
_CACHE_ENTRY = np.dtype([("model", "i8"), ("situation", "i8"), ("action", "i8")])
_CACHE_SIZE = 2**15
_MLP_HIDDEN, _MLP_BATCH, _MLP_RATE = 16, 128, 0.01


class TrainingData(NamedTuple):
    """What one lane's opponents have sent, and how its models learn from that."""

    seed: int
    demonstrations: np.ndarray  # rows with `legal`, `senses`, `action` and `reward`
    model: np.ndarray  # FALCON categories
    by_value: bool = False  # regress each action's reward, instead of imitating the action
    epochs: int = 1  # of the MLP


class Models(NamedTuple):
    falcon: Falcon
    mlps: np.ndarray  # float32 [index, parameter]
    online_weights: np.ndarray  # float64 [index, action, feature]
    tie_order: np.ndarray  # of the actions
    inputs: np.ndarray  # float32 [feature, 1] and [action, 1]: scratch space for an MLP
    scores: np.ndarray
    cache: np.ndarray  # _CACHE_ENTRY [index]


class LaneModels(NamedTuple):
    """One model for each opponent, in each lane whose count is not 0."""

    models: Models
    slots: np.ndarray  # SLOT [lane, opponent]
    counts: np.ndarray  # [lane]


class ModelStore:
    """A growing set of models. A candidate is a name, or a FALCON's three vigilances."""

    def __init__(self, forward_model: ForwardModel) -> None:
        self._forward_model, space = forward_model, forward_model.opponent_space
        size = mlp.count_parameters(space.features + space.actions, _MLP_HIDDEN)
        self.models = Models(
            create_falcon(create_networks([], space.actions), space.usual),
            np.zeros((0, size), np.float32),
            np.zeros((0, space.actions, space.features)),
            forward_model.tie_order,
            np.zeros((space.features, 1), np.float32),
            np.zeros((space.actions, 1), np.float32),
            np.zeros(_CACHE_SIZE, _CACHE_ENTRY),
        )

    def add_model(self, candidate: Any, data: TrainingData) -> tuple[tuple[int, ...], float]:
        """Return the new model's SLOT, and the CPU seconds of its training."""
        falcon, mlps = self.models.falcon, self.models.mlps
        action_count = len(self.models.tie_order)
        if candidate == "cautious":
            return (CAUTIOUS, 0, 1), 0.0
        if candidate == "online":
            weights = self.models.online_weights
            self.models = self.models._replace(
                online_weights=np.pad(weights, ((0, 1), (0, 0), (0, 0)))
            )
            return (ONLINE, len(weights), weights.shape[1] * weights.shape[2]), 0.0
        if candidate in SCRIPTED_MODELS:
            model = self._forward_model.build_policy_model(candidate)
            return self.add_model("true", data._replace(model=model))
        rows = data.demonstrations.copy()
        states = self._forward_model.compute_states(rows["senses"])
        if candidate == "mlp":
            start, parameters = thread_time(), np.zeros(mlps.shape[1], np.float32)
            _train_mlp(parameters, data, states, action_count)
            self.models = self.models._replace(mlps=np.vstack([mlps, parameters]))
            return (MLP, len(mlps), len(parameters)), thread_time() - start

        index, is_true = len(falcon.networks), candidate == "true"
        added = create_networks([(0, 0, 0) if is_true else candidate], action_count)
        falcon = falcon._replace(networks=np.concatenate([falcon.networks, added]))
        if is_true:
            falcon, seconds = import_categories(falcon, index, data.model), 0.0
        else:
            falcon, start = reserve_capacity(falcon, len(rows), 1), thread_time()
            _train_falcon(falcon, index, rows, states)
            seconds = thread_time() - start
        self.models = self.models._replace(falcon=falcon)
        weight_count = max(int(falcon.networks["count"][index].sum()), 1) * states.shape[1]
        kind = TRUE if is_true else BY_VALUE if data.by_value else BY_CHOICE
        return (kind, index, weight_count), seconds

    def predict_actions(self, slots: np.ndarray, demonstrations: np.ndarray) -> np.ndarray:
        """Return [model, row]: the action that each of `slots` predicts for `demonstrations`."""
        rows, actions = demonstrations.copy(), np.zeros((len(slots), len(demonstrations)), np.uint8)
        _predict_rows(
            self.models, slots, rows, self._forward_model.compute_states(rows["senses"]), actions
        )
        return actions


@kernel
def _train_falcon(falcon: Falcon, network: int, rows: np.ndarray, states: np.ndarray) -> None:
    for index, row in enumerate(rows):
        if row.action < len(falcon.networks[network].count) and 0 <= row.reward <= 1:
            learn_example(
                falcon, network, states[index], to_int64(row.action), np.float64(row.reward)
            )


def _train_mlp(
    parameters: np.ndarray, data: TrainingData, states: np.ndarray, action_count: int
) -> None:
    """Back-propagate towards 1 for the action played and 0 for others, or towards its reward."""
    rows = data.demonstrations
    mlp.initialize_weights(derive_stream_key(data.seed, "mlp"), parameters)
    played = rows["action"][:, None] == np.arange(action_count)
    legal = rows["legal"][:, None] >> np.arange(action_count) & 1
    step, action = np.nonzero(played if data.by_value else legal)
    inputs = np.hstack([states[step] / FEATURE_MAX, np.eye(action_count)[action]], dtype=np.float32)
    targets = rows["reward"][step] if data.by_value else played[step, action]
    targets = targets.astype(np.float32)
    # A stride spreads each batch over all of the demonstrations.
    batch_count = -(-len(targets) // _MLP_BATCH)
    batches = [
        (inputs[index::batch_count].T.copy(), targets[index::batch_count].copy())
        for index in range(batch_count)
    ]
    gradient, *moments = np.zeros((3, len(parameters)), np.float32)
    for update, batch in enumerate(batches * data.epochs, 1):
        mlp.compute_loss_gradient(parameters, *batch, gradient)
        mlp.apply_adam_step(parameters, gradient, mlp.Adam(*moments), _MLP_RATE, update)


@kernel
def predict_action(models: Models, slot: Record, state: np.ndarray, legal: int) -> int:
    """Return the opponent's action in `state`, or its action count if it may play any."""
    order = models.tie_order
    if slot.kind == CAUTIOUS:
        return len(order)
    if slot.kind != MLP and slot.kind != ONLINE:
        prefetch_scans(models.falcon, slot.index, state, 0, len(order))
        return select_greedy_action(
            models.falcon, slot.index, state, legal, order, slot.kind != BY_CHOICE
        )
    if slot.kind == ONLINE:
        online.compute_logits(models.online_weights[slot.index], state, models.scores[:, 0])
    else:
        for feature in range(len(state)):
            models.inputs[feature, 0] = state[feature] / FEATURE_MAX
        mlp.compute_action_values(models.mlps[slot.index], models.inputs, models.scores)
    best = NONE
    for action in order:
        if legal >> action & 1 and (
            best == NONE or models.scores[action, 0] > models.scores[best, 0]
        ):
            best = action
    return order[0] if best == NONE else best


@kernel
def predict_cases(
    models: Models, slots: np.ndarray, cases: np.ndarray, weight_counts: np.ndarray
) -> None:
    """Set the `answers` of each case that has a model, and add to `weight_counts[lane]`."""
    for case in cases:
        if case.model == NONE:
            continue
        slot, situation, answer = slots[case.lane, case.model], 0, NO_ANSWER
        weight_counts[case.lane] += slot.weight_count
        for move in range(len(case.answers)):
            # Adjacent moves often lead to the same situation.
            if case.is_possible[move] and case.situations[move] != situation:
                situation, state = case.situations[move], case.states[move]
                if slot.kind == TRUE:
                    answer = predict_cached(models, slot, situation, state, to_int64(case.legal))
                else:  # uncached, so that the timing is the candidate's
                    answer = predict_action(models, slot, state, to_int64(case.legal))
            case.answers[move] = answer if case.is_possible[move] else NO_ANSWER


@inline_kernel
def predict_cached(
    models: Models, slot: Record, situation: int, state: np.ndarray, legal: int
) -> int:
    """As `predict_action`, from the cache if it has this fixed model and `situation`."""
    model = slot.index * len(_KINDS) + slot.kind
    entry = models.cache[mix_hash(model, situation) % len(models.cache)]
    if entry.model != model or entry.situation != situation or slot.kind == ONLINE:
        entry.model, entry.situation = model, situation
        entry.action = predict_action(models, slot, state, legal)
    return entry.action


@kernel
def learn_steps(
    models: Models, slots: np.ndarray, offsets: np.ndarray, rates: np.ndarray, steps: np.ndarray
) -> None:
    """Train each opponent's ONLINE models on its `steps`. `slots` is [lane, source, model]."""
    for step in steps:
        for slot in slots[step.lane, offsets[step.lane, step.opponent] // slots.shape[2]]:
            if slot.kind == ONLINE:
                weights, rate = models.online_weights[slot.index], rates[step.lane]
                online.learn_action(
                    weights, step.state, step.legal, step.action, rate, models.scores[:, 0]
                )


@kernel
def _predict_rows(
    models: Models, slots: np.ndarray, rows: np.ndarray, states: np.ndarray, actions: np.ndarray
) -> None:
    for model, slot in enumerate(slots):
        for index, row in enumerate(rows):
            actions[model, index] = predict_action(models, slot, states[index], to_int64(row.legal))
