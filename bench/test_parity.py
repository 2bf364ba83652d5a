"""Test loss beside XGBoost's at the same parameters, and one model on every backend."""

from statistics import fmean
from typing import Any

import numpy as np
import pytest
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import gpuboost
from bench.tables import shuffled_split
from bench.workloads import real_or_skip, with_categories
from gpuboost import backends
from tests.backends.test_same_model import assert_same_forest
from tests.conftest import require_cuda

NUMERIC = ["california_housing", "higgs_sample", "letter"]
AS_THEY_COME = ["adult", "bird_strikes", "lending_club", "flights"]
_SPLITS = 20


def _table(name: str) -> tuple[Any, Any, str]:
    X, y = real_or_skip(name)
    X = X.select_dtypes("number") if name in NUMERIC else X
    if y.dtype.kind == "f":
        return X, y, "XGBRegressor"
    return X, np.unique(y, return_inverse=True)[1], "XGBClassifier"


def _mean_loss(library: Any, kind: str, X: Any, y: Any) -> float:
    losses = []
    for seed in range(_SPLITS):
        data = shuffled_split(X, y, seed)
        model = getattr(library, kind)(n_estimators=100, device="cpu", enable_categorical=True)
        model.fit(data.X, data.y)
        if kind == "XGBRegressor":
            losses.append(root_mean_squared_error(data.y_test, model.predict(data.X_test)))
        else:
            losses.append(log_loss(data.y_test, model.predict_proba(data.X_test)))
    return fmean(losses)


@pytest.mark.parametrize("name", NUMERIC + AS_THEY_COME)
def test_loss(remark: Any, name: str) -> None:
    X, y, kind = _table(name)
    ratio = _mean_loss(gpuboost, kind, X, y) / _mean_loss(xgboost, kind, with_categories(X), y)
    remark(f"{ratio:.4f} of XGBoost's, over {_SPLITS} splits")
    assert ratio <= 1.01


@pytest.mark.parametrize("name", NUMERIC)
def test_cuda_equals_numpy_on_a_slice(name: str) -> None:
    """Without a GPU, on the emulator."""
    require_cuda()
    X, y, kind = _table(name)
    forests = []
    for backend in ("cuda", "numpy"):
        with backends.chosen(backend):
            forests.append(getattr(gpuboost, kind)(n_estimators=2).fit(X[:1500], y[:1500]).forest_)
    assert_same_forest(*forests)
