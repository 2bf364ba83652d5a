"""`cuts_per_tree`: each round sees only a few of a column's cuts, and the next round others.

Trees that must cut in different places average to a smoother function than trees that all take
the best cut. A coarse copy of the table keeps the bins' numbers, but puts each row in the last bin
before the next cut on offer. A split of the copy is therefore the same split of the real bins.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends import to_host
from gpuboost.backends.structures import Bins
from gpuboost.boosting.rows import Rows
from gpuboost.data.binning import Binner
from gpuboost.data.tallies import tally_columns

COPIES = 16
_STEP = 7  # coprime to COPIES, so that successive rounds lie far apart


def coarse_copies(binner: Binner, train: Rows, n_cuts: int) -> list[Bins]:
    """The training bins that rounds take in turn; none if no column has cuts to spare."""
    binning, table = binner.host, train.examples.table
    sizes = np.diff(binning.edge_starts)
    columns = _complete(train, np.flatnonzero((sizes > n_cuts) & (binning.categorical == 0)))
    if not len(columns):
        return []
    owners = np.repeat(np.arange(len(sizes)), sizes)
    entries = np.flatnonzero(np.isin(owners, columns))
    first, size = binning.edge_starts[owners[entries]], sizes[owners[entries]]
    copies = []
    for number in range(COPIES):
        # Cut j on offer is edge (j + phase / (2 * COPIES)) * size / n_cuts, rounded down.
        phase = 2 * ((_STEP * number + owners[entries]) % COPIES) + 1
        span = 2 * COPIES * n_cuts
        latest = (((entries - first + 1) * span - 1) // size - phase) // (2 * COPIES)
        offered = first + (2 * COPIES * np.maximum(latest, 0) + phase) * size // span
        edges = binning.edges.copy()
        edges[entries] = np.where(latest < 0, -np.inf, binning.edges[offered])
        copies.append(
            Binner(train.backend, binning._replace(edges=edges), binner.thrift).table(table, True)
        )
    return copies


def _complete(train: Rows, columns: np.ndarray) -> np.ndarray:
    """Those without missing values, whose splits can lie just below a bin and not just above."""
    table = train.examples.table
    if train.weights is not None and not train.weights.all():
        table = table.subset(np.flatnonzero(to_host(train.weights != 0)))
    present = [tally.counts.sum() for tally in tally_columns(table, columns, train.cluster)]
    return columns[np.array(present) == train.total_rows]
