"""The shapes of the CUDA backend's own arrays, which can be worked out without CuPy or a GPU."""

from __future__ import annotations

import math

import numpy as np

from gpuboost.backends.records import ENTRY, EXPONENTS, GUESS
from gpuboost.backends.structures import GROUP_WIDTH, Shapes, Thrift

# Wider tables spend their time on histograms, and would not repay a second copy's memory.
_MOST_FEATURES_IN_COLUMNS = 128
_LEAST_SORTED_CELLS, _MOST_SORTED_CELLS, _SORTING_TURNS = 1 << 20, 1 << 24, 16
SORTING_BYTES = 32  # of a float32 cell: its copies, and what Thrust needs to sort along an axis
_DEEPEST_COUNTED = 12  # deeper levels hold few rows


def bin_shapes(
    n_rows: int, n_features: int, dtype: np.dtype, training: bool, thrift: Thrift
) -> Shapes:
    shapes: Shapes = {"groups": ((-(-n_features // GROUP_WIDTH), n_rows, GROUP_WIDTH), dtype)}
    if training and thrift is Thrift.NONE and n_features <= _MOST_FEATURES_IN_COLUMNS:
        shapes["columns"] = (n_features, n_rows), dtype
    return shapes


def scratch_shapes(n_trees: int, capacity: int, n_jobs: int) -> Shapes:
    return {
        "work_starts": ((2 * n_jobs + 1,), np.int64),
        "tile_starts": ((n_trees, capacity // 2 + 2), np.int64),
        "entries": ((2 * n_jobs, ENTRY.itemsize), np.uint8),
        "guesses": ((n_trees, GUESS.itemsize), np.uint8),
        "exponent_counts": ((n_trees, 2, EXPONENTS), np.int64),
    }


def sampled_bin_shapes(
    n_trees: int, depth: int, n_rows: int, n_features: int, tree_features: int, dtype: np.dtype
) -> Shapes:
    """Copies of dense bins that spare trees the features they did not draw, where that pays.

    Each tree gathers its features into a table, from columns so as to read no others.
    """
    groups, drawn_groups = (-(-count // GROUP_WIDTH) for count in (n_features, tree_features))
    passes = (1 + min(depth, _DEEPEST_COUNTED)) / 2  # of a tree's histograms over its table
    if drawn_groups * (passes + 2) >= groups * passes:
        return {}
    shapes: Shapes = {"tables": ((n_trees, drawn_groups, n_rows, GROUP_WIDTH), dtype)}
    if n_features > _MOST_FEATURES_IN_COLUMNS:
        shapes["columns"] = (groups * GROUP_WIDTH, n_rows), dtype
    return shapes


def columns_sorted_at_once(n_rows: int, n_columns: int, free_bytes: int) -> int:
    """For finding cuts; 0 if there is no room for one. A wider table takes no more turns."""
    cells = min(max(_LEAST_SORTED_CELLS, n_rows * n_columns // _SORTING_TURNS), _MOST_SORTED_CELLS)
    return min(-(-cells // n_rows), n_columns, free_bytes // 2 // (n_rows * SORTING_BYTES))


def bytes_of(shapes: Shapes) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes.values())


def buffer_share(free_bytes: int) -> int:
    return min(free_bytes // 32, 64 << 20)


def histogram_share(free_bytes: int) -> int:
    return min(free_bytes // 3, 4 << 30)


def batch_share(free_bytes: int) -> int:
    return min(free_bytes // 8, 256 << 20)
