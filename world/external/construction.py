"""Makes every call of an environment's constructor draw the same random numbers.

Training, evaluation, each copy and each resume construct separate instances, which must be the same
world even if the constructor generates a map.
"""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from threading import RLock
from typing import Any

import numpy as np
from numpy.random import bit_generator

# The entropy of the n-th unseeded numpy generator is this plus n. No user's seed is as large.
_FIRST_ENTROPY = 0x6D656D65 << 96
_MAX_UNSEEDED_GENERATORS = 2**32
_construction_lock = RLock()  # a study probes in several threads


@contextmanager
def preserve_global_rngs() -> Iterator[None]:
    """Restore the global RNG states on exit, as agents may share this process."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def get_global_rng_states() -> Any:
    """Return a value that changes with every draw from the global generators."""
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def seed_global_rngs(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def fix_random_sources() -> Iterator[None]:
    """Seed the global generators with 0, and give unseeded numpy generators fixed entropy.

    `default_rng()`, and so Gymnasium's `np_random` and `generate_random_map`, take their entropy
    from `bit_generator.randbits`. numpy has no public way to replace it.
    """
    module: Any = bit_generator
    with _construction_lock, preserve_global_rngs():
        seed_global_rngs(0)
        entropies, original = count(_FIRST_ENTROPY), module.randbits
        module.randbits = lambda _: next(entropies)
        try:
            yield
        finally:
            module.randbits = original


def has_fixed_entropy(generator: Any) -> bool:
    """Return whether the BitGenerator `generator` was created unseeded in `fix_random_sources`."""
    entropy = getattr(generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and 0 <= entropy - _FIRST_ENTROPY < _MAX_UNSEEDED_GENERATORS


def reseed_generators(generators: Iterable[Any], seed: int) -> None:
    """Seed BitGenerators with fixed entropy, whose draws would otherwise be equal in all lanes."""
    for generator in generators:
        sequence = generator.seed_seq
        generator.state = type(generator)([seed, sequence.entropy, *sequence.spawn_key]).state
