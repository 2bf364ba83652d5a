"""Sums of floats that do not depend on the order of rows, or on which worker holds them."""

from __future__ import annotations

import math

from gpuboost.backends import Array, Backend
from gpuboost.backends.records import LIMB_BITS, LIMBS, UNIT_RANGE
from gpuboost.cluster import Cluster


def exact_sum(backend: Backend, values: Array, cluster: Cluster) -> float:
    """The sum of contiguous values, each first rounded at 2^-90 of the largest."""
    extremes = (float(values.max()), -float(values.min())) if values.size else (0.0, 0.0)
    largest = [extreme for pair in cluster.gather(extremes) for extreme in pair]
    if not all(map(math.isfinite, largest)):
        return math.nan
    exponent = max(math.frexp(max(largest))[1], -UNIT_RANGE)
    limbs = backend.sum_limbs(values.reshape(-1), math.ldexp(1.0, LIMB_BITS - exponent))
    total = 0
    for limb in cluster.sum(limbs).tolist():
        total = (total << LIMB_BITS) + limb
    return math.ldexp(total, exponent - LIMBS * LIMB_BITS)
