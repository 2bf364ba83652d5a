"""Launchers for `kernels/cuts.cu`."""

from __future__ import annotations

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.cuda.source import C_TYPES, Variant

_THREADS = 256
_LONG_COLUMN = 1 << 15  # few of these are sorted at once, so their blocks are larger
_CUTS = {size: Variant("cuts.cu", (("KEY", C_TYPES[f"int{8 * size}"]),)) for size in (4, 8)}
VARIANTS = list(_CUTS.values())


def values_at_cuts(cells: Array, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """On the host, the `sizes` and `found` of `find_cuts` for (rows, columns) floats."""
    (n_rows, n_columns), variant = cells.shape, _CUTS[cells.itemsize]
    keys = cells.T.copy().view(f"i{cells.itemsize}")
    launch(variant, "make_keys", blocks_for(keys.size, _THREADS), _THREADS, keys, keys.size)
    keys.sort(axis=1)
    room = 2 * min(n_bins, n_rows)
    starts, sizes = (
        cupy.empty((n_columns, n_rows + 1), np.int32),
        cupy.empty((n_columns, 3), np.int32),
    )
    found = cupy.zeros((n_columns, room), keys.dtype)
    threads = _THREADS if n_rows < _LONG_COLUMN else 1024
    launch(
        variant, "find_cuts", n_columns, threads, keys, n_rows, n_bins, starts, sizes, found, room
    )
    return sizes.get(), found.get().view(cells.dtype)
