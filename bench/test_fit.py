"""Whole fits on the CPU, binning and checks included."""

from functools import partial
from typing import Any

import numpy as np
import pytest
import scipy.sparse
import xgboost
from sklearn.metrics import log_loss, mean_squared_error

import gpuboost
from bench import peers
from bench.tables import generated
from bench.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_fit(race: Any, name: str) -> None:
    work = WORKLOADS[name]
    data = work.load()
    others = peers.peers(work.trees, work.depth, data.X)
    race(
        partial(peers.ours(work.trees, work.depth).fit, data.X, data.y),
        {name: partial(model.fit, data.X, data.y) for name, model in others.items()},
        lambda model: log_loss(data.y_test, model.predict_proba(data.X_test)),
    )


def test_fit_sparse_200k_by_50k(race: Any) -> None:
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array(
        (220_000, 50_000), density=1e-3, dtype=np.float32, rng=rng
    ).tocsr()
    y = X @ (rng.normal(size=50_000) * (rng.random(50_000) < 0.002))
    train = X[:200_000], y[:200_000]
    race(
        partial(gpuboost.XGBRegressor(n_estimators=10, device="cpu").fit, *train),
        {"XGBoost": partial(xgboost.XGBRegressor(n_estimators=10).fit, *train)},
        lambda model: mean_squared_error(y[200_000:], model.predict(X[200_000:])),
    )


@pytest.mark.parametrize("rows", [300_000, 3_000_000])
def test_ten_times_the_rows(race: Any, rows: int) -> None:
    race(partial(peers.ours(30, 6).fit, *generated(rows, 28)), {})
