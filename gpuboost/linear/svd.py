"""Least squares on columns that may be dependent, and which of its coefficients are identified."""

from __future__ import annotations

import numpy as np
from scipy.linalg import qr

_EPSILON = float(np.finfo(np.float64).eps)


def solve_ridge(
    columns: np.ndarray, noise: np.ndarray, penalty: float, targets: np.ndarray
) -> np.ndarray:
    if len(columns) >= len(noise):
        return TruncatedSVD(columns, noise, penalty).solve(targets)
    # The answer lies in the span of the rows, which spares a row of penalty for every column.
    # Sorted and pivoted, QR keeps a small column's digits beside a huge one.
    order = np.argsort(-np.linalg.norm(columns, axis=0))
    span, triangle, pivots = qr(columns[:, order].T, mode="economic", pivoting=True)
    noise = np.linalg.norm(span * noise[order, None], axis=0)
    real = np.linalg.norm(triangle, axis=1) > noise
    within = TruncatedSVD(triangle[real].T, noise[real], penalty).solve(targets[pivots])
    return (span[:, real] @ within)[np.argsort(order)]


class TruncatedSVD:
    """The directions of `columns` that stand above `noise`, the length of each column's rounding.

    Variances are for residuals of variance one, and NaN for what the columns do not identify.
    """

    def __init__(self, columns: np.ndarray, noise: np.ndarray, penalty: float = 0.0) -> None:
        n_rows, n = columns.shape
        if penalty:
            columns = np.concatenate([columns, np.sqrt(penalty) * np.eye(n)])
        scales = np.linalg.norm(columns, axis=0)
        left, singular, right = np.linalg.svd(columns / scales, full_matrices=False)
        self._scales, self._noise = scales, noise / scales
        self._floor = _EPSILON * 10 * singular.max(initial=0.0)
        kept = singular > self._noise_along(right)
        self._left, self._right, self.rank = left[:n_rows, kept], right[kept], int(kept.sum())
        # root @ root.T inverts the penalised cross products.
        self._root = self._right.T / singular[kept] / scales[:, None]

    def solve(self, targets: np.ndarray) -> np.ndarray:
        """Of all best fits, the one with the smallest coefficients for columns of equal length."""
        return self._root @ (self._left.T @ targets)

    def variances(self) -> np.ndarray:
        """Each coefficient's."""
        variances = np.einsum("ij,ij->i", self._root, self._root)
        if self.rank == len(variances):
            return variances
        # Leverages add up to the rank, so this leaves few columns of a wide table to examine.
        identified = np.einsum("ij,ij->j", self._right, self._right) > 0.9
        candidates = np.flatnonzero(identified)
        selectors = np.arange(len(variances)) == candidates[:, None]
        identified[candidates] = self._is_identified(selectors, variances[candidates])
        return np.where(identified, variances, np.nan)

    def variance_of(self, factors: np.ndarray, extra: float) -> float:
        """That of `factors @ coefficients` plus an independent term, whose variance is `extra`."""
        variance = extra + ((factors @ self._root) ** 2).sum(keepdims=True)
        identified = self.rank == len(factors) or self._is_identified(factors[None], variance)[0]
        return float(variance[0]) if identified else np.nan

    def _is_identified(self, factors: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Whether each row's combination of the coefficients is the same in every best fit.

        It is if the row has no part along the dropped directions. Noise along those tilts them,
        which can make a part of up to that noise times the combination's standard deviation.
        """
        outside = factors / self._scales
        outside -= outside @ self._right.T @ self._right
        lengths = np.linalg.norm(outside, axis=1)
        directions = outside / np.where(lengths, lengths, 1.0)[:, None]
        return lengths <= self._noise_along(directions) * np.sqrt(variances)

    def _noise_along(self, directions: np.ndarray) -> np.ndarray:
        return self._floor + np.linalg.norm(directions * self._noise, axis=1)
