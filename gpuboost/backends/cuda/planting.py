"""Gradients as integers on the device. They are left as `kernels/pairs.cuh` lays them out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.binning import bin_arguments, layout_of, variants_reading_bins
from gpuboost.backends.cuda.growing import TILE, TILE_THREADS
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.portable import Formula
from gpuboost.backends.structures import Bins, Derivatives, Growth, Sampling, Trees

_QUANTISE = Variant("quantise.cu")
VARIANTS = [_QUANTISE]  # and `variants_for` each objective


@cache
def variants_for(formula: Formula) -> dict[np.dtype | None, Variant]:
    return variants_reading_bins("gradients.cu", (("formula", formula),))


def _quantising(growth: Growth, sampling: Sampling) -> tuple[Any, ...]:
    """For QUANTISING_PARAMETERS."""
    return growth.rules, growth.gradients, *sampling, growth.rows, growth.scratch.guesses


def quantise_gradients(
    growth: Growth, sampling: Sampling, reduce: Callable[[Array], Array]
) -> None:
    n_trees, n_rows, _ = growth.gradients.shape
    counts = growth.scratch.exponent_counts[:n_trees]
    shape = (blocks_for(n_rows, TILE, per_processor=4), n_trees), TILE_THREADS
    launch(_QUANTISE, "count_exponents", *shape, growth.gradients, n_rows, counts)
    results = reduce(counts), growth.trees, growth.totals
    launch(_QUANTISE, "quantise", *shape, n_rows, *_quantising(growth, sampling), *results)


def update_gradients(
    bins: Bins,
    finished: Trees | None,
    derivatives: Derivatives,
    growth: Growth,
    sampling: Sampling,
    reduce: Callable[[Array], Array],
) -> None:
    n_trees, n_rows, _ = growth.gradients.shape
    variant = variants_for(derivatives.formula)[layout_of(bins)]
    counts = growth.scratch.exponent_counts[:n_trees]
    shape = (blocks_for(n_rows, TILE, per_processor=3), n_trees), TILE_THREADS
    target_stride = n_rows if len(derivatives.targets) > 1 else 0
    shared = (
        *derivatives[1:],
        growth.scratch.labels.of(derivatives.targets),
        target_stride,
        *_quantising(growth, sampling),
    )
    trees = *bin_arguments(bins, few_features=True), *(finished or [None] * len(Trees._fields))
    launch(variant, "update_gradients", *shape, *trees, *shared, counts)
    results = reduce(counts), growth.trees, growth.totals
    launch(variant, "check_units", *shape, n_rows, *shared, *results)
