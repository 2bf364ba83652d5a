"""The bundles of arrays that operations read and write. All live on the backend's device."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuboost.backends import Array

GROUP_WIDTH = 32

Shapes: TypeAlias = dict[str, tuple[tuple[int, ...], Any]]  # arrays' shapes and types, by name


class Thrift(Enum):
    """How much speed a backend may give up to save memory on dense bins. Trees are the same."""

    NONE = 0
    ONE_COPY = 1  # of the two layouts
    ON_HOST = 2  # from where a GPU's kernels read them over the bus


class Binning(NamedTuple):
    """How values become bins. Bin 0 is for missing values.

    A number's bin is 1 plus the count of its feature's edges that do not exceed it. A categorical
    feature's "edges" are the bin of each level code.
    """

    columns: Array  # (features,) int64: each feature's column in the table
    categorical: Array  # (features,) uint8: 0, 1 or OPEN_ENDED
    edge_starts: Array  # (features + 1,) int64
    edges: Array  # float64
    offsets: Array  # (features + 1,) int64: each feature's stretch of a histogram


class DenseBins(NamedTuple):
    """A binned table in two layouts. A backend leaves one as None where it does not need it."""

    offsets: Array
    groups: Array  # (groups, rows, width), for histograms; unused places hold 0
    columns: Array  # (features, rows), for following splits


class SparseBins(NamedTuple):
    """The stored entries of a binned table, row by row. Absent ones are in their zero's bin."""

    offsets: Array
    row_starts: Array  # (rows + 1,) int64
    cells: Array  # uint32: the feature's offset plus the bin, ascending within a row
    zero_bins: Array  # (features,) uint32
    columns: Array = None  # as in DenseBins; see `with_columns`


Bins: TypeAlias = DenseBins | SparseBins


class Trees(NamedTuple):
    """Trees ready to run on bins. Children are numbered from their root and follow their parent."""

    roots: Array  # (trees,) int64
    routes: Array  # (nodes,) ROUTE
    values: Array  # (nodes,) float64
    sets: Array  # uint32 words, or None without categorical features


class Tours(NamedTuple):
    """Depth-first tours of the trees that have a split, for SHAP values."""

    starts: Array  # (tours + 1,) int64
    visits: Array  # VISIT
    sets: Array  # as in Trees
    deepest: int  # the greatest depth of a split


class Growth(NamedTuple):
    """The state of the trees that grow together, one for each of some outputs."""

    rules: Array  # (1,) RULES
    trees: Array  # (trees,) TREE
    nodes: Array  # (trees, capacity) NODE
    routes: Array  # (trees, capacity) ROUTE
    values: Array  # (trees, capacity) float64
    sets: Array  # (trees * capacity * set_words,) uint32, or None
    rows: Array  # (trees, 2, rows) uint32: levels alternate between the two lists
    gradients: Array  # (trees, rows, 2) int64; float64 until they are quantised in place
    totals: Array  # (trees, 2) int64: the roots' sums
    histograms: Array  # (trees * slots, bins, 2) int64
    jobs: Array  # (trees * pairs in a batch,) JOB
    categorical: Array  # (features,) uint8, or None
    monotone: Array  # (features,) int32; None only if no weight is ever clipped
    interactions: Array  # (features, words) uint64: a bit for each group it is in, or None
    scratch: Any  # the backend's own, from `growth_scratch`


class Derivatives(NamedTuple):
    """The arguments with which `evaluate` gives some outputs' gradients and hessians."""

    formula: Any
    margins: Array
    offsets: Array
    targets: Array
    parameters: Array
    weights: Array


class Sampling(NamedTuple):
    """What decides the rows of the trees that grow together."""

    first_number: int  # trees are numbered through the whole fit
    row_ids: Array  # each row's number in the whole table, or None if this is the whole table
    held_out: Array  # (trees, rows) bool, or None


class TreeBuffer(NamedTuple):
    """Finished trees, waiting to become a Forest. All but `trees` are (trees, capacity)."""

    trees: Array
    routes: Array
    values: Array
    gains: Array
    hessians: Array  # int64
    sets: Array  # with a last axis of words


def bin_dtype(offsets: np.ndarray) -> np.dtype:
    """The narrowest type for the bins of features with these (host) offsets."""
    return np.min_scalar_type(int(np.diff(offsets).max(initial=1)) - 1)
