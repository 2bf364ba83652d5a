"""The linear booster: each round is one sweep of coordinate descent on the loss's quadratic model.

A sweep visits the bias and then the columns in order, as XGBoost's does. Instead of passing over
the rows for each column, it takes the cross products of a strip of columns in one pass, which
tell how each step in the strip changes the gradients of the others. With `updater="centred"`, the
bias follows every step, so columns far from zero are learned as quickly as any.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpstrf
from scipy.sparse import issparse

from gpuboost.backends import Array, to_host
from gpuboost.backends.numpy.linear import Rows as WeightedRows
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.rows import Rows
from gpuboost.data.schema import Schema
from gpuboost.data.table import ALL
from gpuboost.linear import sparse
from gpuboost.linear.columns import refuse_categories
from gpuboost.linear.problem import linear_passes
from gpuboost.model.linear import LinearModel, LinearPredictor, zero_filled

# Cross products cost a strip's width for each cell, unless they are sparse or can be kept.
_NARROW_STRIP, _WIDE_STRIP = 46, 256
_MOST_KEPT_COLUMNS = 1 << 16
_LEAST_HESSIAN = 1e-100
_ROUNDING = 1e-13  # of a cross product; curvature below this is not real
_NEARLY_STRAIGHT = "reg:absoluteerror", "reg:quantileerror", "reg:pseudohubererror"
_FADING, _LEAST_REACH = 0.85, 1e-3


class _Strip(NamedTuple):
    columns: slice
    matrix: Any  # on the device
    on_host: Any  # the same, if it is sparse


class LinearBooster:
    """Keeps the margins of the training rows, `sets[0]`, and of the evaluation sets current."""

    def __init__(
        self,
        objective: Objective,
        schema: Schema,
        sets: Sequence[Rows],
        earlier: LinearModel | None = None,
        binned: Any = None,
    ) -> None:
        refuse_categories(schema)
        if objective.settings.max_delta_step and objective.loss.parameter != "max_delta_step":
            raise ValueError("max_delta_step with booster='gblinear' is only for count:poisson")
        train, n, k = sets[0], schema.n_features, objective.n_outputs
        self._objective, self._train, self._passes = objective, train, linear_passes(train.backend)
        bias = np.zeros(k) if train.intercept is None else train.intercept
        start = earlier or LinearModel(objective.base_margin(train), bias, np.zeros((k, n)), 0)
        self._model = self._best = start
        predictor = LinearPredictor(train.backend, start, schema)
        for rows in sets:
            rows.margins = predictor.margins(rows.examples.table, rows.examples.base_margin)
        objective.start(train)

        matrix, *others = (zero_filled(schema, rows.examples.table.take(ALL)) for rows in sets)
        self._evaluations = list(zip(sets[1:], map(self._passes.resident, others), strict=True))
        is_quadratic = objective.name == "reg:squarederror"
        is_quadratic &= not callable(objective.settings.objective) and n <= _MOST_KEPT_COLUMNS
        self._kept: dict[int, np.ndarray] | None = {} if is_quadratic else None
        is_sparse = issparse(matrix)
        width = (
            _WIDE_STRIP if is_quadratic or any(train.cluster.gather(is_sparse)) else _NARROW_STRIP
        )
        by_column = matrix.tocsc() if is_sparse else matrix
        self._strips = []
        for first in range(0, n, width):
            columns = slice(first, min(first + width, n))
            part = by_column[:, columns].tocsr() if is_sparse else by_column[:, columns]
            self._strips.append(
                _Strip(columns, self._passes.resident(part), part if is_sparse else None)
            )
        self._gradients = train.backend.xp.empty((1, train.n_rows, 2))

    @property
    def n_rounds(self) -> int:
        return self._model.n_rounds

    def add_round(self) -> None:
        before, train = self._model, self._train
        bias, coefficients = before.bias.copy(), before.coefficients.copy()
        self._objective.start_round(train, before.n_rounds)
        with np.errstate(all="ignore"):
            for output, own in enumerate(coefficients):
                self._objective.fill(train, slice(output, output + 1), self._gradients)
                self._bound_steps(output)
                bias[output] += self._sweep(own, train.margins[output])
        if not (np.isfinite(bias).all() and np.isfinite(coefficients).all()):
            raise ValueError(
                f"booster='gblinear' diverged in round {before.n_rounds}. Lower learning_rate, "
                "raise reg_lambda, or scale the columns."
            )
        for rows, matrix in self._evaluations:
            steps = train.backend.to_device(coefficients - before.coefficients)
            rows.margins += self._passes.linear_predict(matrix, steps).T
            rows.margins += train.backend.to_device((bias - before.bias)[:, None])
        self._model = replace(
            before, bias=bias, coefficients=coefficients, n_rounds=before.n_rounds + 1
        )

    def set_learning_rate(self, rate: float) -> None:
        """Each sweep reads the rate from the settings."""

    def mark_best(self) -> None:
        self._best = self._model

    def model(self, n_rounds: int) -> LinearModel:
        return self._model if n_rounds == self.n_rounds else self._best

    def _bound_steps(self, output: int) -> None:
        """Give a loss with little curvature that of a parabola above it: reweighted least squares.

        Rows that are hit exactly would hold the fit still, so errors have a floor, which fades.
        """
        objective, train = self._objective, self._train
        if objective.name not in _NEARLY_STRAIGHT or callable(objective.settings.objective):
            return
        errors = abs(train.margins[output] - train.targets_of(slice(output, output + 1))[0])
        if objective.name == "reg:pseudohubererror":
            reach = train.backend.xp.hypot(1.0, errors / float(objective.settings.huber_slope))
        else:
            floor = (train.mean(errors) or 1.0) * max(_FADING**self.n_rounds, _LEAST_REACH)
            reach = train.backend.xp.maximum(errors, floor)
            reach *= 2.0 if objective.name == "reg:quantileerror" else 1.0
        self._gradients[0, :, 1] = (1.0 if train.weights is None else train.weights) / reach

    def _sweep(self, coefficients: np.ndarray, margins: Array) -> float:
        """Update one output's coefficients and margins in place; return its bias's step."""
        backend, settings = self._train.backend, self._objective.settings
        rate, weight = float(settings.learning_rate), self._train.total_weight
        penalties = settings.reg_alpha * weight, settings.reg_lambda * weight
        # The quadratic model is least squares, with these weights and residuals.
        hessians = backend.xp.maximum(self._gradients[0, :, 1], _LEAST_HESSIAN)
        residuals = self._gradients[0, :, 0] / hessians
        bias_step = 0.0
        for strip in self._strips:
            products, slopes = self._sums(strip, residuals, hessians)
            own, shift = coefficients[strip.columns], 0.0
            if settings.updater == "centred":
                steps, shift = self._centred_steps(products, slopes, own, rate, *penalties)
            else:
                if strip.columns.start == 0:
                    shift = -rate * slopes[-1] / products[-1, -1]
                    slopes += shift * products[-1]
                steps = _coordinate_steps(products[:-1, :-1], slopes[:-1], own, rate, *penalties)
            own += steps
            change = self._passes.linear_predict(strip.matrix, backend.to_device(steps[None]))[:, 0]
            if shift:
                change += float(shift)
                bias_step += shift
            margins += change
            if strip is not self._strips[-1]:
                residuals += change
        return bias_step

    def _centred_steps(
        self,
        products: np.ndarray,
        slopes: np.ndarray,
        coefficients: np.ndarray,
        rate: float,
        l1: float,
        l2: float,
    ) -> tuple[np.ndarray, float]:
        """Steps for the columns less their means, and the step of the bias that goes with them."""
        name, train, mass = self._objective.name, self._train, products[-1, -1]
        means, squares = products[-1, :-1] / mass, products.diagonal()[:-1]
        centred = products[:-1, :-1] - np.outer(products[-1, :-1], means)
        varies = centred.diagonal() > _ROUNDING * squares
        centred *= np.outer(varies, varies)
        own_slopes = (slopes[:-1] - slopes[-1] * means) * varies
        if name.startswith(("binary:", "multi:")) and not (l1 or l2):
            # Classes that a plane separates would drive coefficients to infinity.
            prior = centred.diagonal() / mass * (train.total_weight / train.total_rows)
            centred += np.diag(prior)
            own_slopes += prior * coefficients
        if l1 or name not in ("reg:squarederror", *_NEARLY_STRAIGHT):
            steps = _coordinate_steps(centred, own_slopes, coefficients, rate, l1, l2)
        else:  # no step overshoots these losses, so all columns can take theirs together
            centred += np.diag(l2 * varies)
            steps = -rate * _solve(centred, own_slopes + l2 * coefficients, squares + l2)
        return steps, -rate * slopes[-1] / mass - means @ steps

    def _sums(
        self, strip: _Strip, residuals: Array, hessians: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        """AᵀHA and AᵀHr over the cluster, where A is the strip and then a column of ones."""
        xp, cluster = self._train.backend.xp, self._train.cluster
        zeros = xp.zeros(strip.matrix.shape[1] + 1)
        if self._kept and strip.columns.start in self._kept:
            rows = WeightedRows(strip.matrix, zeros[:-1], residuals, hessians)
            sums = to_host(cluster.sum(self._passes.gradient_sums(rows, zeros)))
            return self._kept[strip.columns.start], -sums[:-1]
        if strip.on_host is None:
            products = self._passes.cross_products(strip.matrix, residuals[None], hessians, zeros)
        else:
            on_host = strip.on_host, to_host(residuals)[None], to_host(hessians)
            products = sparse.cross_products(*on_host, np.zeros(1))
        products = to_host(cluster.sum(products))
        if self._kept is not None:
            self._kept[strip.columns.start] = products[:-1, :-1]
        return products[:-1, :-1], products[-1, :-1].copy()


def _solve(products: np.ndarray, slopes: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """A column that the others explain, but for rounding, gets no step."""
    scales, steps = np.where(squares > 0, squares, 1.0) ** -0.5, np.zeros(len(slopes))
    factor, order, rank, _ = dpstrf(products * np.outer(scales, scales), _ROUNDING)
    if len(kept := order[:rank] - 1):
        steps[kept] = cho_solve(
            (factor[:rank, :rank], False), (scales * slopes)[kept], False, False
        )
    return scales * steps


def _coordinate_steps(
    products: np.ndarray,
    slopes: np.ndarray,
    coefficients: np.ndarray,
    rate: float,
    l1: float,
    l2: float,
) -> np.ndarray:
    """Move each coefficient in turn by `rate` of the way to its best value, stopping at zero."""
    steps = np.zeros(len(slopes))
    values = coefficients.tolist(), products.diagonal().tolist(), slopes.tolist(), products
    for column, (value, curvature, slope, couplings) in enumerate(zip(*values, strict=True)):
        if curvature > 0:
            slope += float(couplings.dot(steps)) + l2 * value
            curvature += l2
            if value * curvature >= slope:
                steps[column] = rate * max(-(slope + l1) / curvature, -value)
            else:
                steps[column] = rate * min(-(slope - l1) / curvature, -value)
    return steps
