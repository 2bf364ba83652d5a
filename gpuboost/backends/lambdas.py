"""LambdaMART's gradients: what the backends share.

Each of a query's first `top` rows is paired with every row ranked below it. A pair's derivatives
are rounded to whole numbers, so they can be added in any order. Rows with equal scores are ranked
by a keyed shuffle, and those that also have equal gains, a "run", share their sums equally: the
order in which rows were given changes nothing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gpuboost.backends import Array
from gpuboost.backends.portable import Number, exp, floor, formula, log, where

_SCORE_GAP_OFFSET = 0.01
_LOG2_E = 1 / math.log(2)
PAIR_BITS = 54  # a query's pairs, each below 2^7 times its scale, add up to less than 2^62


class Queries(NamedTuple):
    """Rows listed query by query, in "slots". Within a query the largest gain comes first."""

    starts: Array  # (queries + 1,) int64
    owners: Array  # (rows,) int64: each slot's query
    rows: Array  # (rows,) int64
    gains: Array  # (rows,) float64
    longest: int


class Ranking(NamedTuple):
    """Each query's slots by falling score, then rising slot. All are (rows,) int64."""

    slots: Array
    tie_starts: Array  # the stretch of places that has this place's score
    tie_stops: Array


class Pairing(NamedTuple):
    discounts: Array  # (longest,) for each rank; None if every pair counts the same
    scales: Array  # (queries,) what a pair is multiplied by before it is rounded
    units: Array  # (queries,) what a whole number is worth afterwards
    weights: Array  # (queries,)
    top: int
    by_score_gap: bool  # lambdarank_score_normalization
    by_total: bool  # lambdarank_normalization


@formula
def strength(score: Number, best_score: Number) -> Number:
    """In proportion to exp(score), for scores up to 1,400 below the query's best."""
    return exp(score - best_score + 700.0)


@formula
def pair_stake(gain_gap: Number, discount_gap: Number, by_ndcg: Number) -> Number:
    """How much a pair's order matters."""
    return where(by_ndcg > 0.0, abs(gain_gap) * discount_gap, where(gain_gap != 0.0, 1.0, 0.0))


@formula
def pair_derivatives(
    stake: Number, gain_gap: Number, upper: Number, lower: Number, score_gap: Number, damp: Number
) -> tuple[Number, Number]:
    """The upper row's gradient, which is minus the lower's, and the hessian of both.

    `upper` and `lower` are strengths, and gaps are the upper row's value less the lower's.
    """
    wrong = where(gain_gap > 0.0, lower, upper) / (upper + lower)
    pull = wrong * stake / where(damp > 0.0, score_gap + _SCORE_GAP_OFFSET, 1.0)
    whole = floor(pull + 0.5)
    return where(gain_gap > 0.0, -whole, whole), floor(2.0 * pull * (1.0 - wrong) + 0.5)


@formula
def query_factor(total_pull: Number, unit: Number, weight: Number, by_total: Number) -> Number:
    """What turns a query's whole-numbered sums into its derivatives."""
    total = 2.0 * total_pull * unit
    shrink = where(total > 1e-8, log(1.0 + total) / total, 1.0) * _LOG2_E
    return unit * weight * where(by_total > 0.0, shrink, 1.0)
