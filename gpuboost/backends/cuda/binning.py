"""Binning on the device, and handing bins to kernels."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.cuda.memory import empty_on_host, to_device
from gpuboost.backends.cuda.source import C_TYPES, Variant
from gpuboost.backends.gpu_sizes import bin_shapes
from gpuboost.backends.structures import GROUP_WIDTH, Binning, Bins, DenseBins, Thrift

_THREADS, _TILE_ROWS = 256, 64
BIN_TYPES: list[np.dtype] = [np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.uint32)]

_BINNING = {
    (np.dtype(value), bins): Variant(
        "binning.cu", (("VALUE", C_TYPES[value]), ("BIN", C_TYPES[bins.name]))
    )
    for value in ("float32", "float64")
    for bins in BIN_TYPES
}
VARIANTS = list(_BINNING.values())


def empty_bins(
    offsets: Array, dtype: np.dtype, n_rows: int, training: bool, thrift: Thrift = Thrift.NONE
) -> DenseBins:
    shapes = bin_shapes(n_rows, len(offsets) - 1, dtype, training, thrift)
    empty = empty_on_host if thrift is Thrift.ON_HOST and n_rows else cupy.empty
    arrays = {name: empty(*spec) for name, spec in shapes.items()}
    return DenseBins(offsets, arrays["groups"], arrays.get("columns"))


def bin_block(
    block: Array,
    binning: Binning,
    bins: DenseBins,
    first_row: int,
    expected: Array = None,
    surprised: Array = None,
) -> None:
    n_rows, n_columns = block.shape
    by_column = abs(block.strides[0]) < abs(block.strides[1])  # kept so, since transposing is slow
    strides = (1, n_rows) if by_column else (n_columns, 1)
    values = cupy.ascontiguousarray(to_device(block.T if by_column else block))
    launch(
        _BINNING[block.dtype, bins.groups.dtype],
        "bin_block",
        blocks_for(-(-n_rows // _TILE_ROWS) * len(bins.groups), 1),
        _THREADS,
        *(values, n_rows, *strides),
        *(*binning, len(binning.columns)),
        *(bins.groups, bins.columns, bins.groups.shape[1], first_row),
        *(expected, surprised),
    )


def bin_entries(values: Array, features: Array, binning: Binning) -> Array:
    cells = cupy.empty(len(values), np.uint32)
    launch(
        _BINNING[values.dtype, cells.dtype],
        "bin_entries",
        blocks_for(len(values), _THREADS),
        _THREADS,
        *(values, features, len(values)),
        *(binning.categorical, binning.edge_starts, binning.edges, binning.offsets, cells),
    )
    return cells


def variants_reading_bins(file: str, formulas: Any = ()) -> dict[np.dtype | None, Variant]:
    """A variant of a file that includes bins.cuh for each `layout_of`."""
    layouts = {dtype: (C_TYPES[dtype.name], 0) for dtype in BIN_TYPES} | {None: ("unsigned int", 1)}
    return {
        layout: Variant(file, (("BIN", bin_type), ("SPARSE", sparse)), formulas)
        for layout, (bin_type, sparse) in layouts.items()
    }


def layout_of(bins: Bins) -> np.dtype | None:
    return bins.groups.dtype if isinstance(bins, DenseBins) else None


def bin_arguments(bins: Bins, few_features: bool = False) -> tuple[Any, ...]:
    """For BINS_PARAMETERS. A kernel that reads `few_features` of many rows prefers columns."""
    if not isinstance(bins, DenseBins):
        return (
            bins.cells,
            len(bins.row_starts) - 1,
            0,
            bins.row_starts,
            bins.zero_bins,
            bins.offsets,
        )
    if few_features and bins.columns is not None:
        return bins.columns, bins.columns.shape[1], 0, None, None, None
    return bins.groups, bins.groups.shape[1], GROUP_WIDTH.bit_length() - 1, None, None, None
