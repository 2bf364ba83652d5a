"""The one-off statistics of a CSR matrix, taken on the host without filling it in."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends.numpy.linear import augmented

_DENSITY_FOR_BLAS = 0.1  # from here, multiplying a few rows at a time in full is quicker
_BLOCK_CELLS = 1 << 17


def _with_values(matrix: Any, values: np.ndarray) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def column_sums(matrix: Any, weights: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """(2, n) weighted sums of `matrix - anchor` and of its squares."""
    stored = _with_values(matrix, np.ones(matrix.nnz))
    # Counting tells a full column exactly, where a difference of weights leaves rounding error.
    is_full = (weights > 0).astype(np.float64) @ stored == np.count_nonzero(weights)
    zeros = np.where(is_full, 0.0, weights.sum() - weights @ stored)
    shifted = matrix.data - anchor[matrix.indices]
    sums = weights @ _with_values(matrix, shifted) - zeros * anchor
    squares = weights @ _with_values(matrix, shifted * shifted) + zeros * anchor * anchor
    return np.array([sums, squares])


def largest_row(matrix: Any, weights: np.ndarray, center: np.ndarray, stretch: np.ndarray) -> float:
    """The largest weighted squared length of `(row - center) * stretch`."""
    middle = center * stretch
    scaled = matrix.data * stretch[matrix.indices]
    changes = _with_values(matrix, scaled * (scaled - 2 * middle[matrix.indices]))
    lengths = middle @ middle + changes @ np.ones(len(center))
    return float((weights * lengths).max(initial=0.0))


def _gram(matrix: Any) -> np.ndarray:
    n_rows, width = matrix.shape
    if matrix.nnz < _DENSITY_FOR_BLAS * n_rows * width:
        return (matrix.T @ matrix).toarray()
    total, step = np.zeros((width, width)), max(_BLOCK_CELLS // width, 256)
    for first in range(0, n_rows, step):
        block = matrix[first : first + step].toarray()
        total += block.T @ block
    return total


def cross_products(
    matrix: Any, targets: np.ndarray, weights: np.ndarray, target_anchor: np.ndarray
) -> np.ndarray:
    """AᵀA for the `augmented` columns A, where X's anchor is zero."""
    roots = np.repeat(np.sqrt(weights), np.diff(matrix.indptr))
    weighted = _with_values(matrix, matrix.data * roots)
    others = augmented(np.empty((len(weights), 0)), targets, weights, target_anchor)
    mixed = weighted.T @ others
    return np.block([[_gram(weighted), mixed], [mixed.T, others.T @ others]])
