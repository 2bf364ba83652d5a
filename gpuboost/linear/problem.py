"""A least-squares problem: this worker's rows on the device, and what all workers agree on."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuboost import backends
from gpuboost.backends import Array, Backend
from gpuboost.backends.numpy.linear import Rows
from gpuboost.cluster import ALONE, Cluster
from gpuboost.linear.columns import refuse_column

_SMALLEST_SQUARES = 1e-290


class Solution(NamedTuple):
    coefficients: np.ndarray  # (k, n), in the caller's units
    intercepts: np.ndarray  # (k,)
    losses: np.ndarray  # after each iteration, summed over the targets
    converged: bool = True
    standard_errors: np.ndarray | None = None  # (k, n + 1), the intercept's last

    @staticmethod
    def total_curve(curves: list[Any]) -> np.ndarray:
        """The sum of the targets' losses, where one that has stopped keeps its last."""
        total = np.zeros(max(map(len, curves)))
        for curve in curves:
            total[: len(curve)] += curve
            total[len(curve) :] += curve[-1]
        return total


def linear_passes(backend: Backend) -> ModuleType:
    """The backend's module of passes over X, which only linear models need to import."""
    return backends.load(f"{backend.__name__.rpartition('.')[2]}.linear")


class Problem:
    """Minimise Σ w·r² / 2Σw + ridge·‖coefficients‖² / 2 for each of k targets.

    `matrix` is (m, n), dense or CSR, and `targets` is (m, k); m may be 0 on some workers.
    """

    def __init__(
        self,
        backend: Backend,
        matrix: Any,
        targets: Array,
        weights: Array | None,
        fit_intercept: bool,
        describe: Callable[[int], str],
        cluster: Cluster = ALONE,
    ) -> None:
        self.backend, self.passes, self.cluster = backend, linear_passes(backend), cluster
        self.fit_intercept, self._describe = fit_intercept, describe
        self.sparse = matrix if sparse.issparse(matrix) else None  # stays on the host
        self.matrix = self.passes.resident(matrix)
        self.targets = backend.xp.ascontiguousarray(backend.to_device(targets).T)
        self.weights = None if weights is None else backend.to_device(weights)
        self.n_targets, self.n_features = targets.shape[1], matrix.shape[1]
        self.epsilon = float(np.finfo(matrix.dtype).eps)  # how finely X was recorded

        shares = cluster.gather(self._share())
        self.n_rows, self.n_weighted_rows, self.total_weight = (
            sum(share[place] for share in shares) for place in range(3)
        )
        if not self.total_weight:
            raise ValueError("No row has a sample_weight above zero.")
        # Sums are taken about a real row: they barely cancel, and a constant column's are exact.
        self.anchor: np.ndarray = max(shares, key=lambda share: share[3])[4]
        if self.weights is not None:
            self.weights = self.weights / (self.total_weight / self.n_rows)  # a mean of one

    def _share(self) -> tuple[Any, ...]:
        """This worker's rows, rows with weight, total weight, top weight, and that weight's row."""
        n_rows = self.targets.shape[1]
        if not n_rows:
            return 0, 0, 0.0, 0.0, None
        if self.weights is None:
            row, counts = 0, (n_rows, n_rows, float(n_rows), 1.0)
        else:
            row = int(self.weights.argmax())
            weighted, total = int((self.weights > 0).sum()), float(self.weights.sum())
            counts = (n_rows, weighted, total, float(self.weights[row]))
        parts = self.dense_rows(slice(row, row + 1))[0], self.targets[:, row]
        return *counts, np.concatenate([backends.to_host(part) for part in parts])

    def dense_rows(self, rows: slice) -> Array:
        if self.sparse is None:
            return self.matrix[rows]
        return self.backend.to_device(self.sparse[rows].toarray())

    def host_weights(self) -> np.ndarray:
        if self.weights is None:
            return np.ones(self.targets.shape[1])
        return backends.to_host(self.weights)

    def total(self, sums: Array) -> np.ndarray:
        """Sums over this worker's rows, made into sums over all rows, on the host."""
        return backends.to_host(self.cluster.sum(sums))

    def rows(self, target: int, center: np.ndarray, offset: float, unit: float = 1.0) -> Rows:
        """The rows about `center`, in its precision, with the target `(y - offset) / unit`."""
        targets = self.targets[target] - offset
        if unit != 1:
            targets *= 1 / unit
        weights = None if self.weights is None else self.weights.astype(center.dtype, copy=False)
        targets = targets.astype(center.dtype, copy=False)
        return Rows(self.matrix, self.backend.to_device(center), targets, weights)

    def gradient_sums(self, rows: Rows, theta: np.ndarray) -> np.ndarray:
        return self.total(self.passes.gradient_sums(rows, self.backend.to_device(theta)))

    def check_columns(self, sums: np.ndarray, squares: np.ndarray) -> None:
        """Refuse the first column, of X and then of y, whose sum of squares cannot be used."""
        usable = (squares < np.inf) & ((squares > _SMALLEST_SQUARES) | (sums == 0))
        if usable.all():
            return
        position = int(usable.argmin())
        if position >= self.n_features:
            refuse_column("y", self.targets[position - self.n_features])
        source = self.matrix if self.sparse is None else self.sparse
        refuse_column(self._describe(position), source[:, position : position + 1])
