"""Every regression loss on targets that are huge, tiny, shifted, tied, capped and mostly zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb

ROWS = 1200
_random = np.random.default_rng(0)
X = _random.normal(size=(2 * ROWS, 2))
GROUP = np.digitize(X[:, 0], [-0.6, 0.3, 1.0])  # all that there is to learn
_NOISE = _random.uniform(0.9, 1.1, 2 * ROWS)
AMOUNTS = np.array([1.0, 3, 4, 9])[GROUP] * _NOISE
TARGETS = {
    "huge": AMOUNTS * 1e12,
    "tiny": AMOUNTS * 1e-12,
    "shifted": AMOUNTS + 1e5,
    "tied": np.where(GROUP > 0, 5.0, np.round(2.4 * _NOISE)),
    "capped": np.minimum(AMOUNTS, 2) * 1e5,
    "mostly zero": AMOUNTS * (GROUP == 3) * 1000,
}


def pinball(alpha):
    def loss(y, p):
        return np.maximum(alpha * (y - p), (alpha - 1) * (y - p)).mean()

    return loss, lambda y: np.quantile(y, alpha)


SQUARES = lambda y, p: ((y - p) ** 2).mean(), np.mean
LOG_SQUARES = (
    lambda y, p: ((np.log1p(y) - np.log1p(p)) ** 2).mean(),
    lambda y: np.expm1(np.log1p(y).mean()),
)
# The parameters, a loss that the objective should lower, and that loss's best constant.
OBJECTIVES = {
    "reg:squarederror": ({}, *SQUARES),
    "reg:absoluteerror": ({}, *pinball(0.5)),
    "low quantile": ({"objective": "reg:quantileerror", "quantile_alpha": 0.1}, *pinball(0.1)),
    "high quantile": ({"objective": "reg:quantileerror", "quantile_alpha": 0.9}, *pinball(0.9)),
    "reg:pseudohubererror": ({}, *pinball(0.5)),
    "reg:squaredlogerror": ({}, *LOG_SQUARES),
    **dict.fromkeys(("reg:logistic", "count:poisson", "reg:gamma", "reg:tweedie"), ({}, *SQUARES)),
}


def share_learned(name, y, n_estimators):
    """Of the way from the best constant to the best constant of each group, on new rows."""
    parameters, loss, best = OBJECTIVES[name]
    if name == "reg:gamma" and not y.all():
        y = y + 1
    if name == "reg:logistic":
        y = y / max(y.max(), 1)
    model = gb.GPUBoostRegressor(n_estimators=n_estimators, **{"objective": name} | parameters)
    found = loss(y[ROWS:], model.fit(X[:ROWS], y[:ROWS]).predict(X[ROWS:]))
    constant = loss(y[ROWS:], best(y[:ROWS]))
    oracle = np.array([best(y[group == GROUP]) for group in range(4)])[GROUP]
    return (constant - found) / (constant - loss(y[ROWS:], oracle[ROWS:]))


@pytest.mark.parametrize("n_estimators", [100, "auto"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_most_of_the_signal_is_learned(name, n_estimators):
    shares = {kind: share_learned(name, y, n_estimators) for kind, y in TARGETS.items()}
    assert min(shares.values()) > 0.7, shares
    if n_estimators == "auto":
        assert shares["huge"] == pytest.approx(shares["tiny"], abs=0.02)


@pytest.mark.parametrize("price", [200, 200_000])
@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_squared_log_error_predicts_prices(price, booster, tmp_path):
    y = price * np.exp(X[:, 0] / 2)
    model = gb.GPUBoostRegressor(objective="reg:squaredlogerror", booster=booster, n_estimators=30)
    model.fit(X, y).save_model(tmp_path / "model.json")
    assert np.median(abs(gb.load_model(tmp_path / "model.json").predict(X) / y - 1)) < 0.02


def test_squared_log_error_of_targets_below_zero():
    y = AMOUNTS * 200 * (GROUP > 0) - 0.5
    model = gb.GPUBoostRegressor(objective="reg:squaredlogerror").fit(X, y)
    assert np.median(abs(np.log1p(model.predict(X)) - np.log1p(y))) < 0.1


@pytest.mark.parametrize("name", ["reg:gamma", "reg:logistic"])
def test_steps_do_not_overshoot_across_orders_of_magnitude(name):
    y = np.exp(3 * X[:, 0] - 15)
    model = gb.GPUBoostRegressor(objective=name, n_estimators=100).fit(X, y)
    large = y > np.median(y)
    assert np.median(abs(model.predict(X) / y - 1)[large]) < 0.1


def test_weights_that_add_up_to_one_act_like_none():
    model = gb.GPUBoostRegressor(n_estimators=10)
    plain, weights = model.fit(X[:1024], AMOUNTS[:1024]).predict(X), np.full(1024, 1 / 1024)
    assert_allclose(model.fit(X[:1024], AMOUNTS[:1024], sample_weight=weights).predict(X), plain)
    with pytest.warns(UserWarning, match="leaves little to learn"):
        model.set_params(min_child_weight=1).fit(X[:1024], AMOUNTS[:1024], sample_weight=weights)


@pytest.mark.parametrize("name", ["reg:squaredlogerror", "reg:pseudohubererror", "count:poisson"])
def test_backends_agree_where_penalties_are_scaled(switch_backend, name):
    model, found = gb.GPUBoostRegressor(objective=name, n_estimators=2, max_depth=2), []
    y = TARGETS["huge" if "huber" in name else "tiny"][:200]
    for backend in ("numpy", "numba", "cuda"):
        switch_backend(backend)
        found.append(model.fit(X[:200], y).predict(X[:200]).tolist())
    assert found[0] == found[1] == found[2]
    assert len(set(found[0])) > 2


def test_a_model_of_zeros_can_go_on_to_learn():
    model = gb.GPUBoostRegressor(objective="reg:squaredlogerror", n_estimators=30)
    model.fit(X, AMOUNTS, xgb_model=model.fit(X, 0 * AMOUNTS))
    assert np.median(abs(model.predict(X) / AMOUNTS - 1)) < 0.1


def test_inherited_penalties_follow_the_new_weights():
    first = gb.GPUBoostRegressor(n_estimators=1).fit(X, AMOUNTS)
    light = np.full(len(X), 1e-6)
    model = gb.GPUBoostRegressor().fit(X, AMOUNTS, sample_weight=light, xgb_model=first)
    assert model.score(X, AMOUNTS) > 0.98


def test_squared_log_error_survives_xgboosts_format(tmp_path):
    model = gb.GPUBoostRegressor(objective="reg:squaredlogerror", n_estimators=5)
    model.fit(X, AMOUNTS).to_xgboost(tmp_path / "model.json")
    back, inputs = gb.from_xgboost(tmp_path / "model.json"), model.export_inputs(X)
    assert_allclose(back.predict(inputs), model.predict(X), rtol=1e-5)
    assert model.fit(X, AMOUNTS, xgb_model=back).forest_.n_rounds == 10
