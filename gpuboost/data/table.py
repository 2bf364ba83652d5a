"""The user's table seen as numbers, a block at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gpuboost.backends import Array, is_on_gpu, placed_like, to_host
from gpuboost.backends.arrays import as_floats
from gpuboost.data.columns import NAN, beside, blank_marker, float_type, select

Selection: TypeAlias = slice | np.ndarray

BLOCK_BYTES = 16 << 20
GPU_BLOCKS = 32  # a table on a GPU is read in no more, however wide it is
ALL = slice(None)
FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Table:
    """Rows of floats: NaN is missing, and a categorical column holds its level codes.

    A subclass sets the attributes and implements `take`.
    """

    n_rows: int
    n_features: int
    on_gpu = False
    sparse = False
    streamed = False  # whether going back to an earlier row means reading the source again
    cell_bytes = 8
    home: Array = None  # an array on the user's GPU, if their table was brought from there

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        """A 2-D float32 or float64 array of any strides, or a canonical CSR if `sparse`.

        It may be a view of the user's data, so it must not be written to.
        """
        raise NotImplementedError

    def blocks(self, columns: Selection | None = None) -> Iterable[tuple[int, Array]]:
        """`(first_row, block)` over all rows, about `BLOCK_BYTES` at a time."""
        step = self.rows_per_block(columns)
        if 0 < self.n_rows <= step:
            return iter([(0, self.take(ALL, columns))])
        starts = range(0, self.n_rows, step)
        return ((start, self.take(slice(start, start + step), columns)) for start in starts)

    def rows_per_block(self, columns: Selection | None) -> int:
        width = self.n_features if columns is None else len(chosen(columns, self.n_features))
        least = -(-self.n_rows // GPU_BLOCKS) if self.on_gpu else 1
        return max(BLOCK_BYTES // (self.cell_bytes * width or 1), least, 1)

    def subset(self, rows: Selection) -> Table:
        """A table of these rows, which reads from this one when asked."""
        return Subset(self, rows)


def beside_table(result: Array, table: Table) -> Array:
    """A result, moved to where the user's table is."""
    return placed_like(result, table.take(slice(0, 1), slice(0, 1)) if table.on_gpu else table.home)


class Subset(Table):
    """`rows` may be on a GPU, if they ascend."""

    def __init__(self, parent: Table, rows: Selection) -> None:
        self.parent = parent
        self.rows: Array = (
            np.arange(*rows.indices(parent.n_rows)) if isinstance(rows, slice) else rows
        )
        self.n_rows, self.n_features = len(self.rows), parent.n_features
        self.on_gpu, self.sparse, self.streamed = parent.on_gpu, parent.sparse, parent.streamed

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        own = self._in_parent(rows)
        return self.parent.take(own if self.on_gpu else to_host(own), columns)

    def rows_per_block(self, columns: Selection | None) -> int:
        return self.parent.rows_per_block(columns)

    def subset(self, rows: Selection) -> Table:
        return Subset(self.parent, self._in_parent(rows))

    def _in_parent(self, rows: Selection) -> Array:
        with beside(self.rows):
            return self.rows[select(rows, self.rows)]


class FloatTable(Table):
    """A host array that needs no conversion."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.n_rows, self.n_features = array.shape
        self.cell_bytes = array.itemsize

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        if columns is None and isinstance(rows, slice):
            return self._array[rows]
        return _cells(self._array, rows, columns)


class ArrayTable(Table):
    """A numeric array of any type, on the host or the GPU."""

    def __init__(self, array: Array, missing: Any = NAN) -> None:
        self._array, self._missing = array, missing
        self._dtype = float_type(array.dtype)
        self.n_rows, self.n_features = array.shape
        self.on_gpu, self.cell_bytes = is_on_gpu(array), self._dtype.itemsize

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        with beside(self._array):
            cells = _cells(self._array, rows, columns)
            floats = as_floats(cells, self._dtype)
            is_standard = cells.dtype.kind in "biuf"  # bfloat16 is compared as float32
            return blank_marker(floats, cells if is_standard else floats, self._missing)


class RecodedTable(ArrayTable):
    """An array of which a few columns are replaced. Each gives numbers when indexed by rows."""

    def __init__(self, array: Array, missing: Any, columns: dict[int, Any]) -> None:
        super().__init__(array, missing)
        self._columns = columns

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        positions = np.asarray(chosen(ALL if columns is None else columns, self.n_features))
        replaced = np.flatnonzero(np.isin(positions, list(self._columns))).tolist()
        block = super().take(rows, columns)
        with beside(block):
            block, rows = block.copy("K") if replaced else block, select(rows, block)
            for place in replaced:
                block[:, place] = self._columns[positions[place]][rows]
        return block


class ColumnTable(Table):
    """Separate columns on the host. Each has a `dtype`, and gives numbers when indexed by rows."""

    def __init__(self, columns: Sequence[Any], n_rows: int) -> None:
        self._columns = columns
        self._dtype = np.result_type(*map(float_type, {column.dtype for column in columns}))
        self.n_rows, self.n_features = n_rows, len(columns)
        self.cell_bytes = self._dtype.itemsize

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        positions = chosen(ALL if columns is None else columns, self.n_features)
        block = np.empty((len(positions), len(chosen(rows, self.n_rows))), self._dtype)
        for place, position in enumerate(positions):
            block[place] = self._columns[position][rows]
        return block.T


def chosen(selection: Selection, size: int) -> range | np.ndarray:
    """The positions, out of `size`, that a selection picks."""
    return range(size)[selection] if isinstance(selection, slice) else selection


def _cells(array: Array, rows: Selection, columns: Selection | None) -> Array:
    rows = select(rows, array)
    if columns is None:
        return array[rows]
    columns = select(columns, array)
    if isinstance(rows, slice) or isinstance(columns, slice):
        return array[rows, columns]
    return array[rows[:, None], columns]
