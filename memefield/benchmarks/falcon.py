"""Times TD-FALCON's decisions and updates, against numpy and artlib with the same categories."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np

from agents.learners.falcon.art import learn_example
from agents.learners.falcon.pool import Falcon, create_falcon, create_networks
from agents.learners.falcon.serialization import import_categories
from agents.minefield.perception import SonarPerception
from agents.minefield.pretraining import select_predator_action
from broker.jit.decorators import kernel
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.throughput import measure_rates
from world.minefield.rows import ACTIONS, MODEL, NAVIGATOR_SENSES, NAVIGATOR_STATE
from world.minefield.rules import SONAR_MAX, encode_state

CATEGORY_COUNTS = (200, 1_000, 10_000)
LANE_COUNT = 30
VIGILANCE, CHOICE_PARAMETER = (0.2, 0.2, 0.5), 0.1
_ALL_ACTIONS_MASK = 2**ACTIONS - 1
_MEMEFIELD_LABEL = f"Memefield, {LANE_COUNT} a call"


class Examples(NamedTuple):
    """One example for each category. The actions cycle, so each has a fifth of the examples."""

    states: np.ndarray  # uint8 [example, feature]
    actions: np.ndarray
    values: np.ndarray


class Workloads(NamedTuple):
    decide: Callable[[], int]
    update: Callable[[], int]


def build_tables(scale: float) -> Iterator[ResultTable]:
    table = ResultTable(
        "TD-FALCON",
        ("categories", "learner", "decisions/s", "times slower", "updates/s", "times slower"),
    )
    table.notes += [
        "A decision is the best of five actions in a new state. An update is an example that",
        "resonates at once: artlib's best case, and the networks keep their size.",
        f"Times are against {LANE_COUNT} a call, as in a run of {LANE_COUNT} lanes; "
        "peers take one a call.",
        "The plain scan is float64 and np.sum; the tuned one is float32, and sums by BLAS.",
    ]
    with_artlib = table.check_peer("artlib")
    for category_count in CATEGORY_COUNTS:
        examples = generate_examples(category_count, seed=0)
        query_states = generate_examples(10 * LANE_COUNT, seed=1).states
        workloads = {
            _MEMEFIELD_LABEL: _build_memefield_workloads(examples, query_states, LANE_COUNT),
            "Memefield, 1 a call": _build_memefield_workloads(examples, query_states, 1),
            "numpy scan, plain": _build_numpy_workloads(examples, query_states, is_tuned=False),
            "numpy scan, tuned": _build_numpy_workloads(examples, query_states, is_tuned=True),
        } | ({"artlib": _build_artlib_workloads(examples, query_states)} if with_artlib else {})
        decision_rates, update_rates = (
            measure_rates(dict(zip(workloads, calls, strict=True)), 0.5 * scale)
            for calls in zip(*workloads.values(), strict=True)
        )
        for name in workloads:
            decision_rate, update_rate = decision_rates[name], update_rates[name]
            slowdowns = (
                decision_rates[_MEMEFIELD_LABEL] / decision_rate,
                update_rates[_MEMEFIELD_LABEL] / update_rate,
            )
            table.add_row(
                category_count, name, decision_rate, slowdowns[0], update_rate, slowdowns[1]
            )
    yield table


def generate_examples(count: int, seed: int) -> Examples:
    """Return `count` random navigator examples. About half of the rays hit, within 12 cells."""
    rng = np.random.default_rng(seed)
    shape = (count, NAVIGATOR_SENSES)
    senses = SONAR_MAX // rng.integers(1, 13, shape) * rng.integers(2, size=shape)
    senses[:, -1] = rng.integers(8, size=count)
    states = np.zeros((count, NAVIGATOR_STATE), np.uint8)
    for sense_row, state in zip(senses.astype(np.uint8), states, strict=True):
        encode_state(sense_row, state)
    return Examples(states, np.arange(count) % ACTIONS, rng.random(count))


def build_falcon(examples: Examples) -> Falcon:
    """Return a network with one category for each of `examples`."""
    rows = np.zeros(len(examples.states), MODEL)
    rows["weights"], rows["action"] = examples.states, examples.actions
    rows["reward"] = _append_complement(examples.values[:, None])
    empty_falcon = create_falcon(create_networks([VIGILANCE], ACTIONS), SonarPerception.space.usual)
    return import_categories(empty_falcon, 0, rows)


def _build_memefield_workloads(
    examples: Examples, query_states: np.ndarray, batch_size: int
) -> Workloads:
    falcon, selected_actions = build_falcon(examples), np.zeros(batch_size, np.int64)
    starts = range(0, min(len(query_states), len(examples.states)) - batch_size + 1, batch_size)
    queries = cycle([query_states[start : start + batch_size] for start in starts])
    training_inputs = cycle(
        [[field[start : start + batch_size] for field in examples] for start in starts]
    )
    return Workloads(
        lambda: select_actions(falcon, next(queries), selected_actions),
        lambda: _learn_examples(falcon, *next(training_inputs)),
    )


@kernel
def select_actions(falcon: Falcon, states: np.ndarray, selected_actions: np.ndarray) -> int:
    for index in range(len(states)):
        selected_actions[index] = select_predator_action(
            falcon, 0, states[index], _ALL_ACTIONS_MASK
        )
    return len(states)


@kernel
def _learn_examples(
    falcon: Falcon, states: np.ndarray, actions: np.ndarray, values: np.ndarray
) -> int:
    for index in range(len(states)):
        learn_example(falcon, 0, states[index], actions[index], values[index])
    return len(states)


class NumpyScan:
    """FALCON in idiomatic numpy, with each category's norm cached."""

    def __init__(self, examples: Examples, is_tuned: bool) -> None:
        def group_by_action(rows: np.ndarray) -> np.ndarray:
            return np.stack([rows[examples.actions == action] for action in range(ACTIONS)])

        self.full_scale = np.float32(SONAR_MAX) if is_tuned else np.float64(SONAR_MAX)
        self.weights = group_by_action(
            examples.states / self.full_scale
        )  # [action, category, feature]
        self.rewards = group_by_action(_append_complement(examples.values[:, None]))
        self.choice_denominators = CHOICE_PARAMETER + self.weights.sum(axis=2)
        ones = np.ones(NAVIGATOR_STATE, np.float32)
        self._sum = (lambda rows: rows @ ones) if is_tuned else (lambda rows: rows.sum(axis=-1))

    def decide(self, state: np.ndarray) -> int:
        winners = (self._sum(np.minimum(self.weights, state)) / self.choice_denominators).argmax(
            axis=1
        )
        return self.rewards[np.arange(ACTIONS), winners, 0].argmax()

    def update(self, state: np.ndarray, action: int, value: float) -> None:
        weights, rewards, reward = self.weights[action], self.rewards[action], (value, 1 - value)
        overlaps = self._sum(np.minimum(weights, state))
        winner = (
            overlaps / self.choice_denominators[action] * (overlaps >= VIGILANCE[0] * state.sum())
        ).argmax()
        if np.minimum(rewards[winner], reward).sum() >= VIGILANCE[2]:
            weights[winner] = np.minimum(weights[winner], state)
            rewards[winner] = np.minimum(rewards[winner], reward)
            self.choice_denominators[action, winner] = CHOICE_PARAMETER + overlaps[winner]


def _build_numpy_workloads(
    examples: Examples, query_states: np.ndarray, is_tuned: bool
) -> Workloads:
    scan = NumpyScan(examples, is_tuned)
    states = examples.states / scan.full_scale
    queries = [(state,) for state in query_states / scan.full_scale]
    training_inputs = list(
        zip(states, examples.actions.tolist(), examples.values.tolist(), strict=True)
    )
    return Workloads(
        _build_single_call_workload(scan.decide, queries),
        _build_single_call_workload(scan.update, training_inputs),
    )


def _build_artlib_workloads(examples: Examples, query_states: np.ndarray) -> Workloads:
    from artlib import TD_FALCON, FuzzyART

    def encode_states(
        states: np.ndarray,
    ) -> np.ndarray:  # artlib needs the bearing's complement too
        return np.hstack([states, SONAR_MAX - states[:, -8:]]) / SONAR_MAX

    one_hot_actions = np.eye(ACTIONS)
    fields = (
        encode_states(examples.states),
        _append_complement(one_hot_actions[examples.actions]),
        _append_complement(examples.values[:, None]),
    )
    modules = [FuzzyART(vigilance, CHOICE_PARAMETER, 1.0) for vigilance in VIGILANCE]
    learner = TD_FALCON(*modules, channel_dims=[field.shape[1] for field in fields])
    training_inputs = [tuple(row[None] for row in rows) for rows in zip(*fields, strict=True)]
    learner.partial_fit(*training_inputs[0])
    for module, field in zip(modules, fields, strict=True):
        for weights in field[1:]:  # learning them one by one would take hours
            module.add_weight(weights)
        module.d_min_, module.d_max_ = np.zeros(field.shape[1] // 2), np.ones(field.shape[1] // 2)
    queries = [(state, one_hot_actions) for state in encode_states(query_states)]
    return Workloads(
        _build_single_call_workload(learner.get_action, queries),
        _build_single_call_workload(learner.partial_fit, training_inputs),
    )


def _build_single_call_workload(
    method: Callable[..., object], arguments: list
) -> Callable[[], int]:
    argument_cycle = cycle(arguments)

    def call() -> int:
        method(*next(argument_cycle))
        return 1

    return call


def _append_complement(values: np.ndarray) -> np.ndarray:
    return np.hstack([values, 1 - values])
