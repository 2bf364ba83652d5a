"""The Numba backend: the NumPy backend with its hot loops compiled."""

import numpy as xp

from gpuboost.backends.numba.binning import bin_block, bin_entries, empty_bins
from gpuboost.backends.numba.elementwise import evaluate, log_sum_exp, sum_limbs
from gpuboost.backends.numba.expanding import with_columns
from gpuboost.backends.numba.partitioning import make_splits
from gpuboost.backends.numba.planting import quantise_gradients, start_roots, update_gradients
from gpuboost.backends.numba.prediction import add_trees
from gpuboost.backends.numba.quantiles import select_quantiles, settle_leaves
from gpuboost.backends.numba.ranking import lambda_gradients, rank_rows
from gpuboost.backends.numba.scratch import growth_scratch
from gpuboost.backends.numba.searching import find_splits
from gpuboost.backends.numba.shap import add_contributions
from gpuboost.backends.numba.threads import Session
from gpuboost.backends.numpy.growing import keep_trees
from gpuboost.backends.numpy.memory import (
    batch_budget,
    buffer_budget,
    device_name,
    empty_records,
    free_bytes,
    histogram_budget,
    read_records,
    reads_are_free,
    resident_blocks,
    rows_at_once,
    synchronize,
    to_device,
)
