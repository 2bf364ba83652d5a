"""Each library's classifier, with the same trees, depth, bins, rate and threads."""

from __future__ import annotations

from typing import Any

import catboost
import joblib
import lightgbm
import xgboost

import gpuboost

THREADS = joblib.cpu_count()


def ours(trees: int, depth: int) -> Any:
    return gpuboost.GPUBoostClassifier(
        n_estimators=trees, max_depth=depth, n_jobs=THREADS, device="cpu"
    )


def peers(trees: int, depth: int, X: Any) -> dict[str, Any]:
    """Categorical columns must have pandas' category type."""
    categorical = [name for name, kind in getattr(X, "dtypes", {}).items() if kind == "category"]
    light = {
        "n_estimators": trees,
        "max_depth": depth,
        "num_leaves": 2**depth,
        "learning_rate": 0.3,
        "max_bin": 255,
        "reg_lambda": 1,
        "min_child_weight": 1,
        "min_child_samples": 1,
        "n_jobs": THREADS,
        "verbose": -1,
    }
    return {
        "XGBoost": xgboost.XGBClassifier(
            n_estimators=trees, max_depth=depth, n_jobs=THREADS, enable_categorical=True
        ),
        "LightGBM": lightgbm.LGBMClassifier(**light),
        "LightGBM quantised": lightgbm.LGBMClassifier(**light, use_quantized_grad=True),
        "CatBoost": catboost.CatBoostClassifier(
            iterations=trees,
            depth=depth,
            learning_rate=0.3,
            border_count=255,
            cat_features=categorical or None,
            thread_count=THREADS,
            verbose=False,
            allow_writing_files=False,
        ),
    }
