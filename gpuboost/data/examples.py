"""A table together with what is known about each of its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboost.backends import Array, placed_like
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

    def subset(self, rows: np.ndarray) -> Examples:
        per_row = self.targets, self.weights, self.base_margin, self.queries, self.row_ids
        chosen = (None if part is None else part[..., placed_like(rows, part)] for part in per_row)
        return Examples(self.table.subset(rows), *chosen)
