"""Summing a node's gradients by bin."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends.numpy.binning import entries_of
from gpuboost.backends.structures import Bins, DenseBins, Growth, SparseBins


def rows_of(growth: Growth, tree: int, node: Any) -> np.ndarray:
    return growth.rows[tree, node["depth"] % 2, node["start"] : node["stop"]].astype(np.intp)


def build_histogram(bins: Bins, growth: Growth, tree: int, node: Any, slot: int) -> None:
    rows = rows_of(growth, tree, node)
    g, h = growth.gradients[tree].take(rows, axis=0).T.copy()
    g_sums, h_sums = sums = np.zeros(growth.histograms.shape[:0:-1], np.int64)
    if isinstance(bins, DenseBins):
        for offset, column in zip(bins.offsets, bins.columns, strict=False):
            found = column.take(rows).astype(np.intp)
            np.add.at(g_sums[offset:], found, g)
            np.add.at(h_sums[offset:], found, h)
    else:
        owners, entries = entries_of(bins.row_starts, rows)
        np.add.at(g_sums, bins.cells[entries], g[owners])
        np.add.at(h_sums, bins.cells[entries], h[owners])
    growth.histograms[slot] = sums.T


def add_absent_entries(bins: SparseBins, node: Any, histogram: np.ndarray) -> None:
    """Whatever a feature's stored entries leave of the node's sums belongs to its zeros."""
    stored = np.add.reduceat(histogram, bins.offsets[:-1])
    histogram[bins.offsets[:-1] + bins.zero_bins] += np.array([node["g"], node["h"]]) - stored
