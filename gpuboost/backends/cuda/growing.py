"""A step of tree growth as six launches. None of them makes the host wait."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import cupy

from gpuboost.backends import Array, gains
from gpuboost.backends.cuda.binning import (
    BIN_TYPES,
    bin_arguments,
    layout_of,
    variants_reading_bins,
)
from gpuboost.backends.cuda.launching import WARP, blocks_for, card, launch
from gpuboost.backends.cuda.source import C_TYPES, Variant
from gpuboost.backends.gpu_sizes import scratch_shapes
from gpuboost.backends.structures import Bins, DenseBins, Growth

TILE_THREADS, TILE = 256, 2048
_PLAN_THREADS, _CLEARED_CELLS = 256, 2048
_HISTOGRAM_THREADS, _HISTOGRAM_BYTES = 1024, 64 << 10
_FLUSH_COST = 1024  # what starting on a node costs a histogram block, counted in rows
_SPARSE_THREADS, _SCAN_THREADS = 256, 128

_GAINS = tuple(
    (formula.__name__, formula)
    for formula in (
        gains.leaf_weight,
        gains.score_at,
        gains.free_score,
        gains.bounded_score,
        gains.allowed_gain,
        gains.level_key,
        gains.goes_in_set,
    )
)
NODES = Variant("nodes.cu", (), _GAINS[:1])
_SCAN = [Variant("scan.cu", (("CONSTRAINED", flag),), _GAINS) for flag in (0, 1)]
_SPARSE_HISTOGRAM = Variant("sparse_histogram.cu", (), _GAINS[:1])
_HISTOGRAM = {
    dtype: Variant("histogram.cu", (("BIN", C_TYPES[dtype.name]),), _GAINS[:1])
    for dtype in BIN_TYPES[:2]
}
_PARTITION = variants_reading_bins("partition.cu")
VARIANTS = [NODES, *_SCAN, _SPARSE_HISTOGRAM, *_HISTOGRAM.values(), *_PARTITION.values()]


class Scratch(NamedTuple):
    work_starts: Array  # (2 * jobs + 1,) the running cost of the histograms to build
    tile_starts: Array  # (trees, max_pairs + 1) the running count of tiles to partition
    candidates: Array  # (2 * jobs, features) CANDIDATE
    exponent_counts: Array


def growth_scratch(bins: Bins, growth: Growth) -> Scratch:
    if isinstance(bins, DenseBins) and card().shared_bytes < _HISTOGRAM_BYTES:
        raise RuntimeError("This GPU has under 64 KB of shared memory a block; use device='cpu'.")
    n_trees, capacity = growth.values.shape
    shapes = scratch_shapes(n_trees, capacity, len(growth.jobs), len(bins.offsets) - 1)
    return Scratch(**{name: cupy.empty(*spec) for name, spec in shapes.items()})


def find_splits(
    bins: Bins, growth: Growth, skip: int, count: int, merge: Callable[[], None] | None
) -> None:
    scratch, dense = growth.scratch, isinstance(bins, DenseBins)
    n_trees, _, n_rows = growth.rows.shape
    n_jobs, n_bins, n_features = n_trees * count, growth.histograms.shape[1], len(bins.offsets) - 1
    table = growth.rules, growth.trees, growth.nodes
    batch, histograms = (growth.jobs, n_jobs), (growth.histograms, n_bins)
    launch(
        NODES,
        "plan_search",
        1 + blocks_for(n_jobs * -(-n_bins // _CLEARED_CELLS), 1),
        _PLAN_THREADS,
        *(*table, skip, count, *batch),
        *(_FLUSH_COST if dense else 0, scratch.work_starts, *histograms),
    )

    work = growth.rules, growth.nodes, *batch, scratch.work_starts, growth.rows, growth.gradients
    if isinstance(bins, DenseBins):
        launch(
            _HISTOGRAM[bins.groups.dtype],
            "build_histograms",
            card().processors,
            _HISTOGRAM_THREADS,
            *(bins.groups, n_rows, bins.offsets, *work, *histograms),
            shared_bytes=_HISTOGRAM_BYTES,
        )
    else:
        launch(
            _SPARSE_HISTOGRAM,
            "add_stored_entries",
            blocks_for(n_trees * n_rows * WARP, _SPARSE_THREADS),
            _SPARSE_THREADS,
            *(bins.row_starts, bins.cells, n_rows, *work, *histograms),
        )
    if merge is not None:
        merge()
    feature_threads = 2 * n_jobs * n_features * WARP
    if not isinstance(bins, DenseBins):
        launch(
            _SPARSE_HISTOGRAM,
            "add_absent_entries",
            blocks_for(feature_threads, _SPARSE_THREADS),
            _SPARSE_THREADS,
            *(bins.offsets, bins.zero_bins, growth.rules, growth.nodes, *batch, *histograms),
        )

    interaction_words = 0 if growth.interactions is None else growth.interactions.shape[1]
    plain = growth.categorical is None and growth.monotone is None and growth.interactions is None
    scan = _SCAN[not plain]
    launch(
        scan,
        "scan_features",
        blocks_for(feature_threads, _SCAN_THREADS, per_processor=64),
        _SCAN_THREADS,
        *(*table, *batch, bins.offsets, growth.categorical, growth.monotone),
        *(growth.interactions, interaction_words, *histograms, scratch.candidates),
    )
    launch(
        scan,
        "choose_splits",
        blocks_for(2 * n_jobs * WARP, _SCAN_THREADS),
        _SCAN_THREADS,
        *(*table, *batch, bins.offsets, growth.categorical),
        *(*histograms, scratch.candidates, growth.sets),
    )


def make_splits(bins: Bins, growth: Growth, partition: bool) -> None:
    n_trees, _, n_rows = growth.rows.shape
    table = growth.rules, growth.trees, growth.nodes, growth.routes
    tile_starts = growth.scratch.tile_starts
    threads = WARP if 2 * len(growth.jobs) <= WARP * n_trees else _PLAN_THREADS
    children = growth.values, growth.monotone, tile_starts
    launch(NODES, "split_nodes", n_trees, threads, *table, *children)
    if partition:
        # Every node ends in a part-filled tile, so deep levels have more tiles than rows suggest.
        tiles = -(-n_rows // TILE) + growth.values.shape[1] // 4
        launch(
            _PARTITION[layout_of(bins)],
            "partition",
            (blocks_for(tiles, 1), n_trees),
            TILE_THREADS,
            *(
                *bin_arguments(bins, one_feature=True),
                *table,
                growth.sets,
                tile_starts,
                growth.rows,
            ),
        )
