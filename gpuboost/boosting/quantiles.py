"""Weighted quantiles of residuals, for the losses that have no curvature."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.backends.records import TREE
from gpuboost.backends.selection import Selection
from gpuboost.backends.structures import Bins, Growth, Trees
from gpuboost.boosting.rows import Rows
from gpuboost.data.names import listed

_MOST_BYTE_GROUPS = 1 << 14  # 64 MB of counters
_FEW_GROUPS, _ROWS_PER_BYTE_GROUP = 256, 64


def read_alphas(given: Any) -> np.ndarray:
    """`quantile_alpha` as an array."""
    alphas = np.atleast_1d(np.asarray(listed(given), object))
    if alphas.ndim > 1 or not len(alphas) or not all(map(_is_alpha, alphas)):
        raise ValueError(
            f"quantile_alpha must be a number from 0 to 1, or a list of them, not {given!r}"
        )
    return alphas.astype(np.float64)


def _is_alpha(value: Any) -> bool:
    return isinstance(value, int | float | np.floating | np.integer) and 0 <= float(value) <= 1


def _select(rows: Rows, n_groups: int, **arrays: Array) -> Array:
    # Digits of a byte halve the passes over rows, unless their counters outnumber the rows.
    affordable = max(rows.total_rows // _ROWS_PER_BYTE_GROUP, _FEW_GROUPS)
    by_bytes = n_groups <= affordable and n_groups * len(arrays["alphas"]) <= _MOST_BYTE_GROUPS
    # Whole weights act as copies of a row; light ones act the same at any scale.
    step = min(1.0, rows.total_weight / rows.total_rows)
    selection = Selection(**arrays, step=step, n_groups=n_groups, digit_bits=8 if by_bytes else 4)
    return rows.backend.select_quantiles(selection, rows.cluster.sum)


def target_quantiles(rows: Rows, alphas: np.ndarray) -> np.ndarray:
    """One quantile for each output, of its own column of targets or of the only one."""
    backend, shape = rows.backend, (len(alphas), rows.n_rows)
    trees = np.zeros(len(alphas), TREE)
    trees["h_unit"] = rows.weight_unit
    gradients, zeros = backend.xp.zeros((*shape, 2), np.int64), backend.xp.zeros(shape)
    gradients[..., 1] = rows.whole_weights()
    quantiles = _select(
        rows,
        1,
        targets=rows.targets,
        quantised=False,
        margins=zeros,
        groups=zeros,
        gradients=gradients,
        trees=backend.to_device(trees),
        alphas=backend.to_device(alphas),
    )
    return to_host(quantiles)[:, 0]


class LeafRefitter:
    """Moves each new leaf to a quantile of the residuals of its sampled rows."""

    def __init__(self, rows: Rows, growth: Growth) -> None:
        """`growth` is the largest batch of trees that it will see."""
        xp, (n_trees, capacity) = rows.backend.xp, growth.values.shape
        self._rows, self._roots = rows, xp.arange(n_trees) * capacity
        self._numbers = xp.tile(xp.arange(capacity, dtype=np.float64), n_trees)
        self._leaves = xp.empty((n_trees, rows.n_rows))

    def refit(
        self, outputs: slice, alphas: Array, bins: Bins, growth: Growth, n_nodes: int
    ) -> None:
        rows, n_trees = self._rows, len(growth.trees)
        routes = growth.routes.reshape(growth.values.size, *growth.routes.shape[2:])
        numbered = Trees(self._roots[:n_trees], routes, self._numbers, growth.sets)
        leaves = self._leaves[:n_trees]
        leaves.fill(0)
        rows.backend.add_trees(bins, numbered, leaves)
        quantiles = _select(
            rows,
            n_nodes,
            targets=rows.targets_of(outputs),
            margins=rows.margins[outputs],
            groups=leaves,
            gradients=growth.gradients,
            trees=growth.trees,
            alphas=alphas,
        )
        rows.backend.settle_leaves(growth, quantiles)
