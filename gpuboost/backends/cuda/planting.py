"""Starting trees on the device."""

from __future__ import annotations

from gpuboost.backends import Array
from gpuboost.backends.cuda.growing import NODES, TILE, TILE_THREADS
from gpuboost.backends.cuda.launching import WARP, blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.structures import Growth

_QUANTISE = Variant("quantise.cu")
VARIANTS = [_QUANTISE]


def count_exponents(growth: Growth) -> Array:
    n_trees, n_rows, _ = growth.gradients.shape
    counts = growth.scratch.exponent_counts[:n_trees]
    counts.fill(0)
    grid = blocks_for(n_rows, TILE), n_trees
    launch(_QUANTISE, "count_exponents", grid, TILE_THREADS, growth.gradients, n_rows, counts)
    return counts


def plant(growth: Growth, exponent_counts: Array, first_number: int, row_ids: Array) -> None:
    n_trees, n_rows, _ = growth.gradients.shape
    launch(
        _QUANTISE,
        "start_trees",
        (1, n_trees),
        2 * WARP,
        *(growth.rules, growth.trees, exponent_counts, int(first_number), growth.totals),
    )
    launch(
        _QUANTISE,
        "quantise",
        (blocks_for(n_rows, TILE, per_processor=4), n_trees),
        TILE_THREADS,
        *(
            growth.rules,
            growth.trees,
            growth.gradients,
            n_rows,
            row_ids,
            growth.rows,
            growth.totals,
        ),
    )


def start_roots(growth: Growth) -> None:
    n_trees = len(growth.trees)
    launch(
        NODES,
        "start_roots",
        blocks_for(n_trees, WARP),
        WARP,
        *(growth.rules, growth.trees, n_trees),
        *(growth.nodes, growth.routes, growth.values, growth.totals),
    )
