"""Queries, gains and discounts: what the ranking objectives and metrics are built from."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.backends.lambdas import PAIR_BITS, Pairing, Queries
from gpuboost.backends.portable import Number, exp, floor, formula, log, two_to
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.rows import Rows

HIGHEST_GRADE = 31
_LN_2 = float(log(2.0))


@formula
def _exponential_gain(grade: Number, target: Number, unused: Number) -> Number:
    return two_to(floor(grade)) * exp((grade - floor(grade)) * _LN_2) - 1.0


def check_grades(grades: Array, exponential: bool, name: str) -> None:
    """Refuse targets for which NDCG has no meaning."""
    if grades.size and (lowest := float(grades.min())) < 0:
        raise ValueError(f"NDCG needs relevance grades of at least 0, but {name} holds {lowest:g}")
    if grades.size and exponential and (highest := float(grades.max())) > HIGHEST_GRADE:
        raise ValueError(
            f"NDCG's gain, 2^grade - 1, needs grades up to {HIGHEST_GRADE}, but {name} holds "
            f"{highest:g}. Set ndcg_exp_gain=False to use the grades themselves."
        )


def list_queries(rows: Rows, exponential: bool = False) -> Queries:
    """This worker's queries. Rows that were given none are all one query."""
    backend, xp = rows.backend, rows.backend.xp
    gains, given = rows.targets[0], rows.examples.queries
    if exponential:
        gains = xp.empty(rows.n_rows)
        grades = rows.targets
        backend.evaluate(_exponential_gain, grades, None, grades, xp.zeros(1), None, gains[None])
    numbers = xp.zeros(rows.n_rows, np.int64) if given is None else backend.to_device(given)
    order = xp.argsort(-gains)
    order = order[xp.argsort(numbers[order], kind="stable")]
    numbers, begins = numbers[order], xp.ones(rows.n_rows + 1, bool)
    begins[1:-1] = numbers[1:] != numbers[:-1]
    starts = xp.flatnonzero(begins)
    longest = int(xp.diff(starts).max()) if rows.n_rows else 0
    return Queries(starts, xp.cumsum(begins[:-1]) - 1, order, gains[order], longest)


def query_weights(rows: Rows, queries: Queries) -> Array:
    """Each query's share of the weight of all workers' queries."""
    firsts = queries.rows[queries.starts[:-1]]
    weights = rows.backend.xp.ones(len(firsts)) if rows.weights is None else rows.weights[firsts]
    return weights / rows.total(weights)


def discounts(count: int) -> np.ndarray:
    """NDCG's weight for each of the first ranks."""
    return _LN_2 / log(np.arange(count) + 2.0)


def _scales_below(bits: int, counts: Array) -> np.ndarray:
    """Powers of two whose products with `counts` are just below 2^bits."""
    return np.ldexp(1.0, bits - np.frexp(to_host(counts))[1])


def ndcg_terms(rows: Rows, queries: Queries, top: int) -> tuple[Queries, Array]:
    """The queries with gains that run from 1 down, and each one's best possible DCG of those."""
    backend, xp, owners = rows.backend, rows.backend.xp, queries.owners
    firsts, largest = queries.starts[:-1], queries.gains[queries.starts[:-1]]
    gains = queries.gains / xp.where(largest > 0, largest, 1.0)[owners]
    cut = discounts(queries.longest) * (np.arange(queries.longest) < top)
    terms = gains * backend.to_device(cut)[xp.arange(rows.n_rows) - firsts[owners]]
    scales = backend.to_device(_scales_below(62, xp.diff(queries.starts)))
    running = running_totals(xp.rint(terms * scales[owners]).astype(np.int64), rows)
    return queries._replace(gains=gains), xp.diff(running[queries.starts]) / scales


def running_totals(whole: Array, rows: Rows) -> Array:
    """The sum before each place, and after the last. Differences stay right if it wraps round."""
    running = rows.backend.xp.zeros(len(whole) + 1, np.int64)
    rows.backend.xp.cumsum(whole, out=running[1:])
    return running


def plan_pairs(rows: Rows, settings: Parameters, by_ndcg: bool) -> tuple[Queries, Pairing]:
    backend, xp, top = rows.backend, rows.backend.xp, int(settings.lambdarank_num_pair_per_sample)
    queries = list_queries(rows, by_ndcg and settings.ndcg_exp_gain)
    sizes = xp.diff(queries.starts)
    scales = backend.to_device(_scales_below(PAIR_BITS, sizes * xp.minimum(sizes, top)))
    units = 1.0 / scales
    if by_ndcg:
        queries, best = ndcg_terms(rows, queries, top)
        units /= xp.where(best > 0, best, 1.0)
    weights = xp.ones(len(sizes))
    if rows.weights is not None:  # made to average 1
        weights = query_weights(rows, queries)
        weights *= rows.total((weights > 0) * 1.0)
    return queries, Pairing(
        backend.to_device(discounts(queries.longest)) if by_ndcg else None,
        scales,
        units,
        weights,
        top,
        bool(settings.lambdarank_score_normalization),
        bool(settings.lambdarank_normalization),
    )
