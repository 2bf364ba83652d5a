"""Batch and stochastic gradient descent, one target at a time."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

import numpy as np

from gpuboost import backends
from gpuboost.backends import Array
from gpuboost.backends.hashing import mix
from gpuboost.backends.numpy.linear import Rows, Schedule, descend_with, epoch_with
from gpuboost.linear.problem import Problem, Solution
from gpuboost.linear.scaling import Moments, Scaling, moments_of

_UPDATES_PER_EPOCH = 256  # with batch_size="auto"
_QUIET_EPOCHS = 3  # SGD's loss is noisy, so one small change proves little
_LONGEST_PLATEAU = 2000  # updates before the automatic rate halves, unless epochs are long
_MOST_PATH_CELLS = 1 << 22


class Limits(NamedTuple):
    max_iter: int
    tol: float


class SGDSettings(NamedTuple):
    """None stands for a value chosen from the data."""

    learning_rate: float | None
    t0: float | None
    t1: float | None
    batch_size: int | None
    seed: int


class Progress(NamedTuple):
    """What SGD needs, beside the model, to carry on with more rows."""

    moments: Moments
    updates: int
    epochs: int


def _settled(losses: np.ndarray, tol: float, scaling: Scaling, target: int) -> np.ndarray:
    """For each loss but the first, whether it changed too little to go on."""
    # A perfect fit's loss falls by a steady factor, so a negligible one counts as a floor.
    allowed = tol * np.maximum(losses[1:], tol * scaling.mean_losses[target])
    rounding = (8 * np.finfo(scaling.center.dtype).eps) ** 2 * scaling.zero_losses[target]
    return ((np.abs(losses[1:] - losses[:-1]) <= allowed) | (losses[1:] <= rounding)) & (tol > 0)


def _diverged(rate: str, iteration: int) -> NoReturn:
    raise ValueError(
        f"The loss diverged by iteration {iteration} with {rate}. Lower the learning rate, or "
        "keep the defaults: the automatic rate and standardize=True."
    )


def solve_gd(
    problem: Problem, alpha: float, standardize: bool, learning_rate: float | None, limits: Limits
) -> Solution:
    scaling = Scaling(problem, moments_of(problem), alpha, standardize)
    thetas, curves, converged = [], [], True
    for target in range(problem.n_targets):
        rows = scaling.rows(target)
        if learning_rate is None:
            least, greatest = scaling.curvatures(rows)
            # The best rate, kept clear of 2 / greatest, which diverges and is only an estimate.
            learning_rate = 2 / max(least + greatest, 1.3 * greatest)
        theta, losses, settled = _descend(scaling, rows, target, learning_rate, limits)
        thetas.append(theta)
        curves.append(losses * scaling.units[target] ** 2)
        converged &= settled
    return Solution(*scaling.model_of(np.array(thetas)), Solution.total_curve(curves), converged)


def _descend(
    scaling: Scaling, rows: Rows, target: int, rate: float, limits: Limits
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Steps run in bursts on the device; the host then finds where they should have stopped."""
    problem, width = scaling.problem, len(scaling.gain)
    cells = problem.n_rows * width
    burst = max(1, min(problem.passes.burst_length(cells), _MOST_PATH_CELLS // width))
    path = problem.backend.xp.zeros((burst + 1, width))
    bursts, recent, done = [], np.empty(0), 0
    while True:
        length = min(burst, limits.max_iter + 1 - done)  # the last point's loss takes a pass too
        squares = backends.to_host(_steps(scaling, rows, rate, path[: length + 1]))
        points = backends.to_host(path[:length])
        bursts.append(scaling.losses(squares, points))
        recent = np.concatenate([recent[-1:], bursts[-1]])
        first_step = done + length - len(recent) + 1  # the step that led to recent[1]
        # At a rate that converges, no step raises the loss of least squares.
        rose = ~(recent[1:] <= 1.001 * recent[:-1] + 1e-7 * bursts[0][0])
        rose |= recent[1:] > 1.001 * bursts[0][0]
        stops = np.flatnonzero(rose | _settled(recent, limits.tol, scaling, target))
        if len(stops) and rose[stops[0]]:
            _diverged(f"learning_rate={rate:g}", first_step + stops[0])
        if len(stops) or done + length > limits.max_iter:
            last = first_step + stops[0] if len(stops) else limits.max_iter
            return points[last - done], np.concatenate(bursts)[1 : last + 1], bool(len(stops))
        path[0] = path[length]
        done += length


def _steps(scaling: Scaling, rows: Rows, rate: float, path: Array) -> Array:
    problem = scaling.problem
    if problem.cluster.size == 1:
        return problem.passes.descend(rows, scaling.rule, rate, path)

    def sums_at(theta: Array) -> Array:
        return problem.cluster.sum(problem.passes.gradient_sums(rows, theta))

    return descend_with(sums_at, problem.n_rows, scaling.rule, rate, path)


def solve_sgd(
    problem: Problem,
    alpha: float,
    standardize: bool,
    settings: SGDSettings,
    limits: Limits,
    start: tuple[np.ndarray, np.ndarray] | None = None,
    earlier: Progress | None = None,
) -> tuple[Solution, Progress]:
    """Run epochs from zero, or from the coefficients and intercepts in `start`."""
    moments = moments_of(problem)
    progress = Progress(moments, 0, 0)
    if earlier is not None:
        progress = earlier._replace(moments=earlier.moments.merged(moments))
    scaling = Scaling(problem, progress.moments, alpha, standardize)
    thetas = np.zeros((problem.n_targets, problem.n_features + 1))
    if start is not None:
        thetas = scaling.thetas_of(*start)

    batch_size = _batch_size(problem, settings.batch_size)
    schedule, curves, converged = None, [], True
    for target, theta in enumerate(thetas):
        rows = scaling.rows(target)
        schedule = schedule or _schedule(scaling, rows, settings, batch_size)
        run = _Epochs(scaling, rows, batch_size, schedule, settings.seed, progress)
        losses, settled = run.until_settled(theta, target, limits)
        curves.append(losses * scaling.units[target] ** 2)
        converged &= settled
    curve = Solution.total_curve(curves)
    updates = progress.updates + len(curve) * -(-problem.n_rows // batch_size)
    progress = Progress(progress.moments, updates, progress.epochs + len(curve))
    return Solution(*scaling.model_of(thetas), curve, converged), progress


def _batch_size(problem: Problem, chosen: int | None) -> int:
    if chosen is None:
        chosen = -(-problem.n_rows // _UPDATES_PER_EPOCH)
        if problem.sparse is not None:  # an update touches every column, so a batch should too
            entries = max(1, sum(problem.cluster.gather(problem.sparse.nnz)))
            chosen = max(chosen, problem.n_features * problem.n_rows // entries)
    return min(chosen, problem.n_rows)


def _schedule(scaling: Scaling, rows: Rows, settings: SGDSettings, batch_size: int) -> Schedule:
    t0, t1 = settings.t0, settings.t1
    if settings.learning_rate is not None:
        return Schedule(settings.learning_rate, 0.0)
    if t0 is not None and t1 is not None:
        return Schedule(t0 / t1, 1 / t1)
    least, greatest = scaling.curvatures(rows)
    first = 1 / (greatest + scaling.largest_row(rows) / batch_size)  # stable even on an outlier
    if t0 is not None:
        t1 = t0 / first
    elif t1 is None:
        # The error along a curvature c falls as t^(-c·t0), so the flattest direction sets t0.
        longest = max(_LONGEST_PLATEAU, 2 * scaling.problem.n_rows / batch_size)
        t1 = 1 / max(first * least / 4, 1 / longest)
    return Schedule(first, 1 / t1)


class _Epochs(NamedTuple):
    scaling: Scaling
    rows: Rows
    batch_size: int
    schedule: Schedule
    seed: int
    before: Progress

    def until_settled(
        self, theta: np.ndarray, target: int, limits: Limits
    ) -> tuple[np.ndarray, bool]:
        """Update `theta` in place; return the loss after each epoch, and whether it settled."""
        moving = self.scaling.problem.backend.to_device(theta)
        losses, settled = [self._loss(theta)], False
        reference = max(losses[0], self.scaling.zero_losses[target])
        for epoch in range(limits.max_iter):
            self._run(epoch, moving)
            theta[:] = backends.to_host(moving)
            losses.append(self._loss(theta))
            if not losses[-1] <= 1e12 * reference:  # short of this, a falling rate may recover
                break
            recent = np.array(losses[-_QUIET_EPOCHS - 1 :])
            if settled := _settled(recent, limits.tol, self.scaling, target).sum() == _QUIET_EPOCHS:
                break
        if not losses[-1] <= 10 * reference:
            first, slowing = self.schedule
            rate = f"learning_rate={first:g}"
            if slowing:
                rate = f"a first {rate}, from t0={first / slowing:g} and t1={1 / slowing:g}"
            _diverged(rate, len(losses) - 1)
        return np.array(losses[1:]), bool(settled)

    def _loss(self, theta: np.ndarray) -> float:
        squares = self.scaling.problem.gradient_sums(self.rows, theta)[-1]
        return float(self.scaling.losses(squares, theta))

    def _run(self, epoch: int, theta: Array) -> None:
        problem, rule, rows = self.scaling.problem, self.scaling.rule, self.rows
        n_updates = -(-problem.n_rows // self.batch_size)
        slowed = 1 + self.schedule.slowing * (self.before.updates + epoch * n_updates)
        schedule = Schedule(self.schedule.first / slowed, self.schedule.slowing / slowed)
        key = int(mix(np.uint64(self.seed), self.before.epochs + epoch))
        order = problem.passes.shuffled_rows(key, len(rows.targets))
        if problem.cluster.size == 1:
            problem.passes.sgd_epoch(rows, order, self.batch_size, rule, schedule, theta)
            return

        def sums_at(theta: Array, batch: Array) -> Array:
            return problem.cluster.sum(problem.passes.gradient_sums(rows, theta, batch))

        # Every worker puts the same share of its rows into each update.
        ends = np.arange(n_updates + 1) * len(order) // n_updates
        batches = (order[start:stop] for start, stop in zip(ends[:-1], ends[1:], strict=True))
        epoch_with(sums_at, batches, problem.n_rows / n_updates, rule, schedule, theta)
