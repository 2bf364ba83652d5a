"""`cuts_per_tree`: each round sees only a few of a column's cuts, and the next round others.

Trees that must cut in different places average to a smoother function than trees that all take
the best cut. A coarse copy of the table keeps the bins' numbers, but puts each row in the last bin
before the next cut on offer. A split of the copy is therefore the same split of the real bins.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends.structures import Bins
from gpuboost.boosting.rows import Rows
from gpuboost.data.binning import Binner
from gpuboost.data.tallies import column_cuts
from gpuboost.data.targets import rows_with_weight

COPIES = 16
_STEP = 7  # coprime to COPIES, so that successive rounds lie far apart


def coarse_copies(binner: Binner, train: Rows, n_cuts: int) -> list[Bins]:
    """The training bins that rounds take in turn; none if no column has cuts to spare."""
    binning, table = binner.host, train.examples.table
    sizes = np.diff(binning.edge_starts)
    columns = np.flatnonzero((sizes > n_cuts) & (binning.categorical == 0))
    present, at_lowest = _count_rows(train, columns)
    # With missing values, a split can lie just below a bin and not just above.
    complete = present == train.total_rows
    if not complete.any():
        return []
    owners = np.repeat(np.arange(len(sizes)), sizes)
    entries = np.flatnonzero(np.isin(owners, columns[complete]))
    first, size = binning.edge_starts[owners[entries]], sizes[owners[entries]]
    # Where most rows hold the lowest value, often 0, the cut above it is always on offer.
    floored = np.isin(owners[entries], columns[2 * at_lowest > present])
    floor = np.where(floored, binning.edges[first], -np.inf)
    copies = []
    for number in range(COPIES):
        # Cut j on offer is edge (j + phase / (2 * COPIES)) * size / n_cuts, rounded down.
        phase = 2 * ((_STEP * number + owners[entries]) % COPIES) + 1
        span = 2 * COPIES * n_cuts
        latest = (((entries - first + 1) * span - 1) // size - phase) // (2 * COPIES)
        offered = first + (2 * COPIES * np.maximum(latest, 0) + phase) * size // span
        edges = binning.edges.copy()
        edges[entries] = np.where(latest < 0, floor, binning.edges[offered])
        copies.append(
            Binner(train.backend, binning._replace(edges=edges), binner.thrift).table(table, True)
        )
    return copies


def _count_rows(train: Rows, columns: np.ndarray) -> np.ndarray:
    """(2, columns): how many rows with weight have a value, and how many the column's lowest."""
    table = train.examples.table
    if (kept := rows_with_weight(train.weights)) is not None:
        table = table.subset(kept)
    found = column_cuts(train.backend, table, columns, 1, train.cluster)
    return np.reshape([(own.n_present, own.n_lowest) for own in found], (-1, 2)).T
