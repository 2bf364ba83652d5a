"""Reading binned tables in compiled code, whichever way they are laid out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import uint32, uint64
from numba.extending import overload

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import inlined
from gpuboost.backends.numba.intrinsics import COUNTED, count_below
from gpuboost.backends.portable import Formula, Number
from gpuboost.backends.records import SET_SPLIT
from gpuboost.backends.structures import DenseBins, SparseBins


def by_layout(
    dense: Formula, sparse: Formula, forceinline: bool = False, one_copy: Formula | None = None
) -> Formula:
    """One name for several functions; the type of the first argument picks which is compiled.

    `one_copy` is for dense bins whose columns are only a strided view of their rows.
    """

    def pick(*arguments: Any) -> Formula:
        if arguments[0].instance_class is not DenseBins:
            return sparse
        columns = arguments[0].types[DenseBins._fields.index("columns")]
        return one_copy if one_copy and columns.layout != "C" else dense

    def either(*arguments: Any) -> Any:
        raise TypeError("only compiled code can call this")

    options: Any = {"_nrt": False, "error_model": "numpy", "forceinline": forceinline}
    overload(either, jit_options=options, strict=False)(pick)
    return either


@inlined
def first_entry_from(bins: SparseBins, row: int, cell: int) -> int:
    """The index of the row's first entry at or after `cell`, or of the next row's first."""
    entry = bins.row_starts[uint64(row)]
    candidates = bins.row_starts[uint64(row + 1)] - entry + 1
    while candidates > COUNTED + 1:
        half = candidates >> 1
        entry += half & -np.int64(bins.cells[uint64(entry + half - 1)] < cell)
        candidates -= half
    return entry + count_below(bins.cells, entry, candidates - 1, cell)


def _dense_bin(bins: Any, row: int, feature: int) -> int:
    return uint32(bins.columns[uint64(feature), uint64(row)])


def _sparse_bin(bins: Any, row: int, feature: int) -> int:
    entry = first_entry_from(bins, row, bins.offsets[feature])
    if entry < bins.row_starts[row + 1] and bins.cells[entry] < bins.offsets[feature + 1]:
        return uint32(bins.cells[entry] - bins.offsets[feature])
    return bins.zero_bins[feature]


bin_at = by_layout(_dense_bin, _sparse_bin, forceinline=True)


@inlined
def goes_right(found: int, split: int, kind: int, sets: Array) -> Number:
    """See ROUTE."""
    right = uint32(found - kind) > uint32(split - kind)
    if sets is None:
        return right
    # Both answers are worked out, as a branch on the kind would be unpredictable.
    is_set = kind == SET_SPLIT
    word = sets[uint64((split + (found >> 5)) * is_set)]
    return (is_set & ((word >> (found & 31)) & 1 == 0)) | (right & ~is_set)
