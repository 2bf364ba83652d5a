"""Finding a node's best split in its histogram."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array, gains
from gpuboost.backends.bookkeeping import is_drawn, may_interact, search_terms
from gpuboost.backends.portable import float_of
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
from gpuboost.backends.structures import Growth


class _Candidates(NamedTuple):
    """Splits of one kind. Among equal gains the lowest feature wins, then the lowest order."""

    kind: int
    feature: np.ndarray
    split: np.ndarray
    order: np.ndarray
    left_g: np.ndarray
    left_h: np.ndarray


def _thresholds(
    histogram: np.ndarray, offsets: np.ndarray, offered: np.ndarray
) -> Iterator[_Candidates]:
    g, h = histogram.T
    filled = (g | h) != 0
    has_missing = filled[offsets[:-1]]
    filled[offsets[:-1]] = False
    sizes = np.diff(offsets)
    cells = np.flatnonzero(filled & np.repeat(offered, sizes))
    feature = np.repeat(np.arange(len(sizes)), sizes)[cells]
    first = offsets[feature]
    split = cells - first
    # One running sum serves all features: a difference of two is right even if it wraps around.
    running_g, running_h = np.cumsum(g), np.cumsum(h)
    left_g, left_h = running_g[cells] - running_g[first], running_h[cells] - running_h[first]
    yield _Candidates(MISSING_RIGHT, feature, split, split, left_g, left_h)
    # With missing values on the left, the threshold lies just below a filled bin instead.
    some = np.flatnonzero(has_missing[feature])
    left_g = left_g[some] - g[cells[some]] + g[first[some]]
    left_h = left_h[some] - h[cells[some]] + h[first[some]]
    split = split[some] - 1
    yield _Candidates(MISSING_LEFT, feature[some], split, 2 * ORDER_SPAN - split, left_g, left_h)


def _levels(
    growth: Growth, tree: int, cells: np.ndarray, feature: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bins that have rows, the missing one among them, and their sorting keys."""
    levels = np.flatnonzero(cells[:, 0] | cells[:, 1])
    g = cells[levels, 0] * growth.trees[tree]["g_unit"]
    h = cells[levels, 1] * growth.trees[tree]["h_unit"]
    if growth.categorical[feature] == OPEN_ENDED:
        g[levels == 0] = 0
    rules = growth.rules[0]
    return levels, gains.level_key(g, h, rules["reg_lambda"], rules["min_child_weight"])


def _sets(growth: Growth, tree: int, cells: np.ndarray, feature: int) -> Iterator[_Candidates]:
    rules = growth.rules[0]
    levels, keys = _levels(growth, tree, cells, feature)
    if len(cells) - 1 < rules["max_cat_to_onehot"]:
        yield _Candidates(
            ONE_LEVEL, np.full(len(levels), feature), levels, levels, *cells[levels].T
        )
        return
    ascending = levels[np.argsort(keys, kind="stable")]
    for end, (kind, ordered) in enumerate(
        [(LOWEST_LEVELS, ascending), (HIGHEST_LEVELS, ascending[::-1])]
    ):
        taken = ordered[: rules["max_cat_threshold"]]
        left_g, left_h = np.cumsum(cells[taken], axis=0).T
        # Levels without rows go right, so of two mirrored splits take the one with a heavier right.
        heavy_left = left_h > cells[:, 1].sum() - left_h
        order = np.arange(len(taken)) + (end + 2 * heavy_left) * ORDER_SPAN
        yield _Candidates(kind, np.full(len(taken), feature), taken, order, left_g, left_h)


def _ranks(growth: Growth, tree: int, index: int, candidates: _Candidates) -> np.ndarray:
    rules, units, node = growth.rules[0], growth.trees[tree], growth.nodes[tree, index]
    left_g, left_h = candidates.left_g * units["g_unit"], candidates.left_h * units["h_unit"]
    right_g = (node["g"] - candidates.left_g) * units["g_unit"]
    right_h = (node["h"] - candidates.left_h) * units["h_unit"]
    sums = left_g, left_h, right_g, right_h, rules["reg_lambda"], rules["reg_alpha"]
    if growth.monotone is not None:
        direction = growth.monotone[candidates.feature]
        score = gains.bounded_score(*sums, node["lower"], node["upper"], direction)
    else:
        score = gains.free_score(*sums)
    own_score, noise, least_h = search_terms(rules, units, node)
    gain = gains.allowed_gain(score - own_score, left_h, right_h, least_h, rules["gamma"], noise)
    return gains.rank_of(gain, candidates.order)


def _write_set(growth: Growth, tree: int, index: int, cells: np.ndarray) -> None:
    node, words = growth.nodes[tree, index], growth.rules[0]["set_words"]
    levels, keys = _levels(growth, tree, cells, node["feature"])
    last_key = keys[np.searchsorted(levels, node["split"])]
    bits = np.zeros(32 * words, bool)
    bits[levels] = gains.goes_in_set(node["kind"], keys, levels, last_key, node["split"])
    first = (tree * growth.nodes.shape[1] + index) * words
    growth.sets[first : first + words] = np.packbits(bits, bitorder="little").view("<u4")
    node["split"], node["kind"] = first, SET_SPLIT


def scan_node(growth: Growth, offsets: Array, tree: int, index: int, slot: int) -> None:
    """Write the node's best split, if it has one, into its record."""
    histogram, node = growth.histograms[slot], growth.nodes[tree, index]
    features = np.arange(len(offsets) - 1)
    offered = is_drawn(growth.rules[0], growth.trees[tree], node, features)
    if growth.interactions is not None:
        offered &= may_interact(growth.nodes[tree], index, growth.interactions, features)
    categorical = np.zeros_like(offered) if growth.categorical is None else growth.categorical > 0
    batches = list(_thresholds(histogram, offsets, offered & ~categorical))
    for feature in features[offered & categorical]:
        batches += _sets(growth, tree, histogram[offsets[feature] : offsets[feature + 1]], feature)

    best = (0, 0, 0)
    for batch in (batch for batch in batches if len(batch.order)):
        ranks = _ranks(growth, tree, index, batch)
        tied = np.flatnonzero(ranks >> ORDER_BITS == ranks.max() >> ORDER_BITS)
        tied = tied[batch.feature[tied] == batch.feature[tied[0]]]
        place = tied[ranks[tied].argmax()]
        merit = (ranks[place] >> ORDER_BITS, -batch.feature[place], ranks[place])
        if merit[0] > 0 and merit > best:
            best = merit
            node["gain"] = float_of(merit[0] << ORDER_BITS)
            node["feature"], node["kind"] = batch.feature[place], batch.kind
            node["split"] = batch.split[place]
            node["left_g"], node["left_h"] = batch.left_g[place], batch.left_h[place]
    if node["gain"] > 0 and categorical[feature := node["feature"]]:
        _write_set(growth, tree, index, histogram[offsets[feature] : offsets[feature + 1]])
