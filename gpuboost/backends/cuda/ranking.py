"""Launchers for `kernels/rank_rows.cu` and `kernels/lambdas.cu`."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from gpuboost.backends import Array, lambdas
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.lambdas import Pairing, Queries, Ranking

_THREADS, _TILE = 256, 128
_FORMULAS = lambdas.strength, lambdas.pair_stake, lambdas.pair_derivatives, lambdas.query_factor
_SORT = Variant("rank_rows.cu", macros=(("TILE", _TILE),))
_LAMBDAS = Variant("lambdas.cu", formulas=tuple((f.__name__, f) for f in _FORMULAS))
VARIANTS = [_SORT, _LAMBDAS]


def _for_each_place(variant: Variant, name: str, queries: Queries, *arguments: Any) -> None:
    n_rows = len(queries.rows)
    shared = queries.starts, queries.owners, n_rows
    launch(variant, name, blocks_for(n_rows, _THREADS), _THREADS, *shared, *arguments)


def rank_rows(queries: Queries, scores: Array) -> Ranking:
    keys, slots, spare_keys, spare_slots = (cupy.empty(len(scores), np.int64) for _ in range(4))
    _for_each_place(_SORT, "gather_keys", queries, queries.rows, scores, spare_keys)
    _for_each_place(_SORT, "sort_tiles", queries, spare_keys, keys, slots)
    width = _TILE
    while width < queries.longest:
        _for_each_place(_SORT, "merge_tiles", queries, width, keys, slots, spare_keys, spare_slots)
        keys, slots, spare_keys, spare_slots = spare_keys, spare_slots, keys, slots
        width *= 2
    _for_each_place(_SORT, "find_ties", queries, keys, spare_keys, spare_slots)
    return Ranking(slots, spare_keys, spare_slots)


def lambda_gradients(
    queries: Queries, pairing: Pairing, scores: Array, key: np.uint64, out: Array
) -> None:
    listed = queries.rows, queries.gains, *rank_rows(queries, scores)
    standings, runs = cupy.empty((3, len(scores))), cupy.empty(len(scores), np.int64)
    totals = cupy.empty((len(scores), 2), np.int64), cupy.empty(len(pairing.units), np.int64)
    _for_each_place(_LAMBDAS, "place_rows", queries, *listed, scores, key, standings, runs, *totals)
    rules = pairing.discounts, pairing.scales, int(pairing.top), float(pairing.by_score_gap)
    _for_each_place(_LAMBDAS, "add_pairs", queries, *rules, standings, runs, *totals)
    factors = pairing.units, pairing.weights, float(pairing.by_total)
    _for_each_place(_LAMBDAS, "share_sums", queries, *listed, *factors, *totals, out)
