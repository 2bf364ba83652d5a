"""Whole fits on the CPU, binning and checks included."""

import signal
import threading
import time
from functools import partial
from typing import Any

import numpy as np
import pandas
import polars
import pytest
import scipy.sparse
import xgboost
from sklearn.metrics import log_loss, mean_squared_error

import gpuboost
from bench import peers
from bench.tables import generated, generated_split
from bench.workloads import WORKLOADS
from gpuboost import backends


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


@pytest.mark.parametrize("container", ["float64", "pandas", "Polars"])
def test_fit_100k_by_28_from(race: Any, container: str) -> None:
    data = generated_split(100_000, 28)
    convert = {"float64": np.float64, "pandas": pandas.DataFrame, "Polars": polars.DataFrame}
    X, X_test = map(convert[container], (data.X, data.X_test))
    race(
        partial(peers.ours(100, 6).fit, X, data.y),
        {"XGBoost": partial(peers.peers(100, 6, data.X)["XGBoost"].fit, X, data.y)},
        lambda model: log_loss(data.y_test, model.predict_proba(X_test)),
    )


@pytest.mark.parametrize(
    ("rows", "columns", "density"),
    [(200_000, 50_000, 0.001), (100_000, 100, 0.1), (100_000, 28, 0.4)],
)
def test_fit_sparse(race: Any, rows: int, columns: int, density: float) -> None:
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array(
        (rows + 20_000, columns), density=density, dtype=np.float32, rng=rng
    ).tocsr()
    y = X @ (rng.normal(size=columns) * (rng.random(columns) < 100 / columns))
    trees = 10 if columns > 1000 else 100
    race(
        partial(gpuboost.XGBRegressor(n_estimators=trees, device="cpu").fit, X[:rows], y[:rows]),
        {"XGBoost": partial(xgboost.XGBRegressor(n_estimators=trees).fit, X[:rows], y[:rows])},
        lambda model: mean_squared_error(y[rows:], model.predict(X[rows:])),
    )


def test_fit_on_numpy_alone_100k_by_28(race: Any) -> None:
    data = generated_split(100_000, 28)
    with backends.chosen("numpy"):
        race(
            partial(peers.ours(100, 6).fit, data.X, data.y),
            {"XGBoost": partial(peers.peers(100, 6, data.X)["XGBoost"].fit, data.X, data.y)},
            lambda model: log_loss(data.y_test, model.predict_proba(data.X_test)),
        )


def test_ctrl_c_on_10m_by_28(remark: Any) -> None:
    X, y = generated(1_000_000, 28)
    X, y, waits = np.tile(X, (10, 1)), np.tile(y, 10), []
    for delay in (0.1, 0.5, 1, 2, 3):
        threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
        started = time.perf_counter()
        with pytest.raises(KeyboardInterrupt):
            peers.ours(10_000, 6).fit(X, y)
        waits.append(time.perf_counter() - started - delay)
    remark(f"stopped within {max(waits):.2f} s, at five moments")


@pytest.mark.parametrize("rows", [100_000, 1_000_000, 10_000_000])
def test_ten_times_the_rows(race: Any, rows: int) -> None:
    race(partial(peers.ours(30, 6).fit, *generated(rows, 28)), {})
