"""`base_margin`: the intercept beside it, and what a model says without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import gpuboost as gb

_random = np.random.default_rng(0)
X = _random.normal(size=(1500, 3))
EXPOSURE = _random.uniform(0.5, 2, 1500)
CLAIMS = _random.poisson(EXPOSURE * np.exp(0.5 * X[:, 0]))


def poisson(**parameters):
    return gb.GPUBoostRegressor(objective="count:poisson", **parameters)


@pytest.mark.parametrize("rate", [1, 1e-5, 1e-8, 1e4])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"n_estimators": 30}, {"booster": "dart", "n_estimators": 30}, {"booster": "gblinear"}],
    ids=str,
)
def test_the_total_is_right_and_no_offset_is_an_offset_of_zero(rate, parameters):
    exposure = EXPOSURE / rate
    model = poisson(**parameters).fit(X, CLAIMS, base_margin=np.log(exposure))
    predicted = model.predict(X, base_margin=np.log(exposure))
    assert predicted.sum() == pytest.approx(CLAIMS.sum(), rel=0.02)
    assert_allclose(model.predict(X) * exposure, predicted, rtol=1e-9)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_a_distant_offset_of_a_plain_target(objective):
    offsets = 1e6 + X[:, 1]
    model = gb.GPUBoostRegressor(objective=objective).fit(X, X[:, 0] + X[:, 1], base_margin=offsets)
    assert abs(model.predict(X, base_margin=offsets) - X[:, 0] - X[:, 1]).mean() < 0.1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_keep_their_shares(n_classes):
    y = (_random.random((1500, n_classes - 1)) < expit(X[:, :1])).sum(axis=1)
    offsets = X[:, 1] / 9 + 12 if n_classes == 2 else X / 9 + [12, 0, -5]
    model = gb.GPUBoostClassifier().fit(X, y, base_margin=offsets)
    shares = model.predict_proba(X, base_margin=offsets).mean(axis=0)
    assert_allclose(shares, np.bincount(y) / len(y), atol=0.01)


def test_the_intercept_is_the_same_on_every_backend(switch_backend):
    found, offsets = [], np.log(EXPOSURE[:200] * 1e6)
    for backend in ("numpy", "numba", "cuda"):
        switch_backend(backend)
        model = poisson(n_estimators=2, max_depth=2).fit(X[:200], CLAIMS[:200], base_margin=offsets)
        found.append(model.predict(X[:200]).tolist())
    assert found[0] == found[1] == found[2]
    assert 0.5e-6 < np.mean(found[0]) < 2e-6


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_evaluation_sets_need_their_offsets(booster):
    model, offsets = (
        poisson(n_estimators=5, booster=booster, eval_metric="rmse"),
        np.log(EXPOSURE) + 9,
    )
    for watched in ({"eval_set": [(X, CLAIMS)]}, {"X_val": X, "y_val": CLAIMS}):
        with pytest.raises(ValueError, match="have a base_margin, but those of validation_0"):
            model.fit(X, CLAIMS, base_margin=offsets, **watched)
    model.fit(X, CLAIMS, base_margin=offsets, X_val=X, y_val=CLAIMS, base_margin_val=offsets)
    error = np.mean((model.predict(X, base_margin=offsets) - CLAIMS) ** 2) ** 0.5
    assert model.evals_result()["validation_0"]["rmse"][-1] == pytest.approx(error)


@pytest.mark.parametrize("fitted_with_offsets", [False, True])
def test_shap_values_add_up_with_offsets(fitted_with_offsets):
    offsets = np.log(EXPOSURE)
    model = poisson(n_estimators=5).fit(
        X, CLAIMS, base_margin=offsets if fitted_with_offsets else None
    )
    margins = model.predict(X, base_margin=offsets, output_margin=True)
    assert_allclose(model.shap_values(X, base_margin=offsets).sum(axis=1), margins, atol=1e-12)
    pytest.importorskip("shap")
    explanation = model.explain(X, base_margin=offsets)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, margins, atol=1e-12)


def test_a_model_that_goes_on_with_offsets_loses_its_base_score():
    first = poisson(n_estimators=2).fit(X, 50 * CLAIMS)
    model = poisson(n_estimators=2).fit(X, CLAIMS, base_margin=np.log(EXPOSURE), xgb_model=first)
    assert_allclose(model.predict(X) * EXPOSURE, model.predict(X, base_margin=np.log(EXPOSURE)))
    assert first.predict(X).mean() > 40


@pytest.mark.parametrize("booster", [{}, {"booster": "dart", "rate_drop": 0.3}], ids=str)
def test_a_continued_fit_keeps_the_intercept(booster):
    offsets = np.log(EXPOSURE * 1e6)

    def fit(rounds, earlier=None):
        model = poisson(n_estimators=rounds, **booster)
        return model.fit(X, CLAIMS, base_margin=offsets, xgb_model=earlier)

    predicted = fit(10, fit(10)).predict(X, base_margin=offsets)
    assert (predicted == fit(20).predict(X, base_margin=offsets)).all()
    assert predicted.sum() == pytest.approx(CLAIMS.sum(), rel=0.05)


def test_squared_log_error_improves_on_its_offsets():
    offsets = np.floor(np.exp(1.5 * X[:, 0]))
    y = np.random.default_rng(1).poisson(offsets * np.exp(X[:, 1] / 2) + 0.2)
    model = gb.GPUBoostRegressor(objective="reg:squaredlogerror").fit(X, y, base_margin=offsets)
    before, after = (
        np.std(np.log1p(p) - np.log1p(y)) for p in (offsets, model.predict(X, base_margin=offsets))
    )
    assert after < 0.9 * before
    with pytest.raises(ValueError, match="margins are logarithms"):
        model.fit(X, y, base_margin=offsets, xgb_model=model.fit(X, y))


def test_a_base_score_beside_offsets_is_pointed_out():
    with pytest.warns(UserWarning, match="base_score is not used"):
        poisson(n_estimators=1, base_score=3).fit(X, CLAIMS, base_margin=np.log(EXPOSURE))
