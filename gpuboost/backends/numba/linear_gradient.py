"""The fused gradient of least squares, and the descents that repeat it without leaving Numba.

Rows are cut into tasks by their number alone and each task has its own sums, so no result depends
on the number of threads.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import compiled, inlined, kernel
from gpuboost.backends.numba.intrinsics import prefetch
from gpuboost.backends.numba.threads import current_team, run_tasks
from gpuboost.backends.numba.vectors import (
    add,
    lanes_of,
    load,
    load_first,
    multiply,
    multiply_add,
    splat,
    square_of,
    store,
    subtract,
    total,
    totals,
)
from gpuboost.backends.numpy.linear import Rows, Schedule, StepRule

_TASK_CELLS = 24_000
_MOST_TASKS = 64
_ROWS_PER_FLUSH = 512  # how many rows are summed in X's precision before going to float64
_PREFETCH_CELLS = 2048
_CACHED_CELLS = 1 << 21  # a smaller table needs no prefetching


def padded_zeros(n_rows: int, length: int, dtype: Any) -> np.ndarray:
    """Rows of at least `length`, each on cache lines of its own, for loads of whole vectors."""
    itemsize = np.dtype(dtype).itemsize
    row_bytes = -(-length * itemsize // 64) * 64
    space = np.zeros(n_rows * row_bytes + 64, np.uint8)
    start = -space.__array_interface__["data"][0] % 64
    return space[start : start + n_rows * row_bytes].view(dtype).reshape(n_rows, -1)


def task_count(n_rows: int, n_cells: int) -> int:
    """A power of two, which shares out evenly. Every task has enough rows to pay for its sums."""
    most = max(1, min(_MOST_TASKS, n_cells // _TASK_CELLS, n_rows // 32))
    return 1 << (most.bit_length() - 1)


@inlined
def _row_at(order: Any, position: int) -> int:
    if order is None:
        return position
    return order[np.uint64(position)]


@inlined
def _weighted(residual: float, weights: Any, row: int) -> float:
    if weights is None:
        return residual
    return residual * weights[np.uint64(row)]


@inlined
def _gathered(array: Any, order: Any, position: int, scratch: Any) -> Any:
    """The vector of `array` at the rows from `position` on."""
    if order is None:
        return load(array, position)
    for place in range(lanes_of(array)):
        scratch[place] = array[np.uint64(_row_at(order, position + place))]
    return load(scratch, 0)


@inlined
def _centered(data: Any, row: int, column: int, count: int) -> Any:
    values, _, _, center = data
    x = load_first(values, row * values.shape[1] + column, count, center)
    return subtract(x, load(center, column))


@inlined
def _add_products(
    data: Any, order: Any, position: int, column: int, count: int, model: Any, dots: Any
) -> None:
    lanes, coefficients = lanes_of(model), load(model, column)
    for place in range(lanes):
        x = _centered(data, _row_at(order, position + place), column, count)
        store(dots, place * lanes, multiply_add(x, coefficients, load(dots, place * lanes)))


@inlined
def _add_rows(
    data: Any, order: Any, position: int, column: int, count: int, factors: Any, gradient: Any
) -> None:
    even, odd = load(gradient, column), splat(gradient, 0.0)
    for place in range(lanes_of(gradient)):
        x = _centered(data, _row_at(order, position + place), column, count)
        even, odd = odd, multiply_add(x, splat(factors, factors[place]), even)
    store(gradient, column, add(even, odd))


@inlined
def _prefetch_half(data: Any, order: Any, later: int, column: int, half: int) -> None:
    """A share of the group of rows at `later`, so that memory is kept busy all the time."""
    values, lanes = data[0], lanes_of(data[3])
    n = values.shape[1]
    for place in range(lanes // 2):
        if order is None:
            line = half * (n // 2) + column // 2 + place
            prefetch(values, later * n + line * lanes)
        else:
            prefetch(values, _row_at(order, later + half * (lanes // 2) + place) * n + column)


@inlined
def _prefetch_ends(data: Any, order: Any, later: int) -> None:
    if order is not None:
        for place in range(lanes_of(data[3])):
            row = _row_at(order, later + place)
            prefetch(data[0], (row + 1) * data[0].shape[1] - 1)
            prefetch(data[1], row)


@inlined
def _weighted_group(residuals: Any, weights: Any, order: Any, position: int, scratch: Any) -> Any:
    if weights is None:
        return residuals
    return multiply(residuals, _gathered(weights, order, position, scratch))


@inlined
def _add_group(data: Any, order: Any, position: int, model: Any, gradient: Any) -> Any:
    """As many rows as a vector has lanes: their residuals, then their gradient from the cache."""
    values, targets, weights, center = data
    n, lanes = values.shape[1], lanes_of(center)
    tail = (n - 1) // lanes * lanes
    later = min(position + max(lanes, _PREFETCH_CELLS // n), len(targets) - lanes)
    far = values.size > _CACHED_CELLS
    dots, factors = square_of(center), square_of(center)
    for place in range(lanes):
        store(dots, place * lanes, splat(center, 0.0))
    for column in range(0, tail, lanes):
        if far:
            _prefetch_half(data, order, later, column, 0)
        _add_products(data, order, position, column, lanes, model, dots)
    if far:
        _prefetch_half(data, order, later, tail, 0)
        _prefetch_ends(data, order, later)
    _add_products(data, order, position, tail, n - tail, model, dots)

    predictions = add(totals(dots), splat(model, model[n]))
    residuals = subtract(predictions, _gathered(targets, order, position, factors))
    weighted = _weighted_group(residuals, weights, order, position, factors)
    store(factors, 0, weighted)

    for column in range(0, tail, lanes):
        if far:
            _prefetch_half(data, order, later, column, 1)
        _add_rows(data, order, position, column, lanes, factors, gradient)
    if far:
        _prefetch_half(data, order, later, tail, 1)
    _add_rows(data, order, position, tail, n - tail, factors, gradient)
    return weighted, multiply(weighted, residuals)


@inlined
def _four_rows(order: Any, position: int, stop: int) -> tuple[int, int, int, int]:
    """Past `stop`, the last row stands in."""
    return (
        _row_at(order, min(position, stop - 1)),
        _row_at(order, min(position + 1, stop - 1)),
        _row_at(order, min(position + 2, stop - 1)),
        _row_at(order, min(position + 3, stop - 1)),
    )


@inlined
def _more_dots(data: Any, rows: Any, column: int, count: int, model: Any, dots: Any) -> Any:
    coefficients = load(model, column)
    return (
        multiply_add(_centered(data, rows[0], column, count), coefficients, dots[0]),
        multiply_add(_centered(data, rows[1], column, count), coefficients, dots[1]),
        multiply_add(_centered(data, rows[2], column, count), coefficients, dots[2]),
        multiply_add(_centered(data, rows[3], column, count), coefficients, dots[3]),
    )


@inlined
def _add_multiples(
    data: Any, rows: Any, column: int, count: int, factors: Any, gradient: Any
) -> None:
    sums = load(gradient, column)
    for place in range(4):
        sums = multiply_add(_centered(data, rows[place], column, count), factors[place], sums)
    store(gradient, column, sums)


@inlined
def _residual(data: Any, model: Any, row: int, dot: Any, real: bool) -> tuple[float, float]:
    """The weighted residual, and its product with the plain one."""
    values, targets, weights, _ = data
    residual = total(dot) + model[np.uint64(values.shape[1])] - targets[np.uint64(row)]
    weighted = _weighted(residual, weights, row)
    return (weighted, weighted * residual) if real else (0.0, 0.0)


@inlined
def _add_in_turn(data: Any, order: Any, start: int, stop: int, model: Any, gradient: Any) -> Any:
    """Four rows' dot products beside the gradient of the four before, so memory never rests."""
    values, targets, _, center = data
    n, lanes, zero = values.shape[1], lanes_of(center), splat(center, 0.0)
    tail = (n - 1) // lanes * lanes
    before, factors = _four_rows(order, start, stop), (zero, zero, zero, zero)
    residuals = squares = 0.0
    for position in range(start, stop, 4):
        rows = _four_rows(order, position, stop)
        later = _four_rows(order, position + 4 + _PREFETCH_CELLS // n, len(targets))
        for row in later:
            prefetch(targets, row)
            prefetch(values, row * n + tail)
            prefetch(values, row * n + n - 1)
        dots = _more_dots(data, rows, tail, n - tail, model, (zero, zero, zero, zero))
        for column in range(0, tail, lanes):
            for place in range(4):
                prefetch(values, later[place] * n + column)
            dots = _more_dots(data, rows, column, lanes, model, dots)
            _add_multiples(data, before, column, lanes, factors, gradient)
        _add_multiples(data, before, tail, n - tail, factors, gradient)
        a = _residual(data, model, rows[0], dots[0], position < stop)
        b = _residual(data, model, rows[1], dots[1], position + 1 < stop)
        c = _residual(data, model, rows[2], dots[2], position + 2 < stop)
        d = _residual(data, model, rows[3], dots[3], position + 3 < stop)
        residuals += a[0] + b[0] + c[0] + d[0]
        squares += a[1] + b[1] + c[1] + d[1]
        factors = splat(center, a[0]), splat(center, b[0]), splat(center, c[0]), splat(center, d[0])
        before = rows
    for column in range(0, n, lanes):
        _add_multiples(data, before, column, n - column, factors, gradient)
    return residuals, squares


@inlined
def _dense_sums(
    data: Any, order: Any, start: int, stop: int, model: Any, gradient: Any, sums: Any
) -> None:
    n, lanes, zero = data[0].shape[1], lanes_of(model), splat(model, 0.0)
    streams = n >= 4 * lanes and data[0].size > _CACHED_CELLS  # memory, not arithmetic, limits
    for first in range(start, stop, _ROWS_PER_FLUSH):
        end = min(first + _ROWS_PER_FLUSH, stop)
        grouped = first if streams else end - (end - first) % lanes
        residuals = squares = zero
        for position in range(first, grouped, lanes):
            weighted, squared = _add_group(data, order, position, model, gradient)
            residuals, squares = add(residuals, weighted), add(squares, squared)
        sums[n] += total(residuals)
        sums[n + 1] += total(squares)
        if grouped < end:
            residual, square = _add_in_turn(data, order, grouped, end, model, gradient)
            sums[n] += residual
            sums[n + 1] += square
        for column in range(n):
            sums[column] += gradient[column]
        for column in range(0, n, lanes):
            store(gradient, column, zero)


@inlined
def _sparse_sums(
    data: Any, layout: Any, order: Any, start: int, stop: int, model: Any, sums: Any
) -> None:
    """The centre is taken off the sums, since taking it off the rows would fill them in."""
    values, targets, weights, center = data
    columns, starts, n = layout
    offset = model[n]
    for column in range(n):
        offset -= center[column] * model[column]
    residuals = squares = 0.0
    for position in range(start, stop):
        row = _row_at(order, position)
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        residual = offset - targets[row]
        for entry in range(first, end):
            residual += values[entry] * model[np.uint64(columns[entry])]
        weighted = _weighted(residual, weights, row)
        for entry in range(first, end):
            sums[np.uint64(columns[entry])] += weighted * values[entry]
        residuals += weighted
        squares += weighted * residual
    for column in range(n):
        sums[column] -= residuals * center[column]
    sums[n], sums[n + 1] = residuals, squares


@compiled
def _task_sums(
    index: int, worker: int, data: Any, dense: Any, layout: Any, order: Any, span: Any, space: Any
) -> None:
    start, stop, n_tasks, backwards = span
    model, gradients, partials = space
    task = n_tasks - 1 - index if backwards else index
    first = start + (stop - start) * task // n_tasks
    end = start + (stop - start) * (task + 1) // n_tasks
    sums = partials[task]
    for column in range(len(sums)):
        sums[column] = 0.0
    # Numba drops a branch only for an argument that is None, so each form has one.
    if dense is not None:
        _dense_sums(data, order, first, end, model, gradients[task], sums)
    if layout is not None:
        _sparse_sums(data, layout, order, first, end, model, sums)


@kernel
def _run(
    mailbox: Any,
    data: Any,
    dense: Any,
    layout: Any,
    order: Any,
    space: Any,
    batch_size: int,
    gain: Any,
    decay: Any,
    first_rate: float,
    slowing: float,
    path: Any,
    squares: Any,
) -> None:
    """For each of `squares`, one pass over the rows, with a step after each batch.

    Pass p goes from `path[p]` to `path[p + 1]`. The last batch's sums stay in the first partial.
    """
    model, _, partials = space
    n_rows, n_tasks, sums = len(data[1]), len(partials), partials[0]
    for step in range(len(squares)):
        theta = path[step + 1]
        for column in range(len(theta)):
            theta[column] = model[column] = path[step, column]
        for update, start in enumerate(range(0, n_rows, batch_size)):
            # Every other pass runs backwards, to begin with the rows that are still in the cache.
            span = (start, min(start + batch_size, n_rows), n_tasks, step % 2)
            run_tasks(mailbox, n_tasks, _task_sums, (data, dense, layout, order, span, space))
            for task in range(1, n_tasks):
                partial = partials[task]
                for column in range(len(sums)):
                    sums[column] += partial[column]
            rate = first_rate / (1 + slowing * update)
            share = 1 / batch_size
            for column in range(len(theta)):
                slope = gain[column] * sums[column] * share + decay[column] * theta[column]
                theta[column] -= rate * slope
                model[column] = theta[column]
        squares[step] = sums[len(theta)]


def _passes(
    rows: Rows, order: Any, batch_size: int, rule: StepRule, schedule: Schedule, path: Array
) -> tuple[Array, Array]:
    """Returns each pass's sum of squares and the last batch's sums."""
    matrix, n = rows.matrix, len(rows.center)
    values, layout, batch_cells = matrix, None, batch_size * n
    if sparse.issparse(matrix):
        values, layout = matrix.data, (matrix.indices, matrix.indptr, n)
        entries = matrix.nnz * batch_size // max(1, matrix.shape[0])
        batch_cells = min(4 * entries, _TASK_CELLS * entries // (4 * n))  # each task's sums cost n
    n_tasks = task_count(batch_size, batch_cells)
    narrow = padded_zeros(n_tasks + 2, n + 1, rows.center.dtype)
    narrow[0, :n] = rows.center
    partials = padded_zeros(n_tasks, n + 2, np.float64)
    squares = np.zeros(len(path) - 1)
    data = (values, rows.targets, rows.weights, narrow[0])
    space = (narrow[1], narrow[2:], partials)
    mailbox = current_team().mailbox(n_tasks > 1)
    form = True if layout is None else None, layout
    _run(mailbox, data, *form, order, space, max(1, batch_size), *rule, *schedule, path, squares)
    return squares, partials[0, : n + 2]


def gradient_sums(rows: Rows, theta: Array, order: Array | None = None) -> Array:
    if order is not None:
        weights = None if rows.weights is None else rows.weights[order]
        rows = Rows(rows.matrix[order], rows.center, rows.targets[order], weights)
    path = np.zeros((3, len(theta)))
    path[0] = theta
    standing = StepRule(path[2], path[2])
    return _passes(rows, None, len(rows.targets), standing, Schedule(0.0, 0.0), path[:2])[1]


def descend(rows: Rows, rule: StepRule, rate: float, path: Array) -> Array:
    return _passes(rows, None, len(rows.targets), rule, Schedule(rate, 0.0), path)[0]


def sgd_epoch(
    rows: Rows, order: Array, batch_size: int, rule: StepRule, schedule: Schedule, theta: Array
) -> None:
    path = np.array([theta, theta])
    _passes(rows, order, batch_size, rule, schedule, path)
    theta[:] = path[1]
