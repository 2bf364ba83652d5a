"""Ranking and LambdaMART, a query at a time, so that its rows stay in cache."""

from __future__ import annotations

import numpy as np
from numba import uint64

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
from gpuboost.backends.numba.compiling import compiled, inlined
from gpuboost.backends.numba.threads import current_team, parallel
from gpuboost.backends.portable import where
from gpuboost.backends.selection import ordered_bits

_TILE = 64  # up to here, counting smaller keys in vector registers beats merging
_TASK_ROWS = 1024


@compiled
def _merge(keys: Array, order: Array, width: int, new_keys: Array, new_order: Array) -> None:
    for start in range(0, len(keys), 2 * width):
        middle, stop = min(start + width, len(keys)), min(start + 2 * width, len(keys))
        left, right = start, middle
        for place in range(start, stop):
            from_left = right == stop or (
                left < middle and keys[uint64(left)] <= keys[uint64(right)]
            )
            source = uint64(where(from_left, left, right))
            new_keys[uint64(place)], new_order[uint64(place)] = keys[source], order[source]
            left, right = left + from_left, right + 1 - from_left


@compiled
def _sort(rows: Array, scores: Array, space: Array) -> tuple[Array, Array]:
    """One query's keys, ascending, and where in `rows` each came from. Both lie in `space`."""
    size = len(rows)
    keys, order = space[0, :size], space[1, :size]
    other_keys, other_order = space[2, :size], space[3, :size]
    for i in range(size):
        other_keys[i] = ~ordered_bits(scores[uint64(rows[i])])
    for start in range(0, size, _TILE):
        tile = other_keys[start : start + _TILE]
        for i in range(len(tile)):
            key, place = tile[i], start
            for j in range(len(tile)):
                place += (tile[j] < key) | ((tile[j] == key) & (j < i))
            keys[uint64(place)], order[uint64(place)] = key, start + i
    width = _TILE
    while width < size:
        _merge(keys, order, width, other_keys, other_order)
        keys, order, other_keys, other_order = other_keys, other_order, keys, order
        width *= 2
    return keys, order


@inlined
def _end_of_equals(values: Array, start: int, stop: int) -> int:
    end = start + 1
    while end < stop and values[uint64(end)] == values[uint64(start)]:
        end += 1
    return end


@inlined
def _queries_of(task: int, queries: Queries) -> tuple[int, int]:
    """A task takes the queries that end in its stretch of slots."""
    stop = (task + 1) * _TASK_ROWS
    last = queries.owners[stop] if stop < len(queries.owners) else len(queries.starts) - 1
    return queries.owners[task * _TASK_ROWS], last


@inlined
def _room_for(queries: Queries, query: int, worker: int, space: Array) -> tuple[int, int]:
    """A query's stretch of `_space`."""
    first, size = queries.starts[query], queries.starts[query + 1] - queries.starts[query]
    start = worker * _TASK_ROWS if size <= _TASK_ROWS else len(space) - len(queries.rows) + first
    return start, start + size


@parallel
def _rank(
    task: int, worker: int, queries: Queries, scores: Array, ranking: Ranking, space: Array
) -> None:
    first_query, last_query = _queries_of(task, queries)
    for query in range(first_query, last_query):
        first = queries.starts[query]
        low, high = _room_for(queries, query, worker, space)
        lists = space[low:high].reshape(space.shape[1], high - low)
        keys, order = _sort(queries.rows[first : queries.starts[query + 1]], scores, lists)
        start = 0
        while start < len(keys):
            stop = _end_of_equals(keys, start, len(keys))
            for i in range(start, stop):
                ranking.slots[first + i] = first + order[i]
                ranking.tie_starts[first + i] = first + start
                ranking.tie_stops[first + i] = first + stop
            start = stop


def _space(queries: Queries, lists: int, dtype: type) -> Array:
    """Room for each worker's short query and, if any query is long, for every row."""
    for_long = len(queries.rows) if queries.longest > _TASK_ROWS else 0
    return np.empty((current_team().size * _TASK_ROWS + for_long, lists), dtype)


def _n_tasks(queries: Queries) -> int:
    return -(-len(queries.rows) // _TASK_ROWS)


def rank_rows(queries: Queries, scores: Array) -> Ranking:
    ranking = Ranking(*np.empty((3, len(scores)), np.int64))
    _rank(_n_tasks(queries), queries, scores, ranking, _space(queries, 4, np.int64))
    return ranking


@compiled
def _shuffle_ties(
    keys: Array, key: np.uint64, own_gains: Array, gains: Array, sources: Array
) -> None:
    """Set the gain that stands at each rank, and a place in the run that it came from."""
    start = 0
    while start < len(keys):
        stop = _end_of_equals(keys, start, len(keys))
        mixed = own_gains[start] != own_gains[stop - 1]
        tie_key = mix(key, start)
        for i in range(start, stop):
            source = start + shuffled(tie_key, i - start, stop - start) if mixed else start
            gains[i], sources[i] = own_gains[source], source
        start = stop


@compiled
def _add_pairs(
    top: int, discounts: Array, scale: float, damp: float, size: int, floats: Array, sums: Array
) -> np.int64:
    """Add each rank's whole-numbered derivatives to `sums`, and return the total pull."""
    ranked, strengths, gains, g_sums, h_sums = floats[0], floats[1], floats[2], sums[0], sums[1]
    pull = np.int64(0)
    for upper in range(min(top, size)):
        score, own_strength, gain = ranked[upper], strengths[upper], gains[upper]
        discount = 0.0 if discounts is None else discounts[upper]
        g_total = h_total = np.int64(0)
        for step in range(size - upper - 1):
            lower = uint64(upper + 1) + uint64(step)
            gain_gap = gain - gains[lower]
            if discounts is None:
                stake = pair_stake(gain_gap, 0.0, 0.0)
            else:
                stake = pair_stake(gain_gap, discount - discounts[lower], 1.0)
            whole_g, whole_h = pair_derivatives(
                stake * scale, gain_gap, own_strength, strengths[lower], score - ranked[lower], damp
            )
            g, h = np.int64(whole_g), np.int64(whole_h)
            g_sums[lower] -= g
            h_sums[lower] += h
            g_total, h_total, pull = g_total + g, h_total + h, pull + abs(g)
        g_sums[upper] += g_total
        h_sums[upper] += h_total
    return pull


@parallel
def _lambdas(
    task: int,
    worker: int,
    queries: Queries,
    pairing: Pairing,
    scores: Array,
    key: np.uint64,
    out: Array,
    whole_space: Array,
    float_space: Array,
) -> None:
    first_query, last_query = _queries_of(task, queries)
    for query in range(first_query, last_query):
        low, high = _room_for(queries, query, worker, whole_space)
        wholes = whole_space[low:high].reshape(whole_space.shape[1], high - low)
        floats = float_space[low:high].reshape(float_space.shape[1], high - low)
        ranked, strengths, own_gains = floats[0], floats[1], floats[3]
        sums, run_sums, sources = wholes[4:6], wholes[6:8], wholes[8]
        first, size = queries.starts[query], len(ranked)
        rows, gains = queries.rows[first : first + size], queries.gains[first : first + size]
        keys, order = _sort(rows, scores, wholes)
        for i in range(size):
            ranked[i], own_gains[i] = scores[uint64(rows[order[i]])], gains[order[i]]
            sums[0, i] = sums[1, i] = run_sums[0, i] = run_sums[1, i] = 0
        best = ranked[0]
        for i in range(size):
            strengths[i] = strength(ranked[i], best)
        _shuffle_ties(keys, mix(key, size), own_gains, floats[2], sources)
        damp = 1.0 * (pairing.by_score_gap and best != ranked[size - 1])
        scale, unit, weight = pairing.scales[query], pairing.units[query], pairing.weights[query]
        pull = _add_pairs(pairing.top, pairing.discounts, scale, damp, size, floats, sums)
        factor = query_factor(pull * 1.0, unit, weight, 1.0 * pairing.by_total)

        for i in range(size):
            run_sums[0, uint64(sources[i])] += sums[0, i]
            run_sums[1, uint64(sources[i])] += sums[1, i]
        start = 0
        while start < size:
            stop, g, h = start, 0, 0
            while stop == start or (
                stop < size and keys[stop] == keys[start] and own_gains[stop] == own_gains[start]
            ):
                stop, g, h = stop + 1, g + run_sums[0, stop], h + run_sums[1, stop]
            share = factor / (stop - start)
            for i in range(start, stop):
                row = uint64(rows[order[i]])
                out[row, 0], out[row, 1] = g * share, h * share
            start = stop


def lambda_gradients(
    queries: Queries, pairing: Pairing, scores: Array, key: np.uint64, out: Array
) -> None:
    spaces = _space(queries, 9, np.int64), _space(queries, 4, np.float64)
    _lambdas(_n_tasks(queries), queries, pairing, scores, key, out, *spaces)
