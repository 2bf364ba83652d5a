"""Traced formulas, and order-independent sums, on the device."""

from __future__ import annotations

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.arrays import find_range
from gpuboost.backends.cuda.launching import MOST_GRID_ROWS, blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.portable import Formula, exp, log
from gpuboost.backends.records import LIMBS
from gpuboost.backends.selection import residual_of

_THREADS = 256
_SUMS = Variant("sums.cu", (), (("portable_exp", exp), ("portable_log", log)))
VARIANTS = [_SUMS]  # and `variant_for` each objective, link and metric


def variant_for(formula: Formula) -> Variant:
    return Variant("elementwise.cu", (), (("formula", formula),))


def evaluate(
    formula: Formula,
    margins: Array,
    offsets: Array,
    targets: Array,
    parameters: Array,
    weights: Array,
    out: Array,
) -> None:
    n_outputs, n_rows = margins.shape
    launch(
        variant_for(formula),
        "evaluate",
        (blocks_for(n_rows, _THREADS), min(n_outputs, MOST_GRID_ROWS)),
        _THREADS,
        *(margins, offsets, targets, parameters, weights, out),
        *(n_outputs, n_rows, n_rows if len(targets) > 1 else 0),
    )


def log_sum_exp(margins: Array) -> Array:
    out = cupy.empty(margins.shape[1])
    launch(
        _SUMS, "log_sum_exp", blocks_for(len(out), _THREADS), _THREADS, margins, *margins.shape, out
    )
    return out


def sum_limbs(values: Array, largest: float | None) -> tuple[np.ndarray, float]:
    results = cupy.zeros(2 + LIMBS, np.int64)  # together, so that one wait brings them all
    keys, totals = results[:2].view(np.uint64), results[2:]
    find_range(values if largest is None else cupy.asarray([largest]), keys)
    blocks = blocks_for(len(values), 8 * _THREADS)
    launch(_SUMS, "sum_limbs", blocks, _THREADS, values, len(values), keys, totals)
    found = results.get()
    if largest is None:
        largest = float(residual_of(found[:2]).max()) if len(values) else 0.0
    return found[2:], largest
