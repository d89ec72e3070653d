"""TD-FALCON: a FALCON that learns action values from its own steps (Hou et al., Table I).

    Q += alpha (r + gamma max Q' - Q) (1 - Q)        the last factor under the bounded rule only

FALCON holds values from 0 to 1, so a game's range of returns is mapped onto that. Under the bounded
rule max Q' is 1 after a success, in a game whose learners are trained on success.
"""

from typing import Any

import numpy as np

from agents.core.action_selection import find_best_value
from agents.core.component import build_records
from agents.core.errors import AgentFault
from agents.learners.base import StudentLearner
from agents.learners.falcon import art
from agents.learners.falcon.pool import (
    FEATURE_MAX,
    Falcon,
    create_falcon,
    create_networks,
    export_falcon,
    import_falcon,
    reserve_capacity,
)
from agents.learners.falcon.scan import prefetch_rewards, prefetch_scans
from agents.learners.falcon.serialization import (
    export_categories,
    import_categories,
    make_category_dtype,
)
from agents.steps import copy_elements, make_record_dtype
from broker.jit.decorators import Record, inline_kernel, kernel, specialize_kernel
from broker.protocol.row_keys import get_next_row
from world.learners import FalconSettings

_TOLERANCE = 1e-6
_KERNEL_FIELDS = {"lane", "board", "legal", "state", "next_state"}
# A board's last computed values, and the update count of each action's categories at that time.
_CACHE_FIELDS = {"values": "f8", "changes": "i8", "is_stale": "?"}


@inline_kernel
def apply_td_rule(rule: Record, q: float, target: float) -> float:
    return q + rule.rate * (target - q) * (1 - q if rule.is_bounded else 1.0)


@inline_kernel
def _learn_transition(
    falcon: Falcon, rule: Record, cache: Record, row: Record, encoded: Record
) -> None:
    """`row` is a transition, and `encoded` has its states as FALCON reads them."""
    q = _get_value(falcon, row.lane, cache, encoded.state, row.action)
    if not row.terminated:
        _refresh_cache(falcon, row.lane, cache, encoded.next_state, row.next_legal)
        next_value = _denormalize(rule, find_best_value(cache.values, row.next_legal))
    else:
        next_value = _denormalize(rule, 1.0) if row.success and rule.bootstraps_success else 0.0
    row.target = row.reward + rule.discount * next_value
    learned = apply_td_rule(rule, q, _normalize(rule, row.target))
    row.value, row.learned = _denormalize(rule, q), _denormalize(rule, learned)
    if not rule.is_frozen:
        art.learn_example(falcon, row.lane, encoded.state, row.action, _clip_to_unit(learned))


class TdFalcon(StudentLearner):
    is_sequential, mind_format = True, "falcon categories"
    state_keys = ("pool",)
    _compiled_observe: Any = None

    def __init__(self) -> None:
        space, settings = self.space, self.config.parse_settings(FalconSettings, "falcon")
        networks = create_networks([falcon.vigilance for falcon in settings], space.actions)
        for name in ("choice", "learning_rate", "initial_q"):
            networks[name] = [getattr(falcon, name) for falcon in settings]
        usual = np.zeros(space.features * (1 if space.coded else 2), np.uint8)
        if space.coded:
            usual[:] = self._quantize(space.usual)
        self.falcon = create_falcon(networks, usual)
        self.mind_dtype = make_category_dtype(len(usual))
        low, high = map(float, space.returns)
        uses_success = self.config.settings[0]["trains_on_success"]
        self.rules = build_records(
            range(len(settings)),
            lambda lane: {
                "rate": settings[lane].td_rate,
                "discount": settings[lane].discount,
                "is_bounded": settings[lane].td_rule == "bounded",
                "bootstraps_success": uses_success and settings[lane].td_rule == "bounded",
                "low": low,
                "span": high - low,
                "is_frozen": self.frozen[lane],
            },
        )
        by_action = {name: (dtype, (space.actions,)) for name, dtype in _CACHE_FIELDS.items()}
        dtype = make_record_dtype(by_action | {"state": ("u1", usual.shape)})
        self.caches = np.zeros((len(settings), self.config.boards + 1), dtype)  # +1 for approach
        self.caches["changes"] = -1
        self.needs_encoding = not (
            space.coded and (space.dtype, space.low, space.high) == (np.uint8, 0, FEATURE_MAX)
        )

    def _quantize(self, features: Any) -> np.ndarray:
        low, high = np.asarray(self.space.low), self.space.high
        return np.rint(((features - low) / (high - low)).clip(0, 1) * FEATURE_MAX).astype(np.uint8)

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` with states from 0 to FEATURE_MAX, and complements unless `space.coded`."""
        if not self.needs_encoding:
            return rows
        names = [name for name in rows.dtype.names or () if name in _KERNEL_FIELDS]
        fields: dict[str, Any] = {name: rows.dtype[name] for name in names}
        states = [name for name in fields if name.endswith("state")]
        fields |= dict.fromkeys(states, ("u1", self.falcon.usual.shape))
        encoded = np.zeros(len(rows), make_record_dtype(fields))
        for name in fields:
            column = self._quantize(rows[name]) if name in states else rows[name]
            is_doubled = name in states and not self.space.coded
            encoded[name] = np.hstack([column, FEATURE_MAX - column]) if is_doubled else column
        return encoded

    def values(self, states: np.ndarray) -> np.ndarray:
        values = np.zeros((len(states), self.space.actions))
        _compute_values(self.falcon, self.rules, self._encode(states), values)
        return values

    def fill_values(self, steps: np.ndarray) -> None:
        _fill_values(self.falcon, self.rules, self.caches, self._encode(steps), steps)

    def update(self, transitions: np.ndarray) -> None:
        self.falcon = reserve_capacity(self.falcon, len(transitions), len(self.seeds))
        rows = self._encode(transitions), transitions
        _update(self.falcon, self.rules, self.caches, *rows)

    replay = update

    def observe(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        self.falcon = falcon = reserve_capacity(self.falcon, len(transitions), len(self.seeds))
        rows = self._encode(transitions), transitions, self._encode(steps), steps
        arguments = falcon, self.rules, self.caches, *rows
        self._compiled_observe = self._compiled_observe or specialize_kernel(_observe, *arguments)
        self._compiled_observe(*arguments)
        if self.space.has_estimated_returns:
            self._check_range(transitions["learned"])

    def _check_range(self, values: np.ndarray) -> None:
        """Refuse `values` outside `space.returns`, which FALCON would clip."""
        low, high = self.space.returns
        if (is_outside := abs(values - values.clip(low, high)) > _TOLERANCE * (high - low)).any():
            raise AgentFault(
                f"an action is worth {values[is_outside][0]:.4g}, and FALCON was given the range "
                f"{low:.4g} to {high:.4g}; set a wider one, as in world.returns = [-100, 100]"
            )

    def adopt(self, states: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        self._revise(states, actions, values, True)

    def approach(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        self._revise(states, actions, targets, False)

    def _revise(self, states: np.ndarray, actions: Any, values: Any, replaces: bool) -> None:
        self.falcon = reserve_capacity(self.falcon, len(states), len(self.seeds))
        _revise(
            self.falcon, self.rules, self.caches, self._encode(states), actions, values, replaces
        )

    def begin(self, lane: int, stage: int, mind: bytes | None) -> None:
        rows = np.frombuffer(mind or b"", self.mind_dtype)
        self.falcon = import_categories(self.falcon, lane, rows)

    def mind(self, lane: int) -> bytes:
        return export_categories(self.falcon, lane, self.mind_dtype).tobytes()

    def report(self) -> dict[str, list[int]]:
        return {"categories": self.falcon.networks["count"].sum(axis=1).tolist()}

    @property
    def pool(self) -> dict[str, np.ndarray]:
        """The networks without their free blocks, for a checkpoint."""
        return export_falcon(self.falcon)

    @pool.setter
    def pool(self, arrays: dict[str, np.ndarray]) -> None:
        self.falcon = import_falcon(arrays)


@inline_kernel
def _normalize(rule: Record, value: float) -> float:
    return (value - rule.low) / rule.span


@inline_kernel
def _denormalize(rule: Record, q: float) -> float:
    return rule.low + rule.span * q


@inline_kernel
def _clip_to_unit(q: float) -> float:
    return min(q, 1.0) if q > 0 else 0.0


@inline_kernel
def _refresh_cache(
    falcon: Falcon, lane: int, cache: Record, state: np.ndarray, action_mask: np.ndarray
) -> None:
    """Update `cache.values` for `state` and the actions in `action_mask`."""
    changes, is_same_state, has_stale = falcon.networks[lane].changes, True, False
    for feature in range(len(cache.state)):
        is_same_state &= cache.state[feature] == state[feature]
    copy_elements(state, cache.state)
    for action in range(len(cache.values)):
        cached_changes = cache.changes[action] if is_same_state else -1
        cache.is_stale[action] = action_mask[action] and cached_changes != changes[action]
        cache.changes[action] = changes[action] if cache.is_stale[action] else cached_changes
        has_stale |= cache.is_stale[action]
    if has_stale:
        art.compute_values(falcon, lane, state, cache.is_stale, cache.values)


@inline_kernel
def _get_value(falcon: Falcon, lane: int, cache: Record, state: np.ndarray, action: int) -> float:
    for other_action in range(len(cache.is_stale)):
        cache.is_stale[other_action] = other_action == action
    _refresh_cache(falcon, lane, cache, state, cache.is_stale)
    return cache.values[action]


@kernel
def _observe(
    falcon: Falcon,
    rules: np.ndarray,
    caches: np.ndarray,
    encoded_transitions: np.ndarray,
    transitions: np.ndarray,
    encoded_steps: np.ndarray,
    steps: np.ndarray,
) -> None:
    _update(falcon, rules, caches, encoded_transitions, transitions)
    _fill_values(falcon, rules, caches, encoded_steps, steps)


@kernel
def _update(
    falcon: Falcon,
    rules: np.ndarray,
    caches: np.ndarray,
    encoded: np.ndarray,
    transitions: np.ndarray,
) -> None:
    for index, row in enumerate(transitions):
        # Prefetch the next lane's network while this one is updated.
        next_row, action = get_next_row(encoded, index), get_next_row(transitions, index).action
        prefetch_scans(falcon, next_row.lane, next_row.next_state, 0, len(row.legal))
        prefetch_scans(falcon, next_row.lane, next_row.state, action, action + 1)
        prefetch_rewards(falcon, next_row.lane, action)
        cache = caches[row.lane, row.board]
        _learn_transition(falcon, rules[row.lane], cache, row, encoded[index])
        if not (row.terminated or row.truncated):  # while it is in the CPU cache
            _refresh_cache(falcon, row.lane, cache, encoded[index].next_state, row.next_legal)


@kernel
def _fill_values(
    falcon: Falcon, rules: np.ndarray, caches: np.ndarray, encoded: np.ndarray, steps: np.ndarray
) -> None:
    for index, step in enumerate(steps):
        cache = caches[step.lane, step.board]
        _refresh_cache(falcon, step.lane, cache, encoded[index].state, step.legal)
        for action in range(len(step.legal)):
            value = _denormalize(rules[step.lane], cache.values[action])
            step.values[action] = value if step.legal[action] else 0.0


@kernel
def _compute_values(
    falcon: Falcon, rules: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        next_row = get_next_row(rows, index)
        prefetch_scans(falcon, next_row.lane, next_row.state, 0, len(row.legal))
        art.compute_values(falcon, row.lane, row.state, row.legal, values[index])
        for action in range(len(row.legal)):
            if row.legal[action]:
                values[index, action] = _denormalize(rules[row.lane], values[index, action])


@kernel
def _revise(
    falcon: Falcon,
    rules: np.ndarray,
    caches: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    values: np.ndarray,
    replaces: bool,
) -> None:
    for index, row in enumerate(rows):
        next_row, next_action = get_next_row(rows, index), get_next_row(actions, index)
        prefetch_scans(falcon, next_row.lane, next_row.state, next_action, next_action + 1)
        rule, action = rules[row.lane], actions[index]
        q = _normalize(rule, values[index])
        if not replaces:
            q = apply_td_rule(
                rule, _get_value(falcon, row.lane, caches[row.lane, -1], row.state, action), q
            )
        art.learn_example(falcon, row.lane, row.state, action, _clip_to_unit(q))
