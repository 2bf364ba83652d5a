"""Predicting with a forest: rows are binned by its thresholds, and its trees run on the bins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuboost.backends import Array, Backend
from gpuboost.backends.records import LEAF_SPLIT, MISSING_LEFT, MISSING_RIGHT, ROUTE, SET_SPLIT
from gpuboost.backends.structures import Binning, Bins, Trees
from gpuboost.data.binning import Binner, make_binning
from gpuboost.data.schema import Schema
from gpuboost.data.table import ALL, Table
from gpuboost.model.forest import Forest, starts_of

_SPARSE_BLOCK_ROWS = 1 << 17


def compile_forest(forest: Forest, schema: Schema) -> tuple[Binning, Trees]:
    """The fewest bins that tell the forest's splits apart, and its trees over them, on the host."""
    n_nodes = len(forest.feature)
    splits = np.flatnonzero(forest.feature >= 0)
    splits = splits[np.argsort(forest.feature[splits], kind="stable")]
    columns, firsts = np.unique(forest.feature[splits], return_index=True)
    routes = np.zeros(n_nodes, ROUTE)
    routes["left"] = np.arange(n_nodes) - np.repeat(
        forest.tree_starts[:-1], np.diff(forest.tree_starts)
    )
    routes["split"] = LEAF_SPLIT
    routes["left"][splits] = forest.left[splits]
    routes["kind"][splits] = np.where(forest.default_left[splits], MISSING_LEFT, MISSING_RIGHT)

    edges, sets, n_words = [], [], 0
    for feature, nodes in enumerate(np.split(splits, firsts[1:]) if len(splits) else []):
        routes["feature"][nodes] = feature
        if (levels := schema.levels[columns[feature]]) is None:
            own_edges, routes["split"][nodes] = _thresholds_as_bins(forest, nodes)
        else:
            own_edges, words = _levels_as_bits(forest, nodes, len(levels))
            routes["kind"][nodes] = SET_SPLIT
            routes["split"][nodes] = n_words + words.shape[1] * np.arange(len(nodes))
            sets.append(words.ravel())
            n_words += words.size
        edges.append(own_edges)
    if not edges:  # a leaf reads feature 0, so there must be one
        columns, edges = np.zeros(1, np.int64), [np.zeros(0)]
    categorical = np.array([schema.levels[column] is not None for column in columns])
    trees = Trees(
        forest.tree_starts[:-1], routes, forest.value, np.concatenate(sets) if sets else None
    )
    return make_binning(columns, categorical, edges), trees


def _thresholds_as_bins(forest: Forest, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One feature's edges, and the last bin that goes left at each of its nodes."""
    thresholds = forest.threshold[nodes]
    only_missing_left = (thresholds == -np.inf) & forest.default_left[nodes]
    edges = np.unique(thresholds[(thresholds < np.inf) & ~only_missing_left])
    return edges, np.where(only_missing_left, 0, 1 + edges.searchsorted(thresholds))


def _levels_as_bits(
    forest: Forest, nodes: np.ndarray, n_levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """One feature's bin for each level, and (nodes, words) of bits for the bins that go left."""
    sizes = forest.level_starts[nodes + 1] - forest.level_starts[nodes]
    owners = np.repeat(np.arange(len(nodes)), sizes)
    entries = np.arange(len(owners)) + (forest.level_starts[nodes] - starts_of(sizes)[:-1])[owners]
    listed, places = np.unique(forest.levels[entries], return_inverse=True)
    level_bins = np.ones(n_levels)  # levels that no node lists share bin 1
    level_bins[listed] = 2 + np.arange(len(listed))
    words = np.zeros((len(nodes), (len(listed) + 2 + 31) // 32), np.uint32)
    words[:, 0] = forest.default_left[nodes]
    bins = (places + 2).astype(np.uint32)
    np.bitwise_or.at(words, (owners, bins >> 5), np.uint32(1) << (bins & 31))
    return level_bins, words


class Predictor:
    """A forest made ready on one backend and device."""

    def __init__(self, backend: Backend, forest: Forest, schema: Schema) -> None:
        binning, trees = compile_forest(forest, schema)
        self.backend, self.binner = backend, Binner(backend, binning)
        self.trees = Trees(*(None if part is None else backend.to_device(part) for part in trees))
        self._base_margin = backend.to_device(forest.base_margin[:, None])

    def binned_blocks(
        self, table: Table, fill_device: bool = False
    ) -> Iterator[tuple[slice, Bins]]:
        """The table's rows, a stretch at a time, in the bins that `trees` expects."""
        if table.sparse:
            for first in range(0, table.n_rows, _SPARSE_BLOCK_ROWS):
                rows = slice(first, min(first + _SPARSE_BLOCK_ROWS, table.n_rows))
                whole = rows == slice(0, table.n_rows)
                yield rows, self.binner.table(table if whole else table.subset(rows))
        elif table.n_rows > table.rows_per_block(None):
            for first, size, bins in self.binner.stretches(table, fill_device):
                yield slice(first, first + size), bins
        elif table.n_rows:
            yield slice(0, table.n_rows), self.binner.block(table.take(ALL))

    def margins(self, table: Table, base_margin: Array = None) -> Array:
        """(outputs, rows) on the device. A `base_margin` of that shape replaces the forest's."""
        margins = self.backend.xp.empty((len(self._base_margin), table.n_rows))
        margins[...] = (
            self._base_margin if base_margin is None else self.backend.to_device(base_margin)
        )
        for rows, bins in self.binned_blocks(table, fill_device=True):
            part = margins[:, rows]
            if part.flags.c_contiguous:
                self.backend.add_trees(bins, self.trees, part)
            else:
                self.backend.add_trees(bins, self.trees, copied := part.copy())
                part[...] = copied
        return margins
