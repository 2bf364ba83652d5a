"""DART and cross-validation on the CPU beside XGBoost's. `pytest bench/test_workflow.py`."""

import time
from collections.abc import Callable
from typing import Any

import pytest
import xgboost
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import gpuboost
from bench.tables import generated, generated_split

ROUNDS = 100


@pytest.fixture
def race(benchmark: Any, capsys: Any, request: Any) -> Callable[..., None]:
    def run(ours: Callable[[], float], peer: Callable[[], float]) -> None:
        """Each side trains and returns its test loss. Ours may be at most 2% higher."""
        loss = benchmark.pedantic(ours, rounds=2, warmup_rounds=1)
        start = time.perf_counter()
        peer_loss = peer()
        seconds, peer_seconds = benchmark.stats.stats.min, time.perf_counter() - start
        benchmark.extra_info.update(peer_seconds=peer_seconds, loss=loss, peer_loss=peer_loss)
        with capsys.disabled():
            print(
                f"\n{request.node.name}: {seconds:.3f} s, XGBoost {peer_seconds:.3f} s, "
                f"{peer_seconds / seconds:.1f}x; loss {loss:.5f} against {peer_loss:.5f}"
            )
        assert loss <= 1.02 * peer_loss

    return run


def test_dart(race: Callable[..., None]) -> None:
    data = generated_split(20_000, 28)

    def fit(library: Any) -> float:
        model = library.XGBClassifier(
            n_estimators=ROUNDS, booster="dart", rate_drop=0.1, device="cpu"
        )
        return log_loss(data.y_test, model.fit(data.X, data.y).predict_proba(data.X_test))

    race(lambda: fit(gpuboost), lambda: fit(xgboost))


@pytest.mark.parametrize("rows", [5_000, 100_000])
def test_cv(race: Callable[..., None], rows: int) -> None:
    X, y = generated(rows, 28)
    folds = list(StratifiedKFold(5).split(X, y))

    def ours() -> float:
        estimator = gpuboost.GPUBoostClassifier(n_estimators=ROUNDS, device="cpu")
        return gpuboost.cv(estimator, X, y, folds=folds).mean["test"]["logloss"][-1]

    def peer() -> float:
        table = xgboost.DMatrix(X, y)
        curves = xgboost.cv({"objective": "binary:logistic"}, table, ROUNDS, folds=folds)
        return curves["test-logloss-mean"].iloc[-1]

    race(ours, peer)
