"""Linear fits on the CPU beside their peers. `pytest bench/test_linear.py` prints the ratios."""

import time
from collections.abc import Callable
from typing import Any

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

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        self.theta, self.intercept = np.zeros(X.shape[1], X.dtype), X.dtype.type(0)
        for _ in range(STEPS):
            residuals = self.predict(X) - y
            self.theta -= 0.01 * (X.T @ residuals) / len(y)
            self.intercept -= 0.01 * residuals.mean()

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X @ self.theta + self.intercept


@pytest.fixture
def race(benchmark: Any, capsys: Any, request: Any) -> Callable[..., None]:
    def run(ours: Any, peer: Any, X: np.ndarray, y: np.ndarray, slack: float = 1e-4) -> None:
        """Compare the best times. Our loss may exceed the peer's by the share `slack`."""
        times: list[float] = []
        while not times or (sum(times) < 2 and len(times) < 50):
            start = time.perf_counter()
            peer.fit(X, y)
            times.append(time.perf_counter() - start)
        time.sleep(0.3)  # the peer's threads spin for a while
        rounds = max(3, len(times))
        benchmark.pedantic(ours.set_params(device="cpu").fit, (X, y), rounds=rounds)
        seconds, peer_seconds = benchmark.stats.stats.min, min(times)
        loss, peer_loss = (np.mean(np.float64(m.predict(X) - y) ** 2) for m in (ours, peer))
        benchmark.extra_info.update(peer_seconds=peer_seconds, loss=loss, peer_loss=peer_loss)
        with capsys.disabled():
            print(
                f"\n{request.node.name}: {seconds * 1e3:.2f} ms, {type(peer).__name__} "
                f"{peer_seconds * 1e3:.2f} ms, {peer_seconds / seconds:.1f}x; "
                f"loss {loss:.5f} against {peer_loss:.5f}"
            )
        assert loss <= peer_loss * (1 + slack)

    return run


def test_normal(race: Any, data: Data) -> None:
    race(gpuboost.LinearRegression(), linear_model.LinearRegression(), *data)


def test_gd(race: Any, data: Data) -> None:
    ours = gpuboost.LinearRegression(
        "gd", learning_rate=0.01, max_iter=STEPS, tol=0, standardize=False
    )
    race(ours, NumPyLoop(), *data)


def test_sgd(race: Any, data: Data) -> None:
    peer = linear_model.SGDRegressor(max_iter=EPOCHS, tol=None, random_state=0)
    race(gpuboost.LinearRegression("sgd", max_iter=EPOCHS, tol=0), peer, *data, slack=0)
