"""Linear fits on the CPU beside their peers, and their accuracy."""

import json
from functools import partial
from typing import Any, Self

import numpy as np
import pytest
from sklearn import linear_model

import gpuboost
from bench.tables import data_file
from bench.workloads import real_or_skip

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


def test_correct_digits_on_nist(remark: Any) -> None:
    if not (path := data_file("nist.json")).is_file():
        pytest.skip(f"{path} is not there")
    digits = {}
    for name, problem in json.loads(path.read_text()).items():
        X, certified = np.array(problem["x"]), problem["certified_coefficients"]
        if X.shape[1] == 1:
            X = X ** np.arange(1, problem["degree"] + 1)
        model = gpuboost.LinearRegression(fit_intercept=problem["intercept"]).fit(X, problem["y"])
        found = np.append([model.intercept_] * problem["intercept"], model.coef_)
        digits[name] = -np.log10(max(np.abs(found / certified - 1).max(), 1e-15))
    worst = sorted(digits, key=digits.__getitem__)[:3]
    remark(f"of {len(digits)}, the fewest: " + ", ".join(f"{n} {digits[n]:.1f}" for n in worst))
    assert digits[worst[0]] >= 6


@pytest.mark.parametrize("name", ["california_housing", "diamonds"])
@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_descent_converges(remark: Any, name: str, solver: str) -> None:
    X, y = real_or_skip(name)
    X = X.select_dtypes("number").dropna()
    y = y[X.index]
    least, reached = (
        np.mean((gpuboost.LinearRegression(own).fit(X, y).predict(X) - y) ** 2)
        for own in ("normal", solver)
    )
    remark(f" training loss {reached / least - 1:.4%} above the least")
    assert reached <= least * (1 + 1e-6)
