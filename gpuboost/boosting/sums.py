"""Sums of floats that do not depend on the order of rows, or on which worker holds them."""

from __future__ import annotations

import math

import numpy as np

from gpuboost.backends import Array, Backend
from gpuboost.backends.arrays import largest_magnitude
from gpuboost.backends.numpy.elementwise import limb_exponent
from gpuboost.backends.records import LIMB_BITS, LIMBS
from gpuboost.cluster import Cluster


def exact_sum(backend: Backend, values: Array, cluster: Cluster) -> float:
    """The sum of contiguous values, each first rounded at 2^-90 of the largest."""
    largest = None  # one worker need not wait to learn it
    if cluster.size > 1:
        largest = float(np.max(cluster.gather(largest_magnitude(values))))
    limbs, largest = backend.sum_limbs(values.reshape(-1), largest)
    if not math.isfinite(largest):
        return math.nan
    total = 0
    for limb in cluster.sum(limbs).tolist():
        total = (total << LIMB_BITS) + limb
    return math.ldexp(total, limb_exponent(largest) - LIMBS * LIMB_BITS)
