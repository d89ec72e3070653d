import random
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.checkpoint.serializer import Deserializer, Serializer
from world.user_code.serializer import SerializationError

Step = namedtuple("Step", "state action")


@dataclass
class Node:
    children: list


KNOWN = {"Step": Step, "Node": Node, "list": list}
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
keys = st.integers() | st.text() | st.tuples(st.integers(), st.booleans())
values = st.recursive(
    scalars | st.integers(2**63, 2**130),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(keys, inner)
        | st.builds(Step, inner, inner)
        | st.builds(Node, st.lists(inner))
        | st.builds(deque, st.lists(inner), st.integers(0, 3))
    ),
    max_leaves=12,
)


def round_trip(value):
    return Deserializer(KNOWN).deserialize(Serializer(KNOWN).serialize(value))


@given(values)
def test_round_trip_preserves_types_and_order(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        Counter("abb"),
        OrderedDict(b=1, a=2),
        defaultdict(list, a=[1]),
        {3},
        frozenset({(1, 2)}),
        np.float32(0.1),
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6)[::2],
        np.zeros((0, 3), "u1"),
        np.ones(2, [("a", "u1"), ("b", "f4", 2)]).view(np.recarray),
    ],
    ids=repr,
)
def test_round_trip_preserves_collections_and_arrays(value):
    assert repr(round_trip(value)) == repr(value)


def test_round_trip_preserves_shared_references():
    row, root = [0.0], Node([])
    root.children.append(root)
    first, second, cycle = round_trip([row, row, root])
    assert first is second
    assert cycle.children[0] is cycle


def test_round_trip_preserves_generator_state():
    numpy_rng, stdlib_rng = np.random.default_rng(5), random.Random(5)
    numpy_rng.random(), numpy_rng.spawn(1), stdlib_rng.gauss()
    copies = round_trip([numpy_rng, stdlib_rng])
    assert copies[0].random() == numpy_rng.random()
    assert copies[0].spawn(1)[0].random() == numpy_rng.spawn(1)[0].random()
    assert copies[1].gauss() == stdlib_rng.gauss()


def test_overlapping_arrays_are_refused():
    weights = np.zeros(4)
    with pytest.raises(SerializationError, match="slice"):
        round_trip([weights, weights[:2]])


@pytest.mark.parametrize(
    "value",
    [threading.Lock(), iter([]), lambda: 0, np.zeros(1, object), type("Odd", (dict,), {})()],
)
def test_unsupported_value_is_refused_with_its_path(value):
    with pytest.raises(SerializationError) as error:
        round_trip({"table": {3: value}})
    assert error.value.path == ".table[3]"
