"""One pass of TreeSHAP. The method is explained in gpuboost/model/shap.py."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends import records as r
from gpuboost.backends.numpy.binning import bins_at
from gpuboost.backends.numpy.prediction import goes_right
from gpuboost.backends.structures import Bins, Tours


def add_contributions(bins: Bins, tours: Tours, tables: Array, totals: Array) -> None:
    """Add each split's part of the integral to int64 `totals` (outputs, features, rows)."""
    rows = np.arange(totals.shape[2])
    # By depth, along the path to the current split. Reaches and means are (points, rows).
    states: dict[int, Array] = {}
    left_means, reaches = {}, {0: np.ones((r.SHAP_POINTS, 1))}
    mean: Array = None  # of the subtree that was finished last
    for visit in tours.visits:
        depth, flags = int(visit["depth"]), int(visit["flags"])
        if flags & r.VISIT_ARRIVES:
            found = bins_at(bins, rows, visit["feature"])
            state = r.ROW_WENT_LEFT + goes_right(found, visit["split"], visit["kind"], tours.sets)
            if visit["earlier"] >= 0:
                way = r.ROW_WENT_RIGHT if flags & r.VISIT_RIGHT_OF_EARLIER else r.ROW_WENT_LEFT
                state = np.where(states[int(visit["earlier"])] == way, state, r.ROW_STRAYED)
            states[depth] = state
        mixes, slopes = tables[visit["table"]].transpose(1, 2, 0)
        mix = mixes.take(states[depth], axis=1)
        if flags & r.VISIT_TO_LEFT:
            reaches[depth + 1] = reaches[depth] * mix
        elif flags & r.VISIT_TO_RIGHT:
            reaches[depth + 1] = reaches[depth] * (1 - mix)
            left_means[depth] = mean
        else:
            if flags & r.VISIT_RIGHT_LEAF:
                left, right = mean, visit["right_value"]
            else:
                left, right = left_means[depth], mean
            gap = (visit["left_value"] if flags & r.VISIT_LEFT_LEAF else left) - right
            first, second, third = reaches[depth] * slopes.take(states[depth], axis=1) * gap
            totals[visit["output"], visit["feature"]] += (first + second + third).astype(np.int64)
            mean = right + mix * gap
