"""The best split of one node on one feature.

A first loop lists the left side's sums at each filled bin; a second, which vectorises, ranks them.
`cells` is the feature's flat stretch of the histogram, and `running` a worker's scratch rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64, uint64

from gpuboost.backends import Array, gains
from gpuboost.backends.gains import ORDER_MASK
from gpuboost.backends.numba.compiling import compiled, inlined
from gpuboost.backends.numba.intrinsics import lowest_bit, nonzero_pairs
from gpuboost.backends.portable import bits_of
from gpuboost.backends.records import (
    HIGHEST_LEVELS,
    LOWEST_LEVELS,
    MISSING_LEFT,
    MISSING_RIGHT,
    ONE_LEVEL,
    OPEN_ENDED,
    ORDER_BITS,
    ORDER_SPAN,
    SET_SPLIT,
)

_LEFT_G, _LEFT_H, _BINS, _KEYS, DIFFERENCE = range(5)


@compiled
def _best_rank(
    rules: Any,
    tree: Any,
    node: Any,
    terms: tuple[float, float, float],
    direction: Any,
    left_gs: Array,
    left_hs: Array,
    extra: tuple[int, int],
    orders: tuple[int, int, int],
) -> int:
    """The top rank among left sums, each plus `extra`. `direction` is None if nothing is bounded.

    `orders` has the first candidate's order, the step to the next, and a penalty for a heavy left.
    """
    g_unit, h_unit, g, h = tree["g_unit"], tree["h_unit"], node["g"], node["h"]
    l2, l1, gamma = rules["reg_lambda"], rules["reg_alpha"], rules["gamma"]
    lower, upper = node["lower"], node["upper"]
    own_score, noise, least_h = terms
    best = 0
    for i in range(len(left_gs)):
        whole_g, whole_h = left_gs[i] + extra[0], left_hs[i] + extra[1]
        left_g, left_h = whole_g * g_unit, whole_h * h_unit
        right_g, right_h = (g - whole_g) * g_unit, (h - whole_h) * h_unit
        if direction is None:
            score = gains.free_score(left_g, left_h, right_g, right_h, l2, l1)
        else:
            score = gains.bounded_score(
                left_g, left_h, right_g, right_h, l2, l1, lower, upper, direction
            )
        gain = gains.allowed_gain(score - own_score, left_h, right_h, least_h, gamma, noise)
        order = orders[0] + orders[1] * i + orders[2] * (whole_h > h - whole_h)
        best = max(best, gains.rank_of(gain, order))
    return best


@inlined
def _order_of(rank: int) -> int:
    return ORDER_MASK - (rank & ORDER_MASK)


@inlined
def _is_filled(cells: Array, b: int) -> bool:
    return (cells[uint64(2 * b)] | cells[uint64(2 * b + 1)]) != 0


@inlined
def _list_sums(cells: Array, left_gs: Array, left_hs: Array) -> int:
    """List 0, then the sums up to each filled bin but the missing one. Return how many bins."""
    left_gs[0] = left_hs[0] = g = h = 0
    listed, n_bins = uint64(1), len(cells) // 2
    in_masks = n_bins & -16
    for first in range(0, in_masks, 64):  # small nodes fill few bins, so empty ones are skipped
        bits = 0
        for part in range(0, min(64, in_masks - first), 16):
            bits |= nonzero_pairs(cells, 2 * (first + part)) << part
        bits &= -1 if first else -2
        while bits:
            b = first + lowest_bit(bits)
            g, h = g + cells[uint64(2 * b)], h + cells[uint64(2 * b + 1)]
            left_gs[listed], left_hs[listed] = g, h
            listed += uint64(1)
            bits &= bits - 1
    for b in range(max(in_masks, 1), n_bins):
        g, h = g + cells[uint64(2 * b)], h + cells[uint64(2 * b + 1)]
        left_gs[listed], left_hs[listed] = g, h
        listed += uint64(_is_filled(cells, b))
    # Repeating the last sums up to a whole number of vectors spares a scalar remainder loop.
    for i in range(8):
        left_gs[listed + uint64(i)], left_hs[listed + uint64(i)] = g, h
    return int(int64(listed)) - 1


@compiled
def scan_thresholds(
    rules: Any,
    tree: Any,
    node: Any,
    terms: tuple[float, float, float],
    direction: Any,
    cells: Array,
    feature: int,
    running: Array,
    best: Any,
) -> None:
    """Replace `best` if this feature, which comes after its own, does better."""
    left_gs, left_hs = running[_LEFT_G], running[_LEFT_H]
    count = _list_sums(cells, left_gs, left_hs)
    padded = (count + 7) & -8
    zero, one = np.int64(0), np.int64(1)
    rank = _best_rank(
        rules, tree, node, terms, direction,
        left_gs[1 : padded + 1], left_hs[1:], (zero, zero), (one, one, zero),
    )  # fmt: skip
    if _is_filled(cells, 0):
        with_missing = _best_rank(
            rules, tree, node, terms, direction,
            left_gs[:padded], left_hs[0:], (cells[0], cells[1]), (one * 2 * ORDER_SPAN, -one, zero),
        )  # fmt: skip
        rank = max(rank, with_missing)
    if rank >> ORDER_BITS <= best["rank"] >> ORDER_BITS:
        return
    missing_left = _order_of(rank) > ORDER_SPAN
    taken = 2 * ORDER_SPAN - _order_of(rank) if missing_left else _order_of(rank)
    # The threshold follows the last bin taken or, with missing values, precedes the next filled.
    b = seen = 0
    while seen < taken + missing_left:
        b += 1
        seen += _is_filled(cells, b)
    best["rank"], best["feature"], best["split"] = rank, feature, b - missing_left
    best["kind"] = MISSING_LEFT if missing_left else MISSING_RIGHT
    best["left_g"] = left_gs[taken] + missing_left * cells[0]
    best["left_h"] = left_hs[taken] + missing_left * cells[1]


@inlined
def _key_of(rules: Any, tree: Any, cells: Array, flag: int, b: int) -> float:
    g, h = cells[uint64(2 * b)] * tree["g_unit"], cells[uint64(2 * b + 1)] * tree["h_unit"]
    g = 0.0 if b == 0 and flag == OPEN_ENDED else g
    return gains.level_key(g, h, rules["reg_lambda"], rules["min_child_weight"])


@compiled
def _list_levels(rules: Any, tree: Any, cells: Array, flag: int, kind: int, running: Array) -> int:
    """List the levels in the order that sets of this kind take them; return how many."""
    n_bins, levels, keys = len(cells) // 2, running[_BINS], running[_KEYS]
    limit = n_bins if kind == ONE_LEVEL else rules["max_cat_threshold"]
    count = 0
    for step in range(n_bins):
        b = n_bins - 1 - step if kind == HIGHEST_LEVELS else step
        if not _is_filled(cells, b):
            continue
        # An integer that sorts as the key does.
        key = bits_of(_key_of(rules, tree, cells, flag, b))
        key = key if key >= 0 else -(key & 0x7FFFFFFFFFFFFFFF)
        key = 0 if kind == ONE_LEVEL else -key if kind == HIGHEST_LEVELS else key
        if count == limit and key >= keys[count - 1]:
            continue
        place = min(count, limit - 1)
        count = place + 1
        while place > 0 and key < keys[uint64(place - 1)]:
            keys[uint64(place)] = keys[uint64(place - 1)]
            levels[uint64(place)] = levels[uint64(place - 1)]
            place -= 1
        keys[place], levels[place] = key, b
    return count


@compiled
def scan_sets(
    rules: Any,
    tree: Any,
    node: Any,
    terms: tuple[float, float, float],
    direction: Any,
    cells: Array,
    feature: int,
    flag: int,
    running: Array,
    best: Any,
) -> None:
    """As `scan_thresholds`, for a categorical feature."""
    left_gs, left_hs, levels = running[_LEFT_G], running[_LEFT_H], running[_BINS]
    singly = len(cells) // 2 - 1 < rules["max_cat_to_onehot"]
    zero, one = np.int64(0), np.int64(1)
    for end in range(1 if singly else 2):
        kind = ONE_LEVEL if singly else LOWEST_LEVELS + end
        count = _list_levels(rules, tree, cells, flag, kind, running)
        g = h = 0
        for i in range(count):
            g = cells[2 * levels[i]] + (0 if singly else g)
            h = cells[2 * levels[i] + 1] + (0 if singly else h)
            left_gs[i], left_hs[i] = g, h
        orders = (end * ORDER_SPAN, one, 0 if singly else 2 * ORDER_SPAN)
        rank = _best_rank(
            rules, tree, node, terms, direction, left_gs[:count], left_hs[0:], (zero, zero), orders
        )
        wins_tie = best["feature"] == feature and rank > best["rank"]
        if rank >> ORDER_BITS > best["rank"] >> ORDER_BITS or wins_tie:
            place = _order_of(rank) % ORDER_SPAN
            best["rank"], best["feature"] = rank, feature
            best["split"], best["kind"] = levels[place], kind
            best["left_g"], best["left_h"] = left_gs[place], left_hs[place]


@compiled
def write_set(
    rules: Any, tree: Any, node: Any, cells: Array, flag: int, sets: Array, first: int
) -> None:
    """Turn the node's winning run of levels into bits, from word `first` on."""
    for word in range(rules["set_words"]):
        sets[first + word] = 0
    last_key = _key_of(rules, tree, cells, flag, node["split"])
    for b in range(len(cells) // 2):
        key = _key_of(rules, tree, cells, flag, b)
        taken = gains.goes_in_set(node["kind"], key, b, last_key, node["split"])
        sets[first + (b >> 5)] |= (taken & _is_filled(cells, b)) << (b & 31)
    node["split"], node["kind"] = first, SET_SPLIT
