"""The estimators keep scikit-learn's conventions, and work inside its tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import GPUBoostClassifier, GPUBoostRegressor, LinearRegression

ESTIMATORS = [
    GPUBoostRegressor(n_estimators=5),
    GPUBoostClassifier(n_estimators=5),
    LinearRegression(),
    LinearRegression("gd"),
]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_pipeline_passes_names_and_weights(estimator):
    X, y = load_wine(return_X_y=True, as_frame=True)
    scaler, weights = StandardScaler().set_output(transform="pandas"), 1.0 + y
    pipeline = make_pipeline(scaler, clone(estimator))
    pipeline.fit(X, y, **{f"{pipeline.steps[-1][0]}__sample_weight": weights})
    direct = clone(estimator).fit(scaler.transform(X), y, sample_weight=weights)
    assert_array_equal(pipeline.predict(X), direct.predict(scaler.transform(X)))
    assert_array_equal(pipeline[-1].feature_names_in_, X.columns)


def test_a_clone_has_the_parameters_and_no_model():
    X, y = load_wine(return_X_y=True)
    model = GPUBoostClassifier(n_estimators=2, categorical_features=[4], missing=-1).fit(X, y)
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        copy.predict(X)
    assert_array_equal(copy.fit(X, y).predict_proba(X), model.predict_proba(X))


def test_a_grid_search_in_two_processes_equals_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.choice(list("abcd"), 200), "size": rng.normal(size=200)})
    y = np.where((X["town"] < "c") ^ (X["size"] > 0), "yes", "no")
    one, two = (
        GridSearchCV(GPUBoostClassifier(n_estimators=5), {"max_depth": [1, 3]}, cv=2, n_jobs=jobs)
        for jobs in (1, 2)
    )
    scores = [search.fit(X, y).cv_results_["mean_test_score"] for search in (one, two)]
    assert_array_equal(*scores)
    assert two.best_params_ == {"max_depth": 3}
