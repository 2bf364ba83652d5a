"""Starting trees: gradients become integers, and the rows in use are listed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.bookkeeping import start_root, start_tree
from gpuboost.backends.hashing import mix, uniform
from gpuboost.backends.numpy.elementwise import evaluate
from gpuboost.backends.numpy.prediction import add_trees
from gpuboost.backends.records import EXPONENTS, ROW_DRAWS
from gpuboost.backends.structures import Bins, Growth, Sampling
from gpuboost.backends.unfused import update_in_passes


def growth_scratch(bins: Bins, growth: Growth) -> object:
    """Whatever else this backend needs in order to grow trees, allocated once."""
    return None


def _count_exponents(growth: Growth) -> Array:
    """(trees, 2, EXPONENTS): how many gradients and hessians have each float64 exponent field."""
    fields = (growth.gradients >> 52) & (EXPONENTS - 1)
    return np.array([[np.bincount(part, minlength=EXPONENTS) for part in t.T] for t in fields])


def quantise_gradients(
    growth: Growth, sampling: Sampling, reduce: Callable[[Array], Array]
) -> None:
    """Choose units, round and sample the float64 gradients in `growth`, and set `totals`.

    A row left out becomes (0, 0). `reduce` adds up workers' counts.
    """
    rules, (first_number, row_ids, held_out) = growth.rules[0], sampling
    exponent_counts = reduce(_count_exponents(growth))
    for index, tree in enumerate(growth.trees):
        start_tree(rules, tree, exponent_counts[index], first_number + index)
        pairs = growth.gradients[index]
        g, h = pairs.view(np.float64).T
        used = np.full(len(g), not tree["overflowed"])
        if held_out is not None:
            used &= ~held_out[index]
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


update_gradients = update_in_passes(add_trees, evaluate, quantise_gradients)


def start_roots(bins: Bins, growth: Growth) -> None:
    """Make each tree a single leaf, from `totals`."""
    for index, tree in enumerate(growth.trees):
        growth.values[index, 0] = start_root(
            growth.rules[0], tree, growth.nodes[index], growth.routes[index], growth.totals[index]
        )
