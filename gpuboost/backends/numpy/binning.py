"""Turning values into bins, and reading bins back."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.backends.structures import Binning, Bins, DenseBins, SparseBins, Thrift


def empty_bins(
    offsets: Array, dtype: np.dtype, n_rows: int, training: bool, thrift: Thrift = Thrift.NONE
) -> DenseBins:
    """Room for `bin_block` to fill. Only `training` bins can be grown on."""
    return DenseBins(offsets, None, np.empty((len(offsets) - 1, n_rows), dtype))


def _bins_of(values: np.ndarray, binning: Binning, feature: int) -> np.ndarray:
    edges = binning.edges[binning.edge_starts[feature] : binning.edge_starts[feature + 1]]
    if binning.categorical[feature]:
        known = (values >= 0) & (values < len(edges))
        return np.append(edges, 0)[np.where(known, values, -1).astype(np.int64)].astype(np.int64)
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values, side="right"))


def bin_block(
    block: Array,
    binning: Binning,
    bins: DenseBins,
    first_row: int,
    expected: Array = None,
    surprised: Array = None,
) -> None:
    """Bin a 2-D float block, from anywhere, into the rows from `first_row` on.

    `expected` has the only value that each bin should see, or NaN for any. A feature that shows
    another gets a 1 in `surprised`.
    """
    block = to_host(block)
    for feature, column in enumerate(binning.columns):
        values = block[:, column].astype(np.float64)
        found = _bins_of(values, binning, feature)
        bins.columns[feature, first_row : first_row + len(block)] = found
        if expected is not None:
            usual = expected[binning.offsets[feature] + found]
            surprised[feature] |= ((usual < values) | (usual > values)).any()


def bin_entries(values: Array, features: Array, binning: Binning) -> Array:
    """The cells (see SparseBins) of float64 values, each of its own int32 feature."""
    order = np.argsort(features, kind="stable")
    present, starts = np.unique(features[order], return_index=True)
    cells = np.empty(len(values), np.uint32)
    for feature, entries in zip(present, np.split(order, starts[1:]), strict=False):
        cells[entries] = binning.offsets[feature] + _bins_of(values[entries], binning, feature)
    return cells


def with_columns(bins: SparseBins) -> SparseBins:
    """A backend may add `columns`, if they take no more memory than the table's stored entries."""
    return bins


def entries_of(row_starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every stored entry of these rows: its row's place in `rows`, and its index."""
    counts = row_starts[rows + 1] - row_starts[rows]
    owners = np.repeat(np.arange(len(rows)), counts)
    return owners, np.arange(len(owners)) + (row_starts[rows] - np.cumsum(counts) + counts)[owners]


def bins_at(bins: Bins, rows: np.ndarray, features: Array) -> np.ndarray:
    """The bin of each row, in one feature or in one for each row."""
    if isinstance(bins, DenseBins):
        return bins.columns[features, rows]
    features = np.broadcast_to(features, rows.shape)
    owners, entries = entries_of(bins.row_starts, rows)
    relative = bins.cells[entries] - bins.offsets[features][owners]
    inside = (relative >= 0) & (relative < np.diff(bins.offsets)[features][owners])
    found = bins.zero_bins[features]
    found[owners[inside]] = relative[inside]
    return found
