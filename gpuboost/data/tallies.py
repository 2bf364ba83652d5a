"""Counting the distinct values of a table's columns, over all workers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import Array, Backend, array_module, is_on_gpu, placed_like, to_host
from gpuboost.backends.gpu_sizes import columns_sorted_at_once
from gpuboost.backends.hashing import uniform
from gpuboost.cluster import Cluster
from gpuboost.data.columns import beside
from gpuboost.data.cuts import Cuts, Tally, cuts_of, cuts_on_gpu, merged, tally_sorted
from gpuboost.data.table import ALL, Selection, Table

_SLAB_CELLS, _TURNED_CELLS = 1 << 20, 1 << 13
_CELLS_WORTH_UPLOADING = 1 << 18
_NOTHING = Tally(np.zeros(0), np.zeros(0, np.int64))


def sampled_rows(total_rows: int, size: int, row_ids: Array) -> Array:
    """The local rows in a sample that takes one hashed row from each of `size` stretches.

    `row_ids` ascend, or are None if this is the whole table.
    """
    bounds = np.arange(size + 1) * total_rows // size
    ids = bounds[:-1] + (uniform(0, np.arange(size)) * np.diff(bounds)).astype(np.int64)
    if row_ids is None or not len(row_ids):
        return ids if row_ids is None else ids[:0]
    with beside(row_ids):
        xp, ids = array_module(row_ids), placed_like(ids, row_ids)
        places = xp.minimum(xp.searchsorted(row_ids, ids), len(row_ids) - 1)
        return places[row_ids[places] == ids]


def column_cuts(
    backend: Backend,
    table: Table,
    columns: np.ndarray,
    n_bins: int,
    cluster: Cluster,
    is_sample: bool = False,
) -> Iterator[Cuts]:
    """The cuts of numeric columns. A sample is a table small enough for any one worker."""
    width, n_cells = 0, table.n_rows * len(columns)
    on_one_gpu = backend.xp is not np and cluster.size == 1 and not (table.sparse or table.streamed)
    if on_one_gpu and n_cells >= (1 if table.on_gpu else _CELLS_WORTH_UPLOADING):
        width = columns_sorted_at_once(table.n_rows, len(columns), backend.free_bytes())
    if not width:
        tallies = tally_columns(table, columns, cluster, n_bins if is_sample else None)
        yield from (cuts_of(tally, n_bins) for tally in tallies)
        return
    slabs = _slabs(columns, width)
    for _, cells in backend.resident_blocks((0, table.take(ALL, wanted)) for wanted, _ in slabs):
        yield from cuts_on_gpu(cells, n_bins)


def _slabs(columns: np.ndarray, width: int) -> Iterator[tuple[Selection, int]]:
    """Up to `width` columns at a time, and their count. A slice can be read without a copy."""
    for first in range(0, len(columns), width):
        slab = columns[first : first + width]
        contiguous = slab[-1] - slab[0] == len(slab) - 1
        yield slice(int(slab[0]), int(slab[-1]) + 1) if contiguous else slab, len(slab)


def tally_columns(
    table: Table, columns: np.ndarray, cluster: Cluster, n_bins: int | None = None
) -> Iterator[Tally]:
    """A tally for each column, read a slab at a time.

    `n_bins`, as in `tally_sorted`, is for a sample: a table small enough for any one worker.
    """
    if table.streamed:
        yield from _streamed_tallies(table, columns)
        return
    width = len(columns) if table.sparse else _SLAB_CELLS // max(1, *cluster.gather(table.n_rows))
    for wanted, count in _slabs(columns, max(width, 1)):
        if n_bins and not table.sparse:
            values = _sorted_columns(table.take(ALL, wanted))
            if cluster.size > 1:
                values = np.concatenate(cluster.gather(values), axis=1)
                values.sort(axis=1)
            yield from (tally_sorted(column, n_bins) for column in values)
            continue
        local = _tallies(table.take(ALL, wanted)) if table.n_rows else iter([_NOTHING] * count)
        if cluster.size == 1:
            yield from local
        else:
            yield from (
                merged(list(parts)) for parts in zip(*cluster.gather(list(local)), strict=True)
            )


def _streamed_tallies(table: Table, columns: np.ndarray) -> Iterator[Tally]:
    """In one pass. A column's tallies are merged whenever the new ones outgrow the first."""
    found = [[_NOTHING] for _ in columns]
    for _, cells in table.blocks(columns) if len(columns) else ():
        for parts, tally in zip(found, _tallies(cells), strict=True):
            parts.append(tally)
            if sum(len(part.values) + 1 for part in parts[1:]) > len(parts[0].values):
                parts[:] = [merged(parts)]
    return map(merged, found)


def _tallies(cells: Array) -> Iterator[Tally]:
    if issparse(cells):
        return _sparse_tallies(cells)
    if is_on_gpu(cells):
        return (_tally_on_gpu(cells[:, column]) for column in range(cells.shape[1]))
    return map(tally_sorted, _sorted_columns(cells))


def _tally_on_gpu(column: Array) -> Tally:
    """Only distinct values come down, told apart as bits since CuPy flushes subnormals."""
    with beside(column):
        as_bits = column.copy().view(f"i{column.itemsize}")
        bits, counts = map(to_host, array_module(column).unique(as_bits, return_counts=True))
    values = bits.view(column.dtype)
    present = values == values
    return merged([Tally(values[present], counts[present]), _NOTHING])


def _sorted_columns(cells: Array) -> np.ndarray:
    with beside(cells):
        columns = _transposed(cells)
        columns.sort(axis=1)
        return to_host(columns)


def _transposed(cells: Array) -> Array:
    """A copy. On the host, rows are turned a few at a time, which keeps them in the cache."""
    if is_on_gpu(cells) or cells.flags.f_contiguous:
        return cells.T.copy()
    columns = np.empty(cells.shape[::-1], cells.dtype)
    step = max(_TURNED_CELLS // cells.shape[1], 64)
    for first in range(0, len(cells), step):
        columns[:, first : first + step] = cells[first : first + step].T
    return columns


def _sparse_tallies(cells: Array) -> Iterator[Tally]:
    by_column = cells.tocsc()
    for first, stop in zip(
        by_column.indptr[:-1].tolist(), by_column.indptr[1:].tolist(), strict=True
    ):
        absent = cells.shape[0] - (stop - first)
        values = by_column.data[first:stop]
        tally = tally_sorted(np.sort(np.append(values, 0) if absent else values))
        if absent:
            tally.counts[tally.values.searchsorted(0)] += absent - 1
        yield tally
