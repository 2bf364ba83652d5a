"""The normal equation against exact arithmetic, statsmodels and scikit-learn."""

from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from gpuboost import LinearRegression, load_model


def exact_fit(X, y, alpha=0):
    """The intercept and coefficients, by elimination in rational numbers."""
    rows = np.vectorize(Fraction, otypes=[object])(np.c_[np.ones(len(y)), X, y])
    system = rows[:, :-1].T @ rows
    system[1:, 1:-1] += alpha * np.eye(X.shape[1], dtype=int)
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


def dependent_design(name, fit_intercept):
    """Independent columns, further ones, and the places in [*independent, 1] that those tie up."""
    rng = np.random.default_rng(5)
    base, group = rng.normal([3, 500, 0], [1, 10, 0.01], (60, 3)), np.eye(3)[np.arange(60) % 3]
    a, b, c = base.T
    if name == "dummies":  # only with an intercept is the third one too many
        if not fit_intercept:
            return np.c_[base, group], np.empty((60, 0)), []
        return np.c_[base, group[:, :2]], group[:, 2], [3, 4, 5]
    if name == "constants":
        if not fit_intercept:
            return np.c_[base, np.full(60, 0.1)], np.full(60, 7.0), [3]
        return base, np.full((60, 2), [0.1, 7.0]), [3]
    if name == "near and exact":
        return np.c_[base, c + 1e-4 * rng.normal(size=60)], 2 * a, [0]
    return base, *{
        "copy": (a, [0]),
        "other unit": (2.54 * b, [1]),
        "other origin": (1.8 * a + 32 * fit_intercept, [0, 3]),
        "total with a small part": (b + c, [1, 2]),
        "zeros": (0 * a, []),
        "more columns than rows": (base[:, :2] @ rng.normal(size=(2, 200)), [0, 1]),
    }[name]


DEPENDENCIES = [
    *("copy", "other unit", "other origin", "total with a small part", "dummies", "constants"),
    *("zeros", "near and exact", "more columns than rows"),
]


@pytest.mark.parametrize("name", DEPENDENCIES)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
def test_only_identified_coefficients_have_standard_errors(name, fit_intercept, form, weighted):
    base, further, tied = dependent_design(name, fit_intercept)
    X, rng = np.c_[base, further], np.random.default_rng(6)
    Y, weights = base[:, :2] + rng.normal(size=(60, 2)), np.ones(60)
    if weighted:  # rows without weight identify nothing
        weights = rng.uniform(0.2, 9, 60) * (np.arange(60) >= 4)
        X[:4] = rng.normal(size=X[:4].shape)
    model = LinearRegression(fit_intercept=fit_intercept).fit(form(X), Y, weights)
    design = np.c_[base, np.ones((60, int(fit_intercept)))][weights > 0]
    for target, y in enumerate(Y[weights > 0].T):
        expected = np.full(base.shape[1] + 1, np.nan)
        expected[: design.shape[1]] = sm.WLS(y, design, weights[weights > 0]).fit().bse
        expected[tied] = np.nan
        errors, of_further = np.split(model.standard_errors_[target], [base.shape[1]])
        errors = [*errors, model.intercept_standard_error_[target]]
        assert_allclose(errors, expected, rtol=1e-4 if form is np.float32 else 1e-7)
        assert np.isnan(of_further).all()


def test_absent_standard_errors_are_saved_and_ridge_has_none(each_backend, tmp_path):
    base, further, _ = dependent_design("other origin", True)
    X, y = np.c_[base, further], np.random.default_rng(7).normal(size=60)
    LinearRegression().fit(X, y).save_model(tmp_path / "model.json")
    loaded, oracle = load_model(tmp_path / "model.json"), sm.OLS(y, sm.add_constant(base)).fit()
    assert_allclose(loaded.standard_errors_, [np.nan, *oracle.bse[2:], np.nan])
    assert np.isnan(loaded.intercept_standard_error_)
    assert not hasattr(LinearRegression(alpha=1e-9).fit(X, y), "standard_errors_")


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)], ids=str)
@pytest.mark.parametrize("scale", [1e10, 1e16])
def test_ridge_keeps_small_columns_beside_huge_ones(shape, scale):
    rng = np.random.default_rng(8)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    X[:, 3], X[:, 5] = scale * (100 + X[:, 3]), scale**0.7 * X[:, 5]
    model = LinearRegression(alpha=2).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], exact_fit(X, y, alpha=2), rtol=1e-9)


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
    assert np.isnan(model.standard_errors_).all()


def test_a_factor_too_large_is_refused():
    with pytest.raises(ValueError, match="solver='gd'"):
        LinearRegression().fit(sparse.eye_array(20_000, format="csr"), np.ones(20_000))
