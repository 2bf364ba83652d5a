"""Linear fits on the CPU beside their peers."""

from functools import partial
from typing import Any, Self

import numpy as np
import pytest
from sklearn import linear_model

import gpuboost

SHAPES = {"tall": (1_000_000, 100), "small": (10_000, 20), "wide": (50_000, 1000)}
STEPS, EPOCHS = 100, 5
Data = tuple[np.ndarray, np.ndarray]


@pytest.fixture(scope="module", params=SHAPES)
def data(request: Any) -> Data:
    rng, (m, n) = np.random.default_rng(0), SHAPES[request.param]
    X = rng.standard_normal((m, n), np.float32)
    return X, X @ rng.standard_normal(n, np.float32) + 3 + rng.standard_normal(m, np.float32)


class NumPyLoop:
    """Batch descent as a textbook writes it, in X's precision."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.theta, self.intercept = np.zeros(X.shape[1], X.dtype), X.dtype.type(0)
        for _ in range(STEPS):
            residuals = self.predict(X) - y
            self.theta -= 0.01 * (X.T @ residuals) / len(y)
            self.intercept -= 0.01 * residuals.mean()
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X @ self.theta + self.intercept


def compare(race: Any, ours: Any, peer: Any, data: Data, slack: float = 1e-4) -> None:
    X, y = data
    race(
        partial(ours.set_params(device="cpu").fit, X, y),
        {type(peer).__name__: partial(peer.fit, X, y)},
        lambda model: np.mean(np.float64(model.predict(X) - y) ** 2),
        slack,
    )


def test_normal(race: Any, data: Data) -> None:
    compare(race, gpuboost.LinearRegression(), linear_model.LinearRegression(), data)


def test_gd(race: Any, data: Data) -> None:
    ours = gpuboost.LinearRegression(
        "gd", learning_rate=0.01, max_iter=STEPS, tol=0, standardize=False
    )
    compare(race, ours, NumPyLoop(), data)


def test_sgd(race: Any, data: Data) -> None:
    peer = linear_model.SGDRegressor(max_iter=EPOCHS, tol=None, random_state=0)
    compare(race, gpuboost.LinearRegression("sgd", max_iter=EPOCHS, tol=0), peer, data, slack=0)
