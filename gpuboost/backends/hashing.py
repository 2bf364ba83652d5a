"""Stateless randomness on uint64 keys; `kernels/common.cuh` has the device's copy.

NumPy warns when a scalar wraps around, so pass arrays or hold `np.errstate(over="ignore")`.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends.portable import Number, formula, where
from gpuboost.backends.records import SHUFFLE_ROUNDS

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


@formula
def mix(key: Number, counter: Number) -> Number:
    """Output number `counter` of the SplitMix64 sequence seeded with `key`."""
    x = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    x = (x ^ (x >> np.uint64(30))) * _FIRST_MULTIPLIER
    x = (x ^ (x >> np.uint64(27))) * _SECOND_MULTIPLIER
    return x ^ (x >> np.uint64(31))


@formula
def uniform(key: Number, counter: Number) -> Number:
    """A float in [0, 1)."""
    return np.int64(mix(key, counter) >> np.uint64(11)) * 2.0**-53


@formula
def shuffled(key: Number, position: Number, size: Number) -> Number:
    """Where a keyed swap-or-not shuffle of `range(size)` sends `position`; size < 2^32."""
    for step in range(SHUFFLE_ROUNDS):
        draw = mix(key, step)
        pivot = np.int64(((draw >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32))
        partner = pivot - position + where(position > pivot, size, 0)
        coin = mix(draw, where(partner > position, partner, position)) & np.uint64(1)
        # The first step always swaps, which makes every destination equally likely.
        position = where((coin == 1) | (step == 0), partner, position)
    return position
