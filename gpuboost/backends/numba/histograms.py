"""Adding rows' gradients to the histogram of one group of features.

Large nodes pack g and h into one int64, which halves the histogram so that it stays in the first
cache. The packed sums are moved out before either half can overflow, and a row too large to pack
is added directly.
"""

from __future__ import annotations

from typing import Any

from numba import uint64

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import compiled, inlined
from gpuboost.backends.numba.intrinsics import add_pair, prefetch
from gpuboost.backends.numba.layouts import by_layout, first_entry_from
from gpuboost.backends.numba.scratch import PACKED_STRIDE

_AHEAD = 48  # rows to prefetch
_LARGEST_PACKED = 1 << 22
_PACKED_CAPACITY = (1 << 31) - _LARGEST_PACKED
_ROWS_PER_BIN_TO_PACK = 4


@inlined
def _add_row(found: Array, offsets: Array, g: int, h: int, cells: Array) -> None:
    first = offsets[0]
    for j in range(len(offsets) - 1):
        add_pair(cells, 2 * (offsets[j] - first + found[j]), g, h)


@compiled
def _unpack(packed: Array, offsets: Array, width: int, cells: Array) -> None:
    for j in range(len(offsets) - 1):
        source, target = packed[j * PACKED_STRIDE :], cells[2 * (offsets[j] - offsets[0]) :]
        for b in range(offsets[j + 1] - offsets[j]):
            target[uint64(2 * b)] += source[b] >> 32
            target[uint64(2 * b + 1)] += source[b] & 0xFFFFFFFF
            source[b] = 0
    for j in range(len(offsets) - 1, width):
        packed[j * PACKED_STRIDE] = 0


def _add_dense(
    bins: Any,
    group: int,
    offsets: Array,
    rows: Array,
    gradients: Array,
    cells: Array,
    packed: Array,
) -> None:
    table, last = bins.groups[group], uint64(len(rows) - 1)
    width = table.shape[1]
    worth_packing = len(rows) * width >= _ROWS_PER_BIN_TO_PACK * (len(cells) // 2)
    packing = table.itemsize == 1 and worth_packing
    load = 0
    for i in range(len(rows)):
        coming = rows[min(uint64(i + _AHEAD), last)]
        prefetch(table, coming * width)
        prefetch(table, (coming + 1) * width - 1)  # a row may end in the next cache line
        prefetch(gradients, 2 * coming)
        found = table[rows[i]]
        g, h = gradients[uint64(2 * rows[i])], gradients[uint64(2 * rows[i] + 1)]
        size = max(abs(g), h >> 1)  # h is never negative, so it has one bit more
        if not packing or size >= _LARGEST_PACKED - 1:
            _add_row(found, offsets, g, h, cells)
            continue
        both = (g << 32) + h
        for quad in range(width >> 2):
            for j in range(4):
                feature = 4 * quad + j
                packed[uint64(feature * PACKED_STRIDE + found[uint64(feature)])] += both
        load += size + 1
        if load >= _PACKED_CAPACITY:
            _unpack(packed, offsets, width, cells)
            load = 0
    if load:
        _unpack(packed, offsets, width, cells)


def _add_sparse(
    bins: Any,
    group: int,
    offsets: Array,
    rows: Array,
    gradients: Array,
    cells: Array,
    packed: Array,
) -> None:
    first, stop, last = offsets[0], offsets[-1], uint64(len(rows) - 1)
    for i in range(len(rows)):
        prefetch(bins.row_starts, rows[min(uint64(i + _AHEAD), last)])
        soon = rows[min(uint64(i + _AHEAD // 8), last)]
        prefetch(bins.cells, bins.row_starts[soon])
        prefetch(gradients, 2 * soon)
        row = rows[i]
        g, h = gradients[uint64(2 * row)], gradients[uint64(2 * row + 1)]
        entry = first_entry_from(bins, row, first) if group else bins.row_starts[row]
        end = bins.row_starts[uint64(row + 1)]
        while entry < end and bins.cells[uint64(entry)] < stop:
            add_pair(cells, 2 * (bins.cells[uint64(entry)] - first), g, h)
            entry += 1


# `offsets` covers just the group's features. `gradients` and `cells`, the group's part of a
# histogram, are flat: g, h, g, h...
add_rows = by_layout(_add_dense, _add_sparse)


def _nothing_absent(bins: Any, feature: int, node: Any, cells: Array) -> None:
    return None


def _add_zeros(bins: Any, feature: int, node: Any, cells: Array) -> None:
    g, h = node["g"], node["h"]
    for b in range(len(cells) // 2):
        g, h = g - cells[uint64(2 * b)], h - cells[uint64(2 * b + 1)]
    add_pair(cells, 2 * bins.zero_bins[feature], g, h)


# Completes one feature's cells.
add_absent_entries = by_layout(_nothing_absent, _add_zeros)
