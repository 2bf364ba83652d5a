"""Fits that between them launch every kernel. Run as a module, it is compute-sanitizer's load."""

from __future__ import annotations

import re
from typing import Any
from unittest import mock

import cupy
import numpy as np
from scipy import sparse

import gpuboost
from bench.tables import generated
from gpuboost.backends.cuda import shap, source


def kernel_names() -> set[str]:
    text = "".join(path.read_text() for path in source.KERNEL_FOLDER.glob("*.cu"))
    return set(re.findall(r"__global__ void(?: __launch_bounds__\(.*?\))?\s+(\w+)", text))


def launch_every_kernel(rows: int, features: int = 36, depth: int = 4) -> None:
    X, y = generated(rows, features, classes=0)
    X[:, 2] += 5  # whole numbers from 0, which can be categories
    full, grades = np.nan_to_num(X), np.digitize(y, [-0.5, 0.5])
    thin = sparse.csr_array(np.where(full > 1, full, 0))

    def trees(kind: Any = gpuboost.GPUBoostRegressor, **parameters: Any) -> Any:
        return kind(**{"n_estimators": 1, "max_depth": depth, "device": "cuda"} | parameters)

    model = trees(categorical_features=[2], subsample=0.8).fit(X, y)
    model.shap_values(X)
    with mock.patch.object(shap, "_FEWEST_RESIDENT_BLOCKS", 1 << 20):  # as if the tree were deep
        model.shap_values(X)
    trees(max_bin=400, max_depth=7).fit(X, np.where(np.arange(rows) % 200, y, 1e9))
    trees(n_estimators=16, max_depth=1).fit(X[:50], y[:50]).predict(X[:9])
    trees(objective="reg:absoluteerror", grow_policy="lossguide", max_leaves=4).fit(thin, y)
    trees(gpuboost.GPUBoostClassifier).fit(X, grades).predict_proba(X)
    wide = cupy.asarray(np.tile(X, -(-100 // features)))
    trees(colsample_bytree=0.2, validation_fraction=0.1).fit(wide, cupy.asarray(y, np.float32))
    trees(gpuboost.GPUBoostRanker).fit(X, grades, qid=np.arange(rows) // 150)
    for matrix in (full, thin):
        for solver in ("gd", "sgd"):
            model = gpuboost.LinearRegression(solver, max_iter=1, tol=0, device="cuda")
            model.fit(matrix, y).predict(matrix)


if __name__ == "__main__":
    cupy.cuda.set_allocator(None)  # inside a pool, an overrun would land in a neighbouring array
    launch_every_kernel(4500)
