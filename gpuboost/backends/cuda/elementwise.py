"""Traced formulas, and order-independent sums, on the device."""

from __future__ import annotations

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.launching import MOST_GRID_ROWS, blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.portable import Formula, exp, log
from gpuboost.backends.records import LIMBS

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


def sum_limbs(values: Array, scale: float) -> Array:
    totals = cupy.zeros(LIMBS, np.int64)
    launch(
        _SUMS,
        "sum_limbs",
        blocks_for(len(values), 8 * _THREADS),
        _THREADS,
        values,
        len(values),
        scale,
        totals,
    )
    return totals
