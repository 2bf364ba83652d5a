import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

import gpuboost
from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.boosting.dart_booster import choose_dropped
from gpuboost.boosting.parameters import with_defaults
from tests.estimators.tables import assert_same_model
from tests.optional import xgboost


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_dropping_every_tree_gives_xgboosts_predictions(normalize_type, n_targets):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 9, (300, 3)).astype(float), rng.normal(size=(300, n_targets))
    options = {"booster": "dart", "rate_drop": 1.0, "normalize_type": normalize_type}
    ours, theirs = (
        library.XGBRegressor(n_estimators=5, max_depth=2, **options).fit(X, y).predict(X)
        for library in (gpuboost, xgboost)
    )
    assert_allclose(ours, theirs, atol=1e-5)


def test_the_loss_is_near_xgboosts():
    X, y = make_friedman1(8000, noise=2, random_state=0)
    options = {"booster": "dart", "rate_drop": 0.1, "skip_drop": 0.5, "max_depth": 4}

    def loss(library, seed):
        model = library.XGBRegressor(n_estimators=40, random_state=seed, n_jobs=1, **options)
        return root_mean_squared_error(y[4000:], model.fit(X[:4000], y[:4000]).predict(X[4000:]))

    ours, theirs = (sum(loss(own, seed) for seed in range(5)) for own in (gpuboost, xgboost))
    assert ours < 1.02 * theirs


@pytest.mark.parametrize("options", [{}, {"rate_drop": 0.5, "skip_drop": 1.0}])
def test_without_drops_it_is_ordinary_boosting(data, options):
    dart = GPUBoostRegressor(n_estimators=5, booster="dart", **options).fit(data.X, data.y)
    assert_same_model(dart, GPUBoostRegressor(n_estimators=5).fit(data.X, data.y))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rate_drop": 0.2}, [0.2, 0.2]),
        ({"rate_drop": 0.4, "skip_drop": 0.75}, [0.1, 0.1]),
        ({"rate_drop": 0.2, "sample_type": "weighted"}, [0.1, 0.3]),
        ({"one_drop": True}, [0.5, 0.5]),
        ({"one_drop": True, "sample_type": "weighted"}, [0.25, 0.75]),
    ],
)
def test_how_often_trees_are_dropped(options, expected):
    settings, weights = with_defaults(options), np.array([0.2, 0.6])
    drops = [choose_dropped(settings, number, weights) for number in range(2000)]
    assert_allclose(np.mean(drops, axis=0), expected, atol=0.035)


def test_every_backend_grows_the_same_trees(data, each_backend, switch_backend):
    def fit():
        model = GPUBoostClassifier(n_estimators=3, max_depth=3, booster="dart", rate_drop=0.5)
        return model.fit(data.X, data.labels, eval_set=[(data.X_test, data.labels_test)])

    model = fit()
    switch_backend("numpy")
    assert_same_model(model, reference := fit())
    assert model.evals_result() == reference.evals_result()


def test_early_stopping_restores_the_best_rounds_weights(data):
    options = {"booster": "dart", "rate_drop": 0.3, "one_drop": True}
    stopped = GPUBoostRegressor(n_estimators=99, early_stopping_rounds=5, **options)
    stopped.fit(data.X, data.y, eval_set=data.test)
    assert len(stopped.evals_result()["validation_0"]["rmse"]) == stopped.best_iteration + 6
    short = GPUBoostRegressor(n_estimators=stopped.best_iteration + 1, **options)
    assert_array_equal(stopped.forest_.value, short.fit(data.X, data.y).forest_.value)
    loss = root_mean_squared_error(data.y_test, stopped.predict(data.X_test))
    assert loss == pytest.approx(stopped.best_score, rel=1e-12)
