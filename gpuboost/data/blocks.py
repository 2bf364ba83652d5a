"""Reading several tables onto a device, block by block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpuboost.backends import Array, Backend, is_on_gpu, to_host
from gpuboost.data.table import Subset, Table

_LEAST_SHARE = 0.25  # fewer rows are quicker to gather on the host


def dense_blocks(backend: Backend, tables: Sequence[Table]) -> Iterator[tuple[int, int, Array]]:
    """Each block of the dense ones, with its table's number and its first row.

    Where a GPU has chosen many rows of a host table, that is sent whole, and once for all of them.
    """
    chosen: dict[Table, dict[int, Subset]] = defaultdict(dict)
    for number, table in enumerate(tables):
        if table.sparse:
            continue
        if isinstance(table, Subset) and is_on_gpu(table.rows) and not table.on_gpu:
            chosen[table.parent][number] = table
        else:
            yield from _own_rows(backend, number, table)
    for parent, subsets in chosen.items():
        if sum(own.n_rows for own in subsets.values()) >= _LEAST_SHARE * parent.n_rows:
            rows = {number: backend.to_device(own.rows) for number, own in subsets.items()}
            yield from _chosen_rows(backend, parent, rows)
        else:
            for number, table in subsets.items():
                yield from _own_rows(backend, number, table)


def _own_rows(backend: Backend, number: int, table: Table) -> Iterator[tuple[int, int, Array]]:
    return ((number, first, block) for first, block in backend.resident_blocks(table.blocks()))


def _chosen_rows(
    backend: Backend, parent: Table, subsets: dict[int, Array]
) -> Iterator[tuple[int, int, Array]]:
    step = parent.rows_per_block(None)
    starts = range(0, parent.n_rows, step)
    limits = backend.to_device(np.append(starts, parent.n_rows))
    bounds = {
        n: to_host(backend.xp.searchsorted(rows, limits)).tolist() for n, rows in subsets.items()
    }
    blocks = ((start, parent.take(slice(start, start + step))) for start in starts)
    for start, block in backend.resident_blocks(blocks):
        for number, rows in subsets.items():
            first, stop = bounds[number][start // step : start // step + 2]
            if stop > first:
                yield number, first, block[rows[first:stop] - start]
