"""Predictions and explanations on the CPU, through the estimator."""

from functools import partial
from typing import Any

import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.metrics import log_loss

from bench import peers
from bench.tables import generated, shuffled_split
from bench.workloads import WORKLOADS, real_or_skip, with_categories

_MOST_TRAINING_ROWS = 100_000


def fitted(X: Any, y: Any, trees: int = 100, depth: int = 6) -> tuple[Any, Any]:
    X, y = X[:_MOST_TRAINING_ROWS], y[:_MOST_TRAINING_ROWS]
    return peers.ours(trees, depth).fit(X, y), peers.peers(trees, depth, X)["XGBoost"].fit(X, y)


def race_predictions(race: Any, models: tuple[Any, Any], X: Any) -> None:
    race(partial(models[0].predict_proba, X), {"XGBoost": partial(models[1].predict_proba, X)})


@pytest.mark.parametrize("name", list(WORKLOADS)[:7])
def test_predict(race: Any, name: str) -> None:
    work = WORKLOADS[name]
    data = work.load()
    race_predictions(race, fitted(data.X, data.y, work.trees, work.depth), data.X_test)


@pytest.mark.parametrize("rows", [1, 100, 100_000])
@pytest.mark.parametrize("container", ["array", "frame", "sparse"])
def test_predict_rows(race: Any, container: str, rows: int) -> None:
    X, y = generated(100_000, 28)
    if container == "frame":
        X = pd.DataFrame(X).add_prefix("x")
    elif container == "sparse":
        X = scipy.sparse.csr_array(X * (X > 0.5))
    race_predictions(race, fitted(X[:20_000], y[:20_000]), X[:rows])


def test_flights_from_text_columns_to_prediction(race: Any) -> None:
    data = shuffled_split(*real_or_skip("flights"))

    def ours() -> Any:
        return peers.ours(100, 6).fit(data.X, data.y).predict_proba(data.X_test)

    def peer() -> Any:
        X = with_categories(data.X)
        X_test = with_categories(data.X_test)
        for name in X.select_dtypes("category"):
            X_test[name] = X_test[name].cat.set_categories(X[name].cat.categories)
        return peers.peers(100, 6, X)["XGBoost"].fit(X, data.y).predict_proba(X_test)

    race(ours, {"XGBoost": peer}, partial(log_loss, data.y_test))


@pytest.mark.parametrize("depth", [6, 10])
def test_shap_at_depth(race: Any, depth: int) -> None:
    X, y = generated(50_000, 28)
    ours, peer = fitted(X, y, depth=depth)
    rows = X[:1000]
    race(
        partial(ours.shap_values, rows),
        {"XGBoost": lambda: peer.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True)},
    )
