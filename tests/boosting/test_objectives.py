"""Derivatives against finite differences, and held-out loss against XGBoost's."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

import gpuboost as gb
from gpuboost import backends
from gpuboost.backends import portable
from gpuboost.boosting.links import apply_link
from gpuboost.boosting.objectives import LOSSES, make_objective
from gpuboost.boosting.parameters import with_defaults
from tests.boosting.harness import rows_of
from tests.conftest import BACKENDS
from tests.optional import xgboost

N = 200
_random = np.random.default_rng(0)
AMOUNTS, FLAGS = _random.uniform(0.5, 4, N), _random.integers(0, 2, N) * 1.0
WEIGHTS = _random.uniform(0.1, 3, N)


def _logistic(m, y):
    return np.logaddexp(0, m) - y * m


def _softmax(m, y):
    return -log_softmax(m, axis=0)[y.astype(int), np.arange(N)]


# The loss, the targets, the hessian over the second derivative, and the settings.
DEFINITIONS = {
    "reg:squarederror": (lambda m, y: (m - y) ** 2 / 2, AMOUNTS, 1, {}),
    "reg:absoluteerror": (lambda m, y: abs(m - y), AMOUNTS, None, {}),
    "reg:quantileerror": (
        lambda m, y: np.maximum(0.8 * (y - m), 0.2 * (m - y)),
        AMOUNTS,
        None,
        {"quantile_alpha": 0.8},
    ),
    "reg:pseudohubererror": (lambda m, y: 3 * np.hypot(3, m - y), AMOUNTS, 1, {"huber_slope": 3}),
    "reg:squaredlogerror": (lambda m, y: np.log((m + 1) / (y + 1)) ** 2 / 2, AMOUNTS, 1, {}),
    "reg:logistic": (_logistic, AMOUNTS / 4, 1, {}),
    "binary:logistic": (
        lambda m, y: _logistic(m, y) * (1 + 2 * y),
        FLAGS,
        1,
        {"scale_pos_weight": 3},
    ),
    "count:poisson": (lambda m, y: np.exp(m) - y * m, AMOUNTS.round(), math.exp(0.7), {}),
    "reg:gamma": (lambda m, y: y / np.exp(m) + m, AMOUNTS, 1, {}),
    "reg:tweedie": (
        lambda m, y: np.exp(0.7 * m) / 0.7 + y * np.exp(-0.3 * m) / 0.3,
        AMOUNTS * FLAGS,
        1,
        {"tweedie_variance_power": 1.3},
    ),
    "multi:softprob": (_softmax, AMOUNTS.round() % 3, 2, {}),
    "multi:softmax": (_softmax, AMOUNTS.round() % 3, 2, {}),
}


def derivatives(name, settings, margins, y):
    objective = make_objective(name, len(margins), with_defaults(settings | {"objective": name}))
    with backends.use() as backend:
        rows, out = rows_of(backend, y, WEIGHTS), backend.xp.empty((*margins.shape, 2))
        rows.margins = backend.to_device(margins)
        objective.start(rows)
        objective.start_round(rows, 0)
        objective.fill(rows, slice(0, len(margins)), out)
        return backends.to_host(out)


@pytest.mark.parametrize("name", [name for name in LOSSES if not name.startswith("rank:")])
def test_derivatives_match_finite_differences_on_every_backend(switch_backend, name):
    loss, y, hessian_factor, settings = DEFINITIONS[name]
    margins = np.random.default_rng(1).uniform(-0.5, 2.5, (3 if "multi" in name else 1, N))
    found = []
    for backend in BACKENDS:
        switch_backend(backend)
        found.append(derivatives(name, settings, margins, y))
        np.testing.assert_array_equal(found[0], found[-1])
    for (g, h), step in zip(found[0].swapaxes(1, 2), 1e-4 * np.eye(len(margins)), strict=True):
        down, here, up = (
            WEIGHTS * loss(margins + k * step[:, None], y).ravel() for k in (-1, 0, 1)
        )
        np.testing.assert_allclose(g, (up - down) / 2e-4, rtol=1e-6, atol=1e-7)
        curvature = (
            WEIGHTS if hessian_factor is None else hessian_factor * (up + down - 2 * here) / 1e-8
        )
        if (
            name == "reg:squaredlogerror"
        ):  # not convex; a step may reach the target, but not pass it
            share = g / h / (margins[0] - y)
            assert ((share > 0) & (share < 1 + 1e-9)).all()
        else:
            np.testing.assert_allclose(h, curvature, rtol=1e-4, atol=1e-5)


def test_pseudo_huber_converges_where_errors_are_many_slopes():
    X, targets, _ = _table()
    y = 5 * targets["positive"]
    model = gb.GPUBoostRegressor(objective="reg:pseudohubererror", n_estimators=30).fit(X, y)
    assert abs(model.predict(X) - y).mean() < 0.75 * abs(np.median(y) - y).mean()


def test_portable_exp_and_log_are_within_a_few_last_places():
    random = np.random.default_rng(0)
    powers = np.concatenate([random.uniform(-690, 690, 20_000), random.normal(size=20_000), [0]])
    np.testing.assert_array_max_ulp(portable.exp(powers), np.exp(powers), 3)
    values = np.concatenate([np.exp(powers), 1 + random.normal(size=1000) * 1e-9])
    np.testing.assert_array_max_ulp(portable.log(values), np.log(values), 3)
    assert (portable.exp(0.0), portable.log(1.0)) == (1, 0)
    extremes = np.array([-np.inf, -1e308, 0, 1e308, np.inf])
    assert np.isfinite([portable.exp(extremes), portable.log(extremes)]).all()


def test_compiled_exp_and_log_give_numpys_bits(each_backend):
    margins = np.random.default_rng(0).normal(size=(2, 500)) * np.logspace(-9, 3, 500)
    with backends.use() as backend:
        found = backends.to_host(apply_link(backend, "softmax", backend.to_device(margins)))
    np.testing.assert_array_equal(found, apply_link(backends.load("numpy"), "softmax", margins))


def _table():
    random = np.random.default_rng(0)
    X = random.normal(size=(16_000, 5))
    signals = np.stack([X[:, 0] + X[:, 1] * X[:, 2] / 2, np.sin(2 * X[:, 3]) + X[:, 0]], 1) / 2
    noisy, mean = signals + random.normal(size=signals.shape) / 2, np.exp(signals[:, 0])
    exposure = random.uniform(0.1, 2, len(X))
    targets = {
        "real": noisy[:, 0],
        "reals": noisy,
        "positive": random.gamma(3, mean / 3),
        "skewed": np.exp(2 * noisy[:, 0] + 1),
        "share": 1 / (1 + np.exp(-noisy[:, 0])),
        "count": random.poisson(mean * exposure),
        "claim": random.poisson(mean) * random.gamma(2, size=len(X)),
        "flag": (noisy[:, 0] > 0.8) * 1,
        "flags": (noisy > 0.3) * 1,
        "class": np.digitize(noisy[:, 0], [0, 1]),
    }
    return X, targets, np.log(exposure)


def _squared_log_error(y, p):
    return metrics.mean_squared_log_error(y, p.clip(0))


def _balanced_log_loss(y, p):
    return metrics.log_loss(y, p, sample_weight=compute_sample_weight("balanced", y))


@pytest.mark.parametrize(
    ("target", "settings", "loss"),
    [
        ("real", {"objective": "reg:absoluteerror"}, metrics.mean_absolute_error),
        (
            "positive",
            {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
            partial(metrics.mean_pinball_loss, alpha=0.9),
        ),
        ("real", {"objective": "reg:pseudohubererror"}, lambda y, p: np.hypot(1, y - p).mean() - 1),
        ("skewed", {"objective": "reg:squaredlogerror"}, _squared_log_error),
        ("share", {"objective": "reg:logistic"}, metrics.mean_squared_error),
        ("count", {"objective": "count:poisson"}, metrics.mean_poisson_deviance),
        ("positive", {"objective": "reg:gamma"}, metrics.mean_gamma_deviance),
        ("claim", {"objective": "reg:tweedie"}, partial(metrics.mean_tweedie_deviance, power=1.5)),
        ("reals", {}, metrics.mean_squared_error),
        ("flags", {}, lambda y, p: metrics.log_loss(y.ravel(), p.ravel())),
        ("flag", {"scale_pos_weight": 5}, _balanced_log_loss),
        ("class", {"class_weight": "balanced"}, _balanced_log_loss),
    ],
)
def test_held_out_loss_is_as_low_as_xgboosts(target, settings, loss):
    X, targets, offsets = _table()
    y, train, test = targets[target], np.s_[:8000], np.s_[8000:]
    classifying = target in ("flag", "flags", "class")
    settings = settings | {"n_estimators": 40, "max_depth": 3, "n_jobs": 1}
    ours = (gb.GPUBoostClassifier if classifying else gb.GPUBoostRegressor)(**settings)
    weights = settings.pop("class_weight", None) and compute_sample_weight("balanced", y[train])
    theirs = (xgboost.XGBClassifier if classifying else xgboost.XGBRegressor)(**settings)
    fitting, predicting = (
        {"base_margin": offsets[r]} if target == "count" else {} for r in (train, test)
    )
    ours.fit(X[train], y[train], **fitting)
    theirs.fit(X[train], y[train], sample_weight=weights, **fitting)
    our_loss, their_loss = (
        loss(
            y[test], (model.predict_proba if classifying else model.predict)(X[test], **predicting)
        )
        for model in (ours, theirs)
    )
    assert our_loss <= 1.02 * their_loss
