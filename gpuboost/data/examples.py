"""A table together with what is known about each of its rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpuboost.backends import Array, array_module, placed_like, to_host
from gpuboost.cluster import Cluster
from gpuboost.data.columns import beside
from gpuboost.data.table import Table


@dataclass(frozen=True, eq=False)
class Examples:
    """Arrays may be on the host or a GPU."""

    table: Table
    targets: Array  # (columns of y, rows) float64; class numbers for a classifier
    weights: Array = None  # (rows,)
    base_margin: Array = None  # (outputs, rows)
    queries: Array = None  # (rows,) int64 query numbers, for ranking
    row_ids: np.ndarray | None = None  # (rows,) places in the whole table, on a cluster

    def subset(self, rows: Array) -> Examples:
        def chosen(part: Array) -> Array:
            with beside(part):
                return None if part is None else part.take(placed_like(rows, part), axis=-1)

        per_row = self.targets, self.weights, self.base_margin, self.queries, self.row_ids
        return Examples(self.table.subset(rows), *map(chosen, per_row))

    def only(self, wanted: Array, cluster: Cluster) -> Examples:
        """The wanted rows, numbered as if the whole table held no others."""
        part = self.subset(array_module(wanted).flatnonzero(wanted))
        if self.row_ids is None:
            return part
        return replace(part, row_ids=renumbered(self.row_ids, to_host(wanted), cluster))


def renumbered(row_ids: np.ndarray, wanted: np.ndarray, cluster: Cluster) -> np.ndarray:
    """Each wanted row's place among those of all workers, who exchange one count a partition."""
    firsts = np.flatnonzero(np.diff(row_ids, prepend=-2) != 1)
    counts = np.add.reduceat(wanted, firsts, dtype=np.int64)
    shares = zip(*cluster.gather((row_ids[firsts], counts)), strict=True)
    all_firsts, all_counts = map(np.concatenate, shares)
    order = np.argsort(all_firsts)
    ends = np.cumsum(all_counts[order])[all_firsts[order].searchsorted(row_ids[firsts])]
    return np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
