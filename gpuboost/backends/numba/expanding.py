"""Writing sparse bins out by column, where following splits is worth more than the memory.

Finding a feature among a row's entries takes a search; in a column it is one read.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import compiled
from gpuboost.backends.numba.threads import owner_of, parallel
from gpuboost.backends.structures import Bins, DenseBins, SparseBins, bin_dtype

_BLOCK_ROWS = 1024
_BYTES_PER_ENTRY = 8  # what the user's own matrix spends, at least


@compiled
def expand(bins: SparseBins, start: int, count: int, columns: Array, first_place: int) -> None:
    """Write `count` rows, from `start` on, to the columns from `first_place` on."""
    for feature in range(len(columns)):
        column, zero_bin = columns[feature, first_place:], bins.zero_bins[feature]
        for i in range(count):
            column[i] = zero_bin
    for i in range(count):
        for entry in range(bins.row_starts[start + i], bins.row_starts[start + i + 1]):
            feature = owner_of(bins.offsets, np.int64(bins.cells[entry]))
            columns[feature, first_place + i] = bins.cells[entry] - bins.offsets[feature]


@parallel
def _expand_block(block: int, worker: int, bins: SparseBins, columns: Array) -> None:
    start = block * _BLOCK_ROWS
    expand(bins, start, min(_BLOCK_ROWS, columns.shape[1] - start), columns, start)


def with_columns(bins: SparseBins) -> SparseBins:
    n_rows, n_features, dtype = (
        len(bins.row_starts) - 1,
        len(bins.zero_bins),
        bin_dtype(bins.offsets),
    )
    if n_rows * n_features * dtype.itemsize > _BYTES_PER_ENTRY * len(bins.cells):
        return bins
    columns = np.empty((n_features, n_rows), dtype)
    _expand_block(-(-n_rows // _BLOCK_ROWS), bins, columns)
    return bins._replace(columns=columns)


def for_following(bins: Bins) -> Bins:
    """The form of these bins in which splits are quickest to follow."""
    if isinstance(bins, SparseBins) and bins.columns is not None:
        return DenseBins(bins.offsets, None, bins.columns)
    return bins
