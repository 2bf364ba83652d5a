"""SciPy's sparse matrices as tables. An absent entry is zero."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack

from gpuboost.data.columns import blank_marker, float_type
from gpuboost.data.table import ALL, BLOCK_BYTES, FLOATS, Selection, Table

_ENTRY_BYTES = 12
_FEW_ROWS, _FEW_CELLS = 256, 1 << 16
_MOST_MISSING_CELLS = 2**30


class SparseTable(Table):
    sparse = True

    def __init__(self, matrix: csr_array, missing: Any) -> None:
        self._matrix, self._missing = matrix, missing
        self._dtype = float_type(matrix.dtype)
        self.n_rows, self.n_features = matrix.shape

    def take(self, rows: Selection, columns: Selection | None = None) -> csr_array:
        block = self._matrix if isinstance(rows, slice) and rows == ALL else self._matrix[rows]
        if columns is not None:
            block = block[:, columns]
            block.sort_indices()
        values = blank_marker(
            np.ascontiguousarray(block.data, self._dtype), block.data, self._missing
        )
        if values is block.data:
            return block
        return csr_array((values, block.indices, block.indptr), shape=block.shape)

    def rows_per_block(self, columns: Selection | None) -> int:
        row_bytes = 8 + _ENTRY_BYTES * self._matrix.nnz // max(self.n_rows, 1)
        return BLOCK_BYTES // row_bytes or 1


class MissingZerosTable(Table):
    """A sparse matrix under `missing=0`. Its absent entries are missing, so blocks are dense."""

    def __init__(self, matrix: csr_array) -> None:
        self._stored = SparseTable(matrix, missing=0)
        self.n_rows, self.n_features = matrix.shape

    def take(self, rows: Selection, columns: Selection | None = None) -> np.ndarray:
        block = self._stored.take(rows, columns).toarray()
        block[block == 0] = np.nan
        return block


def refuse_too_many_missing_zeros(shape: tuple[int, int]) -> None:
    if shape[0] * shape[1] > _MOST_MISSING_CELLS:
        raise ValueError(
            f"missing=0 would make a sparse matrix of shape {shape} dense, and the limit is "
            f"{_MOST_MISSING_CELLS:,} cells. Leave missing unset: absent entries are then zeros."
        )


def canonical(matrix: Any) -> csr_array:
    """A checked CSR with sorted, summed entries, sharing the user's arrays where they qualify."""
    try:
        if matrix.format in ("csr", "csc"):
            # A new object, since checking may alter one and the user's may hold stale flags.
            layout = csr_array if matrix.format == "csr" else csc_array
            matrix = layout((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from error
    matrix = matrix if matrix.format == "csr" else csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def few_rows_in_full(matrix: Any) -> np.ndarray | None:
    """A small float CSR as an array, which is quicker than SciPy's checks. None for any other."""
    if matrix.format != "csr" or matrix.ndim != 2 or matrix.dtype not in FLOATS:
        return None
    n_rows, width = matrix.shape
    if not width or n_rows * max(width, _FEW_CELLS // _FEW_ROWS) > _FEW_CELLS:
        return None
    starts, columns = matrix.indptr.tolist(), matrix.indices
    in_order = len(starts) == n_rows + 1 and starts[0] == 0 and starts == sorted(starts)
    if not (in_order and starts[-1] == len(columns) == len(matrix.data)):
        return None
    if len(columns) and not (columns.min() >= 0 and columns.max() < width):
        return None
    cells = np.zeros(n_rows * width, matrix.dtype)
    if n_rows != 1:
        columns = columns + np.arange(0, len(cells), width).repeat(np.diff(matrix.indptr))
    np.add.at(cells, columns, matrix.data)
    return cells.reshape(n_rows, width)


def dense_columns(matrix: csr_array, positions: Iterable[int]) -> Iterator[np.ndarray]:
    """Some columns, one at a time."""
    if positions := list(positions):
        by_column = matrix[:, positions].tocsc()
        for place in range(len(positions)):
            yield by_column[:, [place]].toarray()[:, 0]


def recoded(
    table: Table, matrix: csr_array, converters: dict[int, Callable[[Any], np.ndarray]]
) -> csr_array:
    """The table's entries, but for the matrix's columns that have a converter."""
    others = np.setdiff1d(np.arange(table.n_features), list(converters))
    parts = [table.take(ALL, others).tocsc()]
    for convert, values in zip(converters.values(), dense_columns(matrix, converters), strict=True):
        parts.append(csc_array(convert(values)[:, None]))
    order = np.argsort(np.r_[others, list(converters)])
    return hstack(parts, format="csc")[:, order].tocsr()
