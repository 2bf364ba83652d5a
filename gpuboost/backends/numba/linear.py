"""The linear models' passes over X, compiled. `backends/numpy/linear.py` specifies them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gpuboost.backends import Array
from gpuboost.backends.hashing import shuffled
from gpuboost.backends.numba import linear_gradient
from gpuboost.backends.numba.compiling import inlined
from gpuboost.backends.numba.intrinsics import prefetch
from gpuboost.backends.numba.linear_gradient import (  # noqa: F401
    descend,
    padded_zeros,
    sgd_epoch,
    task_count,
)
from gpuboost.backends.numba.threads import current_team, parallel
from gpuboost.backends.numba.vectors import (
    VECTOR_BYTES,
    add,
    lanes_of,
    load,
    load_first,
    multiply,
    multiply_add,
    splat,
    store,
    subtract,
    total,
)
from gpuboost.backends.numpy import linear as specification
from gpuboost.backends.numpy.linear import Rows, burst_length, resident  # noqa: F401

_FEW_CELLS = 8192  # NumPy is as quick on fewer, and a first direct solve then compiles nothing
_PREFETCH_CELLS = 1024
_LANES = VECTOR_BYTES // 8
_PANEL = 3 * _LANES  # a tile of cross products is four rows of three vectors
_BLOCK_ROWS = 96
_PARTIAL_CELLS = 1 << 21  # the most that the tasks' own cross products may hold together


def _padded(values: np.ndarray) -> np.ndarray:
    space = padded_zeros(1, len(values), values.dtype)[0]
    space[: len(values)] = values
    return space


@inlined
def _weight(weights: Any, row: int) -> float:
    if weights is None:
        return 1.0
    return weights[row]


@inlined
def _share(n_rows: int, task: int, n_tasks: int) -> Any:
    return range(n_rows * task // n_tasks, n_rows * (task + 1) // n_tasks)


@inlined
def _read(matrix: Any, row: int, column: int, like: Any) -> Any:
    """A vector of a row, zero past its end, for a loop that goes through memory in order."""
    n = matrix.shape[1]
    prefetch(matrix, row * n + column + _PREFETCH_CELLS)
    return load_first(matrix, row * n + column, n - column, like)


@parallel
def _predict(
    task: int, worker: int, n_tasks: int, matrix: Any, coefficients: Any, products: Any
) -> None:
    for row in _share(len(matrix), task, n_tasks):
        for target in range(len(coefficients)):
            model, dot = coefficients[target], splat(products, 0.0)
            for column in range(0, matrix.shape[1], _LANES):
                dot = multiply_add(_read(matrix, row, column, model), load(model, column), dot)
            products[row, target] = total(dot)


def linear_predict(matrix: Any, coefficients: Array) -> Array:
    if sparse.issparse(matrix) or matrix.size < _FEW_CELLS:
        return specification.linear_predict(matrix, coefficients)
    models = padded_zeros(len(coefficients), matrix.shape[1], np.float64)
    models[:, : matrix.shape[1]] = coefficients
    products = np.empty((len(matrix), len(models)))
    n_tasks = task_count(len(matrix), matrix.size)
    _predict(n_tasks, n_tasks, matrix, models, products)
    return products


def gradient_sums(rows: Rows, theta: Array, order: Array | None = None) -> Array:
    passes = specification if rows.matrix.size < _FEW_CELLS else linear_gradient
    return passes.gradient_sums(rows, theta, order)


@parallel
def _column_sums(task: int, worker: int, matrix: Any, weights: Any, anchor: Any, out: Any) -> None:
    sums, squares = out[2 * task], out[2 * task + 1]
    for row in _share(len(matrix), task, len(out) // 2):
        weight = splat(anchor, _weight(weights, row))
        for column in range(0, matrix.shape[1], _LANES):
            shifted = subtract(_read(matrix, row, column, anchor), load(anchor, column))
            weighted = multiply(shifted, weight)
            store(sums, column, add(load(sums, column), weighted))
            store(squares, column, multiply_add(weighted, shifted, load(squares, column)))


def column_sums(matrix: Array, weights: Array | None, anchor: Array) -> Array:
    n_tasks = task_count(len(matrix), matrix.size)
    partials = padded_zeros(2 * n_tasks, len(anchor), np.float64)
    _column_sums(n_tasks, matrix, weights, _padded(anchor), partials)
    return partials.reshape(n_tasks, 2, -1).sum(axis=0)[:, : len(anchor)]


@parallel
def _largest_row(
    task: int, worker: int, matrix: Any, weights: Any, center: Any, stretch: Any, out: Any
) -> None:
    largest = 0.0
    for row in _share(len(matrix), task, len(out)):
        length = splat(center, 0.0)
        for column in range(0, matrix.shape[1], lanes_of(center)):
            shifted = subtract(_read(matrix, row, column, center), load(center, column))
            scaled = multiply(shifted, load(stretch, column))
            length = multiply_add(scaled, scaled, length)
        largest = max(largest, total(length) * _weight(weights, row))
    out[task] = largest


def largest_row(rows: Rows, stretch: Array) -> float:
    out = np.empty(task_count(len(rows.matrix), rows.matrix.size))
    _largest_row(len(out), rows.matrix, rows.weights, _padded(rows.center), _padded(stretch), out)
    return float(out.max())


@inlined
def _pack(data: Any, first: int, count: int, block: Any) -> None:
    """Write `augmented` rows as `block[vector of columns, row, lane]`."""
    matrix, targets, weights, anchor, target_anchor = data
    n = matrix.shape[1]
    for place in range(count):
        row = first + place
        root = np.sqrt(_weight(weights, row))
        for column in range(0, n, _LANES):
            shifted = subtract(_read(matrix, row, column, anchor), load(anchor, column))
            shifted = multiply(shifted, splat(anchor, root))
            store(block, column * _BLOCK_ROWS + place * _LANES, shifted)
    for target in range(-1, len(targets)):
        vector, place_in_vector = divmod(n + 1 + target, _LANES)
        for place in range(count):
            value = 1.0
            if target >= 0:
                value = targets[target, first + place] - target_anchor[target]
            block[vector, place, place_in_vector] = value * np.sqrt(_weight(weights, first + place))


@inlined
def _three(array: Any, index: int, stride: int) -> Any:
    return load(array, index), load(array, index + stride), load(array, index + 2 * stride)


@inlined
def _add_multiple(sums: Any, x: Any, factor: Any) -> Any:
    return (
        multiply_add(x[0], factor, sums[0]),
        multiply_add(x[1], factor, sums[1]),
        multiply_add(x[2], factor, sums[2]),
    )


@inlined
def _add_three(array: Any, index: int, sums: Any) -> None:
    store(array, index, add(load(array, index), sums[0]))
    store(array, index + _LANES, add(load(array, index + _LANES), sums[1]))
    store(array, index + 2 * _LANES, add(load(array, index + 2 * _LANES), sums[2]))


@inlined
def _add_tile(block: Any, count: int, top: int, left: int, products: Any) -> None:
    zero = splat(block, 0.0)
    a = b = c = d = (zero, zero, zero)
    factors, first = block[top // _LANES], np.uint64(top % _LANES)
    for place in range(np.uint64(count)):
        x = _three(block, left * _BLOCK_ROWS + np.int64(place) * _LANES, _BLOCK_ROWS * _LANES)
        a = _add_multiple(a, x, splat(block, factors[place, first]))
        b = _add_multiple(b, x, splat(block, factors[place, first + np.uint64(1)]))
        c = _add_multiple(c, x, splat(block, factors[place, first + np.uint64(2)]))
        d = _add_multiple(d, x, splat(block, factors[place, first + np.uint64(3)]))
    corner = (left // _PANEL * products.shape[1] + top) * _PANEL
    _add_three(products, corner, a)
    _add_three(products, corner + _PANEL, b)
    _add_three(products, corner + 2 * _PANEL, c)
    _add_three(products, corner + 3 * _PANEL, d)


@parallel
def _cross_products(
    task: int, worker: int, data: Any, n_groups: int, blocks: Any, partials: Any
) -> None:
    """One part of the rows, and one group of the panels, of the lower triangle."""
    part, group = divmod(task, n_groups)
    size = data[0].shape[1] + len(data[1]) + 1
    block, products = blocks[worker], partials[part]
    rows = _share(len(data[0]), part, len(partials))
    for first in range(rows.start, rows.stop, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, rows.stop - first)
        _pack(data, first, count, block)
        for left in range(group * _PANEL, size, n_groups * _PANEL):
            for top in range(left, size, 4):
                _add_tile(block, count, top, left, products)


def cross_products(matrix: Array, targets: Array, weights: Array | None, anchor: Array) -> Array:
    if matrix.size < _FEW_CELLS:
        return specification.cross_products(matrix, targets, weights, anchor)
    (n_rows, n), size = matrix.shape, len(anchor) + 1
    n_panels = -(-size // _PANEL)
    width = n_panels * _PANEL
    n_parts = max(1, min(task_count(n_rows // 8, matrix.size), _PARTIAL_CELLS // width**2))
    threads = current_team().size
    n_groups = min(n_panels, -(-threads // n_parts))  # which changes no sum's order
    blocks = padded_zeros(threads, width * _BLOCK_ROWS, np.float64)
    partials = padded_zeros(n_parts, width * width, np.float64)
    _cross_products(
        n_parts * n_groups,
        (matrix, targets, weights, _padded(anchor[:n]), anchor[n:]),
        n_groups,
        blocks.reshape(threads, -1, _BLOCK_ROWS, _LANES),
        partials.reshape(n_parts, n_panels, width, _PANEL),
    )
    panels = partials.sum(axis=0).reshape(n_panels, width, _PANEL)
    lower = panels.transpose(1, 0, 2).reshape(width, width)[:size, :size]
    return np.where(np.tri(size, dtype=bool), lower, lower.T)


@parallel
def _shuffle(task: int, worker: int, n_tasks: int, key: Any, order: Any) -> None:
    positions = _share(len(order), task, n_tasks)
    part = order[positions.start : positions.stop]
    for place in range(len(part)):
        part[place] = shuffled(key, positions.start + place, len(order))


def shuffled_rows(key: int, n_rows: int) -> Array:
    order = np.empty(n_rows, np.int64)
    n_tasks = task_count(n_rows, 8 * n_rows)
    _shuffle(n_tasks, n_tasks, np.uint64(key), order)
    return order
