"""Formulas compiled into vectorised loops over stretches of rows."""

from __future__ import annotations

from functools import cache

import numpy as np
from numba import int32

from gpuboost.backends import Array
from gpuboost.backends.numba.intrinsics import atomic_add, stack_array
from gpuboost.backends.numba.threads import parallel
from gpuboost.backends.numpy.elementwise import limb_scale
from gpuboost.backends.portable import Formula, exp, log, maximum
from gpuboost.backends.records import LIMB_BITS, LIMBS

_STRETCH = 2048


def _stretches(n_rows: int) -> int:
    return -(-n_rows // _STRETCH)


@cache
def _loop_for(formula: Formula, gives_pair: bool) -> Formula:
    def task(
        stretch: int,
        worker: int,
        margins: Array,
        offsets: Array,
        targets: Array,
        parameters: Array,
        weights: Array,
        out: Array,
    ) -> None:
        start = np.uint64(stretch * _STRETCH)
        count = min(_STRETCH, margins.shape[1] - stretch * _STRETCH)
        for output in range(len(margins)):
            margin, target = margins[output], targets[output % len(targets)]
            parameter, results = parameters[output], out[output]
            for i in range(count):
                row = start + np.uint64(i)
                shifted = margin[row] if offsets is None else margin[row] - offsets[row]
                weight = 1.0 if weights is None else weights[row]
                result = formula(shifted, target[row], parameter)
                if gives_pair:
                    results[row + row] = result[0] * weight
                    results[row + row + np.uint64(1)] = result[1] * weight
                else:
                    results[row] = result * weight

    task.__qualname__ = f"{formula.__module__}.{formula.__qualname__}"
    return parallel(task)


def evaluate(
    formula: Formula,
    margins: Array,
    offsets: Array,
    targets: Array,
    parameters: Array,
    weights: Array,
    out: Array,
) -> None:
    loop, flat = _loop_for(formula, out.ndim == 3), out.reshape(len(out), -1)
    loop(_stretches(margins.shape[1]), margins, offsets, targets, parameters, weights, flat)


@parallel
def _log_sum_exp(stretch: int, worker: int, margins: Array, out: Array) -> None:
    top, total = (
        out[stretch * _STRETCH : (stretch + 1) * _STRETCH],
        stack_array(_STRETCH, np.float64),
    )
    for i in range(len(top)):
        top[i], total[i] = -np.inf, 0.0
    for output in range(len(margins)):
        margin = margins[output, stretch * _STRETCH :]
        for i in range(len(top)):
            top[i] = maximum(top[i], margin[i])
    for output in range(len(margins)):
        margin = margins[output, stretch * _STRETCH :]
        for i in range(len(top)):
            total[i] += exp(margin[i] - top[i])
    for i in range(len(top)):
        top[i] += log(total[i])


def log_sum_exp(margins: Array) -> Array:
    out = np.empty(margins.shape[1])
    _log_sum_exp(_stretches(len(out)), margins, out)
    return out


@parallel
def _sum_limbs(stretch: int, worker: int, values: Array, scale: float, totals: Array) -> None:
    values, rest = (
        values[stretch * _STRETCH : (stretch + 1) * _STRETCH],
        stack_array(_STRETCH, np.float64),
    )
    for i in range(len(values)):
        rest[i] = values[i] * scale
    for limb in range(LIMBS):
        total = 0
        for i in range(len(values)):
            whole = np.rint(rest[i])
            total += int32(whole)
            rest[i] = (rest[i] - whole) * 2.0**LIMB_BITS
        atomic_add(totals, limb, total)


def sum_limbs(values: Array, largest: float | None) -> tuple[np.ndarray, float]:
    totals, (scale, largest) = np.zeros(LIMBS, np.int64), limb_scale(values, largest)
    _sum_limbs(_stretches(len(values)), values, scale, totals)
    return totals, largest
