"""Conjugate gradients, which take a descent the rest of the way to the least loss.

Along the difference of two correlated columns a descent moves so slowly that it seems to have
settled, however much of y lies there. These steps cost the same one pass over X, and do not stall.
"""

from __future__ import annotations

import numpy as np

from gpuboost.linear.problem import Problem, Solution
from gpuboost.linear.scaling import Scaling, moments_of

MAX_STEPS = 1000
_MAX_BASIS_CELLS = 1 << 22
# With a squared gradient of this share of the loss, even a curvature of 1e-17 hides only 0.1%.
_FLAT = 2e-20
_PERFECT = 1e-4  # a loss of less than this share of the zero model's counts as that much
_UNSETTLED = 1e-3  # of the best constant's loss, gained in the second half of `MAX_STEPS`


def finish_descent(problem: Problem, alpha: float, descent: Solution) -> Solution:
    moments, n = moments_of(problem), problem.n_features
    scaling = Scaling(problem, moments, alpha, standardize=True)
    rounding = np.append(problem.epsilon**2 * (moments.variances + moments.means**2)[:n], 0.0)
    thetas = scaling.thetas_of(descent.coefficients, descent.intercepts)
    curves = [
        _minimise(scaling, target, theta, rounding) * scaling.units[target] ** 2
        for target, theta in enumerate(thetas)
    ]
    losses = np.append(descent.losses, Solution.total_curve(curves)[1:])
    return Solution(*scaling.model_of(thetas), losses)


def _minimise(scaling: Scaling, target: int, theta: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Update `theta` in place; return the loss at the start and after each step.

    `rounding` is the curvature that each column has from the rounding of its values alone.
    """
    problem, offset, unit = scaling.problem, scaling.offsets[target], scaling.units[target]
    # In float64 whatever X is, as the curvatures that matter here are below float32's rounding.
    rows = problem.rows(target, scaling.center.astype(np.float64), float(offset), float(unit))
    without_targets = rows._replace(targets=problem.backend.xp.zeros_like(rows.targets))
    ridge = np.append(np.full(problem.n_features, scaling.ridge), 0.0)

    sums = problem.gradient_sums(rows, theta)
    gradient = sums[:-1] / problem.n_rows + ridge * theta
    losses = [float(scaling.losses(sums[-1], theta))]
    direction, steepness = -scaling.gain * gradient, scaling.gain @ gradient**2
    flat = _FLAT + 2 * scaling.gain @ rounding / problem.n_weighted_rows  # or rounding explains it
    basis = np.empty((min(MAX_STEPS, len(theta), _MAX_BASIS_CELLS // len(theta)), len(theta)))
    while steepness > flat * max(losses[-1], _PERFECT * scaling.zero_losses[target]):
        if len(losses) > MAX_STEPS:
            _refuse_if_unsettled(losses, scaling.mean_losses[target])
            break
        sums = problem.gradient_sums(without_targets, direction)
        curvature = sums[-1] / problem.n_rows + ridge @ direction**2
        if not curvature > rounding @ direction**2:
            break
        # Gradients are orthogonal only in theory. Kept so, they run out within a step a column.
        basis[len(losses) - 1 : len(losses)] = gradient / np.sqrt(steepness)
        step, seen = steepness / curvature, basis[: len(losses)]
        theta += step * direction
        gradient += step * (sums[:-1] / problem.n_rows + ridge * direction)
        gradient -= seen @ (scaling.gain * gradient) @ seen
        losses.append(max(0.0, losses[-1] - step * steepness / 2))
        earlier, steepness = steepness, scaling.gain @ gradient**2
        direction = steepness / earlier * direction - scaling.gain * gradient
    return np.array(losses)


def _refuse_if_unsettled(losses: list[float], constants_loss: float) -> None:
    if losses[len(losses) // 2] - losses[-1] > _UNSETTLED * constants_loss:
        raise ValueError(
            "The columns of X are too nearly dependent for a descent: the loss was still falling "
            f"after {MAX_STEPS:,} further steps of conjugate gradients. Use solver='normal', raise "
            "alpha, or set max_iter to take the model as it stands after that many iterations."
        )
