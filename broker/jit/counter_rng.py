"""Counter-based random numbers: each draw is a hash of its arguments, with no generator state.

A `key` identifies a stream, such as one navigator's in one lane. Within a stream, a draw is
identified by its `purpose` and a `counter`, usually the tick. So no draw affects another.
"""

import hashlib

import numpy as np

from broker.jit.decorators import kernel, to_int64


def derive_stream_key(*names: int | str) -> int:
    """Return the key of the stream that `names` identify, for example (seed, "navigator-0")."""
    digest = hashlib.blake2b(repr(names).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@kernel
def mix_hash(key: int, value: int) -> int:
    """Return the 64-bit hash of `key` and `value`, by the SplitMix64 finaliser."""
    bits = np.uint64(key) + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return to_int64(bits ^ (bits >> np.uint64(31)))


@kernel
def draw_unit_float(key: int, purpose: int, counter: int) -> float:
    """Return a uniform draw from [0, 1)."""
    return (mix_hash(mix_hash(key, purpose), counter) & (2**53 - 1)) / 2**53


@kernel
def draw_integer(limit: int, key: int, purpose: int, counter: int) -> int:
    """Return a uniform draw from range(limit)."""
    return int(draw_unit_float(key, purpose, counter) * limit)
