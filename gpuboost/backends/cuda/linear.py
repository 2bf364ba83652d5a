"""Launchers for the linear models' kernels. `backends/numpy/linear.py` specifies them."""

from __future__ import annotations

from typing import Any, NamedTuple

import cupy
import numpy as np
from scipy import sparse

from gpuboost.backends import Array
from gpuboost.backends.cuda.launching import blocks_for, card, launch
from gpuboost.backends.cuda.memory import to_device
from gpuboost.backends.cuda.source import C_TYPES, Variant
from gpuboost.backends.numpy.linear import (  # noqa: F401
    Rows,
    Schedule,
    StepRule,
    batches_of,
    cross_products,
    descend_with,
    epoch_with,
    largest_row,
)

_WARP, _THREADS, _MOST_THREADS = 32, 256, 512
_HELD_BYTES, _HELD_SINGLY, _LOAD_BYTES, _IN_FLIGHT = 64, 8, 16, 2  # as in linear_gradient.cu
# A batch of this many cells is worth the whole card and launches of its own; less is not.
_LARGE_BATCH_CELLS = 1 << 19
_PRECISIONS = [("float32", "float32"), ("float32", "float64"), ("float64", "float64")]


def _variant(file: str, stored: str, real: str, *macros: tuple[str, int]) -> Variant:
    return Variant(file, (("STORED", C_TYPES[stored]), ("REAL", C_TYPES[real]), *macros))


_GENERAL = {pair: _variant("linear_rows.cu", *pair) for pair in _PRECISIONS}
_FUSED = {
    (*pair, vector): _variant("linear_gradient.cu", *pair, ("VECTOR", vector))
    for pair in _PRECISIONS
    for vector in (1, _LOAD_BYTES // np.dtype(pair[0]).itemsize)
}
VARIANTS = [*_GENERAL.values(), *_FUSED.values()]


class Csr(NamedTuple):
    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


def resident(matrix: Any) -> Any:
    if not sparse.issparse(matrix):
        return cupy.ascontiguousarray(to_device(matrix))
    indices, starts = cupy.asarray(matrix.indices, np.int32), cupy.asarray(matrix.indptr, np.int64)
    return Csr(cupy.asarray(matrix.data), indices, starts, matrix.shape)


def burst_length(n_cells: int) -> int:
    return 32


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _row_cells(matrix: Any) -> int:
    is_sparse = isinstance(matrix, Csr)
    return matrix.data.size // max(1, matrix.shape[0]) + 1 if is_sparse else matrix.shape[1]


def _walked(matrix: Any, real: str = "float64") -> tuple[Variant, int, tuple[Any, ...]]:
    """For `linear_rows.cu`: the variant, the lanes to a row, and the matrix as arguments."""
    arrays = matrix[:3] if isinstance(matrix, Csr) else (matrix, None, None)
    group = min(_WARP, _power_of_two(_row_cells(matrix) // 2))
    return _GENERAL[arrays[0].dtype.name, real], group, (*arrays, matrix.shape[1], group)


def linear_predict(matrix: Any, coefficients: Array) -> Array:
    m, k = matrix.shape[0], len(coefficients)
    variant, group, arguments = _walked(matrix)
    products = cupy.empty((m, k))
    blocks = blocks_for(m * group, _THREADS)
    launch(variant, "linear_predict", blocks, _THREADS, *arguments, m, coefficients, k, products)
    return products


def column_sums(matrix: Array, weights: Array | None, anchor: Array) -> Array:
    m, n = matrix.shape
    lines = max(1, min(m, card().processors * 1024 // n))
    partials, blocks = cupy.empty((2, lines, n)), -(-lines * n // _THREADS)
    arguments = matrix, m, n, lines, weights, anchor, partials
    launch(_walked(matrix)[0], "linear_column_sums", blocks, _THREADS, *arguments)
    return partials.sum(axis=1)


def shuffled_rows(key: int, n_rows: int) -> Array:
    order, signed_key = cupy.empty(n_rows, np.int64), int(np.uint64(key).view(np.int64))
    blocks = blocks_for(n_rows, _THREADS)
    launch(VARIANTS[0], "linear_shuffle", blocks, _THREADS, signed_key, n_rows, order)
    return order


class _Fused:
    """Launches of `linear_gradient.cu` over at most `count` rows at a time."""

    def __init__(self, rows: Rows, count: int) -> None:
        matrix, self.n, self.group = rows.matrix, len(rows.center), self.group_for(rows)
        self.variant = _FUSED[matrix.dtype.name, rows.center.dtype.name, self.vector_for(matrix)]
        self.arguments = (*rows, self.n, self.group)
        self.threads = max(_THREADS, self.group)
        # At 128 registers a thread, 512 threads fill a multiprocessor.
        per_block = self.threads // self.group * _IN_FLIGHT
        self.blocks = blocks_for(count, per_block, _MOST_THREADS // self.threads)
        self.partials = cupy.empty((self.n + 2, self.blocks))

    @staticmethod
    def vector_for(matrix: Array) -> int:
        is_aligned = (matrix.data.ptr | matrix.shape[1] * matrix.itemsize) % _LOAD_BYTES == 0
        return _LOAD_BYTES // matrix.itemsize if is_aligned else 1

    @classmethod
    def group_for(cls, rows: Rows) -> int:
        is_single = cls.vector_for(rows.matrix) == 1
        held = _HELD_SINGLY if is_single else _HELD_BYTES // rows.center.itemsize
        return _power_of_two(-(-len(rows.center) // held))

    @classmethod
    def fits(cls, rows: Rows) -> bool:
        return not isinstance(rows.matrix, Csr) and cls.group_for(rows) <= _MOST_THREADS

    def run(self, kernel: str, blocks: int, threads: int, *arguments: Any) -> None:
        arguments, shared_bytes = self.arguments + arguments, threads * _HELD_BYTES
        launch(self.variant, kernel, blocks, threads, *arguments, shared_bytes=shared_bytes)

    def gradient(self, theta: Array, order: Array | None, *outputs: Any) -> None:
        """`outputs` are the arguments of `linear_step` from `sums` on."""
        count = len(self.arguments[0] if order is None else order)
        self.run("linear_gradient", self.blocks, self.threads, order, count, theta, self.partials)
        blocks = -(-(self.n + 2) * _WARP // _THREADS)
        arguments = self.partials, self.blocks, self.n, *outputs
        launch(self.variant, "linear_step", blocks, _THREADS, *arguments)


def gradient_sums(rows: Rows, theta: Array, order: Array | None = None) -> Array:
    count = len(rows.targets if order is None else order)
    if _Fused.fits(rows):
        sums = cupy.empty(len(theta) + 1)
        _Fused(rows, count).gradient(theta, order, sums, sums[-1:], *[None] * 4, 0.0, 1.0)
        return sums
    variant, group, matrix = _walked(rows.matrix, rows.center.dtype.name)
    sums, offset = cupy.zeros(len(theta) + 1), theta[-1:] - (rows.center * theta[:-1]).sum()
    arguments = *matrix, rows.targets, rows.weights, order, count, theta, offset, sums
    launch(variant, "linear_scatter", blocks_for(count * group, _THREADS), _THREADS, *arguments)
    sums[:-2] -= sums[-2:-1] * rows.center
    return sums


def descend(rows: Rows, rule: StepRule, rate: float, path: Array) -> Array:
    count = len(rows.targets)
    if not _Fused.fits(rows):
        return descend_with(lambda theta: gradient_sums(rows, theta), count, rule, rate, path)
    fused, squares = _Fused(rows, count), cupy.empty(len(path) - 1)
    for step in range(len(squares)):
        theta, size = path[step], (float(rate), float(count))
        fused.gradient(theta, None, None, squares[step:], theta, path[step + 1], *rule, *size)
    return squares


def sgd_epoch(
    rows: Rows, order: Array, batch_size: int, rule: StepRule, schedule: Schedule, theta: Array
) -> None:
    is_large = batch_size * _row_cells(rows.matrix) >= _LARGE_BATCH_CELLS
    batches = batches_of(order, batch_size)
    epoch = order, len(order), batch_size, *rule, *map(float, schedule), theta
    if _Fused.fits(rows):
        fused = _Fused(rows, batch_size)
        if not is_large:
            wanted = _power_of_two(-(-batch_size // _IN_FLIGHT)) * fused.group
            fused.run("linear_epoch", 1, min(max(wanted, _WARP), _MOST_THREADS), *epoch)
            return
        for update, batch in enumerate(batches):
            size = float(schedule.rate(update)), float(batch_size)
            fused.gradient(theta, batch, None, None, theta, theta, *rule, *size)
    elif is_large:
        epoch_with(lambda *at: gradient_sums(rows, *at), batches, batch_size, rule, schedule, theta)
    else:
        variant, _, matrix = _walked(rows.matrix, rows.center.dtype.name)
        arguments = *matrix, *rows[1:], *epoch, cupy.zeros(len(theta) + 1)
        launch(variant, "linear_scatter_epoch", 1, _MOST_THREADS, *arguments)
