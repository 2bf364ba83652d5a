"""The NumPy backend: the fallback, and the specification of every operation.

These names are the whole contract between a backend and the rest of the package.
"""

import numpy as xp

from gpuboost.backends.numpy.binning import bin_block, bin_entries, empty_bins, with_columns
from gpuboost.backends.numpy.elementwise import evaluate, log_sum_exp, sum_limbs
from gpuboost.backends.numpy.growing import find_splits, keep_trees, make_splits
from gpuboost.backends.numpy.memory import (
    Session,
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
from gpuboost.backends.numpy.planting import (
    growth_scratch,
    quantise_gradients,
    start_roots,
    update_gradients,
)
from gpuboost.backends.numpy.prediction import add_trees
from gpuboost.backends.numpy.quantiles import select_quantiles, settle_leaves
from gpuboost.backends.numpy.ranking import lambda_gradients, rank_rows
from gpuboost.backends.numpy.shap import add_contributions
