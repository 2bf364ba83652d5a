"""The shapes of the CUDA backend's own arrays, which can be worked out without CuPy or a GPU."""

from __future__ import annotations

import numpy as np

from gpuboost.backends.records import CANDIDATE, EXPONENTS
from gpuboost.backends.structures import GROUP_WIDTH, Shapes, Thrift

# Wider tables spend their time on histograms, and would not repay a second copy's memory.
_MOST_FEATURES_IN_COLUMNS = 128


def bin_shapes(
    n_rows: int, n_features: int, dtype: np.dtype, training: bool, thrift: Thrift
) -> Shapes:
    shapes: Shapes = {"groups": ((-(-n_features // GROUP_WIDTH), n_rows, GROUP_WIDTH), dtype)}
    if training and thrift is Thrift.NONE and n_features <= _MOST_FEATURES_IN_COLUMNS:
        shapes["columns"] = (n_features, n_rows), dtype
    return shapes


def scratch_shapes(n_trees: int, capacity: int, n_jobs: int, n_features: int) -> Shapes:
    return {
        "work_starts": ((2 * n_jobs + 1,), np.int64),
        "tile_starts": ((n_trees, capacity // 2 + 2), np.int64),
        "candidates": ((2 * n_jobs, n_features, CANDIDATE.itemsize), np.uint8),
        "exponent_counts": ((n_trees, 2, EXPONENTS), np.int64),
    }


def histogram_share(free_bytes: int) -> int:
    return min(free_bytes // 3, 4 << 30)


def batch_share(free_bytes: int) -> int:
    return min(free_bytes // 8, 256 << 20)
