"""Ranking the rows of each query, and their gradients. See `gpuboost.backends.lambdas`."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.hashing import mix, shuffled
from gpuboost.backends.lambdas import (
    Pairing,
    Queries,
    Ranking,
    pair_derivatives,
    pair_stake,
    query_factor,
    strength,
)
from gpuboost.backends.selection import ordered_bits


def _stretches(*columns: Array) -> tuple[Array, Array]:
    """For each place, the start and stop of the stretch over which no column changes."""
    begins = np.zeros(len(columns[0]), bool)
    begins[:1] = True
    for column in columns:
        begins[1:] |= column[1:] != column[:-1]
    bounds, number = np.append(np.flatnonzero(begins), len(begins)), begins.cumsum()
    return bounds[number - 1], bounds[number]


def rank_rows(queries: Queries, scores: Array) -> Ranking:
    """`scores` is (rows,), in the table's order."""
    keys = ~ordered_bits(scores[queries.rows])
    slots = np.lexsort((keys, queries.owners))
    return Ranking(slots, *_stretches(queries.owners, keys[slots]))


def lambda_gradients(
    queries: Queries, pairing: Pairing, scores: Array, key: np.uint64, out: Array
) -> None:
    """Set `out` (rows, 2) to each row's derivatives. `key` shuffles tied rows."""
    slots, tie_starts, tie_stops = rank_rows(queries, scores)
    owners, places = queries.owners, np.arange(len(slots))
    first, stop = queries.starts[owners], queries.starts[owners + 1]
    ranked = scores[queries.rows[slots]]
    run_starts, run_stops = _stretches(tie_starts, queries.gains[slots])
    tie_keys = mix(mix(key, stop - first), tie_starts - first)
    sources = tie_starts + shuffled(tie_keys, places - tie_starts, tie_stops - tie_starts)
    gains, runs = queries.gains[slots[sources]], run_starts[sources]
    strengths = strength(ranked, ranked[first])
    damp = (ranked[first] != ranked[stop - 1]) * float(pairing.by_score_gap)

    sums, pulls = np.zeros((2, len(slots)), np.int64), np.zeros(len(pairing.units), np.int64)
    lower, discounts = places, pairing.discounts
    for rank in range(min(pairing.top, queries.longest)):
        lower = lower[lower > first[lower] + rank]
        upper = first[lower] + rank
        gain_gap = gains[upper] - gains[lower]
        discount_gap = (
            0.0 if discounts is None else discounts[rank] - discounts[lower - upper + rank]
        )
        stake = pair_stake(gain_gap, discount_gap, float(discounts is not None))
        whole = pair_derivatives(
            stake * pairing.scales[owners[lower]],
            gain_gap,
            strengths[upper],
            strengths[lower],
            ranked[upper] - ranked[lower],
            damp[lower],
        )
        g, h = (part.astype(np.int64) for part in whole)
        for side, sign in (upper, 1), (lower, -1):
            np.add.at(sums[0], runs[side], sign * g)
            np.add.at(sums[1], runs[side], h)
        np.add.at(pulls, owners[lower], abs(g))

    factors = query_factor(pulls * 1.0, pairing.units, pairing.weights, float(pairing.by_total))
    shares = factors[owners] / (run_stops - run_starts)
    out[queries.rows[slots]] = (sums[:, run_starts] * shares).T
