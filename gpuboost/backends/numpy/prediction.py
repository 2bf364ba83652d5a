"""Sending rows down trees."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.numpy.binning import bins_at
from gpuboost.backends.records import SET_SPLIT
from gpuboost.backends.structures import Bins, Trees


def goes_right(found: np.ndarray, split: Array, kind: Array, sets: Array) -> np.ndarray:
    """See ROUTE. `split` and `kind` are uint32, for all the bins found or for each."""
    found = found.astype(np.uint32)
    right = found - kind > split - kind
    if sets is None:
        return right
    words = sets[np.where(kind == SET_SPLIT, split + (found >> 5), 0)]
    return np.where(kind == SET_SPLIT, (words >> (found & 31)) & 1 == 0, right)


def add_trees(bins: Bins, trees: Trees, margins: Array) -> None:
    """Add each row's leaf values to `margins` (outputs, rows), tree by tree, outputs in turn."""
    n_outputs, n_rows = margins.shape
    feature, left, split, kind = (trees.routes[name].copy() for name in trees.routes.dtype.names)
    for number, root in enumerate(trees.roots):
        rows, nodes = np.arange(n_rows), np.full(n_rows, root)
        while len(rows):
            children = root + left[nodes]
            arrived = children == nodes
            if arrived.any():
                margins[number % n_outputs, rows[arrived]] += trees.values[nodes[arrived]]
                rows, nodes, children = rows[~arrived], nodes[~arrived], children[~arrived]
            found = bins_at(bins, rows, feature[nodes])
            nodes = children + goes_right(found, split[nodes], kind[nodes], trees.sets)
