"""`update_gradients` for a backend that has no single pass for it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.structures import Bins, Derivatives, Growth, Sampling, Trees

Operation = Callable[..., None]


def update_in_passes(add_trees: Operation, evaluate: Operation, quantise: Operation) -> Operation:
    def update_gradients(
        bins: Bins,
        finished: Trees | None,
        derivatives: Derivatives,
        growth: Growth,
        sampling: Sampling,
        reduce: Callable[[Array], Array],
    ) -> None:
        """Add any `finished` trees to the margins, and quantise the gradients that follow."""
        if finished is not None:
            add_trees(bins, finished, derivatives.margins)
        evaluate(*derivatives, growth.gradients.view(np.float64))
        quantise(growth, sampling, reduce)

    return update_gradients
