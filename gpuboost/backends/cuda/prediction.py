"""Running trees on the device."""

from __future__ import annotations

from gpuboost.backends import Array
from gpuboost.backends.cuda.binning import bin_arguments, layout_of, variants_reading_bins
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.structures import GROUP_WIDTH, Bins, DenseBins, Trees

_THREADS = 256
_MOST_STAGED_BYTES = 128  # of one row
_PREDICT = variants_reading_bins("predict.cu")
VARIANTS = list(_PREDICT.values())


def add_trees(bins: Bins, trees: Trees, margins: Array) -> None:
    (n_outputs, n_rows), n_trees = margins.shape, len(trees.roots)
    staged_groups = row_bytes = 0
    if isinstance(bins, DenseBins) and n_trees >= len(bins.groups):
        row_bytes = len(bins.groups) * GROUP_WIDTH * bins.groups.itemsize
        staged_groups = len(bins.groups) if row_bytes <= _MOST_STAGED_BYTES else 0
    launch(
        _PREDICT[layout_of(bins)],
        "add_trees",
        blocks_for(n_rows, _THREADS, per_processor=32),
        _THREADS,
        *(*bin_arguments(bins), staged_groups),
        *(*trees, n_trees),
        *(margins, n_outputs),
        shared_bytes=row_bytes * _THREADS if staged_groups else 0,
    )
