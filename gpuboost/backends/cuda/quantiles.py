"""Launchers for `kernels/quantiles.cu`."""

from __future__ import annotations

from collections.abc import Callable

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.selection import Selection, bracket
from gpuboost.backends.structures import Growth

_THREADS = 256
_ROWS_PER_BLOCK = 8192  # enough to pay for clearing and flushing a block's shared counters
_QUANTILES = Variant("quantiles.cu", formulas=(("bracket", bracket),))
VARIANTS = [_QUANTILES]


def select_quantiles(selection: Selection, reduce: Callable[[Array], Array]) -> Array:
    (n_outputs, n_rows), bits = selection.margins.shape, selection.digit_bits
    n_groups = n_outputs * selection.n_groups
    counts = cupy.zeros((2, n_groups, 1 << bits), np.int64)
    prefixes, ranks = cupy.empty((2, n_groups), np.uint64), cupy.empty((2, n_groups), np.int64)
    quantiles = cupy.empty((n_outputs, selection.n_groups))
    for shift in range(64 - bits, -1, -bits):
        digit = n_outputs, selection.n_groups, shift, bits
        launch(
            _QUANTILES,
            "count_digits",
            (blocks_for(n_rows, _ROWS_PER_BLOCK, 4), n_outputs),
            _THREADS,
            selection.targets,
            n_rows if len(selection.targets) > 1 else 0,
            selection.margins,
            selection.groups,
            selection.gradients,
            int(selection.quantised),
            n_rows,
            *digit,
            prefixes,
            counts,
        )
        launch(
            _QUANTILES,
            "choose_digits",
            blocks_for(n_groups, _THREADS // 32),
            _THREADS,
            selection.trees,
            selection.alphas,
            float(selection.step),
            *digit,
            reduce(counts),
            counts,
            prefixes,
            ranks,
            quantiles,
        )
    return quantiles


def settle_leaves(growth: Growth, wanted: Array) -> None:
    launch(
        _QUANTILES,
        "settle_leaves",
        len(growth.trees),
        _THREADS,
        growth.rules,
        growth.trees,
        growth.nodes,
        growth.routes,
        growth.values,
        growth.values.shape[1],
        wanted,
        wanted.shape[1],
        growth.monotone,
    )
