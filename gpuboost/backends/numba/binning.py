"""Binning a tile of rows: vectorised comparisons with a few edges, then a binary search."""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpuboost.backends import Array, to_host
from gpuboost.backends.numba.compiling import inlined
from gpuboost.backends.numba.intrinsics import prefetch, stack_array
from gpuboost.backends.numba.threads import parallel
from gpuboost.backends.structures import GROUP_WIDTH, Binning, DenseBins, Thrift

_TILE = 256
_MOST_COMPARED = 32
_TURNED, _TURNED_STRIDE = 16, _TILE + 8  # padded, or the columns would share cache sets
_TURNED_CELLS = _TURNED * _TURNED_STRIDE
_ROWS_AHEAD = 16
_LEAST_BYTES_TO_SAVE = 1 << 28
_ENTRIES_PER_TASK = 1 << 14


def empty_bins(
    offsets: Array, dtype: np.dtype, n_rows: int, training: bool, thrift: Thrift = Thrift.NONE
) -> DenseBins:
    n_features = len(offsets) - 1
    groups = None
    if training:
        # Even groups share out better, and the histogram loop takes four features at a time.
        n_groups = -(-n_features // GROUP_WIDTH)
        groups = np.zeros((n_groups, n_rows, 4 * -(-n_features // (4 * n_groups))), dtype)
        # Only beside a narrow table does the state of its rows make two copies too much.
        if thrift is not Thrift.NONE and n_groups == 1 and groups.nbytes >= _LEAST_BYTES_TO_SAVE:
            return DenseBins(offsets, groups, groups[0].T[:n_features])
    return DenseBins(offsets, groups, np.empty((n_features, n_rows), dtype))


@inlined
def _count_edges(values: Array, count: int, edges: Array, stride: int, found: Array) -> None:
    """How many of every `stride`th edge lie at or below each value."""
    for i in range(count):
        found[i] = 0
    for first in range(stride - 1, len(edges), 4 * stride):
        a = edges[first]
        b = edges[first + stride] if first + stride < len(edges) else np.nan
        c = edges[first + 2 * stride] if first + 2 * stride < len(edges) else np.nan
        d = edges[first + 3 * stride] if first + 3 * stride < len(edges) else np.nan
        for i in range(count):
            found[i] += (a <= values[i]) + (b <= values[i]) + (c <= values[i]) + (d <= values[i])


@inlined
def _find_bins(values: Array, count: int, binning: Binning, feature: int, found: Array) -> None:
    edges = binning.edges[binning.edge_starts[feature] : binning.edge_starts[feature + 1]]
    if binning.categorical[feature]:
        for i in range(count):
            found[i] = edges[int(values[i])] if 0 <= values[i] < len(edges) else 0
        return
    candidates = 1
    while candidates * (_MOST_COMPARED if count > 1 else 1) <= len(edges):
        candidates *= 2
    candidates = min(candidates, len(edges) + 1)
    _count_edges(values, count, edges, candidates, found)
    for i in range(count if candidates > 1 else 0):
        found[i] = min(found[i] * candidates, len(edges) + 1 - candidates)
    while candidates > 1:
        half = candidates >> 1
        for i in range(count):
            found[i] += half * (edges[uint64(found[i] + half - 1)] <= values[i])
        candidates -= half
    for i in range(count):
        found[i] = (found[i] + 1) * (values[i] == values[i])


@inlined
def _turn(rows: Array, columns: Array, turned: Array) -> None:
    """Copy a few columns of a tile, reading in the order in which they lie."""
    if abs(rows.strides[0]) < abs(rows.strides[1]):
        for j in range(len(columns)):
            source, target = rows[:, columns[j]], turned[j * _TURNED_STRIDE :]
            for i in range(len(rows)):
                target[i] = source[i]
        return
    for i in range(len(rows)):
        coming = rows[uint64(min(i + _ROWS_AHEAD, len(rows) - 1))]
        prefetch(coming, columns[0])
        prefetch(coming, columns[-1])
        for j in range(len(columns)):
            turned[uint64(j * _TURNED_STRIDE + i)] = rows[i, uint64(columns[j])]


@parallel
def _bin_tile(
    tile: int,
    worker: int,
    block: Array,
    binning: Binning,
    groups: Array,
    columns: Array,
    first_row: int,
    expected: Array,
    surprised: Array,
) -> None:
    turned, found = stack_array(_TURNED_CELLS, np.float64), stack_array(_TILE, np.int64)
    rows = block[tile * _TILE : (tile + 1) * _TILE]
    start, count = uint64(first_row + tile * _TILE), len(rows)
    for feature in range(len(binning.columns)):
        if feature % _TURNED == 0:
            _turn(rows, binning.columns[feature : feature + _TURNED], turned)
        values = turned[feature % _TURNED * _TURNED_STRIDE :]
        _find_bins(values, count, binning, feature, found)
        for i in range(count):
            columns[feature, start + uint64(i)] = found[i]
        if groups is not None:
            group, place = divmod(uint64(feature), uint64(groups.shape[2]))
            for i in range(count):
                groups[group, start + uint64(i), place] = found[i]
        if expected is not None:
            usual = expected[binning.offsets[feature] :]
            if usual[1] == usual[1]:
                for i in range(count):
                    if found[i] and usual[uint64(found[i])] != values[i]:
                        surprised[feature] = 1


def bin_block(
    block: Array,
    binning: Binning,
    bins: DenseBins,
    first_row: int,
    expected: Array = None,
    surprised: Array = None,
) -> None:
    tiles = -(-len(block) // _TILE)
    _bin_tile(
        tiles, to_host(block), binning, bins.groups, bins.columns, first_row, expected, surprised
    )


@parallel
def _bin_entries(
    task: int, worker: int, values: Array, features: Array, binning: Binning, cells: Array
) -> None:
    found = stack_array(1, np.int64)
    for entry in range(task * _ENTRIES_PER_TASK, min((task + 1) * _ENTRIES_PER_TASK, len(values))):
        _find_bins(values[entry:], 1, binning, features[entry], found)
        cells[entry] = binning.offsets[features[entry]] + found[0]


def bin_entries(values: Array, features: Array, binning: Binning) -> Array:
    cells = np.empty(len(values), np.uint32)
    _bin_entries(-(-len(values) // _ENTRIES_PER_TASK), values, features, binning, cells)
    return cells
