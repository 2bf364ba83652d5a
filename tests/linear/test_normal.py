"""The normal equation against exact arithmetic, statsmodels and scikit-learn."""

from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from gpuboost import LinearRegression


def exact_fit(X, y):
    """The intercept and coefficients, by elimination in rational numbers."""
    rows = np.vectorize(Fraction, otypes=[object])(np.c_[np.ones(len(y)), X, y])
    system = rows[:, :-1].T @ rows
    for place in range(len(system)):
        pivot = system[place] / system[place, place]
        system -= np.outer(system[:, place], pivot)
        system[place] = pivot
    return system[:, -1].astype(float)


def hard_problem(name):
    rng = np.random.default_rng(0)
    if name == "longley":
        data = sm.datasets.longley.load()
        return data.exog.to_numpy(), data.endog.to_numpy()
    if name == "tenth degree":
        x = rng.uniform(-8.8, -3.1, 82)
        return x[:, None] ** np.arange(1, 11), np.sin(x) + rng.normal(0, 0.01, 82)
    # Sixth differences are orthogonal to a quintic, so these residuals leave the answer alone.
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    residuals = np.convolve(rng.integers(-(10**6), 10**6, 15), [1, -6, 15, -20, 15, -6, 1])
    return X, 1 + X.sum(axis=1) + residuals


@pytest.mark.parametrize(
    ("name", "digits"), [("longley", 11), ("tenth degree", 6), ("huge residuals", 7)]
)
def test_correct_digits(each_backend, name, digits):
    X, y = hard_problem(name)
    model = LinearRegression().fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], exact_fit(X, y), rtol=10.0**-digits)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("closeness", [1.0, 1e-5], ids=["cholesky", "qr"])
def test_standard_errors_match_statsmodels(each_backend, fit_intercept, closeness):
    rng = np.random.default_rng(1)
    X = rng.normal(3, [1, 10, 0.1], (90, 3))
    X[:, 2] = X[:, 0] + closeness * X[:, 2]
    Y, weights = X[:, :2] + rng.normal(size=(90, 2)), rng.uniform(0.2, 9, 90)
    weights[:7] = 0
    model = LinearRegression(fit_intercept=fit_intercept).fit(X, Y, weights)
    for target, y in enumerate(Y.T):
        design = sm.add_constant(X, prepend=False) if fit_intercept else X
        oracle = sm.WLS(y[7:], design[7:], weights[7:]).fit()
        assert_allclose(model.coef_[target], oracle.params[:3], rtol=1e-7)
        errors = [*model.standard_errors_[target], model.intercept_standard_error_[target]]
        assert_allclose(errors[: len(oracle.bse)], oracle.bse, rtol=1e-7)


@pytest.mark.parametrize("shape", [(300, 30), (20, 45), (45, 45), (700, 130)], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_matches_scikit_learn(shape, form, fit_intercept):
    rng = np.random.default_rng(2)
    X = rng.normal(1, rng.uniform(0.1, 9, shape[1]), shape) * (rng.random(shape) < 0.5)
    Y, weights = rng.normal(5, 1, (shape[0], 2)), rng.uniform(0, 3, shape[0])
    model = LinearRegression(alpha=2.5, fit_intercept=fit_intercept).fit(form(X), Y, weights)
    oracle = Ridge(2.5, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-9)
    assert_allclose(model.predict(form(X)), oracle.predict(X), atol=1e-8)
    objective = weights @ ((oracle.predict(X) - Y) ** 2).sum(axis=1) + 2.5 * (oracle.coef_**2).sum()
    assert model.loss_curve_[-1] == pytest.approx(objective / weights.sum() / 2)
    assert not hasattr(model, "standard_errors_")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_dependent_columns_get_a_bounded_answer(each_backend, dtype, form):
    rng = np.random.default_rng(3)
    base, group = rng.normal(50, 1, (400, 2)), np.eye(3)[np.arange(400) % 3]
    y = base @ [1, -2] + group[:, 0] + rng.normal(size=400)
    nearly_constant = np.where(group[:, 0], 0.1 + 0.2, 0.3)
    X = np.c_[base, 2.54 * base[:, 0], base.sum(axis=1), group, nearly_constant].astype(dtype)
    model = LinearRegression().fit(form(X), y)
    oracle = sm.OLS(y, np.c_[base, group]).fit()
    assert_allclose(model.predict(form(X)), oracle.fittedvalues, atol=1e-4)
    assert np.abs(model.coef_).max() < 3


def test_more_columns_than_rows_interpolate(each_backend):
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(12, 20_000)), rng.normal(size=12)
    model = LinearRegression().fit(X, y)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    smallest = np.linalg.lstsq(scaled, y - y.mean(), rcond=1e-9)[0] / X.std(axis=0)
    assert_allclose(model.coef_, smallest, atol=1e-12)


def test_a_factor_too_large_is_refused():
    with pytest.raises(ValueError, match="solver='gd'"):
        LinearRegression().fit(sparse.eye_array(20_000, format="csr"), np.ones(20_000))
