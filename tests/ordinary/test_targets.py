"""Targets, weights and labels."""

import warnings
from functools import partial

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from tests.ordinary.cases import FIT, close, explains, generator, may_refuse, must_refuse, steps

pytestmark = pytest.mark.usefixtures("each_backend")


def test_targets_of_1e_minus_9():
    """scikit-learn/scikit-learn#14838"""
    X, y = steps()
    close(np.float64(GPUBoostRegressor(**FIT).fit(X, y * 1e-9).predict(X)) / 1e-9, y, 0.1)


def test_targets_with_a_large_offset():
    """lightgbm-org/LightGBM#2570"""
    X, y = steps()
    close(GPUBoostRegressor(**FIT).fit(X, y + 1.79e9).predict(X), y + 1.79e9, 0.1)


def test_huge_residuals_that_never_shrink():
    X, y = steps()  # plus a mistyped charge and its refund, with identical features
    model = GPUBoostRegressor(**FIT).fit(np.r_[X, X[:1], X[:1]], np.r_[y, 1e10, -1e10])
    explains(model.predict(X), y, 0.9)


def test_nan_target_is_refused():
    """lightgbm-org/LightGBM#5592"""
    X, y = steps()
    y[5] = np.nan
    must_refuse(r"\bnan\b|finite|missing", lambda: GPUBoostRegressor(**FIT).fit(X, y))


def test_zero_weight_rows_have_no_influence():
    """lightgbm-org/LightGBM#5553"""
    rng = generator()
    X = rng.normal(size=(1000, 2))
    y, w = np.sin(3 * X[:, 0]) + X[:, 1], np.repeat([0.0, 1.0], [300, 700])
    X2, y2 = X.copy(), y.copy()
    X2[:300], y2[:300] = rng.normal(0.5, 0.1, (300, 2)), -999_999.0
    want = GPUBoostRegressor(**FIT).fit(X, y, sample_weight=w).predict(X[300:])
    close(GPUBoostRegressor(**FIT).fit(X2, y2, sample_weight=w).predict(X[300:]), want, 1e-4)


def test_weights_summing_to_one_learn_or_warn():
    """dmlc/xgboost#3684"""
    X, y = steps()
    with may_refuse("weight"), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = GPUBoostRegressor(**FIT).fit(X, y, sample_weight=np.full(len(y), 1 / len(y)))
        if not any("weight" in str(w.message) for w in seen):
            explains(model.predict(X), y, 0.9)


def test_negative_or_nan_weight_is_refused():
    """lightgbm-org/LightGBM#5023 and #5592"""
    X, y = steps()
    for bad in (-1.0, np.nan):
        w = np.r_[bad, np.ones(len(y) - 1)]
        must_refuse("weight", partial(GPUBoostRegressor(**FIT).fit, X, y, sample_weight=w))


def test_labels_come_back_as_given():
    """dmlc/xgboost#10078"""
    X, y = steps()
    for names in (["no", "no", "yes", "yes"], [-1, -1, 1, 1], [7, 0, 2, 2], list("dcba")):
        labels = np.array(names)[y.astype(int)]
        model = GPUBoostClassifier(**FIT).fit(X, labels)
        assert list(model.classes_) == sorted(set(names)), f"classes_ {model.classes_}"
        assert (np.ravel(model.predict(X)) == labels).all(), "wrong labels"
        assert (model.classes_[model.predict_proba(X).argmax(1)] == labels).all(), "proba order"


def test_single_class_is_consistent():
    """lightgbm-org/LightGBM#3562"""
    X, _ = steps()
    with may_refuse(r"\b(one|1|single|two|2) (class|unique)"):
        model = GPUBoostClassifier(**FIT).fit(X, np.ones(len(X), int))
        assert (model.predict(X) == 1).all(), "predicts a label it never saw"
        proba = model.predict_proba(X)
        assert proba.shape[1] == len(model.classes_), "predict_proba does not match classes_"
        assert proba[:, list(model.classes_).index(1)].min() > 0.9, "sole class is improbable"


def test_saturated_probabilities_stay_finite():
    """scikit-learn/scikit-learn#14014 and #14018"""
    X, y = steps(300)
    hot = dict(
        FIT, n_estimators=45, max_depth=2, learning_rate=1.0, reg_lambda=0.0, min_child_weight=0.0
    )
    for labels in ((y >= 2).astype(int), y.astype(int)):
        proba = GPUBoostClassifier(**hot).fit(X, labels).predict_proba(X)
        close(proba, np.eye(labels.max() + 1)[labels], 0.05, "probability")
