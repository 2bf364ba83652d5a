"""Where a column is cut into bins, from its distinct values and how often each occurs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array, load
from gpuboost.backends.portable import LARGEST
from gpuboost.backends.records import BIN_END_SLACK

MOST_BINS = 1 << 16
_FEW_LEVELS = 128  # up to here, the sets from both ends of their order take in every level


class Tally(NamedTuple):
    values: np.ndarray  # ascending float64, without NaN
    counts: np.ndarray


class Cuts(NamedTuple):
    """How a numeric column is binned."""

    edges: np.ndarray
    values: np.ndarray | None  # all the distinct ones, if each has its own bin
    n_values: int  # may be too low for a sample
    n_present: int  # rows that have a value
    n_lowest: int  # rows that have the lowest; may be too high for a sample


def tally_sorted(values: np.ndarray, n_bins: int | None = None) -> Tally:
    """Count ascending values, which may end with NaNs.

    With `n_bins`, the tally may keep only what `numeric_edges` needs to make that many bins.
    """
    if len(values) and values[-1] != values[-1]:
        values = values[: values.searchsorted(values[-1])]
    if n_bins and (outline := _outline(values, n_bins)):
        return outline
    boundary = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=boundary[1:-1])
    starts = boundary.nonzero()[0]
    return Tally(values[starts[:-1]].astype(np.float64, copy=False), starts[1:] - starts[:-1])


def _outline(values: np.ndarray, n_bins: int) -> Tally | None:
    """The value at each quantile, and the first after it standing for all up to the next.

    None where that could change the cuts: beside a heavy value, or with few values.
    """
    if n_bins < 2 or len(values) < 8 * n_bins:
        return None
    share = len(values) / n_bins
    quantiles = values[np.ceil(_bin_ends(share, n_bins)).astype(np.intp) - 1]
    if quantiles[-1] == values[-1] or (quantiles[1:] == quantiles[:-1]).any():
        return None
    bounds = np.zeros(2 * n_bins, np.intp)
    bounds[1:-1:2] = values.searchsorted(quantiles)
    bounds[2:-1:2] = values.searchsorted(quantiles, "right")
    bounds[-1] = len(values)
    counts = bounds[1:] - bounds[:-1]
    filled = counts.nonzero()[0]
    if len(filled) <= n_bins or counts.max() > share:
        return None
    return Tally(values[bounds[filled]].astype(np.float64, copy=False), counts[filled])


def _bin_ends(share: float, n_bins: int) -> np.ndarray:
    return np.arange(1, n_bins) * share - BIN_END_SLACK * share


def merged(tallies: list[Tally]) -> Tally:
    if len(tallies) == 1:
        return tallies[0]
    values, places = np.unique(np.concatenate([t.values for t in tallies]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([t.counts for t in tallies]), len(values))
    return Tally(values, counts.astype(np.int64))


def numeric_edges(tally: Tally, n_bins: int) -> np.ndarray:
    """At most `n_bins - 1` edges, each midway between two neighbouring values."""
    below, above = tally.values[:-1], tally.values[1:]
    if len(tally.values) > n_bins:
        last_in_bin = _quantile_places(tally.counts, n_bins)
        below, above = below[last_in_bin], above[last_in_bin]
    return _edges_between(below, above)


def cuts_of(tally: Tally, n_bins: int) -> Cuts:
    values, counts = tally
    few = values if len(values) <= n_bins else None
    return Cuts(
        numeric_edges(tally, n_bins), few, len(values), int(counts.sum()), int(counts[:1].sum())
    )


def cuts_on_gpu(cells: Array, n_bins: int) -> Iterator[Cuts]:
    """`cuts_of` each column of a block on a GPU. Only the values beside the cuts come down."""
    with cells.device:
        sizes, found = load("cuda").cuts.values_at_cuts(cells, n_bins)
    found = found.astype(np.float64)
    below, above = found[:, : 2 * n_bins - 2 : 2], found[:, 1 : 2 * n_bins - 2 : 2]
    edges, is_new = _edges_between(below, above), np.ones(below.shape, bool)
    is_new[:, 1:] = below[:, 1:] != below[:, :-1]
    for column, (n_values, *counts) in enumerate(sizes.tolist()):
        if n_values > n_bins:
            yield Cuts(edges[column][is_new[column]], None, n_values, *counts)
        else:
            values = found[column, :n_values].copy()
            yield Cuts(_edges_between(values[:-1], values[1:]), values, n_values, *counts)


def _edges_between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    if not below.size or (below[..., 0].min() > -np.inf and above[..., -1].max() < np.inf):
        return _midpoints(below, above)
    # An infinity is cut off at the far end, so that every finite value is on the other side.
    middle = np.where(above == np.inf, LARGEST, np.where(below == -np.inf, -LARGEST, 0.0))
    finite = middle == 0
    middle[finite] = _midpoints(below[finite], above[finite])
    return middle


def _midpoints(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)  # neighbouring floats have nothing between


def _quantile_places(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """The last value of each bin but the final one. A heavy value counts as one bin's share."""
    total, n_heavy = int(counts.sum()), 0
    share = total / n_bins
    while len(heavy := counts[counts > share]) > n_heavy:
        n_heavy = len(heavy)
        share = (total - int(heavy.sum())) / (n_bins - n_heavy)
    is_heavy = counts > share  # whole sums first, so that a GPU can add them in any order
    running = np.cumsum(counts * ~is_heavy) + (np.cumsum(is_heavy) * share if n_heavy else 0)
    places = np.minimum(running.searchsorted(_bin_ends(share, n_bins)), len(counts) - 2)
    return places if (places[1:] > places[:-1]).all() else np.unique(places)


def is_open_ended(tally: Tally, n_rows: int) -> bool:
    """Whether later rows will have an unseen level more often than none.

    The share of rows whose level occurs once estimates the share of unseen ones (Good-Turing).
    """
    missing_rows = n_rows - int(tally.counts.sum())
    return int(np.count_nonzero(tally.counts == 1)) > max(missing_rows, _FEW_LEVELS)


def level_bins(tally: Tally, n_levels: int) -> np.ndarray:
    """Each level code's bin, commonest first. Levels without rows act as missing values."""
    commonest = tally.values[np.argsort(-tally.counts, kind="stable")].astype(np.int64)
    bins = np.zeros(n_levels)
    bins[commonest] = np.minimum(np.arange(1, len(commonest) + 1), MOST_BINS - 1)
    return bins
