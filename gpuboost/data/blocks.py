"""Reading several tables onto a device, block by block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpuboost.backends import Array, Backend, is_on_gpu, to_host
from gpuboost.data.table import Subset, Table


def dense_blocks(backend: Backend, tables: Sequence[Table]) -> Iterator[tuple[int, int, Array]]:
    """Each block of the dense ones, with its table's number and its first row.

    Where a GPU has chosen rows of a host table, that table is sent whole, and once for all of them.
    """
    chosen: dict[Table, dict[int, Array]] = defaultdict(dict)
    for number, table in enumerate(tables):
        if table.sparse:
            continue
        if isinstance(table, Subset) and is_on_gpu(table.rows) and not table.on_gpu:
            chosen[table.parent][number] = backend.to_device(table.rows)
        else:
            for first_row, block in backend.resident_blocks(table.blocks()):
                yield number, first_row, block
    for parent, subsets in chosen.items():
        yield from _chosen_rows(backend, parent, subsets)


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
