"""The CUDA backend: launchers for the raw kernels in `kernels/`."""

import cupy as xp

from gpuboost.backends.cuda import arrays, cuts
from gpuboost.backends.cuda.binning import bin_block, bin_entries, empty_bins
from gpuboost.backends.cuda.elementwise import evaluate, log_sum_exp, sum_limbs
from gpuboost.backends.cuda.growing import keep_trees, make_splits, start_roots
from gpuboost.backends.cuda.memory import (
    Session,
    batch_budget,
    buffer_budget,
    device_name,
    empty_records,
    free_bytes,
    histogram_budget,
    read_records,
    reads_are_free,
    synchronize,
    to_device,
    view_of,
)
from gpuboost.backends.cuda.planting import quantise_gradients, update_gradients
from gpuboost.backends.cuda.prediction import add_trees, rows_at_once
from gpuboost.backends.cuda.quantiles import select_quantiles, settle_leaves
from gpuboost.backends.cuda.ranking import lambda_gradients, rank_rows
from gpuboost.backends.cuda.scratch import growth_scratch
from gpuboost.backends.cuda.searching import find_splits
from gpuboost.backends.cuda.shap import add_contributions
from gpuboost.backends.cuda.uploading import resident_blocks
from gpuboost.backends.numpy.binning import with_columns
