"""A tree's nodes on the device: its root, its new children, and its copy for the forest."""

from __future__ import annotations

from gpuboost.backends import gains
from gpuboost.backends.cuda.binning import bin_arguments, layout_of, variants_reading_bins
from gpuboost.backends.cuda.launching import WARP, blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.structures import Bins, Growth, TreeBuffer

TILE_THREADS, TILE = 256, 2048
_THREADS = 256

LEAF_WEIGHT = (("leaf_weight", gains.leaf_weight),)
_NODES = Variant("nodes.cu", (), LEAF_WEIGHT)
_PARTITION = variants_reading_bins("partition.cu")
_SAMPLE_COLUMNS = variants_reading_bins("sample_columns.cu", LEAF_WEIGHT)
VARIANTS = [_NODES, *_PARTITION.values(), *_SAMPLE_COLUMNS.values()]


def start_roots(bins: Bins, growth: Growth) -> None:
    (n_trees, _, n_rows), scratch = growth.rows.shape, growth.scratch
    table = growth.rules, growth.trees, growth.nodes, growth.routes, growth.values
    sums = growth.totals, scratch.guesses, scratch.exponent_counts
    launch(_NODES, "start_roots", n_trees, _THREADS, *table, n_rows, *sums)
    if scratch.features is None:
        return
    variant, places = (
        _SAMPLE_COLUMNS[layout_of(bins)],
        (scratch.features, scratch.features.shape[1]),
    )
    cells = bins.offsets, scratch.drawn_cells
    launch(variant, "draw_features", n_trees, _THREADS, *table[:2], *places, *cells)
    if scratch.tables is not None:
        source = bins if scratch.columns is None else bins._replace(columns=scratch.columns)
        arguments = *bin_arguments(source, few_features=True), *places, scratch.tables
        grid = blocks_for(n_rows, _THREADS, per_processor=32), n_trees
        launch(variant, "gather_features", grid, _THREADS, *arguments)


def make_splits(bins: Bins, growth: Growth, partition: bool) -> None:
    n_trees, _, n_rows = growth.rows.shape
    table = growth.rules, growth.trees, growth.nodes, growth.routes
    tile_starts = growth.scratch.tile_starts
    threads = WARP if 2 * len(growth.jobs) <= WARP * n_trees else _THREADS
    children = growth.values, growth.monotone, tile_starts
    launch(_NODES, "split_nodes", n_trees, threads, *table, *children)
    if partition:
        # Every node ends in a part-filled tile, so deep levels have more tiles than rows suggest.
        tiles = -(-n_rows // TILE) + growth.values.shape[1] // 4
        launch(
            _PARTITION[layout_of(bins)],
            "partition",
            (blocks_for(tiles, 1), n_trees),
            TILE_THREADS,
            *bin_arguments(bins, few_features=True),
            *(*table, growth.sets, tile_starts, growth.rows),
        )


def keep_trees(growth: Growth, n_nodes: int, buffer: TreeBuffer, first: int) -> None:
    table = growth.rules, growth.trees, growth.nodes, growth.routes, growth.values, growth.sets
    grid = blocks_for(n_nodes, _THREADS), len(growth.trees)
    launch(_NODES, "keep_trees", grid, _THREADS, *table, first, *buffer)
