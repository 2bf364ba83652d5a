"""Formulas over every margin, and sums of the results."""

from __future__ import annotations

import math

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.arrays import largest_magnitude
from gpuboost.backends.portable import Formula, exp, log
from gpuboost.backends.records import LIMB_BITS, LIMBS, UNIT_RANGE


def evaluate(
    formula: Formula,
    margins: Array,
    offsets: Array,
    targets: Array,
    parameters: Array,
    weights: Array,
    out: Array,
) -> None:
    """Set `out` to `formula(margin - offset, target, parameter) * weight`.

    `margins` is (outputs, rows), and so is `out`, with a last axis of 2 if the formula gives a
    pair. `targets` is (outputs or 1, rows) and `parameters` (outputs,). `offsets` and `weights`
    are (rows,) or None. All are contiguous float64.
    """
    shifted = margins if offsets is None else margins - offsets
    result = formula(shifted, targets, parameters[:, None])
    parts = zip(result, np.moveaxis(out, 2, 0), strict=True) if out.ndim == 3 else [(result, out)]
    for part, place in parts:
        place[...] = part if weights is None else part * weights


def log_sum_exp(margins: Array) -> Array:
    """For each row, the log of the sum over the outputs, in their order, of exp(margin)."""
    top = margins.max(axis=0)
    total = np.zeros_like(top)
    for margin in margins:
        total += exp(margin - top)
    return top + log(total)


def limb_exponent(largest: float) -> int:
    """The power of two that values up to `largest` stay below."""
    return max(math.frexp(largest)[1], -UNIT_RANGE)


def limb_scale(values: Array, largest: float | None) -> tuple[float, float]:
    largest = largest_magnitude(values) if largest is None else largest
    return math.ldexp(1.0, LIMB_BITS - limb_exponent(largest)), largest


def sum_limbs(values: Array, largest: float | None) -> tuple[np.ndarray, float]:
    """Scale the values below 2^LIMB_BITS, cut each into LIMBS integers, and sum each limb.

    `largest` is the greatest magnitude, or None to find it. It comes back with the host's sums,
    which mean nothing unless it is finite.
    """
    scale, largest = limb_scale(values, largest)
    rest, totals = values * scale, np.empty(LIMBS, np.int64)
    for limb in range(LIMBS):
        whole = np.rint(rest)
        totals[limb] = whole.sum(dtype=np.int64)
        rest = (rest - whole) * 2.0**LIMB_BITS
    return totals, largest
