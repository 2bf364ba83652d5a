"""How much a forest uses each feature, by XGBoost's five measures."""

from __future__ import annotations

import numpy as np

from gpuboost.model.forest import Forest

KINDS = ("gain", "weight", "cover", "total_gain", "total_cover")


def forest_importances(forest: Forest, n_features: int, kind: str) -> np.ndarray:
    """The number of each feature's splits ("weight"), or their mean or total gain or cover."""
    if kind not in KINDS:
        raise ValueError(f"importance_type must be one of {KINDS}, not {kind!r}")
    splits = forest.feature >= 0
    features = forest.feature[splits]
    counts = np.bincount(features, minlength=n_features).astype(np.float64)
    if kind == "weight":
        return counts
    amounts = forest.gain if kind.endswith("gain") else forest.cover
    totals = np.bincount(features, amounts[splits], n_features).astype(np.float64)
    return totals if kind.startswith("total") else totals / np.maximum(counts, 1)
