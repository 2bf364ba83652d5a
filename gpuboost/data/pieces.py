"""Tables laid end to end, of which only one needs to be in memory at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gpuboost.backends import Array, array_module, placed_like, to_host
from gpuboost.backends.arrays import as_floats
from gpuboost.data.columns import beside
from gpuboost.data.table import ALL, BLOCK_BYTES, Selection, Table, chosen


class PieceTable(Table):
    """`read` starts a pass over the pieces, and `opened` makes a Table of one.

    The table stays at the piece that it read last, so a reader that moves forward costs one pass.
    """

    def __init__(
        self,
        read: Callable[[], Iterable[Any]],
        opened: Callable[[Any], Table],
        sizes: Sequence[int],
        n_features: int,
    ) -> None:
        self._read, self._opened = read, opened
        self._starts = np.cumsum([0, *sizes])
        self.n_rows, self.n_features = int(self._starts[-1]), n_features
        self._lock = threading.Lock()
        self._rewind()

    def blocks(self, columns: Selection | None = None) -> Iterator[tuple[int, Array]]:
        for start, piece in zip(self._starts.tolist(), self._read(), strict=False):
            for first_row, block in self._opened(piece).blocks(columns):
                yield start + first_row, self._in_format(block)

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        places = chosen(to_host(rows), self.n_rows)
        if not len(places):
            width = len(chosen(ALL if columns is None else columns, self.n_features))
            return self._in_format(np.zeros((0, width), np.float32))
        if not (isinstance(places, range) and places.step == 1):
            places = np.asarray(places)
            if (places[1:] < places[:-1]).any():
                ascending, order = np.unique(places, return_inverse=True)
                block = self.take(ascending, columns)
                with beside(block):
                    return block[placed_like(order, block)]
        wanted, parts = list(self._by_piece(places)), []
        with self._lock:
            for number, own in wanted:
                part = self._in_format(self._piece(number).take(own, columns))
                with beside(part):  # a source may refill one buffer with each piece
                    parts.append(part.copy() if self.streamed else part)
            if places[-1] == self.n_rows - 1:
                self._rewind()
        return self._joined(parts)

    def rows_per_block(self, columns: Selection | None) -> int:
        if self.sparse:
            return int(np.diff(self._starts).max(initial=1))
        return BLOCK_BYTES // (self.cell_bytes * self.n_features) or 1

    def _by_piece(self, places: range | np.ndarray) -> Iterator[tuple[int, Selection]]:
        """The number of each piece that holds some of these ascending rows, and which they are."""
        if isinstance(places, range):
            bounds = np.clip(self._starts - places.start, 0, len(places))
        else:
            bounds = places.searchsorted(self._starts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            own, start = places[bounds[number] : bounds[number + 1]], int(self._starts[number])
            if isinstance(own, range):
                yield number, slice(own.start - start, own.stop - start)
            else:
                yield number, own - start

    def _rewind(self) -> None:
        self._ahead: Iterator[Any] = iter(())
        self._number, self._current = len(self._starts), Table()

    def _piece(self, number: int) -> Table:
        if number != self._number:
            ahead, at = (self._ahead, self._number) if number > self._number else (self._read(), -1)
            self._rewind()  # which is where a failed read leaves it
            ahead = iter(ahead)
            for _ in range(number - at):
                piece = next(ahead)
            self._ahead, self._number, self._current = ahead, number, self._opened(piece)
        return self._current

    def _in_format(self, block: Array) -> Array:
        if sparse.issparse(block) == self.sparse:
            return block
        return sparse.csr_array(block) if self.sparse else block.toarray()

    def _joined(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        if self.sparse:
            return sparse.vstack(parts, format="csr")
        return end_to_end(parts)


def end_to_end(parts: Sequence[Array], axis: int = 0) -> Array:
    """Dense arrays joined where the first one lives."""
    with beside(parts[0]):
        placed = [placed_like(part, parts[0]) for part in parts]
        if len({part.dtype for part in placed}) > 1:  # float32 beside float64
            placed = list(map(as_floats, placed))
        return array_module(parts[0]).concatenate(placed, axis=axis)
