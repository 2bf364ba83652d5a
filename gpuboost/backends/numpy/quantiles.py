"""Refitting leaves to quantiles of their residuals. See `gpuboost.backends.selection`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.selection import Selection, bracket, key_of, residual_of, settle_tree
from gpuboost.backends.structures import Growth


def select_quantiles(selection: Selection, reduce: Callable[[Array], Array]) -> Array:
    """(outputs, groups) quantiles, 0 for a group without weight. `reduce` adds workers' counts."""
    n_outputs, n_groups, bits = len(selection.margins), selection.n_groups, selection.digit_bits
    keys = key_of(selection.targets - selection.margins).ravel()
    groups = (selection.groups.astype(np.int64) + n_groups * np.arange(n_outputs)[:, None]).ravel()
    weights = selection.gradients[..., 1].ravel()
    prefixes = np.zeros((2, n_outputs * n_groups), np.int64)
    for shift in range(64 - bits, -1, -bits):
        known = np.int64(-1) << (shift + bits)
        low, high = ((keys ^ prefixes[side, groups]) & known == 0 for side in range(2))
        kept = np.flatnonzero(low | high)
        keys, groups, weights, sides = keys[kept], groups[kept], weights[kept], ~low[kept]
        counts = np.zeros((*prefixes.shape, 1 << bits), np.int64)
        cells = ((sides * prefixes.shape[1] + groups) << bits) + ((keys >> shift) & (2**bits - 1))
        np.add.at(counts.reshape(-1), cells, weights)
        counts = reduce(counts)
        counts[1, prefixes[0] == prefixes[1]] = counts[0, prefixes[0] == prefixes[1]]
        if not known:
            totals = counts[0].sum(axis=1)
            ranks, fractions = _first_ranks(selection, totals)
        passed = counts.cumsum(axis=2) <= ranks[..., None]
        ranks -= (counts * passed).sum(axis=2)
        prefixes |= passed.sum(axis=2) << shift
    low, high = residual_of(prefixes)
    return np.where(totals > 0, low + fractions * (high - low), 0.0).reshape(n_outputs, n_groups)


def _first_ranks(selection: Selection, totals: Array) -> tuple[Array, Array]:
    steps = np.repeat(selection.step / selection.trees["h_unit"], selection.n_groups)
    low, fractions = bracket(totals * 1.0, np.repeat(selection.alphas, selection.n_groups), steps)
    ranks = np.clip([low, low + steps], 0.0, totals * 1.0).astype(np.int64)
    return np.minimum(ranks, totals - 1), fractions


def settle_leaves(growth: Growth, wanted: Array) -> None:
    """Set `values` from each leaf's `wanted` (trees, nodes) weight; `wanted` is overwritten."""
    for i, tree in enumerate(growth.trees):
        own = growth.nodes[i], growth.routes[i], growth.values[i], wanted[i]
        settle_tree(growth.rules[0], tree, *own, growth.monotone)
