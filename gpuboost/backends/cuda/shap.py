"""One pass of TreeSHAP on the device."""

from __future__ import annotations

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.binning import bin_arguments, layout_of, variants_reading_bins
from gpuboost.backends.cuda.launching import blocks_for, card, launch
from gpuboost.backends.cuda.memory import batch_budget
from gpuboost.backends.records import SHAP_POINTS
from gpuboost.backends.structures import Bins, Tours

_THREADS = 64
_FRAME_BYTES = _THREADS * (2 * SHAP_POINTS * 8 + 1)
_FEWEST_RESIDENT_BLOCKS = 2  # with fewer, shared memory would leave a processor's schedulers idle
_SHAP = variants_reading_bins("shap.cu")
VARIANTS = list(_SHAP.values())


def add_contributions(bins: Bins, tours: Tours, tables: Array, totals: Array) -> None:
    (_, n_features, n_rows), n_tours = totals.shape, len(tours.starts) - 1
    variant, n_tasks = _SHAP[layout_of(bins)], -(-n_rows // _THREADS) * n_tours
    arguments = (
        *bin_arguments(bins),
        *(tours.starts, tours.visits, tours.sets, n_tours),
        *(tables, totals, n_features),
    )
    path_bytes = tours.deepest * _FRAME_BYTES  # the deepest splits have two leaves, so need none
    if path_bytes * _FEWEST_RESIDENT_BLOCKS <= card().shared_bytes:
        # Trees differ in size, so many short blocks balance better than a few long ones.
        blocks = blocks_for(n_tasks, 1, per_processor=2048)
        launch(variant, "tour_trees", blocks, _THREADS, *arguments, shared_bytes=path_bytes)
    else:
        blocks = min(blocks_for(n_tasks, 1), max(1, batch_budget() // path_bytes))
        frames = cupy.empty(blocks * path_bytes, np.uint8)
        launch(variant, "tour_deep_trees", blocks, _THREADS, *arguments, frames, tours.deepest)
