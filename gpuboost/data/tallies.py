"""Counting the distinct values of a table's columns, over all workers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import Array, is_on_gpu, to_host
from gpuboost.backends.hashing import uniform
from gpuboost.cluster import Cluster
from gpuboost.data.columns import beside
from gpuboost.data.cuts import Tally, merged, tally_sorted
from gpuboost.data.table import ALL, Table

_SLAB_CELLS, _TURNED_CELLS = 1 << 20, 1 << 13
_NOTHING = Tally(np.zeros(0), np.zeros(0, np.int64))


def sampled_rows(total_rows: int, size: int, row_ids: np.ndarray | None) -> np.ndarray:
    """The local rows in a sample that takes one hashed row from each of `size` stretches."""
    bounds = np.arange(size + 1) * total_rows // size
    ids = bounds[:-1] + (uniform(0, np.arange(size)) * np.diff(bounds)).astype(np.int64)
    return ids if row_ids is None else np.flatnonzero(np.isin(row_ids, ids))


def tally_columns(
    table: Table, columns: np.ndarray, cluster: Cluster, n_bins: int | None = None
) -> Iterator[Tally]:
    """A tally for each column, read a slab at a time.

    `n_bins`, as in `tally_sorted`, is for a sample: a table small enough for any one worker.
    """
    if table.streamed:
        yield from _streamed_tallies(table, columns)
        return
    if table.sparse:
        slabs = [columns] if len(columns) else []
    else:
        width = max(1, _SLAB_CELLS // max(1, *cluster.gather(table.n_rows)))
        slabs = [columns[first : first + width] for first in range(0, len(columns), width)]
    for slab in slabs:
        contiguous = slab[-1] - slab[0] == len(slab) - 1  # a slice can be read without a copy
        wanted = slice(int(slab[0]), int(slab[-1]) + 1) if contiguous else slab
        if n_bins and not table.sparse:
            values = _sorted_columns(table.take(ALL, wanted))
            if cluster.size > 1:
                values = np.concatenate(cluster.gather(values), axis=1)
                values.sort(axis=1)
            yield from (tally_sorted(column, n_bins) for column in values)
            continue
        local = _tallies(table.take(ALL, wanted)) if table.n_rows else iter([_NOTHING] * len(slab))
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
    return _sparse_tallies(cells) if issparse(cells) else map(tally_sorted, _sorted_columns(cells))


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
