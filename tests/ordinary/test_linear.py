"""Linear regression."""

from functools import partial

import numpy as np
import pytest

from gpuboost import LinearRegression
from tests.ordinary.cases import close, explains, generator, may_refuse, must_refuse, plane

pytestmark = pytest.mark.usefixtures("each_backend")


def houses(solver):
    rng = generator()
    X = np.c_[rng.uniform(400, 4000, 600), rng.integers(1, 7, 600), rng.integers(1900, 2025, 600)]
    y = X @ [150.0, 20_000.0, 900.0] - 1.6e6
    model = LinearRegression(solver=solver).fit(X, y)
    explains(model.predict(X), y, 0.99)
    explains(X @ model.coef_ + model.intercept_, y, 0.99, "coef_ in the caller's units")


def test_gd_on_unscaled_features():
    """NVIDIA/cuml#667"""
    houses("gd")


def test_sgd_on_unscaled_features():
    """NVIDIA/cuml#667"""
    houses("sgd")


def test_descent_stops_regardless_of_target_scale():
    X, y = plane(60)
    for solver in ("sgd", "gd"):
        for scale in (1e-9, 1e12):
            got = LinearRegression(solver=solver).fit(X, y * scale).predict(X)
            explains(got, y * scale, 0.99, f"{solver} at {scale:g}")


def test_collinear_and_constant_columns():
    """scikit-learn/scikit-learn#18751"""
    X, y = plane()
    group = np.arange(len(y)) % 3
    X = np.c_[X, X[:, 0] * 2.54, np.eye(3)[group], np.full(len(y), 0.1)]
    model = LinearRegression(solver="normal").fit(X, y + group)
    close(model.predict(X), y + group, 1e-4)
    assert np.abs(model.coef_).max() < 100, f"coefficient {np.abs(model.coef_).max():.3g}"


def test_timestamp_beside_a_small_feature():
    rng = generator()
    when, rate = 1.79e9 + rng.uniform(0, 3e7, 500), rng.uniform(0, 1, 500)
    X, y = np.c_[when, rate], 1e-7 * (when - 1.79e9) + 5 * rate
    model = LinearRegression(solver="normal").fit(X, y)
    close(model.coef_ / [1e-7, 5], [1, 1], 1e-3, "coefficient ratio")
    close(model.predict(X), y, 1e-3)


def test_float32_with_many_rows():
    """scikit-learn/scikit-learn#23376 and #33032"""
    X = generator().integers([5000, 0], [9000, 20], (500_000, 2)).astype(np.float32)
    y = 2 * X[:, 0] - 7 * X[:, 1] + 4  # exact in float32
    model = LinearRegression(solver="normal").fit(X, y)
    close(model.coef_, [2, -7], 1e-3, "coef_")
    close(model.intercept_, 4, 0.1, "intercept_")


def test_column_vector_target_does_not_broadcast():
    X, y = plane()
    for solver in ("normal", "sgd", "gd"):
        with may_refuse("shape|dimension|1.?d"):
            explains(
                np.ravel(LinearRegression(solver=solver).fit(X, y[:, None]).predict(X)), y, 0.99
            )


def test_linear_refuses_nan_features():
    X, y = plane()
    X[3, 1] = np.nan
    for solver in ("normal", "sgd", "gd"):
        must_refuse(r"\bnan\b|finite|missing", partial(LinearRegression(solver=solver).fit, X, y))


def test_linear_fit_leaves_inputs_alone():
    """NVIDIA/cuml#5482"""
    X, y = plane()
    for solver in ("normal", "sgd", "gd"):
        for order in "CF":
            given = [np.array(X, order=order), y.copy(), np.linspace(0.5, 2, len(y))]
            before = [a.copy() for a in given]
            LinearRegression(solver=solver).fit(given[0], given[1], sample_weight=given[2])
            assert all(map(np.array_equal, given, before)), f"{solver} changed its input"
