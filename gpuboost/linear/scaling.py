"""Standardising without touching X: a centre that the passes subtract, and a gain on each step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.hashing import uniform
from gpuboost.backends.numpy.linear import Rows, StepRule
from gpuboost.linear import sparse
from gpuboost.linear.problem import Problem

_FLOAT32_SQUARES = 1e24  # columns whose mean squares lie within this factor of 1 cannot overflow
_LANCZOS_STEPS = 10


class Moments(NamedTuple):
    """Weighted statistics of the n columns of X, then of the k targets."""

    weight: float
    means: np.ndarray
    variances: np.ndarray

    def merged(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.means - self.means
        variances = (1 - share) * (self.variances + share * gap * gap) + share * other.variances
        return Moments(weight, self.means + share * gap, variances)


def moments_of(problem: Problem) -> Moments:
    n, anchor, to_device = problem.n_features, problem.anchor, problem.backend.to_device
    column_sums = problem.passes.column_sums
    if problem.sparse is None:
        features = column_sums(problem.matrix, problem.weights, to_device(anchor[:n]))
    else:
        features = sparse.column_sums(problem.sparse, problem.host_weights(), anchor[:n])
    shifted = problem.targets - to_device(anchor[n:, None])
    weighted = shifted if problem.weights is None else shifted * problem.weights
    targets = problem.backend.xp.stack([weighted.sum(axis=1), (weighted * shifted).sum(axis=1)])
    sums, squares = np.concatenate([problem.total(features), problem.total(targets)], axis=1)
    problem.check_columns(sums, squares)
    shifts = sums / problem.n_rows
    variances = np.maximum(squares / problem.n_rows - shifts * shifts, 0.0)
    return Moments(problem.total_weight, anchor + shifts, variances)


class Scaling:
    """The coordinates that a descent works in. Each target is measured in a power of two."""

    def __init__(self, problem: Problem, moments: Moments, alpha: float, standardize: bool) -> None:
        self.problem, n = problem, problem.n_features
        self.ridge = alpha / moments.weight
        squares = moments.variances + moments.means**2
        centered = standardize and problem.fit_intercept
        spreads = moments.variances if centered else squares
        origins = moments.means * centered

        varies = spreads[:n] > problem.epsilon**2 * squares[:n]
        sizes = np.concatenate([spreads[:n][varies], squares[:n][squares[:n] > 0], [1.0]])
        is_narrow = problem.sparse is None and problem.matrix.dtype == np.float32
        is_narrow &= sizes.min() > 1 / _FLOAT32_SQUARES and sizes.max() < _FLOAT32_SQUARES
        self.center = origins[:n].astype(np.float32 if is_narrow else np.float64)
        self.offsets = origins[n:]
        self.units = np.ldexp(1.0, np.frexp(spreads[n:])[1] // 2)
        self.zero_losses = spreads[n:] / self.units**2 / 2  # of the model that is all zeros
        self.mean_losses = moments.variances[n:] / self.units**2 / 2  # of the best constant

        self.gain = np.ones(n + 1)
        self.gain[n] = problem.fit_intercept
        if standardize:
            self.gain[:n] = varies / np.where(varies, spreads[:n] + self.ridge, 1.0)
        self.decay = self.gain * self.ridge
        self.decay[n] = 0.0
        self.rule = StepRule(*map(problem.backend.to_device, (self.gain, self.decay)))

    def rows(self, target: int) -> Rows:
        offset, unit = float(self.offsets[target]), float(self.units[target])
        return self.problem.rows(target, self.center, offset, unit)

    def losses(self, squares: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """The objective, in a target's unit squared, from sums of squared residuals."""
        penalties = self.ridge * (thetas[..., :-1] ** 2).sum(axis=-1) if self.ridge else 0.0
        return (squares / self.problem.n_rows + penalties) / 2

    def model_of(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(k, n + 1) thetas as coefficients and intercepts in the caller's units."""
        thetas = thetas * self.units[:, None]
        return thetas[:, :-1], self.offsets + thetas[:, -1] - thetas[:, :-1] @ self.center

    def thetas_of(self, coefficients: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        at_center = (intercepts + coefficients @ self.center - self.offsets) * self.gain[-1]
        return np.column_stack([coefficients, at_center]) / self.units[:, None]

    def curvatures(self, rows: Rows) -> tuple[float, float]:
        """The loss's least and greatest curvature by Lanczos' method, each erring inwards."""
        stretch = np.sqrt(self.gain)
        rows = rows._replace(targets=self.problem.backend.xp.zeros_like(rows.targets))
        vector = (uniform(np.zeros(1, np.uint64), np.arange(len(stretch))) - 0.5) * (stretch > 0)
        basis, images = np.zeros((2, _LANCZOS_STEPS, len(stretch)))
        steps, negligible = 0, 0.0
        while steps < _LANCZOS_STEPS and (length := np.sqrt(vector @ vector)) > negligible:
            vector = basis[steps] = vector / length
            sums = self.problem.gradient_sums(rows, stretch * vector)
            image = images[steps] = stretch * sums[:-1] / self.problem.n_rows + self.decay * vector
            negligible = max(negligible, 1e-4 * np.sqrt(image @ image))
            vector = image - (basis @ image) @ basis
            vector -= (basis @ vector) @ basis
            steps += 1
        values = np.linalg.eigvalsh(basis[:steps] @ images[:steps].T)
        if not steps or values[-1] <= 0:
            return 1.0, 1.0  # nothing can move
        return max(float(values[0]), 0.0), float(values[-1])

    def largest_row(self, rows: Rows) -> float:
        """The greatest curvature that any single row has."""
        problem, stretch = self.problem, np.sqrt(self.gain[:-1])
        weights = problem.host_weights() if problem.weights is not None else np.ones(1)
        if problem.sparse is None:
            device_stretch = problem.backend.to_device(stretch.astype(self.center.dtype))
            largest = problem.passes.largest_row(rows, device_stretch)
        else:
            largest = sparse.largest_row(problem.sparse, weights, self.center, stretch)
        return max(problem.cluster.gather(largest + self.gain[-1] * weights.max(initial=0.0)))
