"""`booster="gblinear"` against XGBoost's, on every backend."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.metrics import log_loss, mean_pinball_loss

from gpuboost import GPUBoostClassifier, GPUBoostRegressor, load_model
from tests.optional import xgboost

LINEAR = {"booster": "gblinear", "n_estimators": 8}


def table(m=300, n=5):
    rng = np.random.default_rng(0)
    X = (rng.normal(0.5, 1, (m, n)) + rng.normal(size=(m, 1))) * (rng.random((m, n)) < 0.7)
    y = X @ rng.normal(0, 1 / n**0.5, n) + rng.normal(size=m)
    X[rng.random((m, n)) < 0.1] = np.nan
    return X, y, rng.uniform(0, 2, m)


@pytest.mark.parametrize("penalties", [{}, {"reg_alpha": 0.02, "reg_lambda": 0.1}], ids=str)
@pytest.mark.parametrize(
    ("n", "form"), [(5, np.asarray), (260, np.asarray), (260, sparse.csr_array)]
)
@pytest.mark.parametrize(
    "objective", ["reg:squarederror", "count:poisson", "binary:logistic", "multi:softprob"]
)
def test_margins_match_xgboost(objective, n, form, penalties):
    X, y, weights = table(900, n)
    kinds = GPUBoostRegressor, xgboost.XGBRegressor
    if objective != "reg:squarederror":
        y = np.digitize(y, [0] if objective == "binary:logistic" else [-0.5, 0.5])
    if objective.startswith(("binary", "multi")):
        kinds = GPUBoostClassifier, xgboost.XGBClassifier
    options = LINEAR | penalties | {"objective": objective, "base_score": 0.5, "n_jobs": 1}
    ours, theirs = (
        kind(**options).fit(form(X), y, sample_weight=weights).predict(X, output_margin=True)
        for kind in kinds
    )
    assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array])
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:logistic"])
def test_backends_agree(switch_backend, form, objective):
    X, y, weights = table(60, 50)
    model, results = GPUBoostRegressor(**LINEAR, objective=objective, reg_lambda=0.1), []
    for name in ("numpy", "numba", "cuda"):
        switch_backend(name)
        results.append(model.fit(form(X), y > 0, sample_weight=weights).predict(form(X)))
    assert_allclose(results[1:], [results[0]] * 2, atol=1e-12)


def test_stopping_saving_and_going_on(tmp_path):
    X, y, _ = table()
    model = GPUBoostRegressor(booster="gblinear", n_estimators=50, early_stopping_rounds=3)
    model.fit(X, y, eval_set=[(X, 0.7 * y)]).save_model(tmp_path / "model.json")
    rounds = model.best_iteration + 1
    assert rounds < 10
    assert model.best_score == pytest.approx(np.mean((model.predict(X) - 0.7 * y) ** 2) ** 0.5)
    loaded = load_model(tmp_path / "model.json")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_allclose(np.nan_to_num(X) @ loaded.coef_ + loaded.intercept_, model.predict(X))
    continued = GPUBoostRegressor(**LINEAR).fit(X, y, xgb_model=loaded)
    unbroken = GPUBoostRegressor(booster="gblinear", n_estimators=rounds + 8).fit(X, y)
    assert_allclose(continued.predict(X), unbroken.predict(X), atol=1e-12)


def test_what_needs_trees_is_refused():
    X, y, _ = table()
    model, frame = GPUBoostRegressor(**LINEAR).fit(X, y), pd.DataFrame(X, columns=list("abcde"))
    for cause, call in {
        "'b' holds text": lambda: model.fit(frame.assign(b="red"), y),
        "'c' holds infinity": lambda: model.fit(frame.assign(c=np.inf), y),
        "iteration_range": lambda: model.predict(X, iteration_range=(0, 2)),
        "max_depth": lambda: GPUBoostRegressor(**LINEAR, max_depth=3).fit(X, y),
        "max_delta_step": lambda: GPUBoostRegressor(**LINEAR, max_delta_step=1).fit(X, y),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("l2", [0, 0.5])
def test_auto_reaches_the_minimum_on_columns_far_from_zero(each_backend, l2):
    rng = np.random.default_rng(0)
    years = rng.integers(1990, 2025, 200) * 1.0
    X = np.c_[years, years**2, np.ones(200), years, 1.7e9 + 1e5 * rng.normal(size=200)]
    y = (years - 2005) ** 2 + X[:, 4] / 1e4 + rng.normal(size=200)
    best = Ridge(l2 * 200 + 1e-9, solver="svd").fit(X, y)
    model = GPUBoostRegressor(booster="gblinear", reg_lambda=l2).fit(X, y)
    assert_allclose(model.predict(X), best.predict(X), atol=1e-2)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("alpha", [0.5, 0.9])
def test_quantiles_reach_the_minimum_in_any_unit(alpha, unit):
    X, y, _ = table()
    X = np.nan_to_num(X) + 100
    best = QuantileRegressor(quantile=alpha, alpha=0).fit(X, y).predict(X)
    model = GPUBoostRegressor(
        booster="gblinear", objective="reg:quantileerror", quantile_alpha=alpha
    )
    found = model.fit(X, y * unit).predict(X) / unit
    assert mean_pinball_loss(y, found, alpha=alpha) < 1.01 * mean_pinball_loss(y, best, alpha=alpha)


def test_separable_classes_keep_honest_probabilities():
    X, y = load_breast_cancer(return_X_y=True)
    model = GPUBoostClassifier(booster="gblinear").fit(X[::2], y[::2])
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 0.16


def test_a_float32_copy_of_a_column_in_another_unit_is_not_fitted_as_signal():
    rng = np.random.default_rng(1)
    celsius = rng.normal(size=1000)
    X = np.c_[celsius, 1.8 * celsius + 32].astype(np.float32)
    model = GPUBoostRegressor(booster="gblinear").fit(X, celsius + rng.normal(size=1000))
    assert_allclose(model.predict(X.round(2)), celsius, atol=0.2)
