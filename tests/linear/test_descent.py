"""Both descents against textbook loops and against the normal equation."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

from gpuboost import LinearRegression
from gpuboost.backends.hashing import mix, shuffled
from gpuboost.linear import conjugate

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
DESCENTS = ["gd", "sgd"]


def plane(m=70, n=3):
    rng = np.random.default_rng(0)
    X = rng.normal(0.3, 1, (m, n))
    return X, X @ rng.normal(size=n) + 3 + rng.normal(size=m)


@pytest.mark.parametrize("steps", [1, 32, 51])
def test_gd_takes_textbook_steps(each_backend, steps):
    X, y = plane()
    ones, theta, losses = np.c_[X, np.ones(len(y))], np.zeros(4), []
    for _ in range(steps):
        theta -= 0.01 * ones.T @ (ones @ theta - y) / len(y)
        losses.append(np.mean((ones @ theta - y) ** 2) / 2)
    model = LinearRegression("gd", learning_rate=0.01, max_iter=steps, tol=0, standardize=False)
    model.fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], theta, rtol=1e-12)
    assert_allclose(model.loss_curve_, losses, rtol=1e-12)
    assert model.n_iter_ == steps


@pytest.mark.parametrize("batch_size", [1, 32])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sgd_follows_its_schedule(each_backend, batch_size, form):
    X, y = plane()
    ones, theta, t = np.c_[X, np.ones(len(y))], np.zeros(4), 0
    for epoch in range(2):
        with np.errstate(over="ignore"):
            order = shuffled(mix(5, epoch), np.arange(len(y)), len(y))
        for start in range(0, len(y), batch_size):
            rows = order[start : start + batch_size]
            theta -= 10 / (t + 50) * (ones[rows] @ theta - y[rows]) @ ones[rows] / batch_size
            t += 1
    model = LinearRegression("sgd", t0=10, t1=50, batch_size=batch_size, random_state=5)
    model.set_params(max_iter=2, tol=0, standardize=False).fit(form(X), y)
    assert_allclose([*model.coef_, model.intercept_], theta, rtol=1e-10)


@pytest.mark.parametrize(("solver", "excess"), [("gd", 1e-3), ("sgd", 1e-2)])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"alpha": 300.0}, {"alpha": 1e4, "fit_intercept": False}])
def test_defaults_converge_on_raw_data(solver, excess, form, options):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, Y = form(np.c_[X, np.full(len(y), 7.0)]), np.c_[y, 1e3 - y / 2]
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    best = LinearRegression(**options).fit(X, Y, weights).loss_curve_[-1]
    model = LinearRegression(solver, max_iter=50_000, **options).fit(X, Y, weights)
    squares = weights @ ((model.predict(X) - Y) ** 2).sum(axis=1)
    reached = (squares + model.alpha * (model.coef_**2).sum()) / weights.sum() / 2
    assert best * (1 - 1e-9) <= reached <= best * (1 + excess)
    assert model.loss_curve_[-1] == pytest.approx(reached, rel=1e-4)


def correlated(name):
    """Tables in which y lies along a small difference between the columns."""
    rng = np.random.default_rng(1)
    x, other = rng.random((2, 200))
    if name == "start and end":
        X, y = 1.7e9 + 3e7 * x[:, None] + np.c_[0 * x, 3600 * other], other
    elif name == "year and its square":
        X, y = (1990 + 35 * x[:, None]) ** [1, 2], 4 * (x - 0.5) ** 2
    else:
        X, y = x[:, None] ** np.arange(1, 9), np.sin(12 * x)
    return X, y + 0.05 * rng.normal(size=200)


@pytest.mark.parametrize("solver", DESCENTS)
@pytest.mark.parametrize("name", ["start and end", "year and its square", "powers"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_defaults_reach_the_minimum_on_correlated_columns(solver, name, form):
    X, y = correlated(name)
    design = np.c_[(X - X.mean(axis=0)) / X.std(axis=0), np.ones(len(y))]
    best = design @ np.linalg.lstsq(design, y)[0]
    model = LinearRegression(solver, device="cpu").fit(form(X), y)
    assert_allclose(model.predict(X), best, atol=1e-5)
    assert model.loss_curve_[-1] == pytest.approx(np.mean((best - y) ** 2) / 2, rel=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_defaults_reach_the_weighted_ridge_minimum(each_backend, fit_intercept):
    X, y = plane()
    X, Y, weights = np.float32(X), np.c_[y, 1e3 * X[:, 0] ** 2], np.linspace(0, 2, len(y))
    model = LinearRegression("gd", alpha=5, fit_intercept=fit_intercept).fit(X, Y, weights)
    oracle = Ridge(5, fit_intercept=fit_intercept).fit(np.float64(X), Y, weights)
    assert_allclose(model.coef_, oracle.coef_, rtol=1e-6)


def test_defaults_do_not_fit_the_rounding_of_dependent_columns():
    X, y = plane(400)
    X = X + 50
    model = LinearRegression("gd").fit(np.float32(np.c_[X, 2.54 * X[:, 0], X.sum(axis=1)]), y)
    assert np.abs(model.coef_).max() < 3


def test_defaults_that_cannot_reach_the_minimum_are_refused(monkeypatch):
    monkeypatch.setattr(conjugate, "MAX_STEPS", 2)
    with pytest.raises(ValueError, match="too nearly dependent.*solver='normal'"):
        LinearRegression("gd", device="cpu").fit(*correlated("powers"))


def test_gd_stops_at_the_first_small_change(each_backend):
    model = LinearRegression("gd", learning_rate=0.05, tol=1e-4).fit(*plane())
    changes = -np.diff(model.loss_curve_) / model.loss_curve_[1:]
    assert changes[-1] <= 1e-4 < changes[:-1].min()
    counted = clone(model).set_params(tol=0, max_iter=model.n_iter_).fit(*plane())
    assert_array_equal(counted.coef_, model.coef_)


@pytest.mark.parametrize("solver", DESCENTS)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_of_any_size_converges(solver, scale):
    X, y = plane()
    X = np.float32(X * scale)
    assert LinearRegression(solver).fit(X, y * scale).score(X, y * scale) == pytest.approx(
        LinearRegression().fit(X, y).score(X, y), abs=1e-3
    )


@pytest.mark.parametrize("solver", DESCENTS)
def test_trouble_is_reported(each_backend, solver):
    with pytest.raises(ValueError, match="diverged.*learning_rate=30"):
        LinearRegression(solver, learning_rate=30).fit(*plane())
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        LinearRegression(solver, max_iter=2).fit(*plane())


def test_partial_fit_carries_on():
    X, y = plane(3000)
    whole = LinearRegression("sgd", max_iter=3, tol=0).fit(X, y)
    repeated, streamed = LinearRegression("sgd"), LinearRegression("sgd")
    for _ in range(3):
        repeated.partial_fit(X, y)
    assert_allclose(repeated.coef_, whole.coef_, rtol=1e-9)
    assert_allclose(repeated.loss_curve_, whole.loss_curve_, rtol=1e-9)
    raw = X * [1e4, 1, 1e-3] + 2000
    for rows in np.split(np.arange(3000), [1, 2, *range(100, 3000, 100)]):
        streamed.partial_fit(raw[rows], y[rows])
    assert streamed.score(raw, y) > whole.score(X, y) - 0.02


@pytest.mark.parametrize("solver", ["normal", *DESCENTS])
def test_threads_change_nothing_and_x_is_not_copied(switch_backend, solver):
    switch_backend("numba")
    X, y = plane(80_000, 100)
    X, model = np.float32(X), LinearRegression(solver, max_iter=2, tol=0)
    alone = clone(model).set_params(n_jobs=1).fit(X, y)
    tracemalloc.start()
    shared = clone(model).set_params(n_jobs=3).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(shared.coef_, alone.coef_)
    assert peak < 0.6 * X.nbytes
    switch_backend("numpy")
    assert_allclose(model.fit(X, y).coef_, alone.coef_, atol=1e-5)
