"""Areas under the ROC and precision-recall curves.

All outputs are sorted together. Weights are whole numbers, so the running totals at the end of
each tie are exact, whatever order the sort left its rows in.
"""

from __future__ import annotations

import math
import warnings

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.backends.portable import Number, formula, log, where
from gpuboost.boosting.ranking import running_totals
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.sums import exact_sum
from gpuboost.cluster import ALONE


@formula
def _mean_reciprocal(growth: Number, target: Number, unused: Number) -> Number:
    """ln(1 + x) / x: the mean of 1 / t as t goes from 1 to 1 + x."""
    rounded = 1.0 + growth
    return where(rounded > 1.0, log(rounded) / (rounded - 1.0), 1.0)


class Area:
    """One curve's area on one set of rows. On a cluster, every worker sorts all of them.

    Each class is set against the rest. As in XGBoost, only ROC weighs classes by their shares.
    """

    def __init__(self, rows: Rows, n_outputs: int, multiclass: bool, of_precision: bool) -> None:
        xp, self._rows, self._of_precision = rows.backend.xp, rows, of_precision
        self._sizes = rows.cluster.gather(rows.n_rows)
        truth, weights = self._from_all(rows.targets), self._from_all(rows.whole_weights())
        if multiclass:
            truth = truth == xp.arange(n_outputs)[:, None]
        elif truth.min() < 0 or truth.max() > 1:
            raise ValueError("eval_metric 'auc' and 'aucpr' need targets from 0 to 1")
        self._positive = xp.rint(truth * weights.astype(np.float64)).astype(np.int64)
        self._negative = weights - self._positive
        positive, negative = (
            to_host(w.sum(axis=1)) * 1.0 for w in (self._positive, self._negative)
        )
        shares = (positive if multiclass and not of_precision else 1.0) * (
            (positive > 0) & (negative > 0)
        )
        self._factors = None
        if shares.any():
            whole_area = np.maximum(positive if of_precision else positive * negative, 1.0)
            self._factors = rows.backend.to_device(shares / math.fsum(shares) / whole_area)
        else:
            warnings.warn("AUC is NaN on an evaluation set that holds only one class", stacklevel=2)

    def _from_all(self, values: Array) -> Array:
        cluster = self._rows.cluster
        if cluster.size == 1:
            return values
        joined = self._rows.backend.xp.zeros((*values.shape[:-1], sum(self._sizes)), values.dtype)
        first = sum(self._sizes[: cluster.rank])
        joined[..., first : first + values.shape[-1]] = values
        return cluster.sum(joined)

    def score(self, predictions: Array) -> float:
        if self._factors is None:
            return math.nan
        rows, xp, falling = self._rows, self._rows.backend.xp, -self._from_all(predictions)
        n_outputs, n_rows = falling.shape
        order = (xp.argsort(falling, axis=1) + n_rows * xp.arange(n_outputs)[:, None]).ravel()
        falling, begins = falling.take(order), xp.ones(len(order) + 1, bool)
        begins[1:-1] = falling[1:] != falling[:-1]
        begins[::n_rows] = True
        bounds = xp.flatnonzero(begins)
        hits = running_totals(self._positive.take(order), rows)
        misses = running_totals(self._negative.take(order), rows)

        rising = xp.flatnonzero(xp.diff(hits[bounds]) != 0)  # the ties that hold a positive
        start, stop = bounds[rising], bounds[rising + 1]
        output = start // n_rows
        new_hits, new_misses = hits[stop] - hits[start], misses[stop] - misses[start]
        if self._of_precision:
            old_hits, old_misses = (own[start] - own[::n_rows][output] for own in (hits, misses))
            heights = self._mean_precision(old_hits, old_misses, new_hits, new_misses)
        else:
            heights = (misses[n_rows::n_rows][output] - misses[stop]) + 0.5 * new_misses
        return exact_sum(rows.backend, new_hits * heights * self._factors[output], ALONE)

    def _mean_precision(
        self, hits: Array, misses: Array, new_hits: Array, new_misses: Array
    ) -> Array:
        """Across a tie, as its hits and misses come in together."""
        backend, xp = self._rows.backend, self._rows.backend.xp
        seen, new = xp.maximum(hits + misses, 1), new_hits + new_misses
        growth, own = (new / seen)[None], new_hits / new
        kept = xp.empty(growth.shape)
        backend.evaluate(_mean_reciprocal, growth, None, growth, xp.zeros(1), None, kept)
        return xp.where(hits + misses > 0, own + (hits / seen - own) * kept[0], own)
