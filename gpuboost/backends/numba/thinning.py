"""A sparse copy of dense bins in which most cells hold their feature's usual bin.

Pixels, counts and one-hot columns are like that. Their histograms are quicker to build from the
other cells alone, with the usual bin standing where a sparse table has its zeros.
"""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpuboost.backends import Array
from gpuboost.backends.numba.intrinsics import stack_array
from gpuboost.backends.numba.threads import parallel
from gpuboost.backends.structures import DenseBins, SparseBins
from gpuboost.model.forest import starts_of

_FEWEST_FEATURES = 32  # a narrow table's time goes on finding rows, not on their cells
_MOST_UNUSUAL = 0.25
_SAMPLED_ROWS = 256
_BLOCK_ROWS = 512


@parallel
def _count_unusual(block: int, worker: int, columns: Array, usual: Array, sizes: Array) -> None:
    own = sizes[block * _BLOCK_ROWS : (block + 1) * _BLOCK_ROWS]
    for feature in range(len(columns)):
        column, usual_bin = columns[feature, block * _BLOCK_ROWS :], usual[feature]
        for i in range(len(own)):
            own[i] += column[i] != usual_bin


@parallel
def _list_unusual(block: int, worker: int, columns: Array, thin: SparseBins) -> None:
    first = block * _BLOCK_ROWS
    count = min(_BLOCK_ROWS, columns.shape[1] - first)
    places, found = stack_array(_BLOCK_ROWS, np.uint64), stack_array(_BLOCK_ROWS, np.uint16)
    for i in range(count):
        places[i] = thin.row_starts[first + i]
    for feature in range(len(columns)):
        column, usual_bin, n_found = columns[feature, first:], thin.zero_bins[feature], 0
        for i in range(count):
            found[uint64(n_found)] = i
            n_found += column[i] != usual_bin
        for place in range(n_found):
            row = found[place]
            thin.cells[places[row]] = thin.offsets[feature] + column[row]
            places[row] += uint64(1)


def thinned(bins: DenseBins) -> DenseBins | SparseBins:
    """Whichever form of these bins builds histograms faster."""
    n_features, n_rows = bins.columns.shape
    if n_features < _FEWEST_FEATURES:
        return bins
    sample = bins.columns[:, :: -(-n_rows // _SAMPLED_ROWS)]
    counts = np.bincount((sample + bins.offsets[:-1, None]).ravel(), minlength=bins.offsets[-1])
    commonest = np.maximum.reduceat(counts << 32 | np.arange(len(counts)), bins.offsets[:-1])
    usual = ((commonest & 0xFFFFFFFF) - bins.offsets[:-1]).astype(np.uint32)
    if (sample != usual[:, None]).mean() > _MOST_UNUSUAL:
        return bins
    n_blocks, sizes = -(-n_rows // _BLOCK_ROWS), np.zeros(n_rows, np.int64)
    _count_unusual(n_blocks, bins.columns, usual, sizes)
    row_starts = starts_of(sizes)
    thin = SparseBins(bins.offsets, row_starts, np.empty(row_starts[-1], np.uint32), usual)
    _list_unusual(n_blocks, bins.columns, thin)
    return thin
