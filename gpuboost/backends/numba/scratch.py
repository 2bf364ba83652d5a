"""The buffers that the compiled grower works in."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.numba.thinning import thinned
from gpuboost.backends.numba.threads import current_team
from gpuboost.backends.portable import Formula
from gpuboost.backends.records import CANDIDATE, EXPONENTS
from gpuboost.backends.structures import GROUP_WIDTH, Bins, DenseBins, Growth, SparseBins

# Not 256, or the same bin of every feature would fall in the same few cache sets.
PACKED_STRIDE = 264
_CACHED_BINS = 1 << 14
_MOST_PARTIAL_BINS = 1 << 17


class Scratch(NamedTuple):
    group_starts: Array  # (groups + 1,) each group's first feature; a task covers one group
    task_starts: Array  # (jobs + 1,) or one for each new pair: where its tasks start
    moves: Array  # (new pairs, 4) the parent's tree and number, and its rows sent each way
    progress: Array  # (jobs, groups, 2) a lock, and how many chunks of rows have been added
    candidates: Array  # (jobs, groups, 2) CANDIDATE
    partial: Array  # (workers, 2 * bins of a group) for one chunk of a node's rows
    packed: Array  # (workers, GROUP_WIDTH * PACKED_STRIDE), all zero between uses
    running: Array  # (workers, 5, 2 * bins of a feature) for the scan
    exponent_counts: Array


class Workspace(NamedTuple):
    histogram_bins: Bins  # the training bins, or a copy that is quicker to sum
    buffers: Scratch
    # Kernels bound to this fit's arrays, by the number of trees that grow together.
    searches: dict[int, Formula]
    splits: dict[int, Formula]


def growth_scratch(bins: Bins, growth: Growth) -> Workspace:
    # A cluster's workers add up their histograms, so all must leave out the same cells.
    if isinstance(bins, DenseBins) and not growth.rules[0]["clustered"]:
        bins = thinned(bins)
    bins = bins._replace(columns=None)  # unread here, and their type would compile the search anew
    return Workspace(bins, _buffers(bins, growth), {}, {})


def _sparse_group_count(bins: SparseBins, workers: int) -> int:
    """Groups fit the cache and share out the scan, but each has to be found in every row."""
    n_bins, per_row = int(bins.offsets[-1]), len(bins.cells) // len(bins.row_starts)
    little_to_scan = n_bins <= min(
        max(_CACHED_BINS // 2, len(bins.cells) // 16), _MOST_PARTIAL_BINS
    )
    return max(min(n_bins // _CACHED_BINS + 1, per_row // 64), 1 if little_to_scan else 2 * workers)


def _buffers(bins: Bins, growth: Growth) -> Scratch:
    workers, offsets = current_team().size, bins.offsets
    n_features, n_trees = len(offsets) - 1, len(growth.trees)
    if isinstance(bins, DenseBins):
        group_starts = np.append(np.arange(0, n_features, bins.groups.shape[2]), n_features)
    else:
        wanted = _sparse_group_count(bins, workers)
        group_starts = np.unique(np.searchsorted(offsets, np.linspace(0, offsets[-1], wanted + 1)))
    partial_bins = np.diff(offsets[group_starts]).max()
    if partial_bins > _MOST_PARTIAL_BINS:  # too large to copy, so its rows are never shared out
        partial_bins = 0
    n_jobs, n_groups = len(growth.jobs), len(group_starts) - 1
    most_pairs = n_trees * int(growth.rules[0]["max_pairs"])
    return Scratch(
        group_starts=group_starts,
        task_starts=np.empty(max(n_jobs, most_pairs) + 1, np.int64),
        moves=np.empty((most_pairs, 4), np.int64),
        progress=np.zeros((n_jobs, n_groups, 2), np.int64),
        candidates=np.empty((n_jobs, n_groups, 2), CANDIDATE),
        partial=np.empty((workers, 2 * partial_bins), np.int64),
        packed=np.zeros((workers, GROUP_WIDTH * PACKED_STRIDE), np.int64),
        running=np.empty((workers, 5, 2 * np.diff(offsets).max() + 16), np.int64),
        exponent_counts=np.empty((n_trees, 2, EXPONENTS), np.int64),
    )
