"""The arrays that only the CUDA backend needs in order to grow trees."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.arrays import count_true
from gpuboost.backends.cuda.memory import free_bytes, read_records
from gpuboost.backends.gpu_sizes import bytes_of, sampled_bin_shapes, scratch_shapes
from gpuboost.backends.records import RULES
from gpuboost.backends.structures import Bins, DenseBins, Growth

_ROWS_WORTH_LABELS = 1 << 17


class Labels:
    """A fit's targets as bytes, where that loses nothing, since every round reads them."""

    _tried, _bytes = False, None

    def of(self, targets: Array) -> Array:
        if not self._tried and targets.shape[1] >= _ROWS_WORTH_LABELS:
            self._tried, narrow = True, targets.astype(np.uint8)
            self._bytes = None if count_true(narrow != targets) else narrow
        return self._bytes


class Scratch(NamedTuple):
    work_starts: Array  # (2 * jobs + 1,) the running cost of the histograms to build
    tile_starts: Array  # (trees, max_pairs + 1) the running count of tiles to partition
    entries: Array  # (2 * jobs,) ENTRY
    guesses: Array  # (trees,) GUESS
    exponent_counts: Array  # zero between trees
    labels: Labels
    always_subtracts: bool  # every histogram is kept for its children
    # The rest is for colsample_bytree.
    features: Array = None  # (trees, places) int32; see Places in kernels/nodes.cuh
    drawn_cells: Array = None  # (trees, bins) bool, for sparse bins
    tables: Array = None  # (trees, groups, rows, width): each tree's features of dense bins
    columns: Array = None  # a copy of the bins to gather those from


def growth_scratch(bins: Bins, growth: Growth) -> Scratch:
    if growth.scratch is not None:  # for other bins of the same table, which take turns with these
        return growth.scratch._replace(columns=None)
    (n_trees, capacity), (rules,) = growth.values.shape, read_records(growth.rules, RULES)
    shapes = scratch_shapes(n_trees, capacity, len(growth.jobs))
    arrays = {name: cupy.zeros(*spec) for name, spec in shapes.items()}
    if rules["tree_features"] < rules["n_features"]:
        sizes = (int(rules[name]) for name in ("max_depth", "n_features", "tree_features"))
        arrays |= _for_sampled_features(bins, growth, *sizes)
    return Scratch(
        **arrays, labels=Labels(), always_subtracts=bool(rules["slots"] == rules["kept_slots"])
    )


def _for_sampled_features(
    bins: Bins, growth: Growth, depth: int, n_features: int, tree_features: int
) -> dict[str, Array]:
    n_trees, _, n_rows = growth.rows.shape
    arrays = {"features": cupy.empty((n_trees, tree_features), np.int32)}
    if not isinstance(bins, DenseBins):
        return arrays | {"drawn_cells": cupy.empty((n_trees, growth.histograms.shape[1]), bool)}
    copies = sampled_bin_shapes(
        n_trees, depth, n_rows, n_features, tree_features, bins.groups.dtype
    )
    while copies and bytes_of(copies) > free_bytes() // 2:
        copies.popitem()
    if not copies:
        return {"features": cupy.empty((n_trees, n_features), np.int32)}
    if "columns" in copies:
        arrays["columns"] = bins.groups.transpose(0, 2, 1).copy().reshape(copies["columns"][0])
    return arrays | {"tables": cupy.empty(*copies["tables"])}
