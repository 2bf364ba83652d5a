"""Finding the splits of a batch of nodes. No launch makes the host wait."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import gains
from gpuboost.backends.cuda.binning import BIN_TYPES
from gpuboost.backends.cuda.growing import LEAF_WEIGHT
from gpuboost.backends.cuda.launching import WARP, blocks_for, card, launch
from gpuboost.backends.cuda.source import C_TYPES, Variant
from gpuboost.backends.structures import GROUP_WIDTH, Bins, DenseBins, Growth

_PLAN_THREADS, _CLEARED_PLACES = 256, 16
_HISTOGRAM_THREADS, _OWNER_THREADS, _HISTOGRAM_BYTES = 1024, 512, 64 << 10
_SPARSE_THREADS, _SCAN_THREADS = 256, 128
_FLUSH_COST = 1024  # what starting on a node costs a histogram block, counted in rows
_ALWAYS_OWNED = 4096  # rows; a block adds these in about the time of a launch

_GAINS = LEAF_WEIGHT + tuple(
    (formula.__name__, formula)
    for formula in (
        gains.score_at,
        gains.free_score,
        gains.bounded_score,
        gains.allowed_gain,
        gains.level_key,
        gains.goes_in_set,
    )
)
_PLAN = Variant("plan.cu", (), _GAINS[:2])
_SCAN = [Variant("scan.cu", (("CONSTRAINED", flag),), _GAINS) for flag in (0, 1)]
_SPARSE_HISTOGRAM = Variant("sparse_histogram.cu", (), LEAF_WEIGHT)
_HISTOGRAM = {
    dtype: Variant("histogram.cu", (("BIN", C_TYPES[dtype.name]),), LEAF_WEIGHT)
    for dtype in BIN_TYPES[:2]
}
_OWNED = Variant("owned_nodes.cu", (("BIN", C_TYPES["uint8"]),), _GAINS)
VARIANTS = [_PLAN, _OWNED, *_SCAN, _SPARSE_HISTOGRAM, *_HISTOGRAM.values()]


def _most_owned_rows(n_rows: int, n_tables: int, count: int) -> int:
    """The largest node that one block takes whole, or -1 if that would not pay.

    `n_tables` counts the groups of features of all trees, each with `count` pairs to search.
    """
    if n_rows <= _ALWAYS_OWNED:
        return n_rows
    # A level reads at most half of the rows. No block should get much more than its share of them.
    limit = n_tables * n_rows // (2 * card().processors) // 4
    return min(limit, n_rows) if limit >= n_rows // (4 * count) else -1


def find_splits(
    bins: Bins, growth: Growth, skip: int, count: int, merge: Callable[[], None] | None
) -> None:
    scratch, (n_trees, _, n_rows) = growth.scratch, growth.rows.shape
    n_entries, every_feature = 2 * n_trees * count, (None, len(bins.offsets) - 1)
    places = (
        every_feature if scratch.features is None else (scratch.features, scratch.features.shape[1])
    )
    table = growth.rules, growth.trees, growth.nodes, scratch.entries, n_entries
    batch = *table, bins.offsets, growth.histograms, growth.histograms.shape[1]
    search = *batch, *places  # for SEARCH_PARAMETERS
    plain = growth.categorical is None and growth.monotone is None and growth.interactions is None
    dense, n_groups = isinstance(bins, DenseBins), -(-places[1] // GROUP_WIDTH)

    most_owned = -1
    if isinstance(bins, DenseBins) and bins.groups.dtype == np.uint8 and plain and merge is None:
        most_owned = _most_owned_rows(n_rows, n_trees * n_groups, count)
    all_owned = most_owned == n_rows
    cleared = places if merge is None else every_feature  # workers add up whole histograms
    pieces = n_trees * count * -(-cleared[1] // _CLEARED_PLACES)
    launch(
        _PLAN,
        "plan_search",
        1 if all_owned else 1 + blocks_for(pieces, 1),
        WARP if all_owned and n_entries <= WARP else _PLAN_THREADS,
        *(skip, count, growth.jobs, most_owned, _FLUSH_COST if dense else 0, scratch.work_starts),
        *(*batch, *cleared),
    )

    rows = n_rows, growth.rows, growth.gradients
    if isinstance(bins, DenseBins):
        own, step = scratch.tables, 2 if scratch.always_subtracts else 1
        source = (bins.groups, 0) if own is None else (own, own.size // len(own))
        if most_owned >= 0:
            shape = n_entries // step * n_groups, _OWNER_THREADS
            arguments = *source, *rows, step, *search
            launch(_OWNED, "search_owned_nodes", *shape, *arguments, shared_bytes=_HISTOGRAM_BYTES)
        if all_owned:
            return
        variant, shape = _HISTOGRAM[bins.groups.dtype], (card().processors, _HISTOGRAM_THREADS)
        arguments = *source, *rows, scratch.work_starts, *search
        launch(variant, "build_histograms", *shape, *arguments, shared_bytes=_HISTOGRAM_BYTES)
    else:
        blocks = blocks_for(n_trees * n_rows * WARP, _SPARSE_THREADS)
        arguments = bins.row_starts, bins.cells, scratch.drawn_cells, *rows, scratch.work_starts
        launch(
            _SPARSE_HISTOGRAM, "add_stored_entries", blocks, _SPARSE_THREADS, *arguments, *search
        )
    if merge is not None:
        merge()
    if not isinstance(bins, DenseBins):
        blocks = blocks_for(n_entries * places[1] * WARP, _SPARSE_THREADS)
        launch(
            _SPARSE_HISTOGRAM,
            "add_absent_entries",
            blocks,
            _SPARSE_THREADS,
            bins.zero_bins,
            *search,
        )
    _scan(growth, plain, n_entries, places[1], search)


def _scan(
    growth: Growth, plain: bool, n_entries: int, n_places: int, search: tuple[Any, ...]
) -> None:
    words = 0 if growth.interactions is None else growth.interactions.shape[1]
    launch(
        _SCAN[not plain],
        "scan_features",
        blocks_for(n_entries * n_places * WARP, _SCAN_THREADS, per_processor=64),
        _SCAN_THREADS,
        *(growth.categorical, growth.monotone, growth.interactions, words, *search),
    )
    if growth.sets is not None:
        blocks = blocks_for(n_entries * WARP, _SCAN_THREADS)
        arguments = growth.categorical, growth.sets, *search
        launch(_SCAN[True], "write_sets", blocks, _SCAN_THREADS, *arguments)
