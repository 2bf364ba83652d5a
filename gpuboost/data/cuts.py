"""Where a column is cut into bins, from its distinct values and how often each occurs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.portable import LARGEST

MOST_BINS = 1 << 16


class Tally(NamedTuple):
    values: np.ndarray  # ascending float64, without NaN
    counts: np.ndarray


def tally_sorted(values: np.ndarray) -> Tally:
    """Count ascending values, which may end with NaNs."""
    if len(values) and values[-1] != values[-1]:
        values = values[: values.searchsorted(np.nan)]
    boundary = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=boundary[1:-1])
    starts = boundary.nonzero()[0]
    return Tally(values[starts[:-1]].astype(np.float64, copy=False), starts[1:] - starts[:-1])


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
    if len(below) and (below[0] == -np.inf or above[-1] == np.inf):
        # An infinity is cut off at the far end, so that every finite value is on the other side.
        middle = np.where(above == np.inf, LARGEST, np.where(below == -np.inf, -LARGEST, 0.0))
        finite = middle == 0
        middle[finite] = _midpoints(below[finite], above[finite])
        return middle
    return _midpoints(below, above)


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
    running = np.cumsum(np.minimum(counts, share) if n_heavy else counts)
    ends = np.arange(1, n_bins) * share
    places = running.searchsorted(ends - 1e-6 * share)
    return np.unique(np.minimum(places, len(counts) - 2))


def level_bins(tally: Tally, n_levels: int) -> np.ndarray:
    """Each level code's bin, commonest first. Levels without rows act as missing values."""
    commonest = tally.values[np.argsort(-tally.counts, kind="stable")].astype(np.int64)
    bins = np.zeros(n_levels)
    bins[commonest] = np.minimum(np.arange(1, len(commonest) + 1), MOST_BINS - 1)
    return bins
