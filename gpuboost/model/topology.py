"""How a forest's nodes hang together, for work that goes a level at a time over all its trees."""

from __future__ import annotations

import numpy as np

from gpuboost.model.forest import Forest


class Topology:
    """Arrays by node. Nodes are numbered through the whole forest."""

    def __init__(self, forest: Forest) -> None:
        self.roots, self.is_split = forest.tree_starts[:-1], forest.feature >= 0
        self.tree = np.repeat(np.arange(forest.n_trees), np.diff(forest.tree_starts))
        self.left = np.where(self.is_split, self.roots[self.tree] + forest.left, -1)
        self.parent = np.full(len(self.tree), -1)
        self.depth = np.zeros(len(self.tree), np.int64)
        self.levels: list[np.ndarray] = []  # the splits at each depth
        nodes = self.roots
        while len(splits := nodes[self.is_split[nodes]]):
            self.levels.append(splits)
            nodes = (self.left[splits, None] + np.arange(2)).ravel()
            self.parent[nodes], self.depth[nodes] = np.repeat(splits, 2), len(self.levels)

        # The share of a split's cover that goes left; a half where there is none to share.
        left, right = forest.cover[self.left], forest.cover[self.left + 1]
        halves = np.full(len(left), 0.5)
        self.left_share = np.divide(left, left + right, out=halves, where=left + right > 0)


def leaf_means(forest: Forest, shape: Topology) -> np.ndarray:
    """The mean of the leaves under each node, weighted by cover."""
    means = forest.value.copy()
    for splits in reversed(shape.levels):
        left, share = shape.left[splits], shape.left_share[splits]
        means[splits] = share * means[left] + (1 - share) * means[left + 1]
    return means
