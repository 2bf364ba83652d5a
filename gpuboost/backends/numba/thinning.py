"""A sparse copy of dense bins in which most cells hold their feature's usual bin.

Pixels, counts and one-hot columns are like that. Their histograms are quicker to build from the
other cells alone, with the usual bin standing where a sparse table has its zeros.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends.structures import DenseBins, SparseBins
from gpuboost.model.forest import starts_of

_FEWEST_FEATURES = 32  # a narrow table's time goes on finding rows, not on their cells
_MOST_UNUSUAL = 0.25
_SAMPLED_ROWS = 256
_BLOCK_CELLS = 1 << 20


def thinned(bins: DenseBins) -> DenseBins | SparseBins:
    """Whichever form of these bins builds histograms faster."""
    n_features, n_rows = bins.columns.shape
    if n_features < _FEWEST_FEATURES:
        return bins
    sample = bins.columns[:, :: -(-n_rows // _SAMPLED_ROWS)]
    counts = np.bincount((sample + bins.offsets[:-1, None]).ravel(), minlength=bins.offsets[-1])
    commonest = np.maximum.reduceat(counts << 32 | np.arange(len(counts)), bins.offsets[:-1])
    usual = ((commonest & 0xFFFFFFFF) - bins.offsets[:-1]).astype(sample.dtype)
    if (sample != usual[:, None]).mean() > _MOST_UNUSUAL:
        return bins
    sizes, cells, step = [], [], max(1, _BLOCK_CELLS // n_features)
    offsets = bins.offsets[:-1].astype(np.uint32)
    for first in range(0, n_rows, step):
        block = np.ascontiguousarray(bins.columns[:, first : first + step].T)
        unusual = block != usual
        sizes.append(np.count_nonzero(unusual, axis=1))
        cells.append((block + offsets).ravel().compress(unusual.ravel()))
    row_starts = starts_of(np.concatenate(sizes))
    return SparseBins(bins.offsets, row_starts, np.concatenate(cells), usual.astype(np.uint32))
