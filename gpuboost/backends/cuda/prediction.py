"""Running trees on the device."""

from __future__ import annotations

from gpuboost.backends import Array
from gpuboost.backends.cuda.binning import bin_arguments, layout_of, variants_reading_bins
from gpuboost.backends.cuda.launching import WARP, blocks_for, card, launch
from gpuboost.backends.cuda.memory import batch_budget
from gpuboost.backends.structures import GROUP_WIDTH, Bins, DenseBins, Trees

_THREADS = 256
_MOST_STAGED_BYTES = 128  # of one row
_FEWEST_TREES_FOR_WARPS = 16  # of one output
# Up to this many rows a processor, threads would mostly wait for loads. Staged ones are quicker.
_FEW_ROWS, _FEW_STAGED_ROWS = 256, 64
_ROWS_TO_FILL = 8192  # of a processor: four times the threads that it holds
_PREDICT = variants_reading_bins("predict.cu")
VARIANTS = list(_PREDICT.values())


def add_trees(bins: Bins, trees: Trees, margins: Array) -> None:
    (n_outputs, n_rows), n_trees = margins.shape, len(trees.roots)
    staged_groups = row_bytes = 0
    if isinstance(bins, DenseBins) and n_trees >= len(bins.groups):
        row_bytes = len(bins.groups) * GROUP_WIDTH * bins.groups.itemsize
        staged_groups = len(bins.groups) if row_bytes <= _MOST_STAGED_BYTES else 0
    variant, work = _PREDICT[layout_of(bins)], (*trees, n_trees, margins, n_outputs)
    few_rows = card().processors * (_FEW_STAGED_ROWS if staged_groups else _FEW_ROWS)
    if n_trees >= _FEWEST_TREES_FOR_WARPS * n_outputs and margins.size <= few_rows:
        blocks = blocks_for(margins.size * WARP, _THREADS, per_processor=32)
        launch(variant, "add_trees_by_warps", blocks, _THREADS, *bin_arguments(bins), *work)
        return
    launch(
        variant,
        "add_trees",
        blocks_for(n_rows, _THREADS, per_processor=32),
        _THREADS,
        *(*bin_arguments(bins), staged_groups, *work),
        shared_bytes=row_bytes * _THREADS if staged_groups else 0,
    )


def rows_at_once(row_bytes: int) -> int:
    return min(card().processors * _ROWS_TO_FILL, batch_budget() // row_bytes)
