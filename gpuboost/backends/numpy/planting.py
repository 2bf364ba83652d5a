"""Starting trees: gradients become integers, and the rows in use are listed."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.bookkeeping import start_root, start_tree
from gpuboost.backends.hashing import mix, uniform
from gpuboost.backends.records import EXPONENTS, ROW_DRAWS
from gpuboost.backends.structures import Bins, Growth


def growth_scratch(bins: Bins, growth: Growth) -> object:
    """Whatever else this backend needs in order to grow trees, allocated once."""
    return None


def count_exponents(growth: Growth) -> Array:
    """(trees, 2, EXPONENTS): how many gradients and hessians have each float64 exponent field."""
    fields = (growth.gradients >> 52) & (EXPONENTS - 1)
    return np.array([[np.bincount(part, minlength=EXPONENTS) for part in t.T] for t in fields])


def plant(growth: Growth, exponent_counts: Array, first_number: int, row_ids: Array) -> None:
    """Choose units, quantise and sample the rows, and set `totals`.

    Trees are numbered through the whole fit from `first_number`. `row_ids` has each row's number
    in the whole table, or is None if this is the whole table. A row left out becomes (0, 0).
    """
    rules = growth.rules[0]
    for index, tree in enumerate(growth.trees):
        start_tree(rules, tree, exponent_counts[index], first_number + index)
        pairs = growth.gradients[index]
        g, h = pairs.view(np.float64).T
        used = np.full(len(g), not tree["overflowed"])
        if rules["subsample"] < 1:
            ids = np.arange(len(g)) if row_ids is None else row_ids
            used &= uniform(mix(tree["key"], ROW_DRAWS), ids) < rules["subsample"]
        whole_g = np.where(used, np.rint(g / tree["g_unit"]), 0)
        whole_h = np.where(used & (h > 0), np.maximum(np.rint(h / tree["h_unit"]), 1), 0)
        pairs[:, 0], pairs[:, 1] = whole_g, whole_h
        rows = np.flatnonzero(pairs[:, 0] | pairs[:, 1])
        growth.rows[index, 0, : len(rows)] = rows
        tree["n_rows"] = len(rows)
        growth.totals[index] = pairs[:, 0].sum(), pairs[:, 1].sum()


def start_roots(growth: Growth) -> None:
    """Make each tree a single leaf, from `totals`."""
    for index, tree in enumerate(growth.trees):
        growth.values[index, 0] = start_root(
            growth.rules[0], tree, growth.nodes[index], growth.routes[index], growth.totals[index]
        )
