"""Metrics of the order within queries.

Rows with equal scores count as the mean over all their orders. Each metric is then a sum of one
term for each place in the ranking, which needs no sum for each query.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import Array, placed_like, to_host
from gpuboost.backends.arrays import count_true
from gpuboost.boosting import ranking
from gpuboost.boosting.rows import Rows


class QueryMetric:
    """One metric on one set of rows, over the first `top` places of each query.

    A query with no relevant row scores `barren_score`, where it would have none.
    """

    def __init__(self, rows: Rows, top: int, barren_score: float, exponential: bool) -> None:
        if rows.examples.queries is None and (rows.weights is not None or rows.cluster.size > 1):
            raise ValueError("With weights or on a cluster, ndcg, map and pre are for rankers only")
        self._rows, self._top = rows, top
        most = self._prepare(exponential)
        xp, queries = rows.backend.xp, self._queries
        shares = ranking.query_weights(rows, queries)
        self._constant = barren_score * rows.total(shares * (most == 0))
        self._factors = (shares / xp.where(most > 0, most, 1))[queries.owners]
        self._firsts = queries.starts[queries.owners]
        self._ranks = xp.arange(rows.n_rows) - self._firsts

    def _prepare(self, exponential: bool) -> Array:
        """Set `_queries`, and return what each one's sum of terms is divided by."""
        raise NotImplementedError

    def _terms(self, gains: Array, tie_starts: Array, tie_stops: Array) -> Array:
        raise NotImplementedError

    def _list_binary_queries(self, name: str) -> None:
        self._queries = ranking.list_queries(self._rows)
        if count_true((self._queries.gains != 0) & (self._queries.gains != 1)):
            raise ValueError(f"eval_metric {name!r} needs targets of 0 or 1; ndcg takes grades")

    def _mean_over_ties(self, running: Array, tie_starts: Array, tie_stops: Array) -> Array:
        """The mean worth of each tie's ranks, given the `running` total of their worths."""
        worth = running[tie_stops - self._firsts] - running[tie_starts - self._firsts]
        return worth / (tie_stops - tie_starts)

    def _running_worth(self, worths: np.ndarray) -> Array:
        counted = worths * (np.arange(len(worths)) < self._top)
        return self._rows.backend.to_device(np.append(0.0, counted.cumsum()))

    def score(self, scores: Array) -> float:
        slots, *ties = self._rows.backend.rank_rows(self._queries, scores[0])
        terms = self._terms(self._queries.gains[slots], *ties)
        return self._rows.total(terms * self._factors) + self._constant


class NDCG(QueryMetric):
    def _prepare(self, exponential: bool) -> Array:
        ranking.check_grades(self._rows.targets, exponential, "the y that ndcg scores")
        queries = ranking.list_queries(self._rows, exponential)
        self._queries, best = ranking.ndcg_terms(self._rows, queries, self._top)
        self._running = self._running_worth(ranking.discounts(queries.longest))
        return best

    def _terms(self, gains: Array, tie_starts: Array, tie_stops: Array) -> Array:
        return gains * self._mean_over_ties(self._running, tie_starts, tie_stops)


class Precision(QueryMetric):
    def _prepare(self, exponential: bool) -> Array:
        self._list_binary_queries("pre")
        self._running, xp = (
            self._running_worth(np.ones(self._queries.longest)),
            self._rows.backend.xp,
        )
        return xp.minimum(xp.diff(self._queries.starts), self._top)

    def _terms(self, gains: Array, tie_starts: Array, tie_stops: Array) -> Array:
        return gains * self._mean_over_ties(self._running, tie_starts, tie_stops)


class AveragePrecision(QueryMetric):
    def _prepare(self, exponential: bool) -> Array:
        self._list_binary_queries("map")
        hits = ranking.running_totals(self._queries.gains.astype(np.int64), self._rows)
        xp = self._rows.backend.xp
        return xp.minimum(xp.diff(hits[self._queries.starts]), self._top)

    def _terms(self, gains: Array, tie_starts: Array, tie_stops: Array) -> Array:
        """The chance that a place holds a hit, times the precision to expect there if it does."""
        xp, hits = self._rows.backend.xp, ranking.running_totals(gains.astype(np.int64), self._rows)
        tied, before = tie_stops - tie_starts, hits[tie_starts]
        tied_hits, tied_above = hits[tie_stops] - before, self._ranks + self._firsts - tie_starts
        found = (
            before - hits[self._firsts] + 1 + tied_above * (tied_hits - 1) / xp.maximum(tied - 1, 1)
        )
        return (self._ranks < self._top) * (tied_hits / tied) * found / (self._ranks + 1)


class PerQuery:
    """The user's `function(y_true, y_score)`, called on each query and averaged."""

    def __init__(self, function: Callable[..., Any], rows: Rows) -> None:
        self._function, self._rows = function, rows
        queries, xp = ranking.list_queries(rows), rows.backend.xp
        self._order = xp.argsort(rows.backend.to_device(rows.examples.queries), kind="stable")
        self._starts = to_host(queries.starts).tolist()
        self._shares = ranking.query_weights(rows, queries)

    def score(self, scores: Array) -> float:
        rows = self._rows
        targets, scores = (
            placed_like(values[0][self._order], rows.examples.targets)
            for values in (rows.targets, scores)
        )
        results = [
            float(self._function(targets[start:stop], scores[start:stop]))
            for start, stop in zip(self._starts, self._starts[1:], strict=False)
        ]
        return rows.total(rows.backend.to_device(np.array(results)) * self._shares)
