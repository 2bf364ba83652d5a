"""`booster="gblinear"` on the CPU beside XGBoost's. The run prints the ratios."""

import time
from typing import Any

import numpy as np
import pytest
import xgboost
from sklearn.metrics import log_loss, mean_squared_error

import gpuboost

SHAPES = {"tall": (200_000, 28), "small": (10_000, 20), "wide": (20_000, 500)}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_gblinear(benchmark: Any, capsys: Any, task: str, shape: str) -> None:
    rng, (m, n) = np.random.default_rng(0), SHAPES[shape]
    X = rng.standard_normal((m, n), np.float32)
    y = X @ rng.normal(0, 2 / n**0.5, n) + rng.logistic(size=m)
    y = y > 0 if task == "Classifier" else y
    options = {"booster": "gblinear", "n_estimators": 100, "device": "cpu"}
    ours = getattr(gpuboost, f"GPUBoost{task}")(**options)
    peer, times = getattr(xgboost, f"XGB{task}")(**options), []
    for _ in range(3):
        start = time.perf_counter()
        peer.fit(X, y)
        times.append(time.perf_counter() - start)
    time.sleep(0.1)  # the peer's threads spin for a while
    benchmark.pedantic(ours.fit, (X, y), rounds=3)
    loss, peer_loss = (
        log_loss(y, model.predict_proba(X))
        if task == "Classifier"
        else mean_squared_error(y, model.predict(X))
        for model in (ours, peer)
    )
    seconds, peer_seconds = benchmark.stats.stats.min, min(times)
    benchmark.extra_info.update(peer_seconds=peer_seconds, loss=loss, peer_loss=peer_loss)
    with capsys.disabled():
        print(
            f"\n{task} {shape}: {seconds * 1e3:.0f} ms, XGBoost {peer_seconds * 1e3:.0f} ms, "
            f"{peer_seconds / seconds:.1f}x; loss {loss:.5f} against {peer_loss:.5f}"
        )
    assert loss <= 1.02 * peer_loss
