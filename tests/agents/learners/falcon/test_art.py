"""The FALCON kernels against a slow reference implementation in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.learners.falcon.art import compute_values, learn_example
from agents.learners.falcon.pool import BLOCK_SIZE, create_falcon, create_networks, reserve_capacity
from agents.learners.falcon.serialization import export_categories, import_categories
from agents.minefield.pretraining import select_predator_action
from agents.minefield.sonar import PREDATOR_SPACE
from world.minefield.rows import MODEL
from world.minefield.rules import encode_state


class Oracle:
    """Three fields, one list of categories, and the equations as the paper writes them."""

    def __init__(self, vigilance, rate):
        self.vigilance = [Fraction(str(number)) for number in vigilance]
        self.rate = Fraction(rate)
        self.categories = []

    @staticmethod
    def make_fields(state, action, q):
        one_hot = [Fraction(number == action) for number in range(5)]
        return [
            [Fraction(int(number), 240) for number in state],
            one_hot,
            [Fraction(q), 1 - Fraction(q)],
        ]

    def rank_categories(self, x):
        def compute_choice(w):
            return (
                sum(
                    sum(map(min, x[k], w[k], strict=True)) / (Fraction(1, 10) + sum(w[k]))
                    for k in (0, 1)
                )
                / 2
            )

        return sorted(
            (w for w in self.categories if w[1] == x[1]), key=compute_choice, reverse=True
        )

    def get_value(self, state, action):
        ranked = self.rank_categories(self.make_fields(state, action, 0))
        return float(ranked[0][2][0]) if ranked else 0.5

    def learn(self, state, action, q):
        x, vigilance = self.make_fields(state, action, q), self.vigilance[0]
        for w in self.rank_categories(x):
            match = [sum(map(min, x[k], w[k], strict=True)) / sum(x[k]) for k in range(3)]
            if match[0] < vigilance:
                continue
            if match[2] >= self.vigilance[2]:
                w[:] = [
                    [
                        self.rate * min(a, b) + (1 - self.rate) * b
                        for a, b in zip(*pair, strict=True)
                    ]
                    for pair in zip(x, w, strict=True)
                ]
                return
            if match[0] == 1:
                w[:] = x
                return
            vigilance = match[0] + Fraction(1, 10**12)
        self.categories.append(x)


def make_state(senses):
    state = np.zeros(18, np.uint8)
    encode_state(np.array(senses, np.uint8), state)
    return state


def create_pool(vigilance, rate=1.0, other_rate=1.0):
    networks = create_networks([vigilance, vigilance], 5)
    networks["learning_rate"] = rate, other_rate
    return create_falcon(networks, PREDATOR_SPACE.usual)


def get_value(falcon, network, action, state):
    values = np.zeros(5)
    compute_values(falcon, network, state, np.arange(5) == action, values)
    return values[action]


def learn_all(falcon, examples):
    falcon = reserve_capacity(falcon, len(examples), 1)
    for example in examples:
        learn_example(falcon, 0, *example)
    return falcon


def generate_examples(count, action_count=5):
    rng = np.random.default_rng(0)
    senses = np.hstack(
        [rng.choice([0, 80, 120, 240], (count, 5)), rng.integers(9, size=(count, 1))]
    )
    return [(make_state(s), int(rng.integers(action_count)), rng.integers(65) / 64) for s in senses]


states = st.tuples(*[st.sampled_from([0, 60, 80, 120, 240])] * 5, st.integers(0, 8)).map(make_state)
example_strategy = st.tuples(states, st.integers(0, 4), st.integers(0, 64).map(lambda n: n / 64))
vigilances = st.tuples(*[st.sampled_from([0, 0.2, 0.5, 0.75, 1])] * 3)


def assert_agrees(falcon, oracle, probes):
    assert falcon.networks["count"][0].sum() == len(oracle.categories)
    for state, action, _ in probes:
        assert get_value(falcon, 0, action, state) == oracle.get_value(state, action)


@pytest.mark.parametrize("other_rate", [1.0, 0.5], ids=["bytes", "floats"])
@given(vigilances, st.lists(example_strategy, max_size=25), st.lists(example_strategy, max_size=5))
def test_values_and_category_count_match_the_oracle(other_rate, vigilance, examples, probes):
    oracle = Oracle(vigilance, 1)
    for example in examples:
        oracle.learn(*example)
    assert_agrees(
        learn_all(create_pool(vigilance, 1.0, other_rate), examples), oracle, examples + probes
    )


@given(vigilances, st.lists(example_strategy, max_size=12))
def test_fractional_learning_rate_matches_the_oracle(vigilance, examples):
    oracle = Oracle(vigilance, 0.5)  # halving 12 times is exact in float32
    for example in examples:
        oracle.learn(*example)
    assert_agrees(learn_all(create_pool(vigilance, 0.5), examples), oracle, examples)


def test_chain_of_several_blocks_matches_the_oracle():
    examples, oracle = generate_examples(170, action_count=1), Oracle((0.95, 0, 0.9), 1)
    falcon = create_pool((0.95, 0, 0.9))
    for example in examples:
        oracle.learn(*example)
        falcon = learn_all(falcon, [example])
    assert len(oracle.categories) > 2 * BLOCK_SIZE
    assert_agrees(falcon, oracle, examples[::10])


def test_exported_and_imported_network_gives_the_same_values():
    examples = generate_examples(900)
    falcon = learn_all(create_pool((0.9, 0, 0.9)), examples)
    falcon = import_categories(falcon, 1, export_categories(falcon, 0, MODEL))
    assert falcon.networks["count"][1].min() > BLOCK_SIZE
    for state, action, _ in examples:
        assert get_value(falcon, 1, action, state) == get_value(falcon, 0, action, state)


def test_learning_without_reserved_capacity_raises():
    with pytest.raises(IndexError, match="no free block"):
        learn_example(create_pool((0.2, 0.2, 0.5)), 0, *generate_examples(1)[0])


@pytest.mark.parametrize(
    ("legal", "action"), [(0b11111, 2), (0b11011, 1), (0b11001, 3), (0b10001, 0)]
)
def test_greedy_ties_go_to_the_straightest_legal_action(legal, action):
    assert select_predator_action(create_pool((0, 0, 0)), 0, make_state([0] * 6), legal) == action
