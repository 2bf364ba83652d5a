"""The normal equation by Cholesky with refinement, or by QR where squaring X would lose too much.

Both work on the columns [X, 1, y], with X and y taken about the problem's anchor row.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from gpuboost import backends
from gpuboost.backends import Array
from gpuboost.backends.numpy.linear import augmented
from gpuboost.linear import sparse
from gpuboost.linear.problem import Problem, Solution
from gpuboost.linear.svd import TruncatedSVD, solve_ridge

MOST_CELLS = 1 << 28  # of the min(m, n) × n factor

_EPSILON = float(np.finfo(np.float64).eps)
# The most that collinearity may inflate a coefficient's variance on the Cholesky path, which
# leaves the standard errors about eight digits and lets one refinement finish the coefficients.
_MOST_INFLATION = 1e7
_MILD_INFLATION = 1e3
_BLOCK_CELLS = 1 << 18


def solve_normal(problem: Problem, alpha: float, max_iter: int, tol: float) -> Solution:
    m, n = problem.n_rows, problem.n_features
    if min(m, n) * n > MOST_CELLS:
        raise ValueError(
            f"solver='normal' would factorise a {min(m, n):,} × {n:,} matrix, but the limit is "
            f"{MOST_CELLS:,} cells. Use solver='gd' or solver='sgd'."
        )
    penalty = alpha * m / problem.total_weight  # beside sums over weights whose mean is one
    anchor = problem.anchor if problem.fit_intercept else np.zeros_like(problem.anchor)
    solution = _by_cholesky(problem, anchor, penalty, max_iter, tol) if m > n else None
    return solution or _by_qr(problem, anchor, penalty)


def _cross_products(problem: Problem, anchor: np.ndarray) -> np.ndarray:
    if problem.sparse is None:
        data = problem.matrix, problem.targets, problem.weights, problem.backend.to_device(anchor)
        return problem.total(problem.passes.cross_products(*data))
    targets, weights = backends.to_host(problem.targets), problem.host_weights()
    target_anchor = anchor[problem.n_features :]
    return problem.total(sparse.cross_products(problem.sparse, targets, weights, target_anchor))


def _by_cholesky(
    problem: Problem, anchor: np.ndarray, penalty: float, max_iter: int, tol: float
) -> Solution | None:
    """None if the columns are too nearly dependent."""
    m, n = problem.n_rows, problem.n_features
    size = n + problem.fit_intercept
    if problem.sparse is not None:
        anchor = np.concatenate([np.zeros(n), anchor[n:]])
    center, products = anchor[:n], _cross_products(problem, anchor)
    sums, squares = products[n], products.diagonal()
    others = np.arange(len(sums)) != n
    problem.check_columns(sums[others], squares[others])

    penalties = np.zeros(size)
    penalties[:n] = penalty
    diagonal = squares[:size] + penalties
    constant = diagonal == 0
    diagonal[constant] = 1.0
    # Cholesky's rounding does not depend on the columns' scales, so only the tests are scaled.
    system = products[:size, :size].copy()
    np.fill_diagonal(system, diagonal)
    upper, failed = lapack.dpotrf(system.T, overwrite_a=True)
    if failed:
        return None
    root = lapack.dtrtri(upper, overwrite_c=True)[0]  # root @ root.T is the system's inverse
    variances = np.einsum("ij,ij->i", root, root)
    variances[constant] = 0.0
    noise = problem.epsilon**2 * (squares[:n] + m * center * center)
    inflation = (variances * diagonal).max()
    if not inflation < _MOST_INFLATION or (variances[:n] * noise).max() > 1e-2:
        return None

    thetas, curves = np.zeros((problem.n_targets, n + 1)), []
    for target, theta in enumerate(thetas):
        unknowns, rows = theta[:size], problem.rows(target, center, anchor[n + target])
        unknowns += root @ (products[n + 1 + target, :size] @ root)
        curve = []
        for _ in range(max_iter):
            sums = problem.gradient_sums(rows, theta)
            if inflation > _MILD_INFLATION and problem.sparse is None:
                rounding = _EPSILON * np.sqrt(sums[-1] * inflation * variances)
                if (rounding > 1e-10 * np.abs(unknowns)).any():
                    lengths = np.sqrt(np.append(squares[: n + 1], sums[-1]))
                    sums[:-1] = _precise_gradient(problem, anchor, target, theta, lengths)
            pull = penalties * unknowns
            whitened = (sums[:size] + pull) @ root
            correction = root @ whitened
            curve.append(max(0.0, sums[-1] + pull @ unknowns - whitened @ whitened) / (2 * m))
            unknowns -= correction
            if correction**2 @ diagonal <= tol**2 * (unknowns**2 @ diagonal):
                break
        curves.append(curve)

    intercepts = anchor[n:] + thetas[:, n] - thetas[:, :n] @ center
    errors = None
    if not penalty:
        spreads = np.full(n + 1, np.nan)
        spreads[:n] = np.where(constant, np.nan, variances)[:n]
        # A constant column, unless it is zero, cannot be told from the intercept.
        if problem.fit_intercept and not center[constant[:n]].any():
            at_origin = root[n] - center @ root[:n]
            spreads[n] = at_origin @ at_origin
        residuals = 2 * m * np.array([curve[-1] for curve in curves])
        errors = _standard_errors(problem, spreads, residuals, size - int(constant.sum()))
    return Solution(thetas[:, :n], intercepts, Solution.total_curve(curves), True, errors)


def _augmented_blocks(problem: Problem, anchor: np.ndarray) -> Iterator[Array]:
    size, device_anchor = len(anchor) + 1, problem.backend.to_device(anchor)
    step = max(2 * size, _BLOCK_CELLS // size)
    for start in range(0, problem.targets.shape[1], step):
        block = slice(start, start + step)
        weights = None if problem.weights is None else problem.weights[block]
        rows = problem.dense_rows(block), problem.targets[:, block], weights
        yield augmented(*rows, device_anchor)


def _precise_gradient(
    problem: Problem, anchor: np.ndarray, target: int, theta: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Xᵀr with several more digits, which large residuals on correlated columns call for.

    `lengths` are the norms of the columns and of r. Rounded to 2^-25 of its norm, each has
    products and sums that are exact in any order; what the rounding left over is small.
    """
    xp, size = problem.backend.xp, len(theta)
    grids = problem.backend.to_device(np.ldexp(1.0, np.frexp(lengths)[1] - 25))
    device_theta, sums = problem.backend.to_device(theta), xp.zeros((2, size))
    for block in _augmented_blocks(problem, anchor):
        columns = block[:, :size]
        residuals = columns @ device_theta - block[:, size + target]
        coarse_columns = xp.rint(columns / grids[:-1]) * grids[:-1]
        coarse_residuals = xp.rint(residuals / grids[-1]) * grids[-1]
        sums[0] += coarse_residuals @ coarse_columns
        sums[1] += (residuals - coarse_residuals) @ coarse_columns
        sums[1] += residuals @ (columns - coarse_columns)
    return problem.total(sums).sum(axis=0)


def _standard_errors(
    problem: Problem, spreads: np.ndarray, residual_squares: np.ndarray, rank: int
) -> np.ndarray:
    freedom = problem.n_weighted_rows - rank
    noise = residual_squares / (freedom if freedom > 0 else np.nan)
    return np.sqrt(noise)[:, None] * np.sqrt(spreads)


def _triangular_factor(problem: Problem, anchor: np.ndarray) -> np.ndarray:
    """R, with at most as many rows as columns, such that RᵀR = AᵀA for the `augmented` A."""
    xp, size = problem.backend.xp, len(anchor) + 1
    factor = xp.zeros((1, size))
    for block in _augmented_blocks(problem, anchor):
        factor = xp.concatenate([factor, block])
        if not bool(xp.isfinite((factor * factor).sum())):
            break  # for the caller to name the column, which factorising would obscure
        if len(factor) > size:
            factor = xp.linalg.qr(factor, mode="r")
    return np.concatenate(problem.cluster.gather(backends.to_host(factor)))


def _by_qr(problem: Problem, anchor: np.ndarray, penalty: float) -> Solution:
    """Of all best fits, the one with the smallest coefficients for unit-variance columns."""
    m, n = problem.n_rows, problem.n_features
    factor = _triangular_factor(problem, anchor)
    ones, factor = factor[:, n], np.delete(factor, n, axis=1)
    squares = np.einsum("ij,ij->j", factor, factor)
    problem.check_columns(np.abs(factor).max(axis=0), squares)
    shifts = ones @ factor / (ones @ ones) * problem.fit_intercept
    factor -= np.outer(ones, shifts)
    means, columns, targets = anchor + shifts, factor[:, :n], factor[:, n:]

    # A direction is real only if it stands above the rounding in X and in the factorisation.
    lengths = np.linalg.norm(columns, axis=0)
    recorded = problem.epsilon * np.hypot(lengths, np.sqrt(m) * means[:n])
    noise = recorded + _EPSILON * (10 + n + 4 * np.sqrt(m)) * np.sqrt(squares[:n])
    varying = lengths > noise

    coefficients, real = np.zeros((problem.n_targets, n)), (columns[:, varying], noise[varying])
    svd = None if penalty else TruncatedSVD(*real)
    solved = svd.solve(targets) if svd else solve_ridge(*real, penalty, targets)
    coefficients[:, varying] = solved.T
    residuals = ((columns @ coefficients.T - targets) ** 2).sum(axis=0)
    loss = (residuals.sum() + penalty * (coefficients**2).sum()) / (2 * m)
    errors = None
    if svd:
        spreads = np.full(n + 1, np.nan)
        spreads[:n][varying] = svd.variances()
        if problem.fit_intercept and not means[:n][~varying].any():
            spreads[n] = svd.variance_of(means[:n][varying], 1 / m)
        errors = _standard_errors(problem, spreads, residuals, svd.rank + problem.fit_intercept)
    intercepts = means[n:] - coefficients @ means[:n]
    return Solution(coefficients, intercepts, np.array([loss]), True, errors)
