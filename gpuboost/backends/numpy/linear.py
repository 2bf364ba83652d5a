"""The linear models' passes over X, and the specification of each.

A model `theta` is (n + 1,) float64: a coefficient for each column, then the prediction at the
columns' centre. Functions that take their array module from their input serve CUDA too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuboost import backends
from gpuboost.backends import Array
from gpuboost.backends.arrays import as_floats
from gpuboost.backends.hashing import shuffled

_HOST_BLOCK_CELLS = 1 << 17
_GPU_BLOCK_CELLS = 1 << 24


class Rows(NamedTuple):
    """One target's training rows. A row's products are taken in the precision of `center`."""

    matrix: Any  # (m, n), from `resident`
    center: Array  # (n,), subtracted from each row as it is read
    targets: Array  # (m,), of the same dtype
    weights: Array | None  # (m,), of the same dtype


class StepRule(NamedTuple):
    """A step subtracts `rate * (gain * mean gradient + decay * theta)`; both are (n + 1,)."""

    gain: Array
    decay: Array


class Schedule(NamedTuple):
    """Update t has the rate `first / (1 + slowing * t)`, which is t0 / (t + t1)."""

    first: float
    slowing: float

    def rate(self, update: int) -> float:
        return self.first / (1 + self.slowing * update)


def resident(matrix: Any) -> Any:
    """A dense or CSR matrix in the form that the passes read, copied only if it has another."""
    return matrix if sparse.issparse(matrix) else np.ascontiguousarray(backends.to_host(matrix))


def row_blocks(matrix: Array, least_rows: int = 1) -> Iterator[slice]:
    cells = _GPU_BLOCK_CELLS if backends.is_on_gpu(matrix) else _HOST_BLOCK_CELLS
    length = max(cells // matrix.shape[1], least_rows)
    return (slice(start, start + length) for start in range(0, matrix.shape[0], length))


def linear_predict(matrix: Any, coefficients: Array) -> Array:
    """(m, k) float64 products of the rows with (k, n) coefficients."""
    if sparse.issparse(matrix):
        return matrix @ coefficients.T
    products = np.empty((len(matrix), len(coefficients)))
    for block in row_blocks(matrix):
        products[block] = matrix[block] @ coefficients.T
    return products


def column_sums(matrix: Array, weights: Array | None, anchor: Array) -> Array:
    """(2, n) weighted sums of `matrix - anchor` and of its squares, for a dense matrix."""
    sums = np.zeros((2, len(anchor)))
    for block in row_blocks(matrix):
        shifted = matrix[block] - anchor
        weight = np.ones(len(shifted)) if weights is None else weights[block]
        sums += weight @ shifted, weight @ (shifted * shifted)
    return sums


def largest_row(rows: Rows, stretch: Array) -> float:
    """The largest weighted squared length of `(row - center) * stretch`, for a dense matrix."""
    largest = rows.center.sum() * 0
    xp = backends.array_module(rows.center)
    for block in row_blocks(rows.matrix):
        scaled = (as_floats(rows.matrix[block], rows.center.dtype) - rows.center) * stretch
        lengths = (scaled * scaled).sum(axis=1)
        if rows.weights is not None:
            lengths *= rows.weights[block]
        largest = xp.maximum(largest, lengths.max())
    return float(largest)


def augmented(matrix: Array, targets: Array, weights: Array | None, anchor: Array) -> Array:
    """The float64 columns `[X - anchor, 1, targets.T - anchor]`, times the weights' roots."""
    xp = backends.array_module(anchor)
    n_rows, n_features = matrix.shape
    columns = xp.empty((n_rows, len(anchor) + 1))
    matrix = as_floats(matrix) if backends.is_on_gpu(matrix) else matrix
    xp.subtract(matrix, anchor[:n_features], out=columns[:, :n_features])
    xp.subtract(targets.T, anchor[n_features:], out=columns[:, n_features + 1 :])
    columns[:, n_features] = 1.0
    if weights is not None:
        columns *= xp.sqrt(weights)[:, None]
    return columns


def cross_products(matrix: Array, targets: Array, weights: Array | None, anchor: Array) -> Array:
    """AᵀA for the `augmented` columns A of a dense matrix and (k, m) targets."""
    total = backends.array_module(anchor).zeros((len(anchor) + 1,) * 2)
    for block in row_blocks(matrix, least_rows=1024):
        weight = None if weights is None else weights[block]
        columns = augmented(matrix[block], targets[:, block], weight, anchor)
        total += columns.T @ columns
    return total


def gradient_sums(rows: Rows, theta: Array, order: Array | None = None) -> Array:
    """(n + 2,) sums of w·r·(x - center), w·r and w·r², over all rows or those in `order`."""
    matrix, center, targets, weights = rows
    if order is not None:
        matrix, targets = matrix[order], targets[order]
        weights = None if weights is None else weights[order]
    coefficients = theta[:-1].astype(center.dtype)
    sums = np.zeros(len(theta) + 1)
    is_sparse = sparse.issparse(matrix)
    offset = theta[-1] - center @ coefficients if is_sparse else theta[-1]
    for block in [slice(None)] if is_sparse else row_blocks(matrix):
        values = matrix if is_sparse else matrix[block] - center
        residuals = values @ coefficients + center.dtype.type(offset) - targets[block]
        weighted = residuals if weights is None else residuals * weights[block]
        sums[:-2] += weighted @ values
        sums[-2] += weighted.sum(dtype=np.float64)
        sums[-1] += (weighted * residuals).sum(dtype=np.float64)
    if is_sparse:
        sums[:-2] -= sums[-2] * center
    return sums


def stepped(theta: Array, sums: Array, count: float, rule: StepRule, rate: float) -> Array:
    return theta - rate * (rule.gain * sums[:-1] / count + rule.decay * theta)


def descend_with(
    sums_at: Callable[[Array], Array], count: int, rule: StepRule, rate: float, path: Array
) -> Array:
    """`descend`, on any source of gradient sums over `count` rows."""
    squares = backends.array_module(path).empty(len(path) - 1)
    for step in range(len(squares)):
        sums = sums_at(path[step])
        squares[step] = sums[-1]
        path[step + 1] = stepped(path[step], sums, count, rule, rate)
    return squares


def descend(rows: Rows, rule: StepRule, rate: float, path: Array) -> Array:
    """Fill `path[1:]` with steps from `path[0]`; return Σ w·r² at each point but the last."""
    count = len(rows.targets)
    return descend_with(lambda theta: gradient_sums(rows, theta), count, rule, rate, path)


def burst_length(n_cells: int) -> int:
    """How many steps are worth taking between two looks at the loss."""
    return max(1, min(50, 50_000_000 // max(1, n_cells)))


def shuffled_rows(key: int, n_rows: int) -> Array:
    return shuffled(np.uint64(key), np.arange(n_rows), n_rows)


def epoch_with(
    sums_at: Callable[[Array, Array], Array],
    batches: Iterable[Array],
    count: float,
    rule: StepRule,
    schedule: Schedule,
    theta: Array,
) -> None:
    """`sgd_epoch`, on any source of gradient sums over batches of about `count` rows."""
    for update, batch in enumerate(batches):
        theta[:] = stepped(theta, sums_at(theta, batch), count, rule, schedule.rate(update))


def batches_of(order: Array, size: int) -> Iterator[Array]:
    return (order[start : start + size] for start in range(0, len(order), size))


def sgd_epoch(
    rows: Rows, order: Array, batch_size: int, rule: StepRule, schedule: Schedule, theta: Array
) -> None:
    """Update `theta` once for each batch of `order`. A short last batch takes a shorter step."""
    batches = batches_of(order, batch_size)
    epoch_with(lambda *at: gradient_sums(rows, *at), batches, batch_size, rule, schedule, theta)
